//! A drone without a job is not paid for much longer than `idle_timeout`, planned or reserved as
//! it may be. It may stay while `min_cores` wants it, or a job is due there sooner than a new drone
//! could boot.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Time};
use dronekeeper_simulated::NodeUse;

use super::{Truth, Verdict, patience, trial};
use crate::planner::{Drone, QueuePolicy, Reason, State};

/// One read shows that the drone may go, and two more that it is drained and empty. A reload may
/// drop one of them.
const READS_TO_END: u32 = 4;
/// A pilot joins drained, and so may any drone under a monthly budget: one read shows its node, and after its end is reserved one shows it open.
const READS_TO_OPEN: u32 = 2;

#[derive(Default)]
pub(super) struct IdleDrones(BTreeMap<DroneId, Grounds>);

/// Until when an idle drone has had grounds to stay.
#[derive(Clone, Copy, Default)]
struct Grounds {
    /// `min_cores` wanted it, or a job was due.
    wanted: Time,
    /// The other drones of a wide job were booting.
    awaited_others: Time,
    /// Other drones were booting, which a wide job that has come since may need as well.
    saw_others_come: Time,
    /// It was undrained in place of a launch. That counts once between two jobs.
    taken_back: Time,
}

impl IdleDrones {
    pub(super) fn check(&mut self, truth: &Truth<'_>, queue: QueuePolicy) -> Verdict {
        let (world, policy) = (&truth.systems.world, &truth.systems.policy);
        let before = std::mem::take(&mut self.0);
        // What holds now may go on until just before the next check.
        let next_check = truth.now + policy.interval;
        for drone in truth.registry.values().filter(|drone| world.has_machine(&drone.id)) {
            let Some(usage) = world.node_use(drone.id.as_name()) else { continue };
            let Some(idle_since) = usage.idle_since else { continue };
            let has_an_end = policy.budget.per_month.is_some()
                || truth.machine_type_of(drone).is_some_and(|it| it.terms.walltime.is_some());
            let opening =
                policy.interval * READS_TO_OPEN * u32::from(has_an_end && !usage.has_had_job);
            let mut grounds = before.get(&drone.id).copied().unwrap_or_default();
            // A restart makes the manager forget that it has taken the drone back.
            if drone.reason == Reason::NeededAgain
                && grounds.taken_back < idle_since.max(truth.calm_since)
            {
                grounds.taken_back = next_check;
            }
            let idle_since = (idle_since + opening).max(truth.calm_since).max(grounds.taken_back);

            // A job of several nodes is due as soon as its last drone takes jobs.
            let is_wide = world.waiting().any(|it| it.job.shape.min_nodes > 1);
            if are_others_coming(truth, drone) {
                grounds.saw_others_come = next_check;
                grounds.awaited_others = if is_wide { next_check } else { grounds.awaited_others };
            }
            // Only a trial shows that a hidden rule stops a job, and it may outlast `idle_timeout`.
            // A job that comes at the end of another's trial still gets the scheduler's time.
            let mut together = truth.registry.values().filter(|it| is_wide || it.id == drone.id);
            let may_need_trial =
                truth.may_doubt || together.any(|it| is_new_and_doubtful(truth, it));
            let gathered = if is_wide { grounds.saw_others_come } else { grounds.awaited_others };
            let trial_ends = idle_since.max(gathered) + trial(policy) + patience(policy);
            let is_on_trial =
                may_need_trial && world.waiting().next().is_some() && truth.now < trial_ends;
            if is_on_trial || is_for_min_cores(truth, drone) || is_job_due(truth, drone, usage) {
                grounds.wanted = next_check;
            }
            let may_stay =
                (idle_since + queue.idle_timeout).max(grounds.wanted).max(grounds.awaited_others);
            require!(
                truth.now <= may_stay + policy.interval * READS_TO_END,
                "rule 6: {} is still paid for after {:?} without a job",
                drone.id,
                truth.now.since(idle_since)
            );
            self.0.insert(drone.id.clone(), grounds);
        }
        Ok(())
    }
}

/// A reserved drone cannot stand in for one that takes jobs.
fn is_for_min_cores(truth: &Truth<'_>, drone: &Drone) -> bool {
    let world = &truth.systems.world;
    let is_reserved = |it: &Drone| world.rules().is_reserved(it.id.as_name(), truth.now);
    let serves = |it: &Drone| world.takes_jobs(it.id.as_name()) || it.is_closed();
    let stands_in = |other: &&Drone| {
        other.id != drone.id && serves(other) && (is_reserved(drone) || !is_reserved(other))
    };
    let others = truth.registry.values().filter(stands_in);
    serves(drone)
        && others.map(|it| u64::from(it.hardware.cores)).sum::<u64>()
            < truth.systems.policy.pool.min_cores
}

fn is_job_due(truth: &Truth<'_>, drone: &Drone, usage: NodeUse) -> bool {
    let boot_time = truth.machine_type_of(drone).map(|it| it.boot_time).unwrap_or_default();
    usage.due.is_some_and(|due| due <= truth.now + boot_time)
}

fn are_others_coming(truth: &Truth<'_>, drone: &Drone) -> bool {
    truth.registry.values().any(|it| it.state < State::Available && it.id != drone.id)
}

/// A new pilot may have less time left than its machine type promised, and the scheduler may keep a
/// new drone for another job or a reservation. The next drone could fare the same, so these get a trial as well.
pub(super) fn is_new_and_doubtful(truth: &Truth<'_>, drone: &Drone) -> bool {
    let (systems, policy) = (truth.systems, &truth.systems.policy);
    let launched = systems.launched.get(&drone.id).zip(truth.machine_type_of(drone));
    launched.is_some_and(|(&launched, machine_type)| {
        let joined = launched + machine_type.boot_time + policy.interval * (READS_TO_OPEN + 1);
        let is_planned =
            systems.world.node_use(drone.id.as_name()).is_some_and(|it| it.due.is_some());
        truth.now < joined + trial(policy) + patience(policy)
            && (is_planned
                || systems.world.rules().is_reserved(drone.id.as_name(), truth.now)
                || machine_type.terms.walltime.is_some())
    })
}

/// Such a drone has stood idle beside waiting jobs for all of its trial, but for the next read.
pub(super) fn has_a_new_drone_failed(truth: &Truth<'_>) -> bool {
    let (world, policy) = (&truth.systems.world, &truth.systems.policy);
    let has_failed = |drone: &Drone| {
        let idle_since = world.node_use(drone.id.as_name()).and_then(|it| it.idle_since);
        idle_since.is_some_and(|since| since + trial(policy) <= truth.now + policy.interval)
            && is_new_and_doubtful(truth, drone)
    };
    world.waiting().next().is_some() && truth.registry.values().any(has_failed)
}
