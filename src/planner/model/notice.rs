//! A site's word that it takes a machine back.

use dronekeeper_api::{DroneId, Signal, Time};
use serde::{Deserialize, Serialize};

use super::tunables::{
    LONGEST_NOTICE_TO_WAIT_OUT, REQUEUE_AHEAD, SIGNAL_AHEAD, WAIT_AFTER_REQUEUE,
};
use super::{Clock, Drone, Policy};

/// It is stored with its drone, and stays with it in the history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notice {
    /// When the machine was last listed running without the notice.
    pub(crate) given: Time,
    /// When the machine will be taken.
    pub(crate) ends: Time,
    /// The last drone that was requested in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replacement: Option<DroneId>,
    #[serde(default)]
    pub(crate) was_signalled: bool,
    #[serde(default)]
    pub(crate) was_requeued: bool,
    /// The work of the jobs that did not finish. `None` until that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lost_core_hours: Option<f64>,
}

impl Notice {
    pub(crate) fn new(given: Time, ends: Time) -> Self {
        Self {
            given,
            ends,
            replacement: None,
            was_signalled: false,
            was_requeued: false,
            lost_core_hours: None,
        }
    }

    pub(in crate::planner) fn signal_due(&self) -> Time {
        self.ends - SIGNAL_AHEAD
    }

    /// What the jobs have been sent, if anything.
    pub(in crate::planner) fn signal_sent(&self, policy: &Policy) -> Option<Signal> {
        policy.signal_on_notice.filter(|_| self.was_signalled)
    }

    /// From when on a job that is found killed at `now` is taken to have died of the notice.
    ///
    /// An eviction begins with a signal to all processes. But while a long notice runs, nothing befalls
    /// the jobs until our own signal is due, and one that is killed in between has failed by itself.
    pub(in crate::planner) fn harmful_since(&self, now: Time) -> Time {
        match now.since(self.given) <= LONGEST_NOTICE_TO_WAIT_OUT {
            true => self.given,
            false => self.given.max(self.signal_due()),
        }
    }

    /// Whether a job that ended at `end`, by the signal of this number, has died of the notice.
    pub(in crate::planner) fn has_killed(&self, end: Time, signal: u8, policy: &Policy) -> bool {
        // Batch systems cut off the fraction of the second.
        self.harmful_since(end).since(end).as_secs() == 0
            && Signal::comes_with_a_notice(signal, self.signal_sent(policy))
    }

    /// Until when a replacement that is requested `now` waits for the requeued jobs, if it does.
    pub(in crate::planner) fn jobs_back_by(&self, now: Time) -> Option<Time> {
        (self.ends.since(now) <= LONGEST_NOTICE_TO_WAIT_OUT).then(|| self.ends + WAIT_AFTER_REQUEUE)
    }

    /// Most jobs end long before their time limits, so each is left to run until the last moment.
    pub(crate) fn requeue_due(&self) -> Time {
        self.ends - REQUEUE_AHEAD.min(self.ends.since(self.given) / 2)
    }
}

/// What a notice has come to, once the jobs have had all their time.
#[derive(Debug, Clone)]
pub(crate) struct Interruption {
    pub(crate) notice: Notice,
    /// By when a job had to end.
    pub(crate) due: Time,
}

impl Drone {
    /// The notice that may have killed a job at `time`. One that was taken back after our signal still
    /// counts until the end that it gave.
    pub(in crate::planner) fn harmful_notice(&self, time: Time) -> Option<&Notice> {
        let withdrawn = self.withdrawn_notice.as_deref();
        self.notice.as_deref().or(withdrawn.filter(|it| it.was_signalled && time <= it.ends))
    }

    /// Whether it replaces a drone whose jobs cannot have come back yet.
    pub(in crate::planner) fn awaits_jobs(&self, clock: &Clock) -> bool {
        // A time that is further off dates from before the clock was set back.
        let latest = clock.now + LONGEST_NOTICE_TO_WAIT_OUT + WAIT_AFTER_REQUEUE;
        self.awaits_jobs_until.is_some_and(|until| until <= latest && !clock.reached(until))
    }
}
