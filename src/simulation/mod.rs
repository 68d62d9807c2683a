//! What `simulate` runs: the real planner against a simulated world, in virtual time.
//!
//! It owns the formats of job histories and of the report. [`replay_all`] takes policies and the
//! jobs of a [`Trace`], and returns the figures and the timeline, which [`page`] turns into HTML. The
//! [`Adviser`] replays one policy with many changes, and keeps the best.

mod advice;
mod audit;
mod backlog;
mod bill;
mod chart;
mod cluster;
mod figures;
mod maintenance;
mod page;
mod replay;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;

use dronekeeper_api::{Drainer, DroneId, Machine, MachineRef, MachineState, Outcome, RefusalKind};
use dronekeeper_simulated::World;

pub(crate) use self::advice::{Advice, Adviser, Tip};
pub(crate) use self::cluster::{OwnNode, own_nodes, take_partitions};
pub(crate) use self::figures::Figures;
pub(crate) use self::maintenance::Maintenance;
pub(crate) use self::page::page;
pub(crate) use self::replay::{Replay, Setup, replay_all};
pub(crate) use self::trace::{Trace, TraceError};
use crate::planner::{Action, Event, Policy};

/// Puts the nodes of each machine type into the partitions that the type is started for.
pub(crate) fn join_partitions(world: &mut World, policy: &Policy) {
    policy.gate.iter().for_each(|gate| world.set_gate(gate.partition.clone()));
    for machine_type in &policy.machine_types {
        let site = policy.sites[machine_type.site].name.clone();
        world.restrict(site, machine_type.name.clone(), machine_type.partitions.clone());
    }
}

/// Does to `world` what faultless adapters would do for `action`, and returns the outcome.
pub(crate) fn carry_out(action: Action, world: &mut World, policy: &Policy) -> Event {
    let done = |drone: DroneId| (drone, Outcome::Done(()));
    match action {
        Action::Launch(site, launch) => {
            let start = |machine: MachineRef| {
                let drone = machine.drone.clone();
                world.launch(&policy.sites[site].name, machine, launch.boot_time);
                (drone.clone(), Outcome::Done(Machine::new(drone, MachineState::Booting)))
            };
            Event::Launched(launch.machines().map(start).collect())
        }
        Action::Withdraw(_, machines) | Action::Terminate(_, machines) => {
            machines.iter().for_each(|machine| world.terminate(&machine.drone));
            Event::Finished(machines.into_iter().map(|machine| done(machine.drone)).collect())
        }
        Action::Integrate(nodes) => {
            nodes.iter().for_each(|(_, node)| world.expect_node(&node.name));
            Event::Finished(nodes.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        Action::Reserve(ends) => {
            let outcomes =
                ends.into_iter().map(|(drone, end)| match world.reserve(&end.name, end.at) {
                    true => done(drone),
                    false => {
                        (drone, Outcome::refused(RefusalKind::Invalid, "there is no such node"))
                    }
                });
            Event::Finished(outcomes.collect())
        }
        Action::Drain(nodes, _) => {
            nodes.iter().for_each(|(_, node)| world.set_drainer(node, Some(Drainer::Us)));
            Event::Finished(nodes.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        Action::Undrain(nodes) => {
            nodes.iter().for_each(|(_, node)| world.set_drainer(node, None));
            Event::Finished(nodes.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        Action::Signal(ends, _) => {
            Event::Finished(ends.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        Action::Requeue(ends) => {
            ends.iter().for_each(|(_, end)| world.requeue(&end.name));
            Event::Finished(ends.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        // No simulated job dies of a signal.
        Action::RequeueKilled(nodes) => {
            Event::Finished(nodes.into_iter().map(|(drone, _)| done(drone)).collect())
        }
        Action::Remove(nodes) => {
            let outcomes = nodes.into_iter().map(|(drone, node)| {
                match world.remove_node(&node.name, node.requeue) {
                    true => done(drone),
                    false => (
                        drone,
                        Outcome::refused(RefusalKind::Invalid, "the node is busy or reserved"),
                    ),
                }
            });
            Event::Finished(outcomes.collect())
        }
        Action::SetDown(nodes, _) => {
            nodes.iter().for_each(|node| world.bench(&node.name, node.requeue));
            Event::SlotsChanged(
                nodes.into_iter().map(|node| (node.name, Outcome::Done(()))).collect(),
            )
        }
        Action::Restore(nodes) => {
            nodes.iter().for_each(|node| world.restore(node));
            Event::SlotsChanged(nodes.into_iter().map(|node| (node, Outcome::Done(()))).collect())
        }
        Action::Offer(offers) => {
            world.offer(&offers.machine_types);
            Event::Offered(Outcome::Done(()))
        }
        Action::EditGate(edits) => {
            world.edit_gate(&edits);
            Event::GateEdited(edits.into_iter().map(|edit| (edit.job, Outcome::Done(()))).collect())
        }
        Action::Tidy(upkeep) => {
            world.tidy(&upkeep);
            Event::Tidied(Outcome::Done(()))
        }
    }
}
