//! A job that some permitted drone could run does not wait beyond a bound.
//!
//! A job's time counts while there is a machine type that it fits, whose new nodes the cluster's
//! rules would let it onto, and of which every quota allows as many more as the job needs. No job
//! ahead of it may need too many nodes for those quotas, as backfill could keep every new node for that one.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{DroneId, Time};
use dronekeeper_simulated::{Job, Period, Waiting};

use super::idle::is_new_and_doubtful;
use super::{LONGEST_BACK_OFF, Truth, Verdict, first_back_off, longest_boot, patience, trial};
use crate::planner::{Drone, MachineType, QueuePolicy, Quota};

#[derive(Default)]
pub(super) struct WaitingJobs {
    /// By job id: since when new drones could have run it.
    since: BTreeMap<u64, Time>,
    /// The drones that had not had a job at the last check.
    unused: Vec<DroneId>,
}

impl WaitingJobs {
    pub(super) fn check(&mut self, truth: &Truth<'_>, queue: QueuePolicy) -> Verdict {
        let (world, policy) = (&truth.systems.world, &truth.systems.policy);
        let is_used =
            |drone: &DroneId| world.node_use(drone.as_name()).is_some_and(|it| it.has_had_job);
        let mut before = std::mem::take(&mut self.since);
        // The scheduler may have given one job's new drone to another, and the first needs a second.
        if self.unused.iter().any(is_used) {
            before.clear();
        }
        self.unused = truth.registry.keys().filter(|drone| !is_used(drone)).cloned().collect();

        for Waiting { id, job, .. } in world.waiting() {
            let has_room = |job: &Job, it: &MachineType| {
                is_within_quotas(truth, it, job.shape.min_nodes.into())
            };
            let could_run = |it: &&MachineType| {
                let mut ahead =
                    world.waiting().filter(|other| other.id < id).map(|other| other.job);
                would_take(truth, job, it)
                    && has_room(job, it)
                    && !ahead.any(|other| {
                        other.shape.min_nodes > 1
                            && !has_room(other, it)
                            && would_take(truth, other, it)
                    })
            };
            let Some(machine_type) = policy.machine_types.iter().find(could_run) else { continue };
            let for_money = policy.waiting().map(|it| it.max_wait).unwrap_or_default();
            let earliest =
                truth.calm_since.max(job.submitted + queue.min_pending_age.max(for_money));
            let since = before.get(&id).copied().unwrap_or(truth.now).max(earliest);
            let bound = bound(truth, since.since(job.submitted));
            require!(
                truth.now <= since + bound,
                "rule 7: job {id} has waited over {bound:?} although new drones of type {} could run it",
                machine_type.name
            );
            self.since.insert(id, since);
        }
        Ok(())
    }
}

/// `waited_before` is how long the job had been in the queue when its time began to count.
fn bound(truth: &Truth<'_>, waited_before: Duration) -> Duration {
    let policy = &truth.systems.policy;
    // One read shows the job, and one that a reload has dropped is made up for by the next.
    let launch = longest_boot(policy) + policy.interval * 2;
    let is_on_trial = |drone: &Drone| {
        truth.systems.world.node_use(drone.id.as_name()).is_some_and(|it| it.idle_since.is_some())
            && is_new_and_doubtful(truth, drone)
    };
    if !truth.may_doubt && !truth.registry.values().any(is_on_trial) {
        return launch;
    }
    // The job may first count in vain on own nodes, on busy drones, and on each other machine type.
    let other_types = policy.machine_types.len() as u32 - 1;
    let trials = patience(policy) * 2 + (launch + trial(policy)) * other_types;
    // Pauses double, so none is longer than the first and all those before it together.
    launch + trials + (first_back_off(policy) + waited_before).min(LONGEST_BACK_OFF)
}

fn would_take(truth: &Truth<'_>, job: &Job, machine_type: &MachineType) -> bool {
    let (policy, shape) = (&truth.systems.policy, &job.shape);
    // A script's job has one task on each of its nodes.
    let fits = shape.per_task.cores <= machine_type.hardware.cores.into()
        && shape.time_limit.zip(machine_type.lifetime).is_none_or(|(limit, life)| limit <= life);
    let booted = truth.now + longest_boot(policy) + policy.interval * 2;
    let period = Period { start: truth.now, ..Period::of_job(shape, booted) };
    let denied = policy.gate.as_ref().and_then(|gate| gate.may_burst.deny.users.as_ref());
    let fits = fits && denied.is_none_or(|users| !users.contains(&job.owner.user));
    // Whether a pilot may be started depends on how the last ones joined, which has its own rule.
    fits && machine_type.terms.walltime.is_none()
        && truth.systems.world.would_admit(
            job,
            &policy[machine_type.site].name,
            &machine_type.name,
            period,
        )
}

fn is_within_quotas(truth: &Truth<'_>, machine_type: &MachineType, more: u64) -> bool {
    let (policy, drones) = (&truth.systems.policy, || truth.registry.values());
    let site = &policy[machine_type.site];
    let allows = |quota: Quota, counts: &dyn Fn(&&Drone) -> bool| {
        let cores: u64 = drones().filter(counts).map(|it| u64::from(it.hardware.cores)).sum();
        quota.drones.is_none_or(|most| drones().filter(counts).count() as u64 + more <= most)
            && quota
                .cores
                .is_none_or(|most| cores + more * u64::from(machine_type.hardware.cores) <= most)
    };
    let hourly = drones().map(|it| it.price_per_hour).sum::<f64>()
        + more as f64 * machine_type.price_per_hour;
    allows(Quota { cores: policy.pool.max_cores, ..Quota::default() }, &|_| true)
        && allows(site.quota, &|it| it.site == site.name)
        && allows(machine_type.quota, &|it| {
            it.site == site.name && it.machine_type.as_ref() == Some(&machine_type.name)
        })
        && policy.budget.per_hour.is_none_or(|most| hourly < most)
        && policy.budget.per_month.is_none()
        && policy.budget.per_account.is_empty()
}
