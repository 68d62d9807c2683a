//! A drone without a job is not paid for much longer than `idle_timeout`, planned or reserved as
//! it may be. It may stay while `min_cores` wants it, or a job is due there sooner than a new drone
//! could boot.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Time};
use dronekeeper_simulated::NodeUse;

use super::{Truth, Verdict, longest_boot, trial};
use crate::planner::{Drone, QueuePolicy};

/// One read shows that the drone may go, and two more that it is drained and empty. A reload may
/// drop one of them.
const READS_TO_END: u32 = 4;
/// A pilot joins drained: one read shows its node, and after its end is reserved one shows it open.
const READS_TO_OPEN: u32 = 2;

/// When each idle drone last had a reason to stay.
#[derive(Default)]
pub(super) struct IdleDrones(BTreeMap<DroneId, Time>);

impl IdleDrones {
    pub(super) fn check(&mut self, truth: &Truth<'_>, queue: QueuePolicy) -> Verdict {
        let (world, policy) = (&truth.systems.world, &truth.systems.policy);
        let before = std::mem::take(&mut self.0);
        for drone in truth.registry.values().filter(|drone| world.has_machine(&drone.id)) {
            let Some(usage) = world.node_use(drone.id.as_name()) else { continue };
            let Some(idle_since) = usage.idle_since else { continue };
            let is_pilot =
                truth.machine_type_of(drone).is_some_and(|it| it.terms.walltime.is_some());
            let opening =
                policy.interval * READS_TO_OPEN * u32::from(is_pilot && !usage.has_had_job);
            let idle_since = (idle_since + opening).max(truth.calm_since);
            // While a job waits, the scheduler gets its time even under a shorter `idle_timeout`.
            let is_on_trial =
                world.waiting().next().is_some() && truth.now < idle_since + trial(policy);
            let wanted = match is_on_trial
                || is_for_min_cores(truth, drone)
                || is_job_due(truth, drone, usage)
            {
                // That may go on until just before the next check.
                true => truth.now + policy.interval,
                false => before.get(&drone.id).copied().unwrap_or_default(),
            };
            require!(
                truth.now
                    <= wanted.max(idle_since + queue.idle_timeout) + policy.interval * READS_TO_END,
                "rule 6: {} is still paid for after {:?} without a job",
                drone.id,
                truth.now.since(idle_since)
            );
            self.0.insert(drone.id.clone(), wanted);
        }
        Ok(())
    }
}

/// A reserved drone cannot stand in for one that takes jobs.
fn is_for_min_cores(truth: &Truth<'_>, drone: &Drone) -> bool {
    let world = &truth.systems.world;
    let is_reserved = |it: &Drone| world.rules().is_reserved(it.id.as_name(), truth.now);
    let stands_in = |other: &&Drone| {
        other.id != drone.id
            && world.takes_jobs(other.id.as_name())
            && (is_reserved(drone) || !is_reserved(other))
    };
    let others = truth.registry.values().filter(stands_in);
    world.takes_jobs(drone.id.as_name())
        && others.map(|it| u64::from(it.hardware.cores)).sum::<u64>()
            < truth.systems.policy.pool.min_cores
}

fn is_job_due(truth: &Truth<'_>, drone: &Drone, usage: NodeUse) -> bool {
    let (world, policy) = (&truth.systems.world, &truth.systems.policy);
    let soon =
        truth.now + truth.machine_type_of(drone).map_or(longest_boot(policy), |it| it.boot_time);
    let is_booting = |it: &DroneId| world.has_machine(it) && world.node_use(it.as_name()).is_none();
    let awaits_others = world.waiting().any(|it| it.job.shape.min_nodes > 1)
        && truth.registry.keys().any(is_booting);
    usage.due.is_some_and(|due| due <= soon) || awaits_others
}
