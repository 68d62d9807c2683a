//! The schedule of a call that is made again and again, one at a time.

use dronekeeper_api::Time;

use crate::planner::model::tunables::UPKEEP_CYCLES;
use crate::planner::model::{Policy, Retry};

#[derive(Debug, Clone)]
pub(super) struct Periodic {
    /// `None` while the call is under way, or once it is not needed any more.
    due: Option<Time>,
    /// The call that is under way, or else the last one if that failed.
    call: Option<Retry<()>>,
}

impl Periodic {
    pub(super) fn due_at(time: Time) -> Self {
        Self { due: Some(time), call: None }
    }

    pub(super) fn begin_if_due(&mut self, now: Time) -> bool {
        let begins = self.due.take_if(|due| *due <= now).is_some();
        if begins {
            self.call = Some(Retry::begin((), self.call.take()));
        }
        begins
    }

    /// Schedules the next call: after a back-off if this one had a problem, or else much later.
    pub(super) fn finish(&mut self, problem: Option<String>, policy: &Policy, now: Time) {
        self.call.iter_mut().for_each(|call| call.finish(problem.clone(), now));
        self.call.take_if(|_| problem.is_none());
        let retry = self.call.as_ref().map(|failed| policy.retry_after(failed.count()));
        self.due = Some(now + retry.unwrap_or(policy.interval * UPKEEP_CYCLES));
    }

    /// This does nothing while the call is under way, or after it was stopped.
    pub(super) fn bring_forward_to(&mut self, time: Time) {
        self.due = self.due.map(|due| due.min(time));
    }

    pub(super) fn restart(&mut self, now: Time) {
        self.due = Some(now);
    }

    pub(super) fn stop(&mut self) {
        self.due = None;
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.call.as_ref().is_some_and(Retry::is_in_flight)
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.due.is_none() && !self.is_under_way()
    }

    pub(super) fn problem(&self) -> Option<&str> {
        self.call.as_ref()?.problem()
    }
}
