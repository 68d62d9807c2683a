//! When to tell the batch system which machine types it may accept jobs for.

use dronekeeper_api::{Offer, Time};

use super::clock::Clock;
use super::tunables::OFFER_AGAIN_CYCLES;
use super::{Action, Demand, Planner};

#[derive(Debug, Clone)]
pub(super) struct Offering {
    /// `None` while an offer is under way, or when none is needed any more.
    due: Option<Time>,
    failures: u32,
    pub(super) problem: Option<String>,
}

impl Offering {
    pub(super) fn new(now: Time) -> Self {
        Self { due: Some(now), failures: 0, problem: None }
    }
}

impl Planner {
    /// Keeps the placeholders in step with the machine types. Only queue demand wants any.
    pub(super) fn offer(&mut self, clock: &Clock) -> Option<Action> {
        let due = self.offering.due?;
        if clock.now < due || !self.batch.is_fresh(clock.now, &self.policy) {
            return None;
        }
        self.offering.due = None;
        let wants_any = matches!(self.policy.demand, Demand::Queue(_));
        let offers = self.policy.machine_types.iter().filter(|_| wants_any).map(|kind| Offer {
            machine_type: kind.name.clone(),
            hardware: kind.hardware.clone(),
            placeholders: kind.placeholders,
        });
        Some(Action::Offer(offers.collect()))
    }

    pub(super) fn take_offered(&mut self, problem: Option<String>, now: Time) {
        let offering = &mut self.offering;
        offering.failures = if problem.is_some() { offering.failures + 1 } else { 0 };
        offering.due = match (&problem, self.policy.demand) {
            (Some(_), _) => Some(now + self.policy.retry_after(offering.failures)),
            (None, Demand::Queue(_)) => Some(now + self.policy.interval * OFFER_AGAIN_CYCLES),
            (None, Demand::Utilisation(_) | Demand::PowerSave) => None,
        };
        offering.problem = problem;
    }
}
