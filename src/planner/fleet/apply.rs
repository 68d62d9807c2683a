//! Carries out what the deciding stages of a plan have proposed.

use std::sync::Arc;

use dronekeeper_api::{DroneId, Snapshot, Time};

use super::{Fleet, FleetEntry};
use crate::planner::model::{Drone, LaunchGroup, LaunchRequest, Policy, Proposal, Reason, State};

impl Fleet {
    /// This only changes drones. The life cycle then finds the calls that they need.
    pub(crate) fn apply(
        &mut self,
        proposal: &Proposal,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        for (id, reason) in &proposal.dismissals {
            if let Some(entry) = self.entries.get_mut(id) {
                entry.dismiss(reason.clone());
            }
        }

        let undrains =
            proposal.undrains.iter().map(|id| (id, State::Integrating, Reason::NeededAgain));
        let drains = proposal.drains.iter().map(|(id, why)| (id, State::Draining, why.clone()));
        for (id, state, reason) in undrains.chain(drains) {
            if let Some(entry) = self.entries.get_mut(id) {
                // Otherwise a drone that is needed again would at once be idle for too long.
                entry.edit().idle_since = None;
                self.transitions.push(entry.enter(state, reason, now));
            }
        }

        let first_serial = self.next_serial;
        for request in proposal.launches() {
            self.request(request, first_serial, snapshot, policy, now);
            self.next_serial += request.drones.len() as u64;
        }
    }

    /// Creates the drones of a request, in launch groups of the size that the site takes.
    fn request(
        &mut self,
        request: &LaunchRequest,
        first_serial: u64,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        let (machine_type, place) = (&policy[request.machine_type], request.place.as_ref());
        let site = &policy[machine_type.site];
        for drones in request.drones.chunks(site.limits.launch_batch) {
            let count = drones.len() as u32;
            let group = Arc::new(LaunchGroup {
                first: self.unused_ids(&site.name, count),
                count,
                accept_fewer: request.accept_fewer,
                place: place.map(|place| place.name.clone()),
                joins_drained: policy.must_join_drained(machine_type, snapshot),
            });
            for (position, new) in (0..).zip(drones) {
                let (id, serial) = (group.first.offset(position), first_serial + new.rank);
                let mut drone =
                    Drone::requested(id, site.name.clone(), serial, new.reason.clone(), now);
                drone.set_machine_type(machine_type);
                drone.price_per_hour = machine_type.price_in(place);
                drone.launch_group = Some(group.clone());
                (drone.node, drone.is_slot) = (new.slot.clone(), new.slot.is_some());
                self.add(FleetEntry::new(drone, machine_type.site, policy, now));
            }
        }
    }

    /// The first of `count` ids in a row that no drone has.
    fn unused_ids(&mut self, site: &str, count: u32) -> DroneId {
        loop {
            let first = DroneId::new(site, self.random.u64(..));
            if (0..count).all(|position| !self.entries.contains_key(&first.offset(position))) {
                return first;
            }
        }
    }
}
