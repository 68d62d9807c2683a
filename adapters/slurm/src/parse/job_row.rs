//! One job as `squeue` or slurmrestd gives it, and what its fields mean.

use std::sync::Arc;

use dronekeeper_api::{Forecast, Time, hostlist};

use super::reasons::is_lack_of_nodes;
use super::table::given;

/// The states of a job that has ended.
pub(crate) const ENDED: [&str; 10] = [
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REVOKED",
];

/// One job, or the pending tasks of one array, as `squeue` or slurmrestd gives it. The resources that
/// it asks for are in a `RequestRow`, which many jobs share.
pub(crate) struct JobRow<'a> {
    pub(crate) id: &'a str,
    /// It has a meaning only if there are `array_tasks`.
    pub(crate) array_id: &'a str,
    /// The tasks that this row stands for, and the array's throttle: `1,3,10-100:5%4`.
    pub(crate) array_tasks: Option<&'a str>,
    pub(crate) state: JobState,
    /// The host list that a started job holds.
    pub(crate) nodes: &'a str,
    /// The id of the first component, if this is a component of a heterogeneous job.
    pub(crate) leader: Option<u32>,
    /// A new array has none until the scheduler has looked at it.
    pub(crate) eligible_since: Option<Time>,
    /// 0 means that the job is held.
    pub(crate) priority: Option<u32>,
    /// The job has a `--nodelist`.
    pub(crate) names_nodes: bool,
    /// What it gave as `--reservation`.
    pub(crate) reservation: Option<&'a str>,
    pub(crate) has_dependency: bool,
    pub(crate) may_be_requeued: bool,
    /// When it has ended, or else when its time will be up.
    pub(crate) end: Option<Time>,
    /// The signal that has made it fail. `squeue` does not say whether a completing job has failed or
    /// was cancelled, so this can go again.
    pub(crate) killed_by: Option<u8>,
    pub(crate) has_opted_out: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobState {
    Pending,
    /// The job has been given nodes, and waits for them to boot.
    Configuring,
    /// The job has ended, and its nodes are still cleaning up after it.
    Completing,
    /// The job keeps its memory, and has given up its CPUs.
    Suspended,
    /// The job holds no node any more.
    Ended,
    /// Any other state, such as running.
    Started,
}

/// Takes a job's reason, expected start and scheduled nodes. The caller should share the result
/// among all jobs that have the same.
pub(crate) fn forecast(reason: &str, start: Option<Time>, nodes: &str) -> Arc<Forecast> {
    let mut nodes = hostlist::expand(given(nodes).unwrap_or_default()).unwrap_or_default();
    nodes.sort();
    let lacks_only_nodes = is_lack_of_nodes(reason);
    let reason = given(reason).filter(|reason| *reason != "None").unwrap_or_default().into();
    Arc::new(Forecast { reason, lacks_only_nodes, start, nodes: nodes.into() })
}

/// A user keeps a job off the drones with `--comment=no-burst`.
pub(crate) fn has_opted_out(comment: &str) -> bool {
    comment.starts_with("no-burst")
}

/// A job's list of partitions, with `partition` at its end or else without it.
pub(crate) fn with_partition(list: &str, partition: &str, is_wanted: bool) -> String {
    let others = list.split(',').filter(|name| *name != partition);
    others.chain(is_wanted.then_some(partition)).collect::<Vec<_>>().join(",")
}
