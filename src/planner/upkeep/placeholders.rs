//! Keeps the placeholder nodes in step with the machine types.
//!
//! Slurm refuses a job that no node of the cluster could run. Placeholders are nodes without
//! machines that let such a job into the queue, where queue demand can see it.

use dronekeeper_api::{Offer, Time};

use super::periodic::Periodic;
use crate::planner::limits::Limits;
use crate::planner::model::{Action, DemandPolicy, Policy};
use crate::planner::reads::Reads;

pub(crate) struct Placeholders {
    schedule: Periodic,
    /// The calls keep placeholders. If not, they remove all, and stop once that has gone well.
    are_kept: bool,
}

impl Placeholders {
    pub(crate) fn new(now: Time) -> Self {
        Self { schedule: Periodic::due_at(now), are_kept: false }
    }

    pub(crate) fn offer(
        &mut self,
        policy: &Policy,
        reads: &Reads,
        limits: &Limits,
        now: Time,
    ) -> Option<Action> {
        let are_wanted = are_wanted(policy, limits);
        if are_wanted != self.are_kept && !self.schedule.is_under_way() {
            self.are_kept = are_wanted;
            self.schedule.restart(now);
        }
        if !reads.batch_system().is_fresh(now, policy) || !self.schedule.begin_if_due(now) {
            return None;
        }
        let offers = policy.machine_types.iter().filter(|_| are_wanted).map(|machine_type| Offer {
            machine_type: machine_type.name.clone(),
            hardware: machine_type.hardware.clone(),
            placeholders: machine_type.placeholders,
        });
        Some(Action::Offer(offers.collect()))
    }

    pub(crate) fn take_outcome(&mut self, problem: Option<String>, policy: &Policy, now: Time) {
        let are_removed = problem.is_none() && !self.are_kept;
        self.schedule.finish(problem, policy, now);
        if are_removed {
            self.schedule.stop();
        }
    }

    /// Whether there may still be placeholders that are not wanted any more.
    pub(crate) fn are_being_removed(
        &self,
        policy: &Policy,
        reads: &Reads,
        limits: &Limits,
    ) -> bool {
        let are_removed = !self.are_kept && self.schedule.has_stopped();
        !are_wanted(policy, limits) && !are_removed && !reads.snapshot().keeps_no_records
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        self.schedule.problem()
    }
}

/// Only queue demand has a use for placeholders, and a forced wind-down must leave nothing behind.
fn are_wanted(policy: &Policy, limits: &Limits) -> bool {
    matches!(policy.demand, DemandPolicy::Queue(_)) && !limits.pauses().is_wound_down_by_force()
}
