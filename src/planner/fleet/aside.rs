//! Drones that a replay has set aside, so that a plan's cost follows the changes and not the pool's size.
//!
//! A drone on which no waiting job would fit gives the planner nothing to decide, until it falls idle,
//! gets work or has idled out. It still counts
//! against the limits and towards `min_cores`, and for those a sum is enough. A real manager sets
//! nothing aside, as any real machine can fail at any time.

use std::collections::{BTreeMap, HashMap};

use dronekeeper_api::{DroneId, Time};
use foldhash::fast::RandomState;

use super::{Fleet, FleetEntry};
use crate::planner::model::{DemandPolicy, MachineTypeId, Policy, State};

#[derive(Default)]
pub(super) struct Aside {
    entries: HashMap<DroneId, Box<FleetEntry>, RandomState>,
    sums: BTreeMap<MachineTypeId, SumAside>,
}

/// The drones of one machine type that are set aside.
#[derive(Clone, Copy, Default)]
pub(crate) struct SumAside {
    pub(crate) drones: u64,
    pub(crate) busy: u64,
    pub(crate) price_per_hour: f64,
}

impl Fleet {
    /// Offers each serving drone to `accept`, with the time at which it must be taken back at the latest.
    /// The reads must leave out the machines and nodes of those that it accepts.
    pub(crate) fn set_aside(
        &mut self,
        policy: &Policy,
        now: Time,
        mut accept: impl FnMut(&DroneId, Option<Time>) -> bool,
    ) {
        // A month's budget and the utilisation controller go by what runs on each drone.
        let (DemandPolicy::Queue(queue), false) = (policy.demand, policy.budget.caps_a_month())
        else {
            return;
        };
        let is_kept_warm = |id| policy.warm.iter().any(|warm| warm.types.contains(&id));
        let is_accepted = |id: &DroneId, entry: &mut Box<FleetEntry>| {
            let drone = entry.drone();
            let idled_out = drone.idle_since.map(|since| since + queue.idle_timeout);
            let due = idled_out.into_iter().chain(entry.drain_due(policy)).min();
            drone.state == State::Available
                && due.is_none_or(|due| now < due)
                && entry.machine_type.is_some_and(|it| idled_out.is_none() || !is_kept_warm(it))
                && !entry.has_changed()
                && accept(id, due)
        };
        for (id, entry) in self.entries.extract_if(.., is_accepted) {
            if let Some(machine_type) = entry.machine_type {
                let sum = self.aside.sums.entry(machine_type).or_default();
                sum.drones += 1;
                sum.busy += u64::from(entry.drone.idle_since.is_none());
                sum.price_per_hour += entry.drone.price_per_hour;
            }
            self.aside.entries.insert(id, entry);
        }
    }

    /// A read that shows the drone, and all jobs that it has had meanwhile, must come before the next plan.
    pub(crate) fn take_back(&mut self, id: &DroneId) {
        let Some((id, entry)) = self.aside.entries.remove_entry(id) else { return };
        if let Some(sum) = entry.machine_type.and_then(|it| self.aside.sums.get_mut(&it)) {
            sum.drones -= 1;
            sum.busy -= u64::from(entry.drone.idle_since.is_none());
            sum.price_per_hour -= entry.drone.price_per_hour;
        }
        // No error of rounding is to outlast the drones.
        self.aside.sums.retain(|_, sum| sum.drones > 0);
        self.entries.insert(id, entry);
    }

    pub(crate) fn aside(&self) -> &BTreeMap<MachineTypeId, SumAside> {
        &self.aside.sums
    }

    pub(crate) fn cores_aside(&self, policy: &Policy) -> u64 {
        self.aside()
            .iter()
            .map(|(&id, sum)| sum.drones * u64::from(policy[id].hardware.cores))
            .sum()
    }
}
