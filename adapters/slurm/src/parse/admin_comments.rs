//! The `AdminComment` of some waiting jobs, read just before and after it is changed.

use dronekeeper_api::{Blocked, Command, ReadError};

use super::reasons::blocked_by;
use super::squeue::SQUEUE_VARIABLES;
use super::{rows, table};

/// A waiting job, or waiting tasks of an array.
pub(crate) struct Commented {
    /// The id by which the manager knows it.
    pub(crate) id: String,
    /// Empty if there is none.
    pub(crate) comment: String,
    /// Only Slurm's reason tells that a limit stops the job.
    pub(crate) is_limited: bool,
}

pub(crate) fn command(ids: &[&str]) -> Command {
    let fields = ["ArrayJobID", "State", "Reason", "admin_comment"];
    Command::read("squeue")
        .args([
            "--all",
            "--local",
            &format!("--jobs={}", ids.join(",")),
            &table::format_option(&fields),
        ])
        .without_env(&SQUEUE_VARIABLES)
}

pub(crate) fn parse(output: &[u8]) -> Result<Vec<Commented>, ReadError> {
    let mut jobs = Vec::new();
    let mut rows = rows::Rows::new(|row| {
        // A row that lacks fields is the rest of a comment that held a separator.
        if let Ok(([id, "PENDING", reason, comment], _)) = rows::split_off(row) {
            let stops = |reason| {
                matches!(blocked_by(reason, true), Some(Blocked::Limit(_) | Blocked::PartitionDown))
            };
            jobs.push(Commented {
                id: id.to_owned(),
                comment: table::given(comment).unwrap_or_default().to_owned(),
                is_limited: reason != "None" && stops(reason),
            });
        }
        Ok(())
    });
    rows.feed(output);
    rows.finish().map(|()| jobs)
}
