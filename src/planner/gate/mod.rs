//! Which waiting jobs may run on drones, if `demand.burst_partition` is set.
//!
//! The batch system itself holds which jobs are admitted, so nothing here is stored, and a crash
//! leaves nothing to repair. [`Gate`] owns only the call under way, and the jobs that could not be
//! changed. In each plan it takes the queue and returns a [`Review`], by which demand counts jobs,
//! and then the action that brings the batch system into line with that.

mod accounts;
mod outlook;
mod quotes;
mod review;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{GateEdit, Name, Outcome, Snapshot, Time};

pub(super) use self::review::Review;
use self::review::Reviewer;
pub(crate) use self::waiting::Wait;
use super::billing::Ledger;
use super::fleet::Fleet;
use super::limits::Headroom;
use super::model::{Action, Clock, Policy};

/// What the gate decides by.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) policy: &'a Policy,
    pub(super) snapshot: &'a Snapshot,
    pub(super) fleet: &'a Fleet,
    pub(super) ledger: &'a Ledger,
    pub(super) headroom: &'a Headroom<'a>,
    pub(super) is_winding_down: bool,
    pub(super) clock: &'a Clock,
}

#[derive(Default)]
pub(super) struct Gate {
    /// What this plan wants changed.
    edits: Vec<GateEdit>,
    is_editing: bool,
    /// A snapshot that began before this time does not show our last edits.
    edited: Option<Time>,
    /// By job.
    failures: BTreeMap<Name, Failure>,
    intruders: Vec<Name>,
    waits: Arc<Waits>,
    /// `None` until the queue has been reviewed.
    has_admitted_jobs: Option<bool>,
}

/// By the index of a group in the snapshot: why no machine is rented for its jobs yet.
pub(super) type Waits = BTreeMap<usize, Wait>;

/// A job could not be changed.
struct Failure {
    words: Name,
    count: u32,
    retry_at: Time,
}

impl Gate {
    /// `None` if there is no gate.
    pub(super) fn review(&mut self, inputs: Inputs<'_>) -> Option<Review> {
        let Inputs { policy, clock, .. } = inputs;
        let gate = policy.gate.as_ref()?;
        // A job that was not tried again when that was due has left the queue.
        self.failures.retain(|_, failure| !clock.reached(failure.retry_at + policy.stale_after()));
        let mut review = Reviewer::review(gate, &self.failures, inputs);
        (self.edits, self.intruders) =
            (std::mem::take(&mut review.edits), std::mem::take(&mut review.intruders));
        self.waits = std::mem::take(&mut review.waits).into();
        self.has_admitted_jobs = Some(review.has_admitted_jobs);
        Some(review)
    }

    /// An edit names a number of an array's tasks, so one that was planned on a read from before the
    /// last edit would change too many.
    pub(super) fn action(
        &mut self,
        snapshot: &Snapshot,
        policy: &Policy,
        clock: &Clock,
    ) -> Option<Action> {
        let edits = std::mem::take(&mut self.edits);
        if edits.is_empty() {
            return None;
        }
        clock.wake_in(policy.interval);
        let is_due = !self.is_editing && Some(snapshot.began) > self.edited;
        self.is_editing |= is_due;
        is_due.then_some(Action::EditGate(edits))
    }

    pub(super) fn take_outcomes(
        &mut self,
        outcomes: Vec<(Name, Outcome)>,
        policy: &Policy,
        now: Time,
    ) {
        (self.is_editing, self.edited) = (false, Some(now));
        for (job, outcome) in outcomes {
            let earlier = self.failures.remove(&job).map_or(0, |failure| failure.count);
            if let Some(problem) = outcome.problem() {
                let (words, count) =
                    (format!("it could not be changed: {problem}").into(), earlier + 1);
                self.failures.insert(
                    job,
                    Failure { words, count, retry_at: now + policy.retry_after(count) },
                );
            }
        }
    }

    /// The jobs that could not be changed, each with why.
    pub(super) fn failures(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.failures.iter().map(|(job, failure)| (job, &failure.words))
    }

    /// From the last review.
    pub(super) fn waits(&self) -> &Arc<Waits> {
        &self.waits
    }

    /// The jobs that may not burst, and that were submitted to the drones' partition alone.
    pub(super) fn intruders(&self) -> &[Name] {
        &self.intruders
    }

    /// Whether any waiting job may still have the drones' partition beside its own.
    pub(super) fn may_have_admitted_jobs(&self, policy: &Policy) -> bool {
        policy.gate.is_some() && self.has_admitted_jobs != Some(false)
    }
}
