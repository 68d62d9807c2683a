//! What a plan returns, and the part of it that the registry keeps.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use dronekeeper_api::{DroneId, Time};
use serde::{Deserialize, Serialize};

use super::billing::{AccountSpending, BillChanges};
use super::catalogues::Catalogues;
use super::demand::SavedDemand;
use super::fleet::{SavedFleet, SiteIdentities};
use super::limits::{Costs, LivingCosts, SavedLimits};
use super::model::{Action, Drone, Policy, Transition};
use super::power_save::SavedPowerSave;

#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    pub(crate) changes: Changes,
    /// None of these may be sent before the changes are committed.
    pub(crate) actions: Vec<Action>,
    /// The drones whose termination is under way, and must be stopped if it still can be.
    pub(crate) aborts: Vec<DroneId>,
    /// Until this time, planning again changes nothing unless an event comes in.
    pub(crate) deadline: Option<Time>,
    /// The same if every machine that boots is sure to come up, and that is an event.
    pub(crate) deadline_without_faults: Option<Time>,
}

/// What has changed since the last plan.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Changes {
    pub(crate) changed: Vec<Arc<Drone>>,
    /// The drones that have moved to the history.
    pub(crate) forgotten: Vec<Arc<Drone>>,
    pub(crate) transitions: Vec<Transition>,
    pub(crate) bill: BillChanges,
    /// `None` if it has not changed.
    pub(crate) saved_state: Option<SavedState>,
}

/// What the planner keeps across restarts besides the drones.
///
/// This is only the stored form. Each part is its owner's, and no one else can look inside. It is
/// taken apart when the planner starts, and put together again for each commit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedState {
    #[serde(skip_serializing_if = "Catalogues::is_empty")]
    pub(super) catalogues: Catalogues,
    #[serde(flatten)]
    pub(super) fleet: SavedFleet,
    #[serde(skip_serializing_if = "AccountSpending::is_empty")]
    pub(super) accounts: AccountSpending,
    #[serde(flatten)]
    pub(super) limits: SavedLimits,
    #[serde(flatten)]
    pub(super) demand: SavedDemand,
    #[serde(rename = "slots")]
    pub(super) power_save: SavedPowerSave,
}

impl SavedState {
    pub(crate) fn site_identities(&self) -> &SiteIdentities {
        &self.fleet.site_identities
    }

    /// Fills in the prices and sizes that the sites have told a manager.
    pub(crate) fn complete(&self, policy: &mut Policy) {
        self.catalogues.write_into(policy);
    }

    /// `living` must have all the drones that were stored with this.
    pub(crate) fn costs(&self, living: LivingCosts) -> Costs {
        self.limits.spending.costs_with(living)
    }
}
