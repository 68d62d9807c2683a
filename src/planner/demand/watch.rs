//! Watches whether jobs start where packing has put them, and draws the lessons if they do not.
//!
//! Some causes cannot be seen from outside: a topology, a plug-in, a partition that does not take
//! the drone. Without this, such a job would wait for ever beside nodes that seem free, or keep the
//! pool, and the bill, up for ever.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use dronekeeper_api::{DroneId, JobGroup, Name, Time};
use foldhash::fast::RandomState;

use super::PoolView;
use super::lessons::{Head, LessonIndex, Lessons};
use crate::planner::fleet::FleetEntry;
use crate::planner::model::tunables::SCHEDULER_PASSES;
use crate::planner::model::{JobKey, ShapeKey};
use crate::planner::packing::{Placement, Readiness};

/// What the last plan's jobs counted on.
#[derive(Default)]
pub(super) struct Watch {
    /// By a group's first job and the kind of host in use: how many jobs the group had, and since
    /// when they have counted on such hosts.
    on_hosts_in_use: HashMap<(Name, Readiness), (u64, Time), RandomState>,
    /// Since when jobs of an owner and shape have counted on an idle drone.
    on_idle_drones: BTreeMap<(DroneId, JobKey), Time>,
    /// The drones that jobs with a lesson count on.
    probes: Vec<(DroneId, JobKey, Head)>,
    /// When the read began that the plan went by.
    read: Time,
}

/// The drones that waiting jobs count on.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    pub(crate) needed: BTreeSet<DroneId>,
    /// These have been kept for jobs for as long as any drone may be, and have got none.
    pub(crate) unused: BTreeSet<DroneId>,
}

/// One plan's turn of watching.
pub(super) struct Turn<'t, 'a> {
    pub(super) watch: &'t mut Watch,
    pub(super) lessons: &'t mut Lessons,
    pub(super) index: &'t LessonIndex,
    pub(super) pool: &'t PoolView<'a>,
    pub(super) last: Watch,
    pub(super) claims: Claims,
}

impl Watch {
    /// Returns what the last plan's jobs counted on. A long gap between two reads may have been an
    /// outage, in which the scheduler could start nothing. So it counts as only one of its passes.
    pub(super) fn begin_turn(&mut self, pool: &PoolView<'_>) -> Self {
        let read = pool.snapshot().began;
        let mut last = std::mem::replace(self, Self { read, ..Self::default() });
        let lost =
            read.since(last.read).saturating_sub(pool.scheduler_patience() / SCHEDULER_PASSES);
        let in_use = last.on_hosts_in_use.values_mut().map(|(_, since)| since);
        in_use.chain(last.on_idle_drones.values_mut()).for_each(|since| *since = *since + lost);
        last
    }

    /// Lifts the back-offs whose probes have started. Call it before packing.
    pub(super) fn review_probes(
        &self,
        lessons: &mut Lessons,
        index: &LessonIndex,
        pool: &PoolView<'_>,
    ) {
        for (drone, key, (first_id, count)) in &self.probes {
            // Another's job may have taken the drone, or the job may have started elsewhere.
            let has_moved = index.head(key).is_some_and(|now| now.0 != *first_id || now.1 < *count);
            if let Some(entry) = pool.fleet.get(drone).filter(|_| has_moved)
                && entry.node_in(pool.snapshot()).is_some_and(|node| node.busy)
                && let Some(machine_type) = entry.machine_type()
            {
                lessons.lift_back_off(key, machine_type, pool.policy);
            }
        }
    }
}

impl Turn<'_, '_> {
    /// `hosts` has the readiness of each of the placement's hosts, and its drone if it has one.
    pub(super) fn note(
        &mut self,
        placement: &Placement<'_>,
        hosts: &[(Readiness, Option<&FleetEntry>)],
    ) {
        let drones = || hosts.iter().filter_map(|(_, entry)| *entry);
        let readiness = || hosts.iter().map(|(readiness, _)| *readiness);
        if let Some(key) = self.index.key_of(placement.group)
            && let Some(head) = self.index.head(key)
        {
            let empty = hosts.iter().filter(|(readiness, _)| *readiness >= Readiness::IdleDrone);
            let ids = empty.filter_map(|(_, entry)| Some(entry.as_ref()?.drone().id.clone()));
            self.watch.probes.extend(ids.map(|id| (id, key.clone(), head.clone())));
        }
        let Some((first, last)) = readiness().min().zip(readiness().max()) else { return };
        let (stuck_at, counted_since) = self.watch_idle_drones(placement.group, drones()).unzip();
        // The job is due as soon as its last drone has booted.
        if last >= Readiness::Coming {
            self.claims.needed.extend(drones().map(|entry| entry.drone().id.clone()));
            return;
        }
        // Each drone has its own bound. Otherwise short jobs on one of a wide job's drones would
        // keep all the others for ever.
        let (pool, gathered) = (self.pool, drones().map(|entry| entry.drone().since).max());
        let bound = pool.longest_idle() + pool.scheduler_patience();
        let is_over = |since: Option<Time>| {
            since.zip(gathered).is_some_and(|(a, b)| pool.clock.reached(a.max(b) + bound))
        };
        let has_counted_in_vain = is_over(counted_since);
        // Hosts in use are suspected first, as the idle drones may only be waiting for them.
        if first < Readiness::IdleDrone && placement.is_whole && !has_counted_in_vain {
            self.watch_hosts_in_use(placement.group, first);
        } else if has_counted_in_vain || stuck_at.is_some_and(|time| pool.clock.reached(time)) {
            self.back_off(placement.group, drones());
        }
        for drone in drones().map(FleetEntry::drone) {
            let Claims { needed, unused } = &mut self.claims;
            let claimed = if is_over(drone.idle_since) { unused } else { needed };
            claimed.insert(drone.id.clone());
        }
    }

    /// An array keeps its id while its tasks start, so its progress shows only in the count.
    fn watch_hosts_in_use(&mut self, group: &JobGroup, hosts: Readiness) {
        let (key, clock) = ((group.first_id().into(), hosts), self.pool.clock);
        let last = self.last.on_hosts_in_use.get(&key).filter(|(count, _)| group.count >= *count);
        let since = last.map_or(clock.now, |(_, since)| *since);
        let is_new = self.watch.on_hosts_in_use.insert(key, (group.count, since)).is_none();
        if is_new && clock.reached(since + self.pool.scheduler_patience()) {
            self.lessons.avoid(group, hosts);
            clock.wake_in(self.pool.policy.interval);
        }
    }

    /// Returns when the group's jobs will be stuck on those of the drones that are idle, and since
    /// when they have counted on the first. Jobs that start elsewhere meanwhile do not put that off.
    fn watch_idle_drones<'e>(
        &mut self,
        group: &JobGroup,
        drones: impl Iterator<Item = &'e FleetEntry>,
    ) -> Option<(Time, Time)> {
        let pool = self.pool;
        // The shape itself would not do, as its `mismatched` changes whenever a node gains room.
        let jobs = LazyCell::new(|| JobKey::new(&group.owner, &ShapeKey::of(&group.shape)));
        let stuck_at = |entry: &FleetEntry| {
            let idle_since = entry.drone().idle_since?;
            let key = (entry.drone().id.clone(), JobKey::clone(&jobs));
            let since = self.last.on_idle_drones.get(&key).copied().unwrap_or(pool.clock.now);
            self.watch.on_idle_drones.insert(key, since);
            Some(((since + pool.scheduler_patience()).max(idle_since + pool.longest_idle()), since))
        };
        drones.filter_map(stuck_at).reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))
    }

    fn back_off<'e>(&mut self, group: &JobGroup, drones: impl Iterator<Item = &'e FleetEntry>) {
        let PoolView { policy, clock, .. } = *self.pool;
        // A node can look idle for minutes after its machine has gone, which is no fault of the job's.
        let idle =
            drones.filter(|it| it.drone().idle_since.is_some() && !it.machine().was_missed());
        for id in idle.filter_map(FleetEntry::machine_type).collect::<BTreeSet<_>>() {
            self.lessons.back_off(group, id, self.pool.longest_idle(), policy, clock.now);
        }
        // The next plan finds the drones unclaimed, and can drain them.
        clock.wake_in(policy.interval);
    }
}
