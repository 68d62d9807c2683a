//! How large the pool should be.
//!
//! [`Demand`] owns the utilisation controller, and the record of jobs that do not start. It takes a
//! [`PoolView`] and the plan's headroom. It returns a `Proposal` with the drones to launch or
//! undrain, and a [`DemandReport`], from which the drain rules choose the drones to give up.
//!
//! `queue.rs` and `utilisation.rs` are the two ways to size the pool. `admission.rs` decides which
//! waiting jobs count for either.

mod admission;
mod growth;
mod hosts;
mod queue;
mod report;
mod shares;
mod stuck_jobs;
mod supply;
mod utilisation;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{Snapshot, Time};
use serde::{Deserialize, Serialize};

pub(super) use self::report::DemandReport;
use self::stuck_jobs::{BackOff, StuckJobs};
pub(super) use self::supply::{Supply, SupplyState};
use self::utilisation::UtilisationController;
pub(super) use self::view::PoolView;
use super::limits::Headroom;
use super::model::{Proposal, QueuePolicy, ShapeKey, UtilisationPolicy};

pub(super) struct Demand {
    controller: UtilisationController,
    stuck_jobs: StuckJobs,
}

/// What demand stores.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedDemand {
    /// The utilisation controller's output.
    #[serde(rename = "demand")]
    cores: f64,
    backed_off: BTreeMap<ShapeKey, BackOff>,
}

impl Demand {
    /// The utilisation controller starts from at least `least_cores`.
    pub(super) fn recover(saved: SavedDemand, least_cores: f64, now: Time) -> Self {
        Self {
            controller: UtilisationController::recover(saved.cores.max(least_cores)),
            stuck_jobs: StuckJobs::recover(saved.backed_off, now),
        }
    }

    /// After a reload: goes on watching the jobs that were being watched.
    pub(super) fn carry_on_from(&mut self, earlier: Self) {
        self.stuck_jobs.carry_on_from(earlier.stuck_jobs);
    }

    pub(super) fn saved(&self) -> SavedDemand {
        SavedDemand { cores: self.controller.cores(), backed_off: self.stuck_jobs.saved() }
    }

    /// `gap` is the time for which the snapshot is evidence.
    pub(super) fn take_snapshot(&mut self, snapshot: &Snapshot, gap: Duration) {
        if snapshot.partial.is_none() {
            self.controller.add_time(gap);
        }
    }

    /// Ends the back-offs whose jobs have left the queue. This is done under every type of demand,
    /// so that none is left over from an earlier type.
    pub(super) fn clear_finished_back_offs(&mut self, snapshot: &Snapshot) {
        self.stuck_jobs.clear_finished(snapshot);
    }

    pub(super) fn size_by_queue<'a>(
        &mut self,
        policy: QueuePolicy,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        queue::size(policy, &mut self.stuck_jobs, pool, headroom)
    }

    pub(super) fn size_by_utilisation<'a>(
        &mut self,
        policy: UtilisationPolicy,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        self.controller.size(policy, &mut self.stuck_jobs, pool, headroom)
    }

    /// The cores that the utilisation controller asks for.
    pub(super) fn controller_cores(&self) -> f64 {
        self.controller.cores()
    }

    pub(super) fn stuck_jobs(&self) -> &StuckJobs {
        &self.stuck_jobs
    }
}
