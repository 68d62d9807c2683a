//! Waiting jobs: whose they are, and what the batch system says of them.

use std::fmt;
use std::sync::{Arc, LazyLock};

use crate::{GateStatus, JobIds, JobShape, Name, Names, Time};

/// Whose a job is. The batch system's rules and limits go by these three.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobOwner {
    /// Empty where the batch system has no users.
    pub user: Name,
    /// The account, or accounting group, that pays for the job.
    pub account: Option<Name>,
    /// The quality of service that it runs under.
    pub qos: Option<Name>,
}

/// What the batch system's scheduler says of a waiting job.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Forecast {
    /// Why the job waits, in the batch system's own words. Empty if it gives none.
    pub reason: Name,
    /// The reason says that nodes which the scheduler knows could run the job, were they free and up.
    pub lacks_only_nodes: bool,
    /// When the job is expected to start, if no node is added and all jobs run to their limits.
    pub start: Option<Time>,
    /// The nodes that the scheduler keeps for the job from `start` on. A job of lower priority
    /// starts on them only if it will have ended by then.
    pub nodes: Names,
}

/// Why more machines would not start a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Blocked {
    /// Its owner or an administrator holds it.
    Held,
    /// It waits for other jobs.
    Dependency,
    /// Its start time has not come.
    NotDue,
    /// Its array already runs as many tasks as it may.
    ArrayThrottle,
    /// None of its partitions is up.
    PartitionDown,
    /// It must run in a reservation.
    Reservation,
    /// It names its nodes.
    NamedNodes,
    /// A limit or some other cause stops it, in the batch system's words.
    Limit(Name),
    /// This part of its request could not be understood.
    Unreadable(Name),
}

impl fmt::Display for Blocked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(out, "held"),
            Self::Dependency => write!(out, "waits for a dependency"),
            Self::NotDue => write!(out, "not yet due"),
            Self::ArrayThrottle => write!(out, "its array's throttle is reached"),
            Self::PartitionDown => write!(out, "its partition is down"),
            Self::Reservation => write!(out, "tied to a reservation"),
            Self::NamedNodes => write!(out, "tied to named nodes"),
            Self::Limit(words) => write!(out, "stopped by the batch system: {words}"),
            Self::Unreadable(part) => write!(out, "its request is not understood: {part}"),
        }
    }
}

/// Waiting jobs that are alike, and next to each other in the order of priority.
#[derive(Debug, Clone, PartialEq)]
pub struct JobGroup {
    /// What each asks for.
    pub shape: Arc<JobShape>,
    /// Whose they are. Adapters should share one allocation among the jobs of an owner.
    pub owner: Arc<JobOwner>,
    /// What the scheduler says of them.
    pub forecast: Arc<Forecast>,
    /// How many they are.
    pub count: u64,
    /// The priority of the first job. A higher priority is served first.
    pub priority: i64,
    /// The id of the first.
    pub first_id: Name,
    /// The ids of the other jobs.
    pub later_ids: JobIds,
    /// Since when they could have run.
    pub eligible_since: Time,
    /// What stops them, other than a lack of machines.
    pub blocked: Option<Blocked>,
    /// Whether they may run on drones, if there is a gate.
    pub gate: GateStatus,
}

impl JobGroup {
    /// One runnable job that has no owner, and of which the scheduler says nothing.
    pub fn single(id: Name, shape: Arc<JobShape>, eligible_since: Time) -> Self {
        static NOBODY: LazyLock<Arc<JobOwner>> = LazyLock::new(Arc::default);
        static NO_FORECAST: LazyLock<Arc<Forecast>> = LazyLock::new(Arc::default);
        Self {
            shape,
            owner: NOBODY.clone(),
            forecast: NO_FORECAST.clone(),
            count: 1,
            priority: 0,
            first_id: id,
            later_ids: JobIds::default(),
            eligible_since,
            blocked: None,
            gate: GateStatus::default(),
        }
    }

    /// Each id in order, with the number of jobs that it stands for.
    pub fn members(&self) -> impl Iterator<Item = (&str, u64)> {
        let later = self.later_ids.iter();
        let first = self.count - later.clone().map(|(_, count)| count).sum::<u64>();
        [(self.first_id.as_str(), first)].into_iter().chain(later)
    }

    /// The id of the job that has `place` others before it.
    pub fn id_at(&self, place: u64) -> Name {
        let mut passed = 0;
        let found = self.members().find(|(_, count)| {
            passed += count;
            passed > place
        });
        found.map_or_else(|| self.first_id.clone(), |(id, _)| id.into())
    }

    /// Puts jobs in the order in which they are served, and merges neighbours that are alike.
    ///
    /// At equal priority GPU jobs come first, so that CPU jobs cannot starve them of quota.
    /// Otherwise the order given is kept.
    pub fn in_order(mut jobs: Vec<Self>) -> Vec<Self> {
        jobs.sort_by_cached_key(|job| (std::cmp::Reverse(job.priority), !job.shape.needs_gpus()));
        jobs.dedup_by(|next, group| {
            let alike = (next.eligible_since, &next.blocked, next.gate)
                == (group.eligible_since, &group.blocked, group.gate)
                && next.shape == group.shape
                && next.owner == group.owner
                && next.forecast == group.forecast;
            if alike {
                group.count += next.count;
                next.members().for_each(|(id, count)| group.later_ids.push(id, count));
            }
            alike
        });
        jobs
    }
}
