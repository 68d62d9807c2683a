//! The rules for the nodes of Slurm's power saving.

use dronekeeper_api::{Drainer, DroneId, Name, Power};
use dronekeeper_simulated::World;

use super::{Checker, Verdict};
use crate::planner::Action;

/// Whether `node` is one of the simulated cluster's cloud nodes, going by its name.
pub(super) fn is_slot(node: &str) -> bool {
    node.strip_prefix("cloud").is_some_and(|number| number.parse::<u16>().is_ok())
}

impl Checker {
    /// The reads show that Slurm counts on no machine in the drone's slot.
    pub(super) fn is_slot_vacant(&self, drone: &DroneId) -> bool {
        self.slots.contains_key(drone)
            && self.node(drone).map_or(self.snapshot.hides_sleepers, |node| node.power != Power::On)
    }

    pub(super) fn slots_may_be_changed(&self, action: &Action) -> Verdict {
        let names: Vec<&Name> = match action {
            Action::SetDown(nodes, _) => nodes.iter().map(|node| &node.name).collect(),
            Action::Restore(nodes) => nodes.iter().collect(),
            Action::Remove(nodes) => {
                let has_slot = |(drone, _): &(DroneId, _)| self.slots.contains_key(drone);
                require!(!nodes.iter().any(has_slot), "rule 5: a slot's record was to be deleted");
                Vec::new()
            }
            Action::Drain(nodes, _) => {
                let is_awaited =
                    |(_, name): &&(_, Name)| self.snapshot.awaited_without_requeue.contains(name);
                let awaited = nodes.iter().find(is_awaited);
                require!(
                    awaited.is_none(),
                    "rule 1: {} was drained under a job that cannot be requeued",
                    awaited.unwrap().1
                );
                Vec::new()
            }
            _ => Vec::new(),
        };
        for node in self.snapshot.nodes.iter().filter(|node| names.contains(&&node.name)) {
            require!(is_slot(&node.name), "rule 5: {} is not a slot", node.name);
            let is_awaited = node.drainer.is_none()
                && self.snapshot.awaited_without_requeue.contains(&node.name);
            require!(
                !is_awaited || matches!(action, Action::Restore(_)),
                "rule 1: {} was set down under a job that cannot be requeued",
                node.name
            );
            require!(
                node.drainer != Some(Drainer::Other),
                "rule 5: someone else's drain of {} was touched",
                node.name
            );
        }
        Ok(())
    }

    /// Checks, as a call reaches its system, that no slot gets a second machine or is set down
    /// under a job.
    pub(super) fn slots_come_to_no_harm(&self, action: &Action, world: &World) -> Verdict {
        // A machine that a site has hidden from a manager without a registry cannot be spared.
        let known_in = |slot: &Name| {
            let machines = world.machines_for(slot);
            machines
                .filter(|drone| !self.lost_sight_of.contains(drone.as_name()))
                .collect::<Vec<_>>()
        };
        match action {
            Action::Launch(_, launch) => {
                for (drone, slot) in launch.drones().zip(&launch.slots) {
                    let is_late = self.lost_sight_of.contains(drone.as_name())
                        || !self.records.contains_key(&drone);
                    let other =
                        known_in(slot).into_iter().find(|other| **other != drone && !is_late);
                    require!(
                        other.is_none(),
                        "rule 3: {slot} got {drone} beside {}",
                        other.unwrap()
                    );
                }
            }
            Action::SetDown(nodes, _) => {
                for node in nodes.iter().filter(|node| node.requeue && world.is_busy(&node.name)) {
                    let serves = |drone: &&DroneId| world.node_served_by(drone).is_some();
                    require!(
                        !known_in(&node.name).iter().any(serves),
                        "rule 1: {} was set down under a job",
                        node.name
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn slots_are_at_rest(&self, world: &World) -> Verdict {
        for node in world.snapshot().nodes.iter().filter(|node| is_slot(&node.name)) {
            let is_ready = node.power == Power::Off && !node.dead && node.drainer.is_none();
            require!(
                is_ready,
                "rule 6: {} was left {:?} and {}",
                node.name,
                node.power,
                node.state
            );
        }
        Ok(())
    }
}
