//! How far the reads of one system can be trusted.

use std::time::Duration;

use dronekeeper_api::{ReadError, Time};

use super::Policy;

#[derive(Debug, Clone, Default)]
pub(super) struct Source {
    /// When the last good read began.
    pub(super) began: Option<Time>,
    /// Why the reads since have failed.
    pub(super) failure: Option<ReadError>,
}

impl Source {
    /// Takes note of a good read, and says for how long the source has been watched since the one
    /// before. `None` if the read is no newer than that one.
    pub(super) fn accept(&mut self, began: Time, policy: &Policy) -> Option<Duration> {
        if self.began.is_some_and(|last| began <= last) {
            return None;
        }
        let gap = self.began.replace(began).map(|last| began.since(last));
        let unbroken = self.failure.take().is_none();
        Some(gap.filter(|gap| unbroken && *gap <= policy.stale_after()).unwrap_or_default())
    }

    pub(super) fn is_fresh(&self, now: Time, policy: &Policy) -> bool {
        self.failure.is_none() && self.began.is_some_and(|at| now.since(at) <= policy.stale_after())
    }

    pub(super) fn has_answered(&self) -> bool {
        self.began.is_some() || self.failure.is_some()
    }
}
