//! Time for the planner: `now` goes in, and the next deadline comes out.

use std::cell::Cell;
use std::time::Duration;

use dronekeeper_api::Time;

/// Answers whether a time has come, and remembers the earliest that has not.
pub(super) struct Clock {
    pub(super) now: Time,
    deadline: Cell<Option<Time>>,
}

impl Clock {
    pub(super) fn new(now: Time) -> Self {
        Self { now, deadline: Cell::new(None) }
    }

    pub(super) fn reached(&self, time: Time) -> bool {
        if time > self.now && self.deadline.get().is_none_or(|deadline| time < deadline) {
            self.deadline.set(Some(time));
        }
        time <= self.now
    }

    pub(super) fn wake_in(&self, span: Duration) {
        self.reached(self.now + span);
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.deadline.get()
    }
}

/// How long good reads have shown a condition without a break.
///
/// It counts only the time between one good read and the next, so neither an outage nor a jump
/// of the clock brings a drone closer to its end.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Evidence(Option<Duration>);

impl Evidence {
    /// Adds a read that came `gap` after the one before.
    pub(super) fn record(&mut self, holds: bool, gap: Duration) {
        self.0 = holds.then(|| self.0.map_or(Duration::ZERO, |so_far| so_far + gap));
    }

    pub(super) fn is_growing(self) -> bool {
        self.0.is_some()
    }

    pub(super) fn covers(self, span: Duration) -> bool {
        self.0.is_some_and(|so_far| so_far >= span)
    }
}
