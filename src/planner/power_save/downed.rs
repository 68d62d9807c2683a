//! Sets down a slot that has no machine, and brings it back later.
//!
//! Left to itself, Slurm would keep a job waiting on such a slot until ResumeTimeout, and then leave
//! the slot down for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use dronekeeper_api::{
    Drainer, Name, Node, Outcome, Power, Removal, Signal, Snapshot, Time, excerpt,
};
use serde::{Deserialize, Serialize};

use super::{PowerSave, nodes_by_name, taken_out_by};
use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::model::tunables::LONGEST_BACK_OFF;
use crate::planner::model::{Action, Clock, Policy, Reason, Retry};
use crate::planner::reads::Reads;

/// A slot that is down, or is about to be set down, and that is ours to bring back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DownedNode {
    why: String,
    /// When the slot may be woken again. `None` if nothing is wrong with it, and so at once.
    until: Option<Time>,
    /// Slurm has not been told yet, and still counts on the slot.
    is_unannounced: bool,
    /// The slot's job could outlast any machine that it would get. So the slot is set down even if
    /// that job cannot be requeued: better that it never starts than that it is killed halfway.
    #[serde(default)]
    is_unfit_for_its_job: bool,
    /// The slot's machine is certainly gone, so any job that Slurm shows on it is dead.
    has_lost_its_machine: bool,
    /// When the lost machine was last seen running. Jobs that failed after that are requeued.
    lost_after: Option<Time>,
    /// What its jobs were sent since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signal: Option<Signal>,
    /// A call that was never answered could take effect until this time. The slot gets no new drone
    /// before then, or the call could set it down under that drone's jobs.
    #[serde(rename = "late_change_until")]
    unconfirmed_until: Time,
    /// `unconfirmed_until` before the call under way, to be put back if that is answered.
    #[serde(skip)]
    earlier_unconfirmed: Time,
    #[serde(skip)]
    last_call: Option<Retry<Move>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Move {
    SetDown,
    Restore,
    /// Forget the slot, as nothing is left for us to do. This makes no call.
    Release,
}

impl DownedNode {
    /// A waking slot that will get no machine.
    pub(super) fn denied(why: &str, until: Time, is_unfit_for_its_job: bool) -> Self {
        Self { is_unannounced: true, is_unfit_for_its_job, ..Self::found_down(why, until) }
    }

    /// A slot that Slurm has down already.
    pub(super) fn found_down(why: &str, until: Time) -> Self {
        Self { why: excerpt(why), until: Some(until), ..Self::default() }
    }

    pub(super) fn clamp_times(&mut self, now: Time, policy: &Policy) {
        self.until = self.until.map(|until| until.min(now + LONGEST_BACK_OFF));
        self.unconfirmed_until = self.unconfirmed_until.min(now + policy.longest_call());
    }

    pub(super) fn is_trouble(&self) -> bool {
        self.until.is_some() || self.problem().is_some()
    }

    fn problem(&self) -> Option<&str> {
        self.last_call.as_ref()?.problem()
    }

    /// `node` is from a good read that began after our last call.
    fn next(&mut self, node: Option<&Node>, snapshot: &Snapshot, clock: &Clock) -> Option<Move> {
        let last_call = self.last_call.as_ref();
        let is_due = || self.until.is_none_or(|until| clock.reached(until));
        let Some(node) = node else {
            let was_restored = last_call.is_some_and(|call| call.has_done(Move::Restore));
            return match snapshot.hides_sleepers {
                // No read will show how a sleeping slot is, so it is restored without looking.
                true if !was_restored => is_due().then_some(Move::Restore),
                true => Some(Move::Release),
                // Should the node return, its state will say what it needs.
                false => is_due().then_some(Move::Release),
            };
        };
        // Setting a node down kills its jobs, so that is never done while any could be running.
        let may_run_jobs = node.power == Power::On && node.busy && !self.has_lost_its_machine;
        // The count bounds how often a slot is set down again, should someone keep resuming it.
        let was_just_set_down =
            last_call.is_some_and(|call| call.step() == Move::SetDown && call.count() <= 2);
        let next = match taken_out_by(node) {
            Some(Drainer::Us) if node.power.is_asleep() => is_due().then_some(Move::Restore),
            Some(Drainer::Us) => (!may_run_jobs).then_some(Move::SetDown),
            // The slot has been woken anew, for a job that setting it down would end.
            None if node.power == Power::Waking
                && snapshot.awaited_without_requeue.contains(&node.name)
                && !(self.is_unfit_for_its_job && self.is_unannounced) =>
            {
                Some(Move::Release)
            }
            None if self.is_unannounced && !node.power.is_asleep() && !may_run_jobs => {
                Some(Move::SetDown)
            }
            // With `idle_on_node_suspend`, powering the slot down has put it back into service.
            None if node.power == Power::Suspending && was_just_set_down && !is_due() => {
                Some(Move::SetDown)
            }
            None | Some(Drainer::Other) => Some(Move::Release),
        };
        if next != Some(Move::SetDown) {
            (self.is_unannounced, self.has_lost_its_machine) = (false, false);
        }
        next
    }

    /// Notes that this plan makes the call. Returns false if it must wait for its back-off.
    fn begin(&mut self, step: Move, policy: &Policy, clock: &Clock) -> bool {
        let last = self.last_call.as_ref();
        let next_try = last.and_then(|last| last.next_try(step, policy.interval, LONGEST_BACK_OFF));
        if next_try.is_some_and(|at| !clock.reached(at)) {
            return false;
        }
        // This is stored with the plan, as the manager may die before it hears the outcome.
        self.earlier_unconfirmed = self.unconfirmed_until;
        self.unconfirmed_until = clock.now + policy.longest_call();
        self.last_call = Some(Retry::begin(step, self.last_call.take()));
        true
    }

    fn finish(&mut self, outcome: &Outcome, policy: &Policy, now: Time) {
        let Some(call) = &mut self.last_call else { return };
        call.finish(outcome.problem(), now);
        self.unconfirmed_until = match outcome {
            Outcome::Unknown(_) => now + policy.timeouts.command,
            Outcome::Done(()) | Outcome::Refused(_) => self.earlier_unconfirmed,
        };
        if *outcome == Outcome::Done(()) {
            (self.is_unannounced, self.has_lost_its_machine) = (false, false);
        }
    }
}

impl fmt::Display for DownedNode {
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

impl PowerSave {
    /// A drone has left its slot. If Slurm still takes the slot to be up, it must be told. If Slurm
    /// hides the slot, it may be drained or down without our seeing that, and must be restored.
    pub(crate) fn note_left(
        &mut self,
        entry: &FleetEntry,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        let (drone, node) = (entry.drone(), entry.node_in(snapshot));
        let is_unannounced = node.is_some_and(|node| node.power == Power::On);
        let is_hidden = node.is_none() && snapshot.hides_sleepers;
        let may_be_out_of_service =
            entry.actions().was_drained() || drone.reason != Reason::Suspended;
        if is_unannounced || is_hidden && may_be_out_of_service {
            let downed = DownedNode {
                why: drone.reason.label().to_owned(),
                until: drone.reason.warns().then(|| now + policy.no_capacity_pause()),
                is_unannounced,
                has_lost_its_machine: entry.is_certainly_gone(),
                lost_after: entry.removal(snapshot, policy).lost_after,
                signal: entry.removal(snapshot, policy).signal,
                ..DownedNode::default()
            };
            self.downed.insert(drone.node_name().clone(), downed);
        }
    }

    pub(crate) fn take_outcomes(
        &mut self,
        outcomes: &[(Name, Outcome)],
        policy: &Policy,
        now: Time,
    ) {
        for (name, outcome) in outcomes {
            if let Some(downed) = self.downed.get_mut(name) {
                downed.finish(outcome, policy, now);
            }
        }
    }

    /// The calls that set slots down or restore them, as far as they are due.
    pub(crate) fn actions(
        &mut self,
        policy: &Policy,
        reads: &Reads,
        fleet: &Fleet,
        clock: &Clock,
    ) -> Vec<Action> {
        let has_work = policy.is_power_saving() || !self.downed.is_empty();
        if !has_work || !reads.batch_system().is_fresh(clock.now, policy) {
            return Vec::new();
        }
        let (snapshot, occupied) = (reads.snapshot(), fleet.occupied_slots());
        if policy.is_power_saving() {
            self.find_downed(snapshot, &occupied, policy, clock.now);
            self.taken_out.review(snapshot, policy);
        }
        if self.downed.is_empty() {
            return Vec::new();
        }

        let nodes = nodes_by_name(snapshot);
        let dismissed = fleet.drones().filter(|drone| drone.is_dismissed_by_slurm());
        let leaving: BTreeSet<&Name> = dismissed.filter_map(|drone| drone.node.as_ref()).collect();
        let (mut downs, mut restores) = (BTreeMap::<String, Vec<Removal>>::new(), Vec::new());
        self.downed.retain(|name, downed| {
            let last_call = downed.last_call.as_ref();
            let next = match () {
                () if last_call.is_some_and(Retry::is_in_flight) => None,
                // The slot's last drone must be gone before the slot may be woken again.
                () if leaving.contains(name) => None,
                // A machine has turned up for the slot, and its drone now answers for the node.
                () if occupied.contains(name) => return false,
                () if last_call.and_then(Retry::finished) >= Some(snapshot.began) => None,
                () => downed.next(nodes.get(name).copied(), snapshot, clock),
            };
            match next {
                Some(Move::Release) => return snapshot.began <= downed.unconfirmed_until,
                Some(step) if !downed.begin(step, policy, clock) => {}
                Some(Move::Restore) => restores.push(name.clone()),
                Some(Move::SetDown) => downs.entry(downed.why.clone()).or_default().push(Removal {
                    name: name.clone(),
                    requeue: downed.has_lost_its_machine,
                    lost_after: downed.lost_after,
                    signal: downed.signal,
                }),
                None => {}
            }
            true
        });
        restores.iter().for_each(|slot| self.taken_out.note_restored(slot));
        let downs = downs.into_iter().map(|(why, nodes)| Action::SetDown(nodes, why));
        downs.chain((!restores.is_empty()).then_some(Action::Restore(restores))).collect()
    }

    /// Adds the slots of ours that are out of service with our reason, although we have no record
    /// of them and no drone holds them. That happens when a hook or the registry was lost.
    fn find_downed(
        &mut self,
        snapshot: &Snapshot,
        occupied: &BTreeSet<Name>,
        policy: &Policy,
        now: Time,
    ) {
        for node in snapshot.nodes.iter().filter(|node| taken_out_by(node) == Some(Drainer::Us)) {
            if policy.claimant(&node.name, Some(node)).is_ok() && !occupied.contains(&node.name) {
                let why = node.reason.as_deref().unwrap_or_default();
                let found = || DownedNode::found_down(why, now + policy.no_capacity_pause());
                self.downed.entry(node.name.clone()).or_insert_with(found);
            }
        }
    }
}
