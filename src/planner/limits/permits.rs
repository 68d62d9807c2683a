//! Works out a plan's headroom: counts the drones, and asks each limit about each machine type.

use dronekeeper_api::{Name, Snapshot};

use super::funding::Funding;
use super::funds::Funds;
use super::limit::{LaunchPermit, Limit};
use super::places::fixed_zone;
use super::{Headroom, Limits};
use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::model::{Clock, MachineTypeId, Policy};
use crate::planner::reads::Reads;

impl Limits {
    pub(crate) fn headroom<'a>(
        &self,
        policy: &'a Policy,
        reads: &Reads,
        fleet: &Fleet,
        clock: &Clock,
    ) -> Headroom<'a> {
        let mut headroom = Headroom::unused(policy);
        for entry in fleet.entries().filter(|entry| holds_quota(entry, reads.snapshot())) {
            headroom.count_drone(entry);
        }
        for (&id, sum) in fleet.aside() {
            headroom.count_serving(id, sum.drones, sum.price_per_hour);
        }
        fleet.orphans().for_each(|(drone, _)| headroom.count_orphan(drone));

        if let Some(budget) = policy.budget.per_month {
            let spent = self.spending.costs(fleet.drones(), clock.now).this_month;
            let funds = Funds::new(budget, spent, fleet, reads.snapshot(), policy, clock.now);
            headroom.set_funding(Funding::new(funds, policy, clock.now));
        }
        for machine_type in policy.machine_types.keys() {
            let zone = fixed_zone(machine_type, fleet, policy);
            self.choose_place(machine_type, zone, &mut headroom, reads, fleet, clock);
            if self.open_joins.may_join_open(machine_type, policy) {
                headroom.note_joins_open(machine_type);
            }
        }
        headroom
    }

    /// Sets where a machine type is launched in this plan. With a `zone`, it keeps to that.
    pub(crate) fn choose_place<'a>(
        &self,
        machine_type: MachineTypeId,
        zone: Option<&'a Name>,
        headroom: &mut Headroom<'a>,
        reads: &Reads,
        fleet: &Fleet,
        clock: &Clock,
    ) {
        let policy = headroom.policy();
        let mut standing = self.best_place(machine_type, zone, fleet, policy, clock);
        if let Some(limit) = self.blocking(machine_type, reads, policy, clock) {
            standing.permit = LaunchPermit::Blocked(limit);
        }
        headroom.set_standing(machine_type, standing, zone);
    }

    /// The first limit, other than a breaker, that stops all launches of a machine type.
    fn blocking(
        &self,
        id: MachineTypeId,
        reads: &Reads,
        policy: &Policy,
        clock: &Clock,
    ) -> Option<Limit> {
        let (machine_type, site) = (&policy[id], &policy.site_of(id).name);
        if self.pauses.of(site).is_some() {
            Some(Limit::Paused(site.clone()))
        } else if self.slot_time_limits.are_missing_for(machine_type, policy) {
            Some(Limit::SlotTimeLimitMissing)
        } else if reads.is_registry_full() {
            Some(Limit::RegistryFull)
        } else if !reads.site(machine_type.site).is_fresh(clock.now, policy) {
            Some(Limit::SiteUnreadable(site.clone()))
        } else if !machine_type.is_sized() {
            Some(Limit::Unsized(policy.full_name(id).into()))
        } else {
            self.open_joins.limit(id, policy)
        }
    }
}

/// A drone counts from its request until it is forgotten, with one exception. An administrator's
/// reservation can keep a node's record from being deleted for days after its machine has gone, and
/// the quota must not wait for that.
fn holds_quota(entry: &FleetEntry, snapshot: &Snapshot) -> bool {
    let is_reserved = entry.node_in(snapshot).is_some_and(|node| node.reserved);
    !(is_reserved && entry.is_certainly_gone() && entry.actions().is_removing_record())
}
