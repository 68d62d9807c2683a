//! Goes through the queue, and decides for each job whether it may run on drones.
//!
//! The jobs that are admitted already come first, so that a newcomer cannot take the money that they
//! were admitted on. Otherwise jobs are served in the batch system's order.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{GateEdit, JobGroup, JobShape, Name};
use foldhash::fast::RandomState;

use super::accounts::{Accounts, Grant};
use super::quotes::{Quote, Quotes};
use super::waiting::Waiting;
use super::{Failure, Inputs, Waits};
use crate::planner::model::tunables::{BUDGET_RETRY, MOST_GATE_EDITS};
use crate::planner::model::{DemandPolicy, GatePolicy, MachineTypeId, Objection};

const NOT_ITS_TURN: &str = "its turn has not come yet";
const OVER_BUDGET: &str = "the monthly budget would not last for its time limit";

/// What the gate has decided in one plan.
#[derive(Default)]
pub(crate) struct Review {
    /// One for each group of the snapshot.
    decisions: Vec<Decision>,
    pub(super) edits: Vec<GateEdit>,
    /// Jobs that should be kept off drones, and cannot be, as they have no other partition.
    pub(super) intruders: Vec<Name>,
    pub(super) waits: Waits,
    /// Some job would still be admitted after the edits.
    pub(super) has_admitted_jobs: bool,
}

/// On the jobs of one group.
#[derive(Clone, Default)]
pub(crate) struct Decision {
    /// So many, from the first on, may count on drones.
    pub(crate) admitted: u64,
    /// Why the others may not. `None` if they wait for the own nodes to save money.
    pub(crate) objection: Option<Objection>,
    /// No paid drone is launched yet for those that are admitted.
    pub(crate) is_for_free_drones: bool,
    /// The machine types on which their account could not pay for those that are admitted.
    pub(crate) too_dear: Box<[MachineTypeId]>,
    /// The batch system may start some of them on a drone.
    is_exposed: bool,
}

impl Decision {
    fn against(objection: Name) -> Self {
        Self { objection: Some(Objection::Other(objection)), ..Self::default() }
    }
}

impl Review {
    pub(crate) fn decision(&self, group: usize) -> &Decision {
        &self.decisions[group]
    }

    /// Those of `jobs`, which were reviewed, that the batch system may start on drones.
    pub(crate) fn exposed<'a>(&self, jobs: &'a [JobGroup]) -> impl Iterator<Item = &'a JobGroup> {
        jobs.iter().zip(&self.decisions).filter(|(_, it)| it.is_exposed).map(|(group, _)| group)
    }
}

pub(super) struct Reviewer<'a> {
    inputs: Inputs<'a>,
    gate: &'a GatePolicy,
    failures: &'a BTreeMap<Name, Failure>,
    quotes: Quotes<'a>,
    accounts: Accounts<'a>,
    waiting: Option<Waiting<'a>>,
    /// How many more jobs may be changed in this cycle.
    edits_left: u64,
    /// How many jobs of each shape are admitted.
    admitted: HashMap<*const JobShape, u64, RandomState>,
    review: Review,
}

impl<'a> Reviewer<'a> {
    pub(super) fn review(
        gate: &'a GatePolicy,
        failures: &'a BTreeMap<Name, Failure>,
        inputs: Inputs<'a>,
    ) -> Review {
        let jobs = &inputs.snapshot.jobs;
        let mut reviewer = Self {
            inputs,
            gate,
            failures,
            quotes: Quotes::new(inputs),
            accounts: Accounts::new(inputs),
            edits_left: MOST_GATE_EDITS,
            waiting: gate.waiting.map(|policy| Waiting::new(policy, inputs)),
            admitted: HashMap::default(),
            review: Review {
                decisions: vec![Decision::default(); jobs.len()],
                ..Review::default()
            },
        };
        let groups = || jobs.iter().enumerate();
        // A job that is admitted and cannot start keeps no money from one that can.
        for is_blocked in [false, true] {
            let alike = groups().filter(|(_, group)| group.blocked.is_some() == is_blocked);
            for (index, group) in alike.filter(|(_, group)| group.gate.is_admitted) {
                reviewer.review.decisions[index] = reviewer.keep(index, group);
            }
        }
        for (index, group) in
            groups().filter(|(_, it)| !it.gate.is_admitted && it.blocked.is_none())
        {
            reviewer.review.decisions[index] = reviewer.admit(index, group);
        }
        reviewer.review
    }

    /// For jobs that are admitted.
    ///
    /// One that the batch system blocks is not taken back just for that. Each change wipes the reason
    /// for which Slurm holds a job back, so the job would seem fit to be admitted again at once.
    fn keep(&mut self, index: usize, group: &JobGroup) -> Decision {
        let quote = self.quotes.of(&group.shape);
        let objection =
            self.objection(group).or_else(|| (!quote.may_stay).then(|| self.over_budget()));
        let Grant { jobs: kept, refusal, too_dear } = match objection {
            Some(_) => Grant { refusal: objection.map(Objection::Other), ..Grant::default() },
            None => self.accounts.grant(group, &quote, group.count),
        };
        *self.admitted.entry(Arc::as_ptr(&group.shape)).or_default() += kept;
        let mut left = group.count;
        if group.gate.has_no_other_partition {
            self.review.intruders.extend((kept < group.count).then(|| group.id_at(kept)));
        } else {
            left -= self.edit(group, kept..group.count, false);
            self.review.has_admitted_jobs = true;
        }
        Decision {
            admitted: kept,
            objection: refusal.or(Some(Objection::Other(Name::default()))),
            is_for_free_drones: self.waits_for_paid_drones(index, group, &quote),
            too_dear,
            is_exposed: left > 0,
        }
    }

    /// For runnable jobs that are not admitted.
    fn admit(&mut self, index: usize, group: &JobGroup) -> Decision {
        let quote = match self.quote_if_admissible(group) {
            Ok(quote) => quote,
            Err(objection) => {
                self.waiting.iter_mut().for_each(|waiting| waiting.note_kept_home(group));
                return Decision::against(objection);
            }
        };
        let waiting = self.waiting.as_mut().filter(|_| !quote.has_free_type);
        let (at_home, wait) = waiting.and_then(|it| it.decide(group, &quote)).unzip();
        self.review.waits.extend(wait.map(|wait| (index, wait)));
        let due = group.count - at_home.unwrap_or(0);
        if due == 0 {
            return Decision::default();
        }
        // A full pool needs only enough admitted jobs to fill what comes free until the next read.
        let earlier = self.admitted.get(&Arc::as_ptr(&group.shape)).copied().unwrap_or(0);
        let room =
            if quote.has_headroom { u64::MAX } else { MOST_GATE_EDITS.saturating_sub(earlier) };
        let Grant { jobs, refusal, too_dear } =
            self.accounts.grant(group, &quote, due.min(room).min(self.edits_left));
        let admitted = self.edit(group, 0..jobs, true);
        if admitted > 0 {
            self.admitted.insert(Arc::as_ptr(&group.shape), earlier + admitted);
        }
        if refusal.is_some() {
            self.inputs.clock.wake_in(BUDGET_RETRY);
        }
        // While edits fail, no drone is launched for a job until a read shows it admitted.
        let counted = if self.failures.is_empty() { admitted } else { 0 };
        Decision {
            admitted: counted,
            objection: refusal
                .or((counted < due).then_some(Objection::Other(Name::new_static(NOT_ITS_TURN)))),
            is_for_free_drones: self.waits_for_paid_drones(index, group, &quote),
            too_dear,
            is_exposed: admitted > 0,
        }
    }

    /// The error says why none of the group's jobs can be admitted now.
    fn quote_if_admissible(&mut self, group: &JobGroup) -> Result<Rc<Quote<'a>>, Name> {
        self.objection(group).map_or(Ok(()), Err)?;
        let (quote, clock) = (self.quotes.of(&group.shape), self.inputs.clock);
        let min_age = match self.inputs.policy.demand {
            DemandPolicy::Queue(queue) => queue.min_pending_age,
            _ => Duration::ZERO,
        };
        // Demand finds these two for itself, and has better words for them.
        if !quote.fits_any_type
            || !min_age.is_zero() && !clock.reached(group.eligible_since + min_age)
        {
            return Err(Name::new_static(NOT_ITS_TURN));
        }
        if !quote.may_be_admitted {
            return Err(self.over_budget());
        }
        match self.failures.get(group.first_id()).filter(|_| group.members().count() == 1) {
            Some(failure) if !clock.reached(failure.retry_at) => Err(failure.words.clone()),
            _ => Ok(quote),
        }
    }

    fn waits_for_paid_drones(&mut self, index: usize, group: &JobGroup, quote: &Quote<'_>) -> bool {
        let wait = self.waiting.as_ref().and_then(|waiting| waiting.for_paid_drones(group, quote));
        self.review.waits.extend(wait.map(|wait| (index, wait)));
        wait.is_some()
    }

    /// Why the jobs may not burst, whatever they would cost.
    fn objection(&self, group: &JobGroup) -> Option<Name> {
        if self.inputs.is_winding_down {
            Some(Name::new_static("the pool is winding down"))
        } else if group.gate.has_opted_out {
            Some(Name::new_static("its owner has opted out"))
        } else {
            self.gate.objection(group).map(Name::new_static)
        }
    }

    fn over_budget(&self) -> Name {
        self.inputs.clock.wake_in(BUDGET_RETRY);
        Name::new_static(OVER_BUDGET)
    }

    /// Changes the jobs at these places in the group, as far as this cycle allows. Returns how many.
    fn edit(&mut self, group: &JobGroup, places: std::ops::Range<u64>, is_admitted: bool) -> u64 {
        let (mut start, before) = (0, self.edits_left);
        for (job, tasks) in group.members() {
            if start >= places.end || self.edits_left == 0 || places.is_empty() {
                break;
            }
            let overlap = (start + tasks).min(places.end).saturating_sub(start.max(places.start));
            start += tasks;
            let has_failed =
                self.failures.get(job).is_some_and(|it| !self.inputs.clock.reached(it.retry_at));
            if overlap > 0 && !has_failed {
                let (count, user) = (overlap.min(self.edits_left), group.owner.user.clone());
                self.edits_left -= count;
                self.review.edits.push(GateEdit { job: job.into(), user, count, is_admitted });
            }
        }
        before - self.edits_left
    }
}
