//! What a deciding stage may read.

use std::cell::OnceCell;

use dronekeeper_api::Snapshot;

use super::Supply;
use crate::planner::fleet::Fleet;
use crate::planner::limits::Limits;
use crate::planner::model::{Clock, Policy};
use crate::planner::reads::Reads;

/// It is built once in each plan, and nothing in it changes while the stages decide.
pub(crate) struct PoolView<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) reads: &'a Reads,
    pub(crate) fleet: &'a Fleet,
    pub(crate) limits: &'a Limits,
    pub(crate) clock: &'a Clock,
    supply: OnceCell<Supply<'a>>,
}

impl<'a> PoolView<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        reads: &'a Reads,
        fleet: &'a Fleet,
        limits: &'a Limits,
        clock: &'a Clock,
    ) -> Self {
        Self { policy, reads, fleet, limits, clock, supply: OnceCell::new() }
    }

    pub(crate) fn snapshot(&self) -> &'a Snapshot {
        self.reads.snapshot()
    }

    /// This sorts the whole fleet, which power saving seldom needs, so it is done on first use.
    pub(crate) fn supply(&self) -> &Supply<'a> {
        self.supply.get_or_init(|| Supply::of(self.policy, self.reads, self.fleet, self.clock))
    }

    /// Whether any job waits that nothing but a lack of machines holds back.
    pub(super) fn has_runnable_jobs(&self) -> bool {
        self.snapshot().jobs.iter().any(|group| group.blocked.is_none())
    }
}
