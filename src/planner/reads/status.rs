//! How far the reads of one system can be trusted.

use std::time::Duration;

use dronekeeper_api::{ReadError, Time};

use crate::planner::model::Policy;

#[derive(Debug, Clone, Default)]
pub(crate) struct ReadStatus {
    /// When the last good read began.
    last_good: Option<Time>,
    /// Why the reads since then have failed.
    failure: Option<ReadError>,
}

impl ReadStatus {
    /// Takes note of a good read, and returns for how long the system has been watched since the
    /// one before. That is zero after a failure or a long silence, as anything could have happened
    /// in between. Returns `None` if the read is no newer than the one before.
    pub(super) fn accept(&mut self, began: Time, policy: &Policy) -> Option<Duration> {
        if self.last_good.is_some_and(|last| began <= last) {
            return None;
        }
        let gap = self.last_good.replace(began).map(|last| began.since(last));
        let is_unbroken = self.failure.take().is_none();
        Some(gap.filter(|gap| is_unbroken && *gap <= policy.stale_after()).unwrap_or_default())
    }

    pub(super) fn fail(&mut self, error: ReadError) {
        self.failure = Some(error);
    }

    pub(crate) fn last_good(&self) -> Option<Time> {
        self.last_good
    }

    pub(crate) fn failure(&self) -> Option<&ReadError> {
        self.failure.as_ref()
    }

    pub(crate) fn is_fresh(&self, now: Time, policy: &Policy) -> bool {
        self.failure.is_none()
            && self.last_good.is_some_and(|at| now.since(at) <= policy.stale_after())
    }

    /// Whether any read has come back since the start, well or not.
    pub(crate) fn has_answered(&self) -> bool {
        self.last_good.is_some() || self.failure.is_some()
    }
}
