//! The partitions of some waiting jobs, read just before and after they are changed.

use dronekeeper_api::{Command, ReadError};

use super::array_tasks::{TaskRange, task_ranges};
use super::job_row::has_opted_out;
use super::squeue::{self, OPT_OUT_FIELD};
use super::{rows, table};

/// A job, a component of one, or tasks of an array.
#[derive(Clone)]
pub(crate) struct WaitingJob {
    /// The id by which the manager knows it.
    pub(crate) id: String,
    /// The id by which `scontrol` changes just this component, or this array.
    pub(crate) own_id: String,
    /// Empty unless it is an array.
    pub(crate) tasks: Vec<TaskRange>,
    pub(crate) partitions: String,
    pub(crate) is_held: bool,
    pub(crate) has_opted_out: bool,
}

/// What `squeue` says if it is asked for just one job, and that has gone.
pub(crate) const NO_SUCH_JOB: &str = "Invalid job id";

pub(crate) fn command(ids: &[&str]) -> Command {
    let fields = [
        "JobID",
        "State",
        "ArrayJobID",
        "ArrayTaskID",
        "HetJobID",
        "HetJobOffset",
        "PriorityLong",
        "Partition",
        OPT_OUT_FIELD,
    ];
    squeue::of_jobs(ids, &fields).env("SLURM_BITSTR_LEN", "0")
}

pub(crate) fn parse(output: &[u8]) -> Result<Vec<WaitingJob>, ReadError> {
    let mut jobs = Vec::new();
    let mut rows = rows::Rows::new(|row| {
        // A row that lacks fields is the rest of a comment that held a separator.
        let Ok(([id, state, array, tasks, leader, offset, priority, partitions, comment], _)) =
            rows::split_off(row)
        else {
            return Ok(());
        };
        let tasks = table::given(tasks).and_then(task_ranges).map(|(ranges, _)| ranges);
        let (id, own_id) = match (&tasks, leader.parse::<u32>()) {
            (Some(_), _) => (array, array.to_owned()),
            (None, Ok(_)) => (leader, format!("{leader}+{offset}")),
            (None, Err(_)) => (id, id.to_owned()),
        };
        jobs.extend((state == "PENDING").then(|| WaitingJob {
            id: id.to_owned(),
            own_id,
            tasks: tasks.unwrap_or_default(),
            partitions: partitions.to_owned(),
            is_held: priority == "0",
            has_opted_out: has_opted_out(comment),
        }));
        Ok(())
    });
    rows.feed(output);
    rows.finish().map(|()| jobs)
}
