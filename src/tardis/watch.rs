//! Notices a TARDIS that runs beside this manager, as after a reboot that starts both.
//!
//! TARDIS holds no lock, and knows nothing of our lease. But it writes a drone's new state to its
//! registry before it launches, drains or ends anything. So if a drone has changed there since this
//! manager began to act, TARDIS is running.

use std::path::PathBuf;
use std::time::SystemTime;

use dronekeeper_api::ReadError;

use super::takeover::{Fault, files_of, query};
use crate::config::Config;

#[derive(Default)]
pub(crate) struct TardisWatch {
    file: Option<PathBuf>,
    /// The files' modification times at the last good read. While they stay the same, the database
    /// is not copied again.
    modified: Option<[Option<SystemTime>; 2]>,
    /// The time of the latest change to a drone at the first good read, as text that sorts by time.
    first_seen: Option<String>,
    is_at_work: bool,
}

impl TardisWatch {
    pub(crate) fn of(config: &Config) -> Self {
        let mut watch = Self { file: config.from_tardis.registry.clone(), ..Self::default() };
        watch.why_not_alone();
        watch
    }

    /// Checks TARDIS's registry, and returns an error if TARDIS has been seen at work. The error
    /// stays until this manager is restarted: a TARDIS with a steady pool writes nothing, so
    /// silence does not show that it has stopped.
    pub(crate) fn why_not_alone(&mut self) -> Option<ReadError> {
        let file = self.file.as_ref()?;
        let modified = Some(files_of(file).map(|file| file.metadata().ok()?.modified().ok()));
        // A copy that was made in the middle of a write may not open. The next call tries again.
        if !self.is_at_work
            && modified != self.modified
            && let Ok(latest) = query(file, latest_change)
        {
            self.is_at_work = *self.first_seen.get_or_insert_with(|| latest.clone()) < latest;
            self.modified = modified;
        }
        self.is_at_work.then(|| {
            ReadError::Unavailable(format!(
                "TARDIS is still at work, as {} shows; stop it, end the drones that it has \
                 started since the takeover, and restart this manager",
                file.display()
            ))
        })
    }
}

/// When a drone in TARDIS's registry last changed. Empty if it has no drone, or does not exist yet.
fn latest_change(db: &rusqlite::Connection) -> Result<String, Fault> {
    if !db.table_exists(None, "Resources")? {
        return Ok(String::new());
    }
    Ok(db.query_row("SELECT coalesce(max(updated), '') FROM Resources", [], |row| row.get(0))?)
}
