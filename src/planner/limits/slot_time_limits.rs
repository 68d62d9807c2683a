//! Under power saving: guards the time in which sleeping slots had no limit on the length of jobs.
//!
//! Slurm gives a slot its first job before the slot has a machine. So if that machine will have a
//! walltime, a limit must stand on the sleeping slot already. A manager that stops after a forced
//! wind-down deletes those limits. Until they are back, a job of any length may have woken a slot,
//! and launching its machine could get that job killed.

use dronekeeper_api::{Node, Outcome, Snapshot, Time};

use super::Limits;
use crate::planner::model::{MachineType, Policy};

pub(crate) struct SlotTimeLimits {
    are_missing: bool,
    /// When a tidying, which puts the limits back, first went well.
    restored: Option<Time>,
}

impl SlotTimeLimits {
    pub(super) fn recover(are_missing: bool) -> Self {
        Self { are_missing, restored: None }
    }

    pub(super) fn saved(&self) -> bool {
        self.are_missing
    }

    /// Whether a job that could outlast this type's machines may have woken one of its slots.
    pub(crate) fn are_missing_for(&self, machine_type: &MachineType, policy: &Policy) -> bool {
        self.are_missing && policy.is_power_saving() && policy.longest_job(machine_type).is_some()
    }
}

impl Limits {
    pub(crate) fn note_slot_time_limits_deleted(&mut self) {
        self.slot_time_limits.are_missing = true;
    }

    pub(crate) fn take_tidied(&mut self, outcome: &Outcome, now: Time) {
        if *outcome == Outcome::Done(()) {
            self.slot_time_limits.restored.get_or_insert(now);
        }
    }

    /// Call this after power saving has dealt with the slots that `snapshot` shows waking.
    ///
    /// The danger is over once the limits are back, and every slot that got its job without them
    /// has been seen waking and been denied. Slurm wakes a slot a moment after it has given it a
    /// job, so a sleeping slot that has a job is still to come.
    pub(crate) fn review_slot_time_limits(&mut self, snapshot: &Snapshot, policy: &Policy) {
        let limits = &mut self.slot_time_limits;
        let are_back =
            policy.is_power_saving() && limits.restored.is_some_and(|at| snapshot.began > at);
        if limits.are_missing && are_back {
            let is_about_to_wake = |node: &Node| node.busy && node.power.is_asleep();
            let has_hidden_job = !snapshot.unlisted_busy.is_empty();
            limits.are_missing = has_hidden_job || snapshot.nodes.iter().any(is_about_to_wake);
        }
    }
}
