//! Keeps the placeholder nodes in step with the machine types.
//!
//! Slurm refuses a job that no node of the cluster could run. Placeholders are nodes without
//! machines that let such a job into the queue, where queue demand can see it.

use std::collections::BTreeMap;

use dronekeeper_api::{Hardware, Name, Offer, Offers, Time};

use super::periodic::Periodic;
use crate::planner::fleet::Fleet;
use crate::planner::limits::Limits;
use crate::planner::model::{Action, DemandPolicy, MachineTypeId, Policy};
use crate::planner::reads::Reads;

/// The placeholders of a machine type that nothing limits, and so the widest job that an empty pool
/// accepts for it. Whoever means to rent more machines than that for one job will have a quota.
const PLACEHOLDERS_WITHOUT_LIMIT: u64 = 64;
/// The least room that the placeholders leave to the drones of a pool that nothing limits.
const LEAST_ROOM: u64 = 32;

pub(crate) struct Placeholders {
    schedule: Periodic,
    /// The calls keep placeholders. If not, they remove all, and stop once that has gone well.
    are_kept: bool,
    /// The room for drones that the last call asked for.
    room: u64,
    /// A machine type has been given its size since then.
    lack_a_type: bool,
}

impl Placeholders {
    pub(crate) fn new(now: Time) -> Self {
        Self { schedule: Periodic::due_at(now), are_kept: false, room: 0, lack_a_type: false }
    }

    pub(crate) fn note_new_size(&mut self) {
        self.lack_a_type = true;
    }

    pub(crate) fn offer(
        &mut self,
        policy: &Policy,
        reads: &Reads,
        fleet: &Fleet,
        limits: &Limits,
        now: Time,
    ) -> Option<Action> {
        let are_wanted = are_wanted(policy, limits);
        let room = room_for_drones(policy, fleet.drones().count() as u64);
        // When the pool grows, the placeholders must make way before the new machines have booted.
        let is_outdated =
            are_wanted != self.are_kept || are_wanted && (room > self.room || self.lack_a_type);
        if is_outdated && !self.schedule.is_under_way() {
            (self.are_kept, self.room, self.lack_a_type) = (are_wanted, room, false);
            self.schedule.restart(now);
        }
        if !reads.batch_system().is_fresh(now, policy) || !self.schedule.begin_if_due(now) {
            return None;
        }
        self.room = room;
        Some(Action::Offer(Offers {
            machine_types: if are_wanted { policy.offers() } else { Vec::new() },
            room_for_drones: room,
            drones: fleet.drones().map(|drone| drone.node_name().clone()).collect(),
        }))
    }

    pub(crate) fn take_outcome(&mut self, problem: Option<String>, policy: &Policy, now: Time) {
        let are_removed = problem.is_none() && !self.are_kept;
        self.schedule.finish(problem, policy, now);
        if are_removed {
            self.schedule.stop();
        }
    }

    /// Whether there may still be placeholders that are not wanted any more.
    pub(crate) fn are_being_removed(
        &self,
        policy: &Policy,
        reads: &Reads,
        limits: &Limits,
    ) -> bool {
        let are_removed = !self.are_kept && self.schedule.has_stopped();
        !are_wanted(policy, limits) && !are_removed && !reads.snapshot().keeps_no_records
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        self.schedule.problem()
    }
}

/// Only queue demand has a use for placeholders, and a forced wind-down must leave nothing behind.
fn are_wanted(policy: &Policy, limits: &Limits) -> bool {
    matches!(policy.demand, DemandPolicy::Queue(_)) && !limits.pauses().is_wound_down_by_force()
}

/// A pool that nothing limits gets room to double. That goes in steps, so that not every new drone
/// causes a call.
fn room_for_drones(policy: &Policy, drones: u64) -> u64 {
    match policy.most_drones() {
        Some(most) => most.max(drones),
        None => (drones * 2).next_power_of_two().max(LEAST_ROOM),
    }
}

impl Policy {
    /// The placeholders that queue demand wants. Machine types of several sites that have the same
    /// name and hardware share theirs.
    pub(crate) fn offers(&self) -> Vec<Offer> {
        let mut alike: BTreeMap<Name, Vec<MachineTypeId>> = BTreeMap::new();
        for (id, machine_type) in
            self.machine_types.iter_enumerated().filter(|(_, it)| it.is_sized())
        {
            let key = machine_type.offer_key.clone();
            alike.entry(key).or_default().push(id);
        }
        let offer = |mut types: Vec<MachineTypeId>| {
            let first = &self[*types.first()?];
            let placeholders = types.iter().map(|&id| self[id].placeholders.unwrap_or(1)).max()?;
            types.retain(|&id| self[id].placeholders.is_none());
            let drones = self.most_drones_of(&types).unwrap_or(PLACEHOLDERS_WITHOUT_LIMIT);
            Some(Offer {
                machine_type: first.name.clone(),
                hardware: Hardware::clone(&first.hardware),
                placeholders,
                most_placeholders: placeholders.max(drones.try_into().unwrap_or(u16::MAX).into()),
            })
        };
        alike.into_values().filter_map(offer).collect()
    }
}
