//! The pool follows the queue, however awkward the cluster is. These rules go by the truth alone.
//!
//! Their bounds are tight, so they hold only while no system is faulty, no operator interferes, and
//! the manager has had time to get over the last such trouble. What users and the cluster's
//! administrator do is no trouble, whether or not the reads show it.

mod idle;
mod replacing;
mod waiting;

use std::time::Duration;

use dronekeeper_api::Time;
use dronekeeper_simulated::SCHEDULER_PASS;

use self::idle::IdleDrones;
use self::replacing::Replacements;
use self::waiting::WaitingJobs;
use super::{Registry, Verdict};
use crate::planner::{DemandPolicy, Drone, MachineType, Policy};
use crate::tests::faults::systems::Systems;

/// The longest that the manager waits before it retries a call, or a machine type that has failed.
const LONGEST_RETRY: Duration = Duration::from_mins(10);
/// The longest that the manager leaves a job without drones because it did not start on earlier ones.
const LONGEST_BACK_OFF: Duration = Duration::from_hours(6);
/// The time that Slurm takes to miss a daemon.
const SILENCE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(in crate::tests::faults) struct DemandRules {
    /// When the manager must have got over the last trouble, if there was any.
    recovered: Option<Time>,
    /// When the manager last started, and so began to gather its evidence anew.
    started: Time,
    /// The reads have hidden a rule at some time, or a new drone has failed its trial. So the
    /// manager may have backed a job off.
    was_misled: bool,
    /// The nodes that all jobs so far have asked for.
    submitted_nodes: u64,
    waiting: WaitingJobs,
    idle: IdleDrones,
    replacements: Replacements,
}

/// What each rule looks at.
struct Truth<'a> {
    systems: &'a Systems,
    registry: &'a Registry,
    now: Time,
    /// No time before this counts against the manager.
    calm_since: Time,
    /// The manager may have had cause to stop believing that a job would start.
    may_doubt: bool,
}

impl DemandRules {
    /// Something is wrong that the manager may need its time-outs and retries for.
    pub(in crate::tests::faults) fn note_trouble(&mut self, policy: &Policy, now: Time) {
        // A machine can wait in its site's queue for twice `join`, then boot, and then fail to join.
        let never_joins = policy.timeouts.join * 3 + longest_boot(policy);
        let slowest = never_joins.max(SILENCE + policy.timeouts.lost).max(policy.timeouts.held);
        self.recovered = Some(now + slowest + LONGEST_RETRY);
    }

    pub(in crate::tests::faults) fn note_start(&mut self, now: Time) {
        self.started = now;
    }

    pub(in crate::tests::faults) fn note_jobs(&mut self, nodes: u64) {
        self.submitted_nodes += nodes;
    }

    /// The administrator has changed a rule, so what was learnt before may be of no use.
    pub(in crate::tests::faults) fn note_new_rules(&mut self, systems: &Systems) {
        self.was_misled |= !systems.world.rules().hidden.is_empty();
        self.replacements = Replacements::default();
    }

    pub(in crate::tests::faults) fn check(
        &mut self,
        systems: &Systems,
        registry: &Registry,
        now: Time,
    ) -> Verdict {
        let calm_since = self.started.max(self.recovered.unwrap_or_default());
        if now < calm_since || systems.policy.is_power_saving() {
            self.replacements = Replacements::default();
            return Ok(());
        }
        // Utilisation demand reads little of the queue, and so finds most things out by trial.
        let is_by_queue = matches!(systems.policy.demand, DemandPolicy::Queue(_));
        let may_doubt = self.was_misled || self.recovered.is_some() || !is_by_queue;
        let truth = Truth { systems, registry, now, calm_since, may_doubt };
        self.was_misled |= idle::has_a_new_drone_failed(&truth);
        if let DemandPolicy::Queue(queue) = systems.policy.demand {
            self.waiting.check(&truth, queue)?;
            self.idle.check(&truth, queue)?;
        }
        self.replacements.check(&truth, self.submitted_nodes)
    }
}

impl Truth<'_> {
    fn machine_type_of(&self, drone: &Drone) -> Option<&MachineType> {
        let policy = &self.systems.policy;
        let id = policy
            .machine_type_named(policy.site_named(&drone.site)?, drone.machine_type.as_ref()?);
        Some(&policy[id?])
    }
}

fn longest_boot(policy: &Policy) -> Duration {
    policy.machine_types.iter().map(|it| it.boot_time).max().unwrap_or_default()
}

/// How long the manager gives the scheduler to start a job on a node that seems to suit it: ten
/// intervals, or three of the scheduler's passes.
fn patience(policy: &Policy) -> Duration {
    (policy.interval * 10).max(SCHEDULER_PASS * 3)
}

/// How long a drone is kept for a job that does not start on it.
fn trial(policy: &Policy) -> Duration {
    match policy.demand {
        DemandPolicy::Queue(queue) => queue.idle_timeout.max(patience(policy)),
        _ => patience(policy),
    }
}

/// The first pause after such a trial. Each further one is twice as long as the last.
fn first_back_off(policy: &Policy) -> Duration {
    trial(policy) * 4
}
