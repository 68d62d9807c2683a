//! No machine is ended under a job, and none is given up while it lives.

use std::time::Duration;

use dronekeeper_api::{Drainer, DroneId, MachineState, Node, Power};
use dronekeeper_simulated::World;

use super::records::DroneRecord;
use super::{Checker, Verdict};
use crate::planner::Action;
use crate::tests::faults::systems::drones_of;

impl Checker {
    /// The manager may already have decided to end this node's machine.
    pub(in crate::tests::faults) fn may_be_ending(&self, node: &str) -> bool {
        let is_due = |held: Duration| held + self.policy.interval * 5 >= self.policy.timeouts.held;
        let mut records = self.records.iter().filter(|(drone, _)| self.node_name(drone) == node);
        records.any(|(_, record)| {
            record.has_ground_to_end
                || record.was_ordered_out
                || record.held.max(record.completing).is_some_and(is_due)
        })
    }

    /// Fails if a drone is given up while its node lives and its site's keys lead to another
    /// account. There a termination succeeds and ends nothing, and only the node shows that.
    pub(super) fn may_be_given_up(&mut self, drone: &DroneId, world: &World) -> Verdict {
        let is_beyond_reach =
            self.in_other_account.iter().any(|&site| drone.is_of(&self.policy.sites[site].name));
        let is_alive = self.batch.is_good()
            && self.node(drone).is_some_and(|node| !node.dead && node.power == Power::On)
            && world.node_served_by(drone).is_some()
            && world.has_machine(drone);
        let record = &self.records[drone];
        let is_forced = record.may_kill_jobs || self.is_forced;
        require!(
            !is_beyond_reach || !is_alive || is_forced || record.may_have_been_ended,
            "rule 3: {drone} was given up on another account's word, while its node lives"
        );
        // The machine may still join, and the manager will not know that node's record for its own.
        if is_beyond_reach && world.has_machine(drone) {
            self.lost_sight_of.insert(drone.as_name().clone());
        }
        Ok(())
    }

    /// Checks a termination at the moment it leaves. Until now it could have been cut off, so it
    /// must not go on if a read has shown its node open.
    pub(in crate::tests::faults) fn leaves(&self, action: &Action) -> Verdict {
        for drone in drones_of(action) {
            let is_open = self.node(&drone).is_some_and(|node| {
                node.drainer.is_none() && !node.dead && node.power == Power::On
            });
            let is_spared = |record: &DroneRecord| {
                !record.may_kill_jobs
                    && record.listed_as != Some(MachineState::Stopped)
                    && record.listed_as != Some(MachineState::Ended)
            };
            require!(
                !is_open || !self.records.get(&drone).is_some_and(is_spared),
                "rule 1: the termination of {drone} went on although a read showed its node open"
            );
        }
        Ok(())
    }

    /// Fails unless the reads give ground to end the drone. Only the first decision is judged, as a
    /// termination may be repeated later.
    pub(super) fn may_be_ended(&mut self, drone: &DroneId) -> Verdict {
        let (record, timeouts) = (&self.records[drone], self.policy.timeouts);
        if !record.has_ground_to_end {
            let is_ours = record.was_launched || record.was_node || record.was_ever_shown;
            require!(
                is_ours || record.silent >= Some(timeouts.join + timeouts.held),
                "rule 5: {drone} was ended before it had had its time to show whose it is"
            );
            require!(
                !record.frozen || record.confirmed || record.silent >= Some(timeouts.held),
                "rule 2: {drone} was ended although many vanished with it"
            );
            let is_off = record.listed_as == Some(MachineState::Stopped);
            let is_silent = record.silent
                >= Some(if record.took_jobs {
                    timeouts.lost
                } else {
                    timeouts.join.min(timeouts.lost)
                });
            let is_stuck = |node: &Node| {
                node.completing.as_ref().is_some_and(|job| job.is_all_it_has)
                    && record.completing >= Some(timeouts.held)
            };
            let is_empty = self.node(drone).is_some_and(|node| match node.drainer {
                Some(_) if is_stuck(node) => true,
                Some(Drainer::Us) => !node.busy,
                Some(Drainer::Other) => {
                    !node.busy && (record.was_ordered_out || record.held >= Some(timeouts.held))
                }
                None => false,
            });
            require!(
                self.snapshot.partial.is_none(),
                "rule 2: {drone} was ended on a partial read"
            );
            let is_empty = is_empty || self.is_slot_vacant(drone);
            require!(is_off || is_silent || is_empty, "rule 1: no read gave ground to end {drone}");
            let may_kill_jobs = is_silent && (!is_empty || self.node(drone).is_none());
            let record = self.records.get_mut(drone).unwrap();
            (record.has_ground_to_end, record.may_kill_jobs) =
                (true, record.may_kill_jobs || may_kill_jobs);
        }
        Ok(())
    }

    /// Checks against the truth that a call harms no job, at the moment it reaches its system.
    pub(in crate::tests::faults) fn takes_effect(&self, action: &Action, world: &World) -> Verdict {
        self.slots_come_to_no_harm(action, world)?;
        for drone in drones_of(action) {
            let name = &world.node_served_by(&drone).unwrap_or_else(|| drone.as_name().clone());
            let may_kill_jobs = self.records.get(&drone).is_some_and(|record| record.may_kill_jobs);
            match action {
                Action::Terminate(..) => {
                    let may_kill_jobs = may_kill_jobs || self.resumed.contains_key(&drone);
                    require!(
                        may_kill_jobs || !world.is_busy(name),
                        "rule 1: a job was killed on {drone}"
                    );
                    require!(
                        may_kill_jobs || !world.takes_jobs(name),
                        "rule 1: {drone} was ended while it could get a job"
                    );
                }
                Action::Requeue(ends) => {
                    let nodes =
                        ends.iter().filter(|(it, _)| *it == drone).map(|(_, end)| &end.name);
                    let mut machines = nodes
                        .filter(|node| world.is_busy(node))
                        .flat_map(|node| world.machines_for(node));
                    require!(
                        !machines
                            .any(|other| *other != drone && world.node_served_by(other).is_some()),
                        "rule 1: a job was requeued from the machine that followed {drone}"
                    );
                }
                Action::Remove(nodes) if world.has_machine(&drone) && world.is_busy(name) => {
                    let is_set_down =
                        nodes.iter().any(|(_, node)| node.name == *name && node.requeue);
                    require!(
                        may_kill_jobs || !is_set_down,
                        "rule 1: {drone} was set down under a job"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}
