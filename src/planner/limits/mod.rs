//! What may be launched.
//!
//! [`Limits`] owns everything that can stop a launch and must be remembered: breakers, shortages,
//! throttles, the month's spending and its cut-off, operators' pauses, and two guards for machines that have a walltime. It
//! takes the fleet's events and the orders to pause. Once in each plan it returns a [`Headroom`],
//! from which the deciding stages take each drone that they propose.
//!
//! To add a limit, give it a variant of [`Limit`]. If it stops a machine type altogether, ask for
//! it in `permits.rs`. If it is an amount that launches use up, count it in `headroom.rs`.

mod breakers;
mod cut_off;
mod funding;
mod funds;
mod headroom;
mod limit;
mod open_joins;
mod pauses;
mod permits;
mod places;
mod shortages;
mod slot_time_limits;
mod spending;
mod throttles;

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Snapshot, Time};
use serde::{Deserialize, Serialize};

use self::breakers::Breakers;
use self::cut_off::CutOff;
pub(super) use self::funding::{Funding, Purpose};
pub(super) use self::funds::JobEnds;
pub(super) use self::headroom::Headroom;
pub(super) use self::limit::Limit;
use self::open_joins::OpenJoins;
use self::pauses::Pauses;
use self::shortages::Shortages;
use self::slot_time_limits::SlotTimeLimits;
use self::spending::Spending;
pub(crate) use self::spending::{Costs, LivingCosts};
use self::throttles::Throttles;
use super::fleet::{Fault, Fleet, FleetEvent};
use super::model::{MachineTypeKey, Order, Policy, SiteId};
use super::reads::Reads;

pub(super) struct Limits {
    breakers: Breakers,
    shortages: Shortages,
    throttles: Throttles,
    spending: Spending,
    cut_off: CutOff,
    pauses: Pauses,
    open_joins: OpenJoins,
    slot_time_limits: SlotTimeLimits,
}

/// What the limits store.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedLimits {
    #[serde(rename = "spent")]
    pub(super) spending: Spending,
    #[serde(skip_serializing_if = "Option::is_none")]
    cut_off: Option<Time>,
    breakers: Breakers,
    last_refusals: BTreeMap<Name, (Time, String)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    joined_open: BTreeMap<MachineTypeKey, bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not", rename = "lacks_limits")]
    lacks_slot_time_limits: bool,
    pauses: Pauses,
}

impl Limits {
    pub(super) fn recover(saved: SavedLimits, policy: &Policy, now: Time) -> Self {
        let SavedLimits { mut breakers, mut pauses, .. } = saved;
        breakers.clamp_times(now, policy);
        pauses.drop_unknown_sites(policy);
        Self {
            breakers,
            shortages: Shortages::default(),
            throttles: Throttles::recover(saved.last_refusals, policy),
            spending: saved.spending,
            cut_off: CutOff::recover(saved.cut_off, policy),
            pauses,
            open_joins: OpenJoins::recover(saved.joined_open, policy),
            slot_time_limits: SlotTimeLimits::recover(saved.lacks_slot_time_limits),
        }
    }

    pub(super) fn saved(&self) -> SavedLimits {
        SavedLimits {
            spending: self.spending,
            cut_off: self.cut_off.at(),
            breakers: self.breakers.clone(),
            last_refusals: self.throttles.saved(),
            joined_open: self.open_joins.saved(),
            lacks_slot_time_limits: self.slot_time_limits.saved(),
            pauses: self.pauses.clone(),
        }
    }

    pub(super) fn take_event(&mut self, event: &FleetEvent, policy: &Policy, now: Time) {
        match event {
            FleetEvent::Accepted(site) => self.throttles.note_accepted(*site),
            FleetEvent::Throttled(launch, words) => {
                self.throttles.note_refusal(&policy[launch.site].name, words, now);
                self.throttles.note_throttled(launch, policy, now);
            }
            FleetEvent::Delivered(launch) => self.breakers.note_delivered(launch),
            FleetEvent::Served(launch) => self.breakers.note_served(launch),
            FleetEvent::Failed(launch, fault, words) => {
                if *fault != Fault::BadMachine {
                    self.throttles.note_refusal(&policy[launch.site].name, words, now);
                }
                match *fault {
                    Fault::NoRoomFor(count) => {
                        self.shortages.note_no_room(launch, count, policy, now)
                    }
                    fault => self.breakers.note_failure(launch, fault, words, policy, now),
                }
            }
            FleetEvent::Notice(launch) => self.shortages.note_notice(launch, policy, now),
            FleetEvent::FirstSeen { machine_type, is_open } => {
                self.open_joins.note_first_sight(*machine_type, *is_open, policy);
            }
            FleetEvent::Ended(drone) => self.spending.add(drone, now),
            FleetEvent::LeftSlot(_) => {}
        }
    }

    /// Call this once the fleet has taken the snapshot, and its events have been handed on.
    pub(super) fn take_snapshot(&mut self, snapshot: &Snapshot, fleet: &Fleet, policy: &Policy) {
        self.open_joins.find_endangered_jobs(snapshot, fleet, policy);
    }

    /// Takes the orders to pause and to unpause, and what an operator says that the month has cost.
    pub(super) fn take_order(
        &mut self,
        order: &Order,
        by: &Name,
        snapshot: &Snapshot,
        fleet: &Fleet,
        policy: &Policy,
        now: Time,
    ) {
        // `unpause` is also how an operator says that a script which joined open has been mended.
        // While any pause is in force, the order is taken to be about that pause alone.
        if let Order::Unpause(site) = order
            && self.pauses.in_force().next().is_none()
        {
            self.open_joins.trust_scripts(site.as_ref());
            self.open_joins.find_endangered_jobs(snapshot, fleet, policy);
        }
        if let Order::Spent { amount, account: None, at } = order
            && now.month().contains(at)
        {
            self.spending.state(*amount, fleet.drones(), now.min(*at));
        }
        self.pauses.take_order(order, by, policy, now);
    }

    pub(super) fn note_spending_unknown(&mut self, now: Time) {
        self.spending.note_unknown(now);
    }

    /// An operator has paused the site, or its launches could not be stored.
    pub(super) fn are_launches_stopped(
        &self,
        site: SiteId,
        reads: &Reads,
        policy: &Policy,
    ) -> bool {
        reads.is_registry_full() || self.pauses.of(&policy[site].name).is_some()
    }

    pub(super) fn breakers(&self) -> &Breakers {
        &self.breakers
    }

    pub(super) fn throttles(&self) -> &Throttles {
        &self.throttles
    }

    pub(super) fn spending(&self) -> &Spending {
        &self.spending
    }

    pub(super) fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub(super) fn open_joins(&self) -> &OpenJoins {
        &self.open_joins
    }

    pub(super) fn slot_time_limits(&self) -> &SlotTimeLimits {
        &self.slot_time_limits
    }
}
