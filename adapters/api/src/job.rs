//! Waiting jobs: whose they are, and what the batch system says of them.

use std::fmt;
use std::sync::{Arc, LazyLock};

use crate::{GateStatus, JobIds, JobShape, Name, Names, Time, long_list};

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
///
/// The manager holds up to a million of these twice, in the last read and in the one under way. So each
/// byte counts, and what is rare or common to many stands behind a pointer.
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
    pub priority: u32,
    /// Their ids.
    pub ids: JobIds,
    /// Since when they could have run.
    pub eligible_since: Time,
    /// What stops them, other than a lack of machines.
    pub blocked: Option<Arc<Blocked>>,
    /// Whether they may run on drones, if there is a gate.
    pub gate: GateStatus,
}

impl JobGroup {
    /// One runnable job that has no owner, and of which the scheduler says nothing.
    pub fn single(id: &str, shape: Arc<JobShape>, eligible_since: Time) -> Self {
        static NOBODY: LazyLock<Arc<JobOwner>> = LazyLock::new(Arc::default);
        static NO_FORECAST: LazyLock<Arc<Forecast>> = LazyLock::new(Arc::default);
        Self {
            shape,
            owner: NOBODY.clone(),
            forecast: NO_FORECAST.clone(),
            count: 1,
            priority: 0,
            ids: id.into(),
            eligible_since,
            blocked: None,
            gate: GateStatus::default(),
        }
    }

    /// Whether the jobs stay off new machines until a person changes them. Whatever else blocks a job
    /// can pass by itself at any moment.
    pub fn is_held_or_tied(&self) -> bool {
        matches!(
            self.blocked.as_deref(),
            Some(Blocked::Held | Blocked::Reservation | Blocked::NamedNodes)
        )
    }

    /// The id of the first job.
    pub fn first_id(&self) -> &str {
        self.ids.first()
    }

    /// Each id in order, with the number of jobs that it stands for.
    pub fn members(&self) -> impl Iterator<Item = (&str, u64)> {
        let later = self.ids.later();
        let first = self.count - later.clone().map(|(_, count)| count).sum::<u64>();
        [(self.first_id(), first)].into_iter().chain(later)
    }

    /// The id of the job that has `place` others before it.
    pub fn id_at(&self, place: u64) -> Name {
        let mut passed = 0;
        let found = self.members().find(|(_, count)| {
            passed += count;
            passed > place
        });
        found.map_or_else(|| self.first_id(), |(id, _)| id).into()
    }

    /// Puts jobs in the order in which they are served, and merges neighbours that are alike.
    ///
    /// At equal priority GPU jobs come first, so that CPU jobs cannot starve them of quota.
    /// Otherwise the order given is kept.
    pub fn in_order(mut jobs: Vec<Self>) -> Vec<Self> {
        sort_by_rank(&mut jobs, |job| {
            u64::from(!job.priority) << 1 | u64::from(!job.shape.needs_gpus())
        });
        jobs.dedup_by(|next, group| {
            let alike = (next.eligible_since, &next.blocked, next.gate)
                == (group.eligible_since, &group.blocked, group.gate)
                && next.shape == group.shape
                && next.owner == group.owner
                && next.forecast == group.forecast;
            if alike {
                group.count += next.count;
                next.members().for_each(|(id, count)| group.ids.push(id, count));
            }
            alike
        });
        jobs
    }
}

/// Does what `sort_by_cached_key` does, for a rank of 33 bits, in half the time for a million jobs. It works
/// out all swaps before it makes any, so that the processor can fetch the jobs of several at once.
fn sort_by_rank<T>(items: &mut [T], rank: impl Fn(&T) -> u64) {
    const PLACE_BITS: u32 = 31;
    let mut keys = long_list(items.len());
    keys.extend(items.iter().zip(0..).map(|(item, place)| rank(item) << PLACE_BITS | place));
    keys.sort_unstable();
    let mut sources: Vec<u32> =
        keys.into_iter().map(|key| (key % (1 << PLACE_BITS)) as u32).collect();
    for place in 0..sources.len() {
        // An item that stood at an earlier place has been swapped on from there.
        while (sources[place] as usize) < place {
            sources[place] = sources[sources[place] as usize];
        }
    }
    sources.into_iter().enumerate().for_each(|(place, source)| items.swap(place, source as usize));
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sort_is_stable_for_every_small_list() {
        for digits in 0..3_u64.pow(7) {
            let ranks =
                (0..7).map(|place| (digits / 3_u64.pow(place) % 3 * u64::from(u32::MAX), place));
            let (mut sorted, mut expected): (Vec<_>, Vec<_>) = ranks.map(|it| (it, it)).unzip();
            super::sort_by_rank(&mut sorted, |it| it.0);
            expected.sort();
            assert_eq!(sorted, expected);
        }
    }

    #[test]
    fn a_group_stays_small() {
        assert!(size_of::<super::JobGroup>() <= 72);
    }
}
