//! What the administrator has laid down: who may use a partition, reservations, and limits on users.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dronekeeper_api::{JobShape, Name, Names, Time};
use serde::Deserialize;

use crate::{Job, Period};

/// The rules that the scheduler keeps to, whether or not snapshots show them.
#[derive(Debug, Clone, Default)]
pub struct ClusterRules {
    /// The partitions that admit only some users, with those users.
    pub partition_users: BTreeMap<Name, BTreeSet<Name>>,
    /// By name. The world forgets each one when it is over.
    pub reservations: BTreeMap<Name, Reservation>,
    /// What each user may have running.
    pub user_limits: UserLimits,
    /// What snapshots leave out.
    pub hidden: BTreeSet<Rule>,
}

/// A kind of rule that can be hidden, so that it shows only in jobs that do not start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Which nodes are planned, and when jobs are expected to start.
    Backfill,
    /// Who may use a partition, and which partitions a new drone would join.
    Partitions,
    /// The list of reservations. A node still shows as reserved while one holds it.
    Reservations,
    /// The limits on users, and that a job waits because of one.
    Limits,
}

/// Nodes that run no job for a time.
#[derive(Debug, Clone)]
pub struct Reservation {
    /// For when.
    pub period: Period,
    /// Its nodes. `None` stands for all, also those that join later, as `Nodes=ALL` does in Slurm.
    pub nodes: Option<BTreeSet<Name>>,
}

impl Reservation {
    pub(crate) fn has(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}

/// The most that one user's running jobs may come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UserLimits {
    /// Their number.
    pub jobs: Option<u64>,
    /// Their cores.
    pub cores: Option<u64>,
}

/// What one user's running jobs come to.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct InUse {
    pub(crate) jobs: u64,
    pub(crate) cores: u64,
}

impl UserLimits {
    /// What a user has left of these limits.
    pub(crate) fn less(self, used: InUse) -> Self {
        Self {
            jobs: self.jobs.map(|most| most.saturating_sub(used.jobs)),
            cores: self.cores.map(|most| most.saturating_sub(used.cores)),
        }
    }

    /// How many jobs of a shape these limits let run, and Slurm's reason for the next one to wait.
    pub(crate) fn room_for(self, shape: &JobShape) -> (u64, &'static str) {
        let by_jobs = self.jobs.unwrap_or(u64::MAX);
        match self.cores.map(|cores| cores / shape.total().cores.max(1)) {
            Some(by_cores) if by_cores < by_jobs => (by_cores, "QOSMaxCpuPerUserLimit"),
            _ => (by_jobs, "QOSMaxJobsPerUserLimit"),
        }
    }
}

impl ClusterRules {
    pub(crate) fn shows(&self, rule: Rule) -> bool {
        !self.hidden.contains(&rule)
    }

    /// The job's shape with only those of its partitions that admit its user, or `None` if none
    /// does. A job that names no partition may run on any node.
    pub(crate) fn admitted(&self, job: &Job) -> Option<Arc<JobShape>> {
        let admits = |partition: &&Name| {
            self.partition_users.get(*partition).is_none_or(|users| users.contains(&job.owner.user))
        };
        if job.shape.partitions.iter().all(|partition| admits(&partition)) {
            return Some(job.shape.clone());
        }
        let partitions: Names = job.shape.partitions.iter().filter(admits).cloned().collect();
        (!partitions.is_empty()).then(|| Arc::new(JobShape { partitions, ..(*job.shape).clone() }))
    }

    /// Whether a reservation holds the node at any time in `period`.
    pub(crate) fn reserves(&self, node: &str, period: Period) -> bool {
        self.reservations.values().any(|it| it.period.overlaps(period) && it.has(node))
    }

    /// Whether a reservation holds all nodes, new ones too, at any time in `period`.
    pub(crate) fn reserves_all(&self, period: Period) -> bool {
        self.reservations.values().any(|it| it.period.overlaps(period) && it.nodes.is_none())
    }

    /// Whether a reservation holds the node now.
    pub fn is_reserved(&self, node: &str, now: Time) -> bool {
        self.reservations.values().any(|it| it.period.contains(now) && it.has(node))
    }

    /// When a reservation next begins or ends.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let times = self.reservations.values().flat_map(|it| [it.period.start, it.period.end]);
        times.filter(|time| now < *time).min()
    }
}
