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

        // Whatever a rule asks for, only these moves are made. Draining a slot that has not
        // joined could end the job that it wakes for. Undraining one that leaves for any other
        // reason could put a job on a machine that is broken, or whose termination is under way.
        for id in &proposal.undrains {
            let is_reusable = |it: &Drone| {
                matches!(it.state, State::Draining | State::Drained) && it.reason.may_undrain()
            };
            self.move_if(is_reusable, id, State::Integrating, Reason::NeededAgain, now);
        }
        for (id, reason) in &proposal.drains {
            let may_drain = |it: &Drone| match it.state {
                State::Available => true,
                State::Booting | State::Integrating => *reason == Reason::OtherZone && !it.is_slot,
                _ => false,
            };
            self.move_if(may_drain, id, State::Draining, reason.clone(), now);
        }
        for id in &proposal.closings {
            if let Some(entry) =
                self.entries.get_mut(id).filter(|it| it.drone.state == State::Available)
            {
                entry.node.was_closed = true;
                self.transitions.push(entry.enter(State::Available, Reason::Closed, now));
            }
        }
        // Its idle time runs on, or zones that take turns would keep each other's drones for ever.
        for id in &proposal.openings {
            if let Some(entry) = self.entries.get_mut(id).filter(|it| it.drone.is_closed()) {
                self.transitions.push(entry.enter(State::Integrating, Reason::NeededAgain, now));
            }
        }

        let first_serial = self.next_serial;
        for request in proposal.launches() {
            let price = policy[request.machine_type].price_in(request.place.as_ref());
            let joins_drained = policy.must_join_drained(&policy[request.machine_type], snapshot)
                || proposal.has_cut_off && price > 0.0 && !policy.is_power_saving();
            self.request(request, first_serial, joins_drained, policy, now);
            self.next_serial += request.drones.len() as u64;
        }
    }

    fn move_if(
        &mut self,
        may_move: impl Fn(&Drone) -> bool,
        id: &DroneId,
        state: State,
        reason: Reason,
        now: Time,
    ) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| may_move(&entry.drone)) {
            // Otherwise a drone that is needed again would at once be idle for too long.
            entry.edit().idle_since = None;
            entry.node.was_taken_back = state == State::Integrating;
            self.transitions.push(entry.enter(state, reason, now));
        }
    }

    /// Creates the drones of a request, in launch groups of the size that the site takes.
    fn request(
        &mut self,
        request: &LaunchRequest,
        first_serial: u64,
        joins_drained: bool,
        policy: &Policy,
        now: Time,
    ) {
        let (machine_type, place) = (&policy[request.machine_type], request.place.as_ref());
        let site = &policy[machine_type.site];
        let largest = machine_type.terms.largest_launch.filter(|_| request.is_for_one_job);
        // The site must store the names of a launch's slots, and may have room only for the usual number.
        let size =
            largest.filter(|_| !policy.is_power_saving()).unwrap_or(site.limits.launch_batch);
        for drones in request.drones.chunks(size) {
            let count = drones.len() as u32;
            let group = Arc::new(LaunchGroup {
                first: self.unused_ids(&site.name, count),
                count,
                accept_fewer: request.accept_fewer,
                place: place.map(|place| place.name.clone()),
                joins_drained,
                is_for_one_job: largest.is_some() && count > 1,
            });
            for (position, new) in (0..).zip(drones) {
                let (id, serial) = (group.first.offset(position), first_serial + new.rank);
                let mut drone =
                    Drone::requested(id, site.name.clone(), serial, new.reason.clone(), now);
                drone.set_machine_type(machine_type);
                drone.set_price(machine_type, place);
                if let Some(old) = new.replaces.as_ref().and_then(|id| self.entries.get_mut(id)) {
                    old.edit_notice(|notice| {
                        notice.replacement = Some(drone.id.clone());
                        drone.awaits_jobs_until = notice.jobs_back_by(now);
                    });
                }
                drone.launch_group = Some(group.clone());
                (drone.node, drone.is_slot) = (new.slot.clone(), new.slot.is_some());
                self.add(FleetEntry::new(drone, machine_type.site, policy, now));
            }
        }
    }

    /// The first of `count` ids in a row that no drone has, and that are fit to name nodes.
    fn unused_ids(&mut self, site: &str, count: u32) -> DroneId {
        loop {
            let first = DroneId::new(site, self.random.u64(..));
            let mut ids = (0..count).map(|position| first.offset(position));
            if ids.all(|id| !self.entries.contains_key(&id) && !upsets_host_lists(&id)) {
                return first;
            }
        }
    }
}

/// Slurm compares the numbers that names end in by subtracting them in 32 bits. Two names of ten
/// decimal digits can overflow that. Its host lists then lose nodes, and slurmctld crashes as it
/// reports a job's start to slurmdbd.
fn upsets_host_lists(id: &DroneId) -> bool {
    id.as_name().bytes().rev().take_while(u8::is_ascii_digit).count() > 9
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::planner::test_pool::{TestPool, drone, id};

    fn state_after(drone: Drone, propose: fn(&mut Proposal)) -> State {
        let (mut pool, mut proposal) = (TestPool::of(drone), Proposal::default());
        propose(&mut proposal);
        pool.fleet.apply(&proposal, pool.reads.snapshot(), &pool.policy, pool.now);
        pool.entry().drone().state
    }

    #[test]
    fn no_id_ends_in_a_number_too_large_for_slurm() {
        let mut fleet = TestPool::of(drone(0, State::Available)).fleet;
        for first in (0..2000).map(|_| fleet.unused_ids("aws", 20)) {
            for id in (0..20).map(|position| first.offset(position)) {
                let number = id.as_name().rsplit(|it: char| !it.is_ascii_digit()).next().unwrap();
                assert!(number.is_empty() || number.parse::<i32>().is_ok(), "{id}");
            }
        }
    }

    #[test]
    fn for_lack_of_demand_a_proposal_drains_only_an_available_drone() {
        for &state in State::VARIANTS {
            let after = state_after(drone(0, state), |it| it.drains.push((id(0), Reason::Idle)));
            assert_eq!(after, if state == State::Available { State::Draining } else { state });
        }
    }

    #[test]
    fn a_drone_in_the_wrong_zone_is_drained_before_it_joins_unless_it_fills_a_slot() {
        let after = |is_slot| {
            let booting = Drone { is_slot, ..drone(0, State::Booting) };
            state_after(booting, |it| it.drains.push((id(0), Reason::OtherZone)))
        };
        assert_eq!([false, true].map(after), [State::Draining, State::Booting]);
    }

    #[test]
    fn a_proposal_undrains_only_a_drone_that_drains_for_lack_of_demand() {
        let undrained = |drone| state_after(drone, |it| it.undrains.push(id(0)));
        for &state in State::VARIANTS {
            let is_reusable = matches!(state, State::Draining | State::Drained);
            assert_eq!(
                undrained(drone(0, state)),
                if is_reusable { State::Integrating } else { state }
            );
            assert_eq!(undrained(Drone { reason: Reason::Lost, ..drone(0, state) }), state);
        }
    }
}
