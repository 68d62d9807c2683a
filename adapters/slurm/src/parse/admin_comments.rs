//! The `AdminComment` of some jobs, read just before and after it is changed.

use dronekeeper_api::{Blocked, Command, Name, ReadError};

use super::reasons::blocked_by;
use super::{rows, squeue, table};

/// A job, or some tasks of an array.
pub(crate) struct Commented {
    /// The id by which the manager knows it.
    pub(crate) id: String,
    /// Empty if there is none.
    pub(crate) comment: String,
    /// Slurm's reason. `None` unless the job waits.
    pub(crate) reason: Option<Name>,
}

impl Commented {
    /// Only Slurm's reason tells that a limit stops the job.
    pub(crate) fn is_limited(&self) -> bool {
        let cause =
            self.reason.as_ref().filter(|it| *it != "None").and_then(|it| blocked_by(it, true));
        matches!(cause, Some(Blocked::Limit(_) | Blocked::PartitionDown))
    }
}

pub(crate) fn command(ids: &[&str]) -> Command {
    squeue::of_jobs(ids, &["ArrayJobID", "State", "Reason", "admin_comment"])
}

pub(crate) fn parse(output: &[u8]) -> Result<Vec<Commented>, ReadError> {
    let mut jobs = Vec::new();
    let mut rows = rows::Rows::new(|row| {
        // A row that lacks fields is the rest of a comment that held a separator.
        if let Ok(([id, state, reason, comment], _)) = rows::split_off(row) {
            jobs.push(Commented {
                id: id.to_owned(),
                comment: table::given(comment).unwrap_or_default().to_owned(),
                reason: (state == "PENDING").then(|| reason.into()),
            });
        }
        Ok(())
    });
    rows.feed(output);
    rows.finish().map(|()| jobs)
}
