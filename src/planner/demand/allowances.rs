//! What is left of licences, and of the limits on users and accounts, in one round of packing.
//!
//! A job draws on them only once it has a place. So one that no machine could run takes nothing
//! from the jobs behind it, as in the batch system itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{
    Allowance, Allowances, Blocked, JobGroup, JobOwner, JobShape, Measure, Name,
};
use foldhash::fast::RandomState;

use crate::planner::packing::{Terms, Verdict};

#[derive(Clone)]
pub(super) struct Remaining<'a> {
    allowances: &'a Allowances,
    /// By the index of each limit.
    counters: Vec<Counter<'a>>,
    licences: BTreeMap<&'a Name, u64>,
    /// Most groups of one owner share its allocation, which spares comparing the owners.
    by_address: HashMap<*const JobOwner, &'a [usize], RandomState>,
}

/// All that each job needs to know of a limit. Kept apart from its name, thousands fit in the cache.
#[derive(Clone)]
struct Counter<'a> {
    left: u64,
    measure: Measure,
    partition: Option<&'a Name>,
}

impl<'a> Remaining<'a> {
    pub(super) fn new(allowances: &'a Allowances) -> Self {
        let counter = |limit: &'a Allowance| Counter {
            left: limit.left,
            measure: limit.measure,
            partition: limit.partition.as_ref(),
        };
        Self {
            allowances,
            counters: allowances.limits.iter().map(counter).collect(),
            licences: allowances.licences.iter().map(|(name, free)| (name, *free)).collect(),
            by_address: HashMap::default(),
        }
    }

    /// Adds to the terms for the group's next `wanted` jobs, and returns for how many of them those hold.
    pub(super) fn restrict(
        &mut self,
        group: &JobGroup,
        wanted: u64,
        terms: &mut Terms,
    ) -> Result<u64, Verdict> {
        let stopped_by = |limit: Name| Err(Verdict::Blocked(Blocked::Limit(limit)));
        let (shape, mut most) = (&*group.shape, wanted);
        for (name, count) in parts(shape).flat_map(|part| &part.licences) {
            match self.licences.get(name).and_then(|free| free.checked_div(*count)) {
                Some(0) => return stopped_by(format!("licence {name} is used up").into()),
                Some(jobs) => most = most.min(jobs),
                None => {}
            }
        }
        for &index in self.limits_on(&group.owner) {
            let Counter { left, measure, partition } = self.counters[index];
            let name = || self.allowances.limits[index].name.clone();
            match (left.checked_div(amount(shape, measure)), partition) {
                // Most limits leave room for all, and then the job's partitions need not be fetched.
                (Some(jobs), _) if jobs >= most => {}
                (_, Some(partition)) if !shape.partitions.contains(partition) => {}
                (Some(0), None) => return stopped_by(name()),
                (Some(0), Some(partition)) => {
                    terms.closed_partitions.push((partition.clone(), name()));
                    if shape.partitions.iter().all(|it| terms.is_closed(it)) {
                        return stopped_by(name());
                    }
                }
                (Some(jobs), _) => most = jobs,
                (None, _) => {}
            }
        }
        Ok(most)
    }

    /// So many jobs of the group have a place, in `partition`.
    pub(super) fn take(&mut self, group: &JobGroup, jobs: u64, partition: Option<&Name>) {
        let take =
            |left: &mut u64, each: u64| *left = left.saturating_sub(each.saturating_mul(jobs));
        for (name, count) in parts(&group.shape).flat_map(|part| &part.licences) {
            self.licences.get_mut(name).into_iter().for_each(|free| take(free, *count));
        }
        for &index in self.limits_on(&group.owner) {
            let counter = &mut self.counters[index];
            if counter.partition.is_none_or(|only| Some(only) == partition) {
                take(&mut counter.left, amount(&group.shape, counter.measure));
            }
        }
    }

    fn limits_on(&mut self, owner: &Arc<JobOwner>) -> &'a [usize] {
        let by_owner = &self.allowances.by_owner;
        if by_owner.is_empty() {
            return &[];
        }
        let look_up = || by_owner.get(owner).map_or(&[][..], Vec::as_slice);
        self.by_address.entry(Arc::as_ptr(owner)).or_insert_with(look_up)
    }
}

fn parts(shape: &JobShape) -> impl Iterator<Item = &JobShape> {
    [shape].into_iter().chain(&shape.components)
}

/// The least that one job draws on a limit.
fn amount(shape: &JobShape, measure: Measure) -> u64 {
    let of = |part: &JobShape| match measure {
        Measure::Jobs => 1,
        Measure::Cores => part.total().cores,
        Measure::MemoryMib => part.total().memory_mib,
        Measure::Gpus => part.total().gpus,
        Measure::Nodes => part.min_nodes.into(),
    };
    parts(shape).map(of).fold(0, u64::saturating_add)
}
