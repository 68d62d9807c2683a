//! What the manager keeps in the batch system besides its drones' nodes, and when it sees to that.

use std::collections::BTreeMap;

use dronekeeper_api::{JobLimit, Name, Node, Offer, Time, Upkeep, claims};

use super::clock::Clock;
use super::tunables::UPKEEP_CYCLES;
use super::{Action, Demand, MachineType, Planner, Policy};

/// A call that is made again and again, one at a time.
#[derive(Debug, Clone)]
pub(super) struct Periodic {
    /// `None` while it is under way, or when it is not needed any more.
    due: Option<Time>,
    is_under_way: bool,
    failures: u32,
    pub(super) problem: Option<String>,
}

impl Periodic {
    pub(super) fn new(now: Time) -> Self {
        Self { due: Some(now), is_under_way: false, failures: 0, problem: None }
    }

    fn begin_if_due(&mut self, now: Time) -> bool {
        let begins = self.due.take_if(|due| *due <= now).is_some();
        self.is_under_way |= begins;
        begins
    }

    fn is_over(&self) -> bool {
        self.due.is_none() && !self.is_under_way
    }

    pub(super) fn finish(&mut self, problem: Option<String>, policy: &Policy, now: Time) {
        self.failures = if problem.is_some() { self.failures + 1 } else { 0 };
        self.due = Some(match problem {
            Some(_) => now + policy.retry_after(self.failures),
            None => now + policy.interval * UPKEEP_CYCLES,
        });
        (self.problem, self.is_under_way) = (problem, false);
    }

    pub(super) fn bring_forward_to(&mut self, time: Time) {
        self.due = self.due.map(|due| due.min(time));
    }
}

impl Planner {
    /// Only queue demand wants any, and a forced wind-down leaves none.
    fn wants_placeholders(&self) -> bool {
        matches!(self.policy.demand, Demand::Queue(_)) && !self.is_wound_down_by_force()
    }

    /// Whether there may be placeholders that are not wanted any more.
    pub(super) fn has_placeholders_to_remove(&self) -> bool {
        let is_done = !self.offers_any && self.offering.is_over();
        !self.wants_placeholders() && !is_done && !self.snapshot.keeps_no_records
    }

    /// Keeps the placeholders in step with the machine types.
    pub(super) fn offer(&mut self, clock: &Clock) -> Option<Action> {
        let wants_any = self.wants_placeholders();
        if wants_any != self.offers_any && !self.offering.is_under_way {
            (self.offers_any, self.offering.due) = (wants_any, Some(clock.now));
        }
        if !self.batch.is_fresh(clock.now, &self.policy) || !self.offering.begin_if_due(clock.now) {
            return None;
        }
        let offers = self.policy.machine_types.iter().filter(|_| wants_any).map(|kind| Offer {
            machine_type: kind.name.clone(),
            hardware: kind.hardware.clone(),
            placeholders: kind.placeholders,
        });
        Some(Action::Offer(offers.collect()))
    }

    pub(super) fn take_offered(&mut self, problem: Option<String>, now: Time) {
        let is_over = problem.is_none() && !self.offers_any;
        self.offering.finish(problem, &self.policy, now);
        self.offering.due.take_if(|_| is_over);
    }

    /// Tells the batch system all that it should have of ours, so that it can mend the difference.
    pub(super) fn tidy(&mut self, clock: &Clock) -> Option<Action> {
        let is_possible =
            self.batch.is_fresh(clock.now, &self.policy) && !self.snapshot.keeps_no_records;
        if !is_possible || !self.tidying.begin_if_due(clock.now) {
            return None;
        }
        // Once a machine is gone its reservation is being deleted, and must not be put back. Until
        // then someone could resume its node. An orphan's node goes on taking jobs anyway.
        let living =
            self.tracked().filter(|it| !it.is_certainly_gone() && !it.is_removing_record());
        let ends = living.filter_map(|tracked| tracked.node_end(&self.policy));
        let of_orphans = self.orphans.drones().filter_map(|it| self.policy.node_end(it, None));
        Some(Action::Tidy(Upkeep {
            nodes: self.drones().map(|drone| drone.node_name().clone()).collect(),
            ends: ends.chain(of_orphans).collect(),
            limits: self.job_limits(),
        }))
    }

    pub(super) fn take_tidied(&mut self, problem: Option<String>, now: Time) {
        self.tidied = self.tidied.or(problem.is_none().then_some(now));
        self.tidying.finish(problem, &self.policy, now);
    }

    /// For a manager that stops after a forced wind-down: the upkeep that leaves nothing of it. The
    /// limits have stayed until now, as an `unpause` would need them at once.
    pub(crate) fn give_up_limits(&mut self) -> Option<Upkeep> {
        let is_over = self.is_wound_down_by_force() && self.drones().next().is_none();
        (is_over && !self.job_limits().is_empty()).then(|| {
            self.memory.lacks_limits = true;
            Upkeep::default()
        })
    }

    /// They are once each slot that got its job without them has been seen waking, and denied. Slurm
    /// wakes a slot a moment after it has given it a job.
    pub(super) fn note_if_limits_are_back(&mut self) {
        if self.memory.lacks_limits && self.tidied.is_some_and(|at| self.snapshot.began > at) {
            let is_about_to_wake = |node: &Node| node.busy && node.power.is_asleep();
            let has_hidden_job = !self.snapshot.unlisted_busy.is_empty();
            self.memory.lacks_limits =
                has_hidden_job || self.snapshot.nodes.iter().any(is_about_to_wake);
        }
    }

    /// Whether a job that could outlast this type's machines may have woken one of its slots.
    pub(super) fn lacks_limit_for(&self, kind: &MachineType) -> bool {
        self.memory.lacks_limits
            && matches!(self.policy.demand, Demand::PowerSave)
            && self.policy.longest_job(kind).is_some()
    }

    /// Under power saving, Slurm gives a node its first job before it has a machine. So the limit
    /// must stand on the sleeping node already.
    fn job_limits(&self) -> Vec<JobLimit> {
        let is_power_saving = matches!(self.policy.demand, Demand::PowerSave);
        let mut by_limit: BTreeMap<_, Vec<Name>> = BTreeMap::new();
        for kind in self.policy.machine_types.iter().filter(|_| is_power_saving) {
            let Some(longest) = self.policy.longest_job(kind) else { continue };
            let in_partitions = self.snapshot.nodes.iter().filter(|node| {
                kind.nodes.is_empty() && claims(&[], &kind.partitions, &node.name, Some(node))
            });
            let nodes = by_limit.entry(longest).or_default();
            nodes.extend(in_partitions.map(|node| &node.name).chain(&*kind.nodes).cloned());
            nodes.sort();
        }
        let limits = by_limit.into_iter().filter(|(_, nodes)| !nodes.is_empty());
        limits.map(|(longest, nodes)| JobLimit { nodes, longest }).collect()
    }
}
