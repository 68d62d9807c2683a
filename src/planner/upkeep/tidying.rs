//! Tells the batch system which node records, reservations and time limits of ours it should have.
//! It deletes the others, and puts back any that a restart has lost.

use std::collections::BTreeMap;

use dronekeeper_api::{JobLimit, Name, Snapshot, Time, Upkeep, claims};

use super::periodic::Periodic;
use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::limits::Limits;
use crate::planner::model::{Action, Policy};
use crate::planner::reads::Reads;

pub(crate) struct Tidying {
    schedule: Periodic,
    /// Nodes may be reserved from a cut-off of the monthly budget.
    had_cut_off: bool,
}

impl Tidying {
    pub(crate) fn new(now: Time) -> Self {
        Self { schedule: Periodic::due_at(now), had_cut_off: false }
    }

    pub(crate) fn tidy(
        &mut self,
        policy: &Policy,
        reads: &Reads,
        fleet: &Fleet,
        limits: &Limits,
        now: Time,
    ) -> Option<Action> {
        // Jobs may be waiting for those reservations to go.
        if limits.cut_off().is_some() {
            self.had_cut_off = true;
        } else if !self.schedule.is_under_way() && std::mem::take(&mut self.had_cut_off) {
            self.schedule.restart(now);
        }
        let snapshot = reads.snapshot();
        let is_possible = reads.batch_system().is_fresh(now, policy) && !snapshot.keeps_no_records;
        if !is_possible || !self.schedule.begin_if_due(now) {
            return None;
        }
        // A drone keeps its reservation until its machine is gone, as someone could resume its node.
        // After that the reservation is being deleted, and must not be put back. An orphan keeps
        // its own too, because its node goes on taking jobs.
        let living = fleet
            .entries()
            .filter(|entry| !entry.is_certainly_gone() && !entry.actions().is_removing_record());
        let ends = living.filter_map(|entry| limits.node_end(entry, policy));
        let of_orphans = fleet.orphans().filter_map(|(drone, _)| policy.node_end(drone, None));
        Some(Action::Tidy(Upkeep {
            nodes: fleet.drones().map(|drone| drone.node_name().clone()).collect(),
            ends: ends.chain(of_orphans).collect(),
            limits: slot_time_limits(policy, snapshot),
        }))
    }

    pub(crate) fn take_outcome(&mut self, problem: Option<String>, policy: &Policy, now: Time) {
        self.schedule.finish(problem, policy, now);
    }

    /// A drone has left its slot. Its reservation would keep the next jobs off the slot, so it is
    /// deleted soon, but only after the few cycles that it takes to set the slot down.
    pub(crate) fn note_left(&mut self, entry: &FleetEntry, policy: &Policy, now: Time) {
        if entry.drone().expires.is_some() || self.had_cut_off {
            self.schedule.bring_forward_to(now + policy.interval * 3);
        }
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        self.schedule.problem()
    }
}

/// The longest job that each slot may take, where its machines have a walltime. Slurm gives a slot
/// its first job before the slot has a machine, so the limit must stand on the sleeping slot.
pub(crate) fn slot_time_limits(policy: &Policy, snapshot: &Snapshot) -> Vec<JobLimit> {
    let mut by_limit: BTreeMap<_, Vec<Name>> = BTreeMap::new();
    for machine_type in policy.machine_types.iter().filter(|_| policy.is_power_saving()) {
        let Some(longest) = policy.longest_job(machine_type) else { continue };
        let (named, partitions) = (&machine_type.nodes, &machine_type.partitions);
        let in_partitions = (snapshot.nodes.iter())
            .filter(|node| named.is_empty() && claims(&[], partitions, &node.name, Some(node)));
        let nodes = by_limit.entry(longest).or_default();
        nodes.extend(in_partitions.map(|node| &node.name).chain(&**named).cloned());
        nodes.sort();
    }
    let limits = by_limit.into_iter().filter(|(_, nodes)| !nodes.is_empty());
    limits.map(|(longest, nodes)| JobLimit { nodes, longest }).collect()
}
