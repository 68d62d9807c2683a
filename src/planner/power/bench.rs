//! Takes a slot that has no machine out of service, and brings it back later.
//!
//! Slurm would keep a job waiting on it until ResumeTimeout, and then leave it down for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use dronekeeper_api::{Drainer, Name, Node, Outcome, Power, Removal, Snapshot, Time, excerpt};
use serde::{Deserialize, Serialize};

use super::{nodes_by_name, taken_out_by};
use crate::planner::clock::Clock;
use crate::planner::tracked::Tracked;
use crate::planner::tunables::LONGEST_BACK_OFF;
use crate::planner::{Action, Demand, Planner, Policy, Reason};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bench {
    why: String,
    /// When it may be woken again. `None` if nothing is wrong with it, and so at once.
    until: Option<Time>,
    /// Slurm still counts on the node.
    is_unannounced: bool,
    /// Its job could outlast any machine that it would get. So it is set down even if that job
    /// cannot be requeued: better that it never starts than that it is killed halfway.
    #[serde(default)]
    is_unfit_for_its_job: bool,
    /// Its machine is certainly gone, and any job on it is dead.
    has_lost_its_machine: bool,
    lost_after: Option<Time>,
    /// A call that was never answered could take effect until then, and hit the next machine.
    late_change_until: Time,
    #[serde(skip)]
    last_call: Option<Call>,
}

#[derive(Debug, Clone, PartialEq)]
struct Call {
    step: Move,
    /// How many times in a row it has been made.
    count: u32,
    /// `None` while it is under way.
    finished: Option<Time>,
    problem: Option<String>,
    earlier_late_change: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Move {
    SetDown,
    Restore,
    Release,
}

impl Bench {
    pub(super) fn denied(why: &str, until: Time, is_unfit_for_its_job: bool) -> Self {
        let (why, until) = (excerpt(why), Some(until));
        Self { why, until, is_unannounced: true, is_unfit_for_its_job, ..Self::default() }
    }

    pub(super) fn bring_back_to(&mut self, now: Time, policy: &Policy) {
        self.until = self.until.map(|until| until.min(now + LONGEST_BACK_OFF));
        self.late_change_until = self.late_change_until.min(now + policy.longest_call());
    }

    pub(super) fn is_trouble(&self) -> bool {
        self.until.is_some() || self.problem().is_some()
    }

    fn problem(&self) -> Option<&String> {
        self.last_call.as_ref()?.problem.as_ref()
    }

    fn is_in_flight(&self) -> bool {
        self.last_call.as_ref().is_some_and(|call| call.finished.is_none())
    }

    fn has_done(&self, step: Move) -> bool {
        self.last_call.as_ref().is_some_and(|call| call.step == step) && self.problem().is_none()
    }

    fn was_just_set_down(&self) -> bool {
        self.last_call.as_ref().is_some_and(|call| call.step == Move::SetDown && call.count <= 2)
    }

    /// `node` is from a good read that began after our last call.
    fn next(&mut self, node: Option<&Node>, snapshot: &Snapshot, clock: &Clock) -> Option<Move> {
        let restore_when_due =
            || self.until.is_none_or(|until| clock.reached(until)).then_some(Move::Restore);
        let Some(node) = node else {
            return match snapshot.hides_sleepers {
                true if !self.has_done(Move::Restore) => restore_when_due(),
                true => Some(Move::Release),
                // Should the node return, its state will say what it needs.
                false => restore_when_due().map(|_| Move::Release),
            };
        };
        let may_run_jobs = node.power == Power::On && node.busy && !self.has_lost_its_machine;
        let next = match taken_out_by(node) {
            Some(Drainer::Us) if node.power.is_asleep() => restore_when_due(),
            Some(Drainer::Us) => (!may_run_jobs).then_some(Move::SetDown),
            // It has been woken anew, for a job that setting it down would end.
            None if node.power == Power::Waking
                && snapshot.awaited_without_requeue.contains(&node.name)
                && !(self.is_unfit_for_its_job && self.is_unannounced) =>
            {
                Some(Move::Release)
            }
            None if self.is_unannounced && !node.power.is_asleep() && !may_run_jobs => {
                Some(Move::SetDown)
            }
            // With `idle_on_node_suspend`, powering it down has put it back into service.
            None if node.power == Power::Suspending
                && self.was_just_set_down()
                && restore_when_due().is_none() =>
            {
                Some(Move::SetDown)
            }
            None | Some(Drainer::Other) => Some(Move::Release),
        };
        if next != Some(Move::SetDown) {
            (self.is_unannounced, self.has_lost_its_machine) = (false, false);
        }
        next
    }

    /// Notes the call, unless the last one like it was too recent.
    fn begin(&mut self, step: Move, policy: &Policy, clock: &Clock) -> bool {
        let repeated = self.last_call.as_ref().filter(|last| last.step == step);
        let pause = repeated.and_then(|last| Some(last.finished? + policy.retry_after(last.count)));
        if pause.is_some_and(|until| !clock.reached(until)) {
            return false;
        }
        let (count, problem) =
            repeated.map_or((1, None), |last| (last.count + 1, last.problem.clone()));
        // Stored first, as we may not live to hear the outcome.
        let earlier_late_change =
            std::mem::replace(&mut self.late_change_until, clock.now + policy.longest_call());
        self.last_call = Some(Call { step, count, finished: None, problem, earlier_late_change });
        true
    }
}

impl fmt::Display for Bench {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.problem(), self.until) {
            (Some(problem), _) => {
                write!(out, "has no machine, and could not be changed: {problem}")
            }
            (None, Some(until)) => write!(out, "out of service until {until}: {}", self.why),
            (None, None) => write!(out, "out of service: {}", self.why),
        }
    }
}

impl Planner {
    /// Tells Slurm, where it cannot know, that a drone has left its slot.
    pub(in crate::planner) fn vacate(&mut self, tracked: &Tracked, now: Time) {
        let (drone, node) = (&tracked.drone, tracked.node(&self.snapshot));
        let is_unannounced = node.is_some_and(|node| node.power == Power::On);
        let may_be_out_of_service = tracked.was_drained || drone.reason != Reason::Suspended;
        if is_unannounced || node.is_none() && self.snapshot.hides_sleepers && may_be_out_of_service
        {
            let bench = Bench {
                why: drone.reason.label().to_owned(),
                until: drone.reason.is_trouble().then(|| now + self.policy.no_capacity_pause()),
                is_unannounced,
                has_lost_its_machine: tracked.is_certainly_gone(),
                lost_after: tracked.removal(&self.snapshot).lost_after,
                ..Bench::default()
            };
            self.memory.slots.benches.insert(drone.node_name().clone(), bench);
        }
    }

    /// Slurm has left these down, and may hide them from every read.
    pub(super) fn bench_timed_out(&mut self, nodes: &BTreeSet<Name>, now: Time) {
        let until = Some(now + self.policy.no_capacity_pause());
        for name in nodes.iter().filter(|name| self.policy.claimant(name, None).is_ok()) {
            let why = Reason::ResumeTimedOut.label().to_owned();
            self.memory.slots.benches.entry(name.clone()).or_insert(Bench {
                why,
                until,
                ..Bench::default()
            });
        }
    }

    pub(in crate::planner) fn tend_benches(&mut self, clock: &Clock) -> Vec<Action> {
        let is_power_saving = matches!(self.policy.demand, Demand::PowerSave);
        let has_work = is_power_saving || !self.memory.slots.benches.is_empty();
        if !has_work || !self.batch.is_fresh(clock.now, &self.policy) {
            return Vec::new();
        }
        let held = self.held_slots();
        let dismissed = self.drones().filter(|drone| drone.is_dismissed_by_slurm());
        let leaving: BTreeSet<Name> = dismissed.filter_map(|drone| drone.node.clone()).collect();
        let (snapshot, benches) = (&self.snapshot, &mut self.memory.slots.benches);
        for node in snapshot.nodes.iter().filter(|node| taken_out_by(node) == Some(Drainer::Us)) {
            let is_ours = is_power_saving && self.policy.claimant(&node.name, Some(node)).is_ok();
            if is_ours && !held.contains(&node.name) {
                benches.entry(node.name.clone()).or_insert_with(|| Bench {
                    why: excerpt(node.reason.as_deref().unwrap_or_default()),
                    until: Some(clock.now + self.policy.no_capacity_pause()),
                    ..Bench::default()
                });
            }
        }
        if benches.is_empty() {
            return Vec::new();
        }

        let nodes = nodes_by_name(snapshot);
        let (mut downs, mut restores) = (BTreeMap::<String, Vec<Removal>>::new(), Vec::new());
        benches.retain(|name, bench| {
            let changed = bench.last_call.as_ref().and_then(|call| call.finished);
            let next = match () {
                () if bench.is_in_flight() => None,
                () if leaving.contains(name) => None,
                // A machine has turned up for it, whose drone now answers for the node.
                () if held.contains(name) => return false,
                () if changed >= Some(snapshot.began) => None,
                () => bench.next(nodes.get(name).copied(), snapshot, clock),
            };
            match next {
                Some(Move::Release) => return snapshot.began <= bench.late_change_until,
                Some(step) if !bench.begin(step, &self.policy, clock) => {}
                Some(Move::Restore) => restores.push(name.clone()),
                Some(Move::SetDown) => downs.entry(bench.why.clone()).or_default().push(Removal {
                    name: name.clone(),
                    requeue: bench.has_lost_its_machine,
                    lost_after: bench.lost_after,
                }),
                None => {}
            }
            true
        });
        let downs = downs.into_iter().map(|(why, nodes)| Action::Bench(nodes, why));
        downs.chain((!restores.is_empty()).then_some(Action::Restore(restores))).collect()
    }

    pub(in crate::planner) fn take_slots_changed(
        &mut self,
        outcomes: Vec<(Name, Outcome)>,
        now: Time,
    ) {
        for (name, outcome) in outcomes {
            let Some(bench) = self.memory.slots.benches.get_mut(&name) else { continue };
            let Some(call) = &mut bench.last_call else { continue };
            (call.finished, call.problem) = (Some(now), outcome.problem());
            bench.late_change_until = match outcome {
                Outcome::Unknown(_) => now + self.policy.timeouts.command,
                Outcome::Done(()) | Outcome::Refused(_) => call.earlier_late_change,
            };
            if outcome == Outcome::Done(()) {
                (bench.is_unannounced, bench.has_lost_its_machine) = (false, false);
            }
        }
    }
}
