//! The batch system's rules that no job's request shows: reservations, and limits on use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::{JobOwner, Name, Names, Time};

/// What decides, beside the nodes and the jobs' own requests, where and when jobs can start.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rules {
    /// The reservations of others that are not over. They may be left out while no job waits.
    pub reservations: Vec<Reservation>,
    /// What is left of the limits on the waiting jobs.
    pub allowances: Allowances,
    /// By [`Offer::key`](crate::Offer::key): the partitions that a machine type's placeholders are in, and that its
    /// drones would therefore join. A type is missing if that is not known.
    pub offered_partitions: BTreeMap<Name, Names>,
    /// The longest time between two passes of the scheduler, if that is known.
    pub scheduler_pass: Option<Duration>,
    /// The longest time limit that the drones' partitions let a job have, if they are known to limit that.
    pub longest_job: Option<Duration>,
}

/// Whole nodes that someone other than this manager has set aside for a time. No other job starts
/// on them unless it will have ended before that time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reservation {
    /// Its name.
    pub name: Name,
    /// When it begins, or has begun.
    pub start: Time,
    /// When it is over.
    pub end: Time,
    /// The nodes that it holds, sorted.
    pub nodes: Names,
    /// Set if it takes in the nodes that join later: those of these partitions, or all if there are
    /// none.
    pub new_nodes: Option<Names>,
    /// The owners of waiting jobs whose jobs may run in it without asking for it.
    pub open_to: BTreeSet<Arc<JobOwner>>,
}

/// What an [`Allowance`] counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Measure {
    /// Running jobs.
    Jobs,
    /// Their CPUs.
    Cores,
    /// Their memory, in MiB.
    MemoryMib,
    /// Their GPUs.
    Gpus,
    /// Their nodes.
    Nodes,
}

/// What the running jobs have left of one limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allowance {
    /// The limit in the batch system's words, such as `MaxJobsPerUser=2 of QOS normal`.
    pub name: Name,
    /// What it counts.
    pub measure: Measure,
    /// How much more of that may start.
    pub left: u64,
    /// Set if it counts only the jobs that run in this partition.
    pub partition: Option<Name>,
}

/// How much more the batch system would start, however many nodes it had.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allowances {
    /// The limits on the owners of waiting jobs. Several owners may draw on one.
    pub limits: Vec<Allowance>,
    /// For each owner that has any: the indices of the `limits` that its jobs draw on.
    pub by_owner: BTreeMap<Arc<JobOwner>, Vec<usize>>,
    /// How many of each licence are free. A licence that is missing here limits nothing.
    pub licences: BTreeMap<Name, u64>,
}
