//! Why a drone must leave, whatever demand says: an order, a failure, or a time-out that has run out.
//!
//! These rules look at one drone, and run even while the pool is not being sized. A rule that weighs
//! drones against each other, or against demand, belongs in `drain/`.

use dronekeeper_api::{Drainer, MachineState, Node};

use super::facts::Facts;
use crate::planner::fleet::LaunchState;
use crate::planner::model::tunables::TRIES_TO_RESERVE;
use crate::planner::model::{Reason, State, Step};

/// Why a drone that is not draining yet must be given up, if it must. The first rule that holds wins.
pub(super) fn must_leave(facts: &Facts<'_>) -> Option<Reason> {
    is_unwanted(facts)
        .or_else(|| has_notice(facts))
        .or_else(|| machine_has_failed(facts))
        .or_else(|| node_has_been_silent(facts))
        .or_else(|| facts.has_been_ambiguous().then_some(Reason::Ambiguous))
        .or_else(|| node_is_out_of_service(facts, facts.present()?))
        .or_else(|| facts.present().and_then(|_| must_take_no_more_jobs(facts)))
}

/// The drone's slot or an operator has said that it should go.
fn is_unwanted(facts: &Facts<'_>) -> Option<Reason> {
    let drone = facts.drone();
    // After our own dismissal Slurm may have given the slot another job, which a drain would end.
    if drone.is_dismissed_by_slurm() || drone.dismissed.is_some() && facts.is_seen_without_jobs() {
        return drone.dismissed.as_deref().cloned();
    }
    drone.ordered.as_ref().filter(|_| facts.may_be_drained()).map(|order| order.reason())
}

fn has_notice(facts: &Facts<'_>) -> Option<Reason> {
    (facts.drone().notice.is_some() && facts.may_be_drained()).then_some(Reason::Notice)
}

fn machine_has_failed(facts: &Facts<'_>) -> Option<Reason> {
    let (entry, drone) = (facts.entry, facts.drone());
    let is_launch_given_up =
        drone.state == State::Requested && entry.actions().launch() == LaunchState::GivenUp;
    if drone.is_slot && is_launch_given_up && facts.is_unlisted() {
        // This does not wait for a time-out, because a job waits on the slot, and no other drone
        // may be launched for the slot while this one holds it.
        Some(Reason::NeverListed)
    } else if let Some(MachineState::Stopped | MachineState::Error) = facts.machine() {
        Some(Reason::MachineFailed(facts.site_says()))
    } else {
        let shares_slot = entry.node().shares_slot() && facts.may_be_drained();
        (!entry.machine().twins().is_empty() || shares_slot).then_some(Reason::Twins)
    }
}

/// The reason says how far the drone had come.
fn node_has_been_silent(facts: &Facts<'_>) -> Option<Reason> {
    let drone = facts.drone();
    match (drone.joined, drone.listed) {
        _ if !facts.has_been_silent() => None,
        _ if drone.is_unproven() => Some(Reason::NeverSeen),
        (Some(_), _) => Some(Reason::Lost),
        (None, true) if !drone.has_run => Some(Reason::NeverBooted),
        (None, true) => Some(Reason::NeverJoined),
        (None, false) => facts.has_been_unlisted_from_the_start().then_some(Reason::NeverListed),
    }
}

fn node_is_out_of_service(facts: &Facts<'_>, node: &Node) -> Option<Reason> {
    let (held, timeouts) = (facts.entry.timers().held, facts.policy().timeouts);
    let was_never_opened = facts.drone().joined.is_none() && node.drainer == Some(Drainer::Us);
    if node.drainer == Some(Drainer::Other) {
        Some(Reason::DrainedByOther(node.reason.clone().unwrap_or_default()))
    } else if was_never_opened && held.covers(timeouts.join) {
        Some(Reason::NeverJoined)
    } else if held.covers(timeouts.held) {
        Some(Reason::Unusable(node.state.clone()))
    } else {
        facts.has_been_completing().then_some(Reason::StuckCompleting)
    }
}

/// The drone's time is nearly up, or the batch system cannot be told when it will be.
pub(super) fn must_take_no_more_jobs(facts: &Facts<'_>) -> Option<Reason> {
    let has_failed_to_reserve = facts.entry.actions().last_call().is_some_and(|last| {
        last.step() == Step::Reserve && last.problem().is_some() && last.count() >= TRIES_TO_RESERVE
    });
    if has_failed_to_reserve && facts.drainer().is_none() && facts.needs_reservation() {
        return Some(Reason::EndNotReserved);
    }
    let is_due =
        || facts.entry.drain_due(facts.policy()).is_some_and(|due| facts.clock().reached(due));
    has_notice(facts).or_else(|| is_due().then_some(Reason::Lifetime))
}

/// An operator has ordered the drone to end by force, and it is not terminating yet.
pub(super) fn newly_forced(facts: &Facts<'_>) -> Option<Reason> {
    let drone = facts.drone();
    let order = drone.ordered.as_ref().filter(|order| order.is_forced)?;
    (drone.state < State::Terminating).then(|| order.reason())
}

/// An order or a notice has come for a drone that was draining already, but could have gone back into
/// service. The new reason replaces the old one, so that it no longer can.
pub(super) fn newly_bound_to_leave(facts: &Facts<'_>) -> Option<Reason> {
    let drone = facts.drone();
    let could_return =
        drone.reason.may_undrain() || matches!(drone.reason, Reason::DrainedByOther(_));
    let ordered = drone.ordered.as_ref().map(|order| order.reason());
    ordered.or_else(|| drone.notice.as_ref().map(|_| Reason::Notice)).filter(|_| could_return)
}
