//! No machine is ended under a job, and none is given up while it lives.

use std::time::Duration;

use dronekeeper_api::{Drainer, DroneId, MachineState, Node, Power};
use dronekeeper_simulated::World;

use super::told::File;
use super::{Checker, Verdict};
use crate::planner::Action;
use crate::tests::faults::systems::drones_of;

impl Checker {
    /// The manager may already have decided to end this node's machine.
    pub(in crate::tests::faults) fn may_be_ending(&self, node: &str) -> bool {
        let is_due = |held: Duration| held + self.policy.interval * 5 >= self.policy.timeouts.held;
        let mut files = self.files.iter().filter(|(drone, _)| self.node_name(drone) == node);
        files.any(|(_, file)| {
            file.is_cleared
                || file.was_ordered_out
                || file.held.max(file.completing).is_some_and(is_due)
        })
    }

    /// In another account a termination succeeds and ends nothing. Only the node shows that.
    pub(super) fn may_be_given_up(&mut self, drone: &DroneId, world: &World) -> Verdict {
        let is_beyond_reach =
            self.in_other_account.iter().any(|&site| drone.is_of(&self.policy.sites[site].name));
        let is_alive = self.batch.is_good()
            && self.node(drone).is_some_and(|node| !node.dead && node.power == Power::On)
            && world.node_served_by(drone).is_some()
            && world.has_machine(drone);
        let file = &self.files[drone];
        require!(
            !is_beyond_reach || !is_alive || file.condemned || file.may_have_been_ended,
            "rule 3: {drone} was given up on another account's word, while its node lives"
        );
        // It may join yet, and nobody will know of that record.
        if is_beyond_reach && world.has_machine(drone) {
            self.lost_sight_of.insert(drone.as_name().clone());
        }
        Ok(())
    }

    /// At the moment at which a termination leaves that could have been cut off until now.
    pub(in crate::tests::faults) fn leaves(&self, action: &Action) -> Verdict {
        for drone in drones_of(action) {
            let is_open = self.node(&drone).is_some_and(|node| {
                node.drainer.is_none() && !node.dead && node.power == Power::On
            });
            let is_spared = |file: &File| {
                !file.condemned
                    && file.listed_as != Some(MachineState::Stopped)
                    && file.listed_as != Some(MachineState::Ended)
            };
            require!(
                !is_open || !self.files.get(&drone).is_some_and(is_spared),
                "rule 1: the termination of {drone} went on although a read showed its node open"
            );
        }
        Ok(())
    }

    /// The decision counts when it is first made. A termination may then be repeated.
    pub(super) fn may_be_ended(&mut self, drone: &DroneId) -> Verdict {
        let (file, timeouts) = (&self.files[drone], self.policy.timeouts);
        if !file.is_cleared {
            let is_ours = file.was_launched || file.was_node || file.was_ever_shown;
            require!(
                is_ours || file.silent >= Some(timeouts.join + timeouts.held),
                "rule 5: {drone} was ended before it had had its time to show whose it is"
            );
            require!(
                !file.frozen || file.confirmed || file.silent >= Some(timeouts.held),
                "rule 2: {drone} was ended although many vanished with it"
            );
            let is_off = file.listed_as == Some(MachineState::Stopped);
            let is_silent = file.silent
                >= Some(if file.took_jobs {
                    timeouts.lost
                } else {
                    timeouts.join.min(timeouts.lost)
                });
            let is_stuck = |node: &Node| {
                node.completing.as_ref().is_some_and(|job| job.is_all_it_has)
                    && file.completing >= Some(timeouts.held)
            };
            let is_empty = self.node(drone).is_some_and(|node| match node.drainer {
                Some(_) if is_stuck(node) => true,
                Some(Drainer::Us) => !node.busy,
                Some(Drainer::Other) => {
                    !node.busy && (file.was_ordered_out || file.held >= Some(timeouts.held))
                }
                None => false,
            });
            require!(
                self.snapshot.partial.is_none(),
                "rule 2: {drone} was ended on a partial read"
            );
            let is_empty = is_empty || self.is_slot_vacant(drone);
            require!(is_off || is_silent || is_empty, "rule 1: no read gave ground to end {drone}");
            let is_condemned = is_silent && (!is_empty || self.node(drone).is_none());
            let file = self.files.get_mut(drone).unwrap();
            (file.is_cleared, file.condemned) = (true, file.condemned || is_condemned);
        }
        Ok(())
    }

    /// At the moment at which a call reaches its system.
    pub(in crate::tests::faults) fn takes_effect(&self, action: &Action, world: &World) -> Verdict {
        self.slots_come_to_no_harm(action, world)?;
        for drone in drones_of(action) {
            let name = &world.node_served_by(&drone).unwrap_or_else(|| drone.as_name().clone());
            let is_condemned = self.files.get(&drone).is_some_and(|file| file.condemned);
            match action {
                Action::Terminate(..) => {
                    let is_condemned = is_condemned || self.resumed.contains_key(&drone);
                    require!(
                        is_condemned || !world.is_busy(name),
                        "rule 1: a job was killed on {drone}"
                    );
                    require!(
                        is_condemned || !world.takes_jobs(name),
                        "rule 1: {drone} was ended while it could get a job"
                    );
                }
                Action::Remove(nodes) if world.has_machine(&drone) && world.is_busy(name) => {
                    let is_set_down =
                        nodes.iter().any(|(_, node)| node.name == *name && node.requeue);
                    require!(
                        is_condemned || !is_set_down,
                        "rule 1: {drone} was set down under a job"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}
