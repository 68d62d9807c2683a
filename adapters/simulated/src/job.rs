//! Jobs, and what becomes of them.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Time};

/// A job, and what it will turn out to do.
#[derive(Debug, Clone)]
pub struct Job {
    /// When it is submitted.
    pub submitted: Time,
    /// What it asks for.
    pub shape: Arc<JobShape>,
    /// Whose it is.
    pub owner: Arc<JobOwner>,
    /// How long it runs. The scheduler decides nothing by this, and lets a job outlast its limit.
    pub runtime: Duration,
}

/// Waiting jobs that have the same shape and owner.
#[derive(Debug, Clone, Copy)]
pub struct Waiting<'a> {
    /// The id of the first.
    pub id: u64,
    /// The first.
    pub job: &'a Job,
    /// How many they are.
    pub count: u64,
}

/// What has become of the jobs so far.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// How many have run to their end.
    pub completed: u64,
    /// How many lost a node while they ran. They were queued again.
    pub interrupted: u64,
    /// The core-seconds of the completed ones.
    pub used_core_seconds: f64,
    /// Each start: the job's place among the submissions, from 1 on, and the time. Kept only after
    /// `World::keep_history`.
    pub starts: Option<Vec<(u64, Time)>>,
}

/// The time from `start` up to, and without, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    /// When it begins.
    pub start: Time,
    /// When it is over.
    pub end: Time,
}

impl Period {
    /// As in Slurm, a job without a time limit is expected to run for a year.
    const NO_LIMIT: Duration = Duration::from_hours(365 * 24);

    /// The time for which a job that starts at `start` may run.
    pub fn of_job(shape: &JobShape, start: Time) -> Self {
        Self { start, end: start + shape.time_limit.unwrap_or(Self::NO_LIMIT) }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(crate) fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }
}
