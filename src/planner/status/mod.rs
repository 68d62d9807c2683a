//! The planner's view of things, for operators and for the owners of jobs.
//!
//! This folder owns nothing and decides nothing. [`Status`] takes a shared reference to every part
//! of the planner, and returns values that the commands, the API and the metrics show.

mod alarms;
mod comments;
mod drone_alarms;
mod explain;
mod health;
mod money_alarms;
mod overview;

use std::sync::Arc;

use dronekeeper_api::Time;
use serde::{Deserialize, Serialize};

pub(crate) use self::explain::{Explanation, Hindrance, Queue, WaitingJobs};
pub(crate) use self::health::{Health, SiteHealth};
pub(crate) use self::overview::{Load, Overview};
use super::billing::Ledger;
use super::demand::{Demand, DemandReport};
use super::fleet::Fleet;
use super::gate::Gate;
use super::limits::{Costs, Limits};
use super::model::{Alarm, Drone, Pause, Policy, State};
use super::power_save::PowerSave;
use super::reads::Reads;
use super::upkeep::{Placeholders, Tidying};

pub(crate) struct Status<'a> {
    pub(super) policy: &'a Policy,
    pub(super) reads: &'a Reads,
    pub(super) fleet: &'a Fleet,
    pub(super) ledger: &'a Ledger,
    pub(super) limits: &'a Limits,
    pub(super) gate: &'a Gate,
    pub(super) demand: &'a Demand,
    pub(super) demand_report: &'a DemandReport,
    pub(super) power_save: &'a PowerSave,
    pub(super) placeholders: &'a Placeholders,
    pub(super) tidying: &'a Tidying,
}

/// What the manager stores for `status`, which has only the registry to go by.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// What an operator should look into.
    pub(crate) alarms: Vec<Alarm>,
    pub(crate) sites: Vec<SiteHealth>,
    pub(crate) pauses: Vec<Pause>,
    /// A forced wind-down has yet to remove the placeholders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_removing_placeholders: bool,
    /// A wind-down has yet to take the drones' partition from the waiting jobs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_taking_jobs_back: bool,
}

impl Status<'_> {
    pub(crate) fn report(&self, now: Time) -> Report {
        let Self { policy, reads, limits, .. } = *self;
        Report {
            alarms: self.alarms(now),
            sites: policy.sites.keys().map(|site| self.health(site, now)).collect(),
            pauses: limits.pauses().in_force().cloned().collect(),
            is_removing_placeholders: limits.pauses().is_wound_down_by_force()
                && self.placeholders.are_being_removed(policy, reads, limits),
            is_taking_jobs_back: limits.pauses().wind_down().is_some()
                && self.gate.may_have_admitted_jobs(policy),
        }
    }

    /// Whether the verdicts on the queue are those on the last read, and that read is fresh.
    pub(crate) fn is_sized(&self, now: Time) -> bool {
        self.reads.batch_system().is_fresh(now, self.policy)
            && Arc::ptr_eq(self.reads.snapshot(), &self.demand_report.snapshot)
    }

    pub(crate) fn costs(&self, now: Time) -> Costs {
        self.limits.spending().costs(self.fleet.drones(), now)
    }
}

/// The cores of those of `drones` that are in service or on the way there.
pub(super) fn staying_cores<'a>(drones: impl Iterator<Item = &'a Drone>) -> u64 {
    let staying = drones.filter(|drone| drone.state <= State::Available);
    staying.map(|drone| u64::from(drone.hardware.cores)).sum()
}
