//! A site's word that it takes a machine back.

use dronekeeper_api::{DroneId, Time};
use serde::{Deserialize, Serialize};

use super::tunables::{
    LONGEST_NOTICE_TO_WAIT_OUT, REQUEUE_AHEAD, SIGNAL_AHEAD, WAIT_AFTER_REQUEUE,
};
use super::{Clock, Drone};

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
    /// The work of the jobs that had not finished in time. `None` until that is known, and for good if
    /// the drone was empty before then.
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

    /// Until when a replacement that is requested `now` waits for the requeued jobs, if it does.
    pub(in crate::planner) fn jobs_back_by(&self, now: Time) -> Option<Time> {
        (self.ends.since(now) <= LONGEST_NOTICE_TO_WAIT_OUT).then(|| self.ends + WAIT_AFTER_REQUEUE)
    }

    /// Most jobs end long before their time limits, so each is left to run until the last moment.
    pub(crate) fn requeue_due(&self) -> Time {
        self.ends - REQUEUE_AHEAD.min(self.ends.since(self.given) / 2)
    }
}

impl Drone {
    /// Whether it replaces a drone whose jobs cannot have come back yet.
    pub(in crate::planner) fn awaits_jobs(&self, clock: &Clock) -> bool {
        // A time that is further off dates from before the clock was set back.
        let latest = clock.now + LONGEST_NOTICE_TO_WAIT_OUT + WAIT_AFTER_REQUEUE;
        self.awaits_jobs_until.is_some_and(|until| until <= latest && !clock.reached(until))
    }
}
