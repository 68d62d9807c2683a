//! Time for the planner: `now` goes in, and the next deadline comes out.

use std::cell::Cell;
use std::time::Duration;

use dronekeeper_api::Time;

/// Answers whether a time has come, and remembers the earliest that has not.
///
/// That earliest time becomes the plan's deadline. So a rule that asks [`Clock::reached`] is sure
/// to be run again when its answer changes, and needs no timer of its own.
pub(crate) struct Clock {
    pub(crate) now: Time,
    deadline: Cell<Option<Time>>,
}

impl Clock {
    pub(crate) fn new(now: Time) -> Self {
        Self { now, deadline: Cell::new(None) }
    }

    pub(crate) fn reached(&self, time: Time) -> bool {
        if time > self.now && self.deadline.get().is_none_or(|deadline| time < deadline) {
            self.deadline.set(Some(time));
        }
        time <= self.now
    }

    /// Asks for another plan after `span` at the latest.
    pub(crate) fn wake_in(&self, span: Duration) {
        self.reached(self.now + span);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.deadline.get()
    }
}
