//! How long good reads have shown a drone in each condition that has a time-out.

use std::time::Duration;

use dronekeeper_api::duration;
use serde::{Deserialize, Serialize};

/// How long good reads have shown a condition without a break.
///
/// Only the time between one good read and the next counts. So neither an outage nor a jump of the
/// clock brings a drone closer to its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timer(#[serde(with = "duration::optional")] Option<Duration>);

impl Timer {
    /// Adds a read that came `gap` after the one before. A read in which the condition does not
    /// hold stops the timer.
    pub(crate) fn record(&mut self, holds: bool, gap: Duration) {
        self.0 = holds.then(|| self.0.map_or(Duration::ZERO, |so_far| so_far + gap));
    }

    pub(crate) fn is_running(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn covers(self, span: Duration) -> bool {
        self.0.is_some_and(|so_far| so_far >= span)
    }

    fn so_far(self) -> Duration {
        self.0.unwrap_or_default()
    }
}

/// A drone's running time-outs.
///
/// They are stored with the drone. Otherwise a manager that is reloaded or restarted more often
/// than a time-out lasts would never end anything. Carrying on is as safe as after an outage: the
/// time in between does not count, and the first read that shows the drone well resets the timer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Timers {
    /// The node was dead or absent.
    pub(in crate::planner) silent: Timer,
    /// The node was out of service, or could not be told from others and had no job.
    pub(in crate::planner) held: Timer,
    /// What `held` counts is someone else's drain.
    pub(in crate::planner) is_held_by_other: bool,
    /// The node was cleaning up after one and the same job.
    pub(in crate::planner) completing: Timer,
    /// The site did not list the machine.
    pub(in crate::planner) unlisted: Timer,
}

impl Timers {
    fn all(&self) -> [Timer; 4] {
        [self.silent, self.held, self.completing, self.unlisted]
    }

    pub(in crate::planner) fn any_is_running(&self) -> bool {
        self.all().into_iter().any(Timer::is_running)
    }

    /// Whether any timer has run on by more than `step` since `stored`, or has been reset.
    pub(in crate::planner) fn have_moved_from(&self, stored: &Self, step: Duration) -> bool {
        let mut pairs = self.all().into_iter().zip(stored.all());
        pairs.any(|(now, was)| now.so_far() < was.so_far() || now.so_far() > was.so_far() + step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_are_stored_in_steps_but_a_fresh_start_at_once() {
        let silent_for = |seconds| Timers {
            silent: Timer(Some(Duration::from_secs(seconds))),
            ..Timers::default()
        };
        let moved = |now: Timers, was: Timers| now.have_moved_from(&was, Duration::from_secs(60));
        assert!(!moved(silent_for(60), Timers::default()));
        assert!(moved(silent_for(61), Timers::default()));
        assert!(!moved(silent_for(100), silent_for(61)));
        assert!(moved(Timers::default(), silent_for(61)));
    }
}
