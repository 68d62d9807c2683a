//! How large the pool should be.
//!
//! [`Demand`] owns the utilisation controller, and what has been learnt from jobs that do not start.
//! It takes a [`PoolView`] and the plan's headroom. It returns a `Proposal` with the drones to launch
//! or undrain, and a [`DemandReport`], from which the drain rules choose the drones to give up.
//!
//! `queue.rs` and `utilisation.rs` are the two ways to size the pool. Both pack jobs through
//! `placing.rs`, for which `admission.rs` decides which jobs count, and `watch.rs` checks afterwards
//! whether they really start. `zones.rs` keeps a wide job in one zone. `notices.rs` and `warm.rs` add the
//! drones that no waiting job asks for.

mod admission;
mod allowances;
mod due_soon;
mod growth;
mod hosts;
mod lessons;
mod new_hosts;
mod node_sizes;
mod notices;
mod own_partitions;
mod placing;
mod probes;
mod queue;
mod replacements;
mod report;
mod shares;
mod supply;
#[cfg(test)]
mod tests;
mod utilisation;
mod view;
mod warm;
mod watch;
mod zones;

use std::time::Duration;

use dronekeeper_api::{Snapshot, Time};
use serde::{Deserialize, Serialize};

pub(super) use self::growth::best_type_for;
use self::placing::{Feedback, Placing};
pub(super) use self::report::DemandReport;
pub(super) use self::supply::{Supply, SupplyState};
use self::utilisation::UtilisationController;
pub(super) use self::view::PoolView;
use self::warm::WarmDrones;
pub(super) use self::watch::Claims;
use super::limits::Headroom;
use super::model::{Proposal, QueuePolicy, UtilisationPolicy};

pub(super) struct Demand {
    controller: UtilisationController,
    placing: Placing,
}

/// What demand stores.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedDemand {
    /// The utilisation controller's output.
    #[serde(rename = "demand")]
    cores: f64,
    #[serde(flatten)]
    feedback: Feedback,
}

impl Demand {
    /// The utilisation controller starts from at least `least_cores`.
    pub(super) fn recover(saved: SavedDemand, least_cores: f64, now: Time) -> Self {
        Self {
            controller: UtilisationController::recover(saved.cores.max(least_cores)),
            placing: Placing::recover(saved.feedback, now),
        }
    }

    /// After a reload: goes on watching the jobs that were being watched.
    pub(super) fn carry_on_from(&mut self, earlier: Self) {
        self.placing.carry_on_from(earlier.placing);
    }

    pub(super) fn saved(&self) -> SavedDemand {
        SavedDemand { cores: self.controller.cores(), feedback: self.feedback().clone() }
    }

    /// `gap` is the time for which the snapshot is evidence.
    pub(super) fn take_snapshot(&mut self, snapshot: &Snapshot, gap: Duration) {
        if snapshot.partial.is_none() {
            self.controller.add_time(gap);
        }
    }

    /// Under power saving nothing is packed, and no lesson of an earlier type of demand may be left.
    pub(super) fn forget_feedback(&mut self) {
        self.placing.feedback = Feedback::default();
    }

    pub(super) fn size_by_queue<'a>(
        &mut self,
        policy: QueuePolicy,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        queue::size(policy, &mut self.placing, pool, headroom)
    }

    pub(super) fn size_by_utilisation<'a>(
        &mut self,
        policy: UtilisationPolicy,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        if pool.policy.warm.is_empty() {
            return self.controller.size(policy, &mut self.placing, pool, headroom);
        }
        // The controller must not see the warm drones, or it would take them for a lack of demand.
        let warm = WarmDrones::find(pool, &DemandReport::default(), headroom);
        let rest = pool.without(&warm.kept);
        if warm.are_too_few(pool) {
            self.controller.keep_busy_drones(rest.supply());
        }
        let untouched = headroom.clone();
        let (mut proposal, mut report) =
            self.controller.size(policy, &mut self.placing, &rest, headroom);
        if warm.are_in_the_way(&report, pool) {
            // They are then drones like any other, which the job may use or displace.
            *headroom = untouched;
            return self.controller.size(policy, &mut self.placing, pool, headroom);
        }
        let serving = |pool: &PoolView<'_>| pool.supply().cores(SupplyState::Serving) as f64;
        report.keep_cores += serving(pool) - serving(&rest);
        warm.keep(pool, headroom, &mut proposal, &mut report);
        (proposal, report)
    }

    /// The cores that the utilisation controller asks for.
    pub(super) fn controller_cores(&self) -> f64 {
        self.controller.cores()
    }

    pub(super) fn feedback(&self) -> &Feedback {
        &self.placing.feedback
    }
}
