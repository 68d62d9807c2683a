//! Which jobs the scheduler expects to start on own nodes before a drone would be of use.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use dronekeeper_api::{JobGroup, Name, Time};
use foldhash::fast::RandomState;

use super::PoolView;
use crate::planner::model::DemandPolicy;
use crate::planner::packing::{Capacity, NewHosts};

#[derive(Default)]
pub(super) struct DueSoon {
    /// By job: since when it has been let wait, and how many tasks it had then. A forecast can slip for
    /// ever, as behind a job that outlasts its limit, so each job is let wait only once.
    since: BTreeMap<Name, (Time, u64)>,
    /// The indices of the groups that have such a job now.
    groups: BTreeSet<usize>,
}

impl DueSoon {
    pub(super) fn has(&self, group: usize) -> bool {
        self.groups.contains(&group)
    }

    pub(super) fn review(&mut self, pool: &PoolView<'_>, new_hosts: &NewHosts<'_>) {
        let (earlier, clock) = (std::mem::take(self).since, pool.clock);
        let DemandPolicy::Queue(queue) = pool.policy.demand else { return };
        let own = LazyCell::new(|| {
            pool.own_nodes().iter().map(|node| &node.name).collect::<HashSet<_, RandomState>>()
        });
        let shortest_boot = |group: &JobGroup| {
            let types = new_hosts.by_type.iter().zip(&pool.policy.machine_types);
            let fitting = types.filter(|(host, _)| Capacity::of(&group.shape, host).is_some());
            fitting.map(|(_, machine_type)| machine_type.boot_time).min()
        };
        for (index, group) in pool.snapshot().jobs.iter().enumerate() {
            let known = earlier.get(group.first_id()).filter(|(_, tasks)| *tasks <= group.count);
            self.since.extend(known.map(|known| (group.first_id().into(), *known)));
            let (start, nodes) = (group.forecast.start, &group.forecast.nodes);
            let is_at_home = || !nodes.is_empty() && nodes.iter().all(|node| own.contains(node));
            let Some(start) = start.filter(|_| is_at_home()) else { continue };
            // To wait for longer than a boot only saves money, which `max_wait` bounds.
            let is_overdue = pool.policy.waiting().is_some_and(|waiting| {
                let latest = group.eligible_since + waiting.max_wait;
                start > latest || clock.reached(latest)
            });
            let within = match queue.wait_if_starts_within {
                Some(within) if is_overdue => shortest_boot(group).min(Some(within)),
                within => within.or_else(|| shortest_boot(group)),
            };
            let Some(within) = within.filter(|it| !it.is_zero() && clock.reached(start - *it))
            else {
                continue;
            };
            let since =
                self.since.entry(group.first_id().into()).or_insert((clock.now, group.count));
            if !clock.reached(since.0 + within + pool.scheduler_patience()) {
                self.groups.insert(index);
            }
        }
    }
}
