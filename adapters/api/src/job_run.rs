//! Jobs that have been given nodes.

use std::sync::Arc;

use crate::{JobOwner, Name, Time};

/// One job's stay on one node. A job that spans nodes, or is run again, has several.
#[derive(Debug, Clone, PartialEq)]
pub struct JobRun {
    /// The job's id, as its owner knows it.
    pub job: Name,
    /// Whose the job is.
    pub owner: Arc<JobOwner>,
    /// The node's name.
    pub node: Name,
    /// The CPUs that it holds there. It may be a fraction if only the whole job's are known.
    pub cores: f64,
    /// Its GPUs, likewise.
    pub gpus: f64,
    /// `None` while the job waits for its nodes to boot.
    pub start: Option<Time>,
    /// When it has ended, or will have.
    pub end: JobEnd,
    /// The number of the signal that has made it fail, if one has. A cancelled job has none.
    pub killed_by: Option<u8>,
}

/// What is known of the end of a [`JobRun`], from the soonest to the latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobEnd {
    /// It has ended, at this time.
    Ended(Time),
    /// It runs, and its time limit is up at this time.
    By(Time),
    /// It runs, and has no time limit.
    Unlimited,
}
