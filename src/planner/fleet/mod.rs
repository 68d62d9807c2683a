//! The drones and the evidence about them. This is the only code that changes a drone.
//!
//! [`Fleet`] owns one [`FleetEntry`] for each drone, the drones whose site is lost, and the changes
//! that have not been committed yet. Other folders get only shared references to its entries.
//!
//! It takes listings, snapshots, outcomes and orders, the moves that the life cycle decides, and
//! each plan's `Proposal`. It returns the changes to commit, and [`FleetEvent`]s, which tell the
//! other owners what it has learned.

mod action_state;
mod apply;
mod aside;
mod calls;
mod entry;
mod event;
mod freeze;
mod listings;
mod machine;
mod matching;
mod node;
mod notices;
mod orders;
mod orphans;
mod prices;
mod probation;
mod slots;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, Node, Scope, Snapshot, Time};
use serde::{Deserialize, Serialize};

pub(super) use self::action_state::LaunchState;
use self::aside::Aside;
pub(super) use self::entry::FleetEntry;
pub(super) use self::event::{Fault, FleetEvent, LaunchRecord};
pub(super) use self::node::Sighting;
use self::orphans::Orphans;
pub(crate) use self::orphans::{LostSite, SiteIdentities};
pub(super) use self::probation::Probation;
use super::model::{Drone, Policy, Reason, State, Transition};

pub(super) struct Fleet {
    /// Boxed, as the tree's nodes are often half empty.
    entries: BTreeMap<DroneId, Box<FleetEntry>>,
    aside: Aside,
    orphans: Orphans,
    /// The drones whose launch was lately refused, and when.
    refused: BTreeMap<DroneId, Time>,
    /// These are few, and each plan looks at them.
    under_notice: BTreeSet<DroneId>,
    next_serial: u64,
    /// Makes the ids of new drones.
    random: fastrand::Rng,
    /// Drones were adopted since their nodes were last looked for.
    needs_matching: bool,
    /// Waiting for the planner to hand them on.
    events: Vec<FleetEvent>,
    /// Waiting for the next commit.
    transitions: Vec<Transition>,
    forgotten: Vec<Arc<Drone>>,
}

/// What the fleet stores besides the drones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedFleet {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    refused: BTreeMap<DroneId, Time>,
    #[serde(rename = "whereabouts")]
    pub(super) site_identities: SiteIdentities,
}

/// What has happened to the drones since the last commit.
pub(super) struct DroneChanges {
    pub(super) changed: Vec<Arc<Drone>>,
    pub(super) forgotten: Vec<Arc<Drone>>,
    pub(super) transitions: Vec<Transition>,
}

impl Fleet {
    /// Carries on from what a registry holds.
    pub(super) fn recover(
        drones: Vec<Drone>,
        saved: SavedFleet,
        policy: &Policy,
        seed: u64,
        now: Time,
    ) -> Self {
        let SavedFleet { mut refused, site_identities } = saved;
        // The clock may have been set back since these were stored.
        refused.values_mut().for_each(|at| *at = now.min(*at));
        let mut fleet = Self {
            entries: BTreeMap::new(),
            aside: Aside::default(),
            orphans: Orphans::new(site_identities),
            refused,
            under_notice: BTreeSet::new(),
            next_serial: 0,
            random: fastrand::Rng::with_seed(seed),
            needs_matching: false,
            events: Vec::new(),
            transitions: Vec::new(),
            forgotten: Vec::new(),
        };
        // A tree that is built all at once has full nodes, and takes half the memory.
        let mut entries = Vec::with_capacity(drones.len());
        for mut drone in drones {
            let was_clamped = drone.clamp_times(now, policy);
            fleet.next_serial = fleet.next_serial.max(drone.serial + 1);
            match fleet.orphans.site_identities().site_of(&drone, policy) {
                Ok(site) => {
                    let mut entry = FleetEntry::recovered(drone, site, policy, now);
                    if was_clamped {
                        // Unless the new times are stored, each reload would set them to its own.
                        entry.edit();
                    }
                    entries.push((entry.drone.id.clone(), entry.into()));
                }
                Err(cause) => fleet.orphans.add(drone, cause),
            }
        }
        fleet.entries = entries.into_iter().collect();
        fleet.orphans.update_site_identities(policy);
        fleet
    }

    /// After a reload: takes over what the registry does not keep, and what it would take a
    /// time-out to find out again.
    pub(super) fn carry_on_from(&mut self, earlier: &Self) {
        for (id, before) in &earlier.entries {
            if let Some(entry) = self.entries.get_mut(id) {
                entry.actions.carry_on_from(&before.actions);
                entry.node.was_taken_back = before.node.was_taken_back;
            }
        }
    }

    pub(super) fn saved(&self) -> SavedFleet {
        let site_identities = self.orphans.site_identities().clone();
        SavedFleet { refused: self.refused.clone(), site_identities }
    }

    /// In the order of their ids. Orphans have no entry.
    pub(super) fn entries(&self) -> impl Iterator<Item = &FleetEntry> {
        self.entries.values().map(Box::as_ref)
    }

    pub(super) fn get(&self, id: &DroneId) -> Option<&FleetEntry> {
        self.entries.get(id).map(Box::as_ref)
    }

    /// All drones, orphans included.
    pub(super) fn drones(&self) -> impl Iterator<Item = &Drone> {
        self.entries().map(FleetEntry::drone).chain(self.orphans.drones())
    }

    /// The drones whose site has left the configuration or now leads elsewhere, and which it is.
    pub(super) fn orphans(&self) -> impl Iterator<Item = &(Drone, LostSite)> {
        self.orphans.with_causes()
    }

    /// Why the site's drones are orphans, if any are.
    pub(super) fn lost_site(&self, site: &Name) -> Option<&LostSite> {
        self.orphans.cause_at(site)
    }

    /// Whether another policy could carry on without making any more orphans.
    pub(super) fn fits(&self, policy: &Policy) -> Result<(), LostSite> {
        let identities = self.orphans.site_identities();
        self.entries().try_for_each(|entry| identities.site_of(&entry.drone, policy).map(drop))
    }

    /// What the next read of the batch system must cover.
    ///
    /// The operator's filters may be used only while they show every drone's node, as a node that a
    /// filter hides cannot be told from one that is gone. Under power saving they may never be
    /// used, as they could hide a slot that wakes.
    pub(super) fn scope(&self, policy: &Policy, snapshot: &Snapshot) -> Scope {
        let passes_filters =
            |entry: &FleetEntry| entry.node_in(snapshot).is_some_and(|node| !node.filtered_out);
        match !policy.is_power_saving() && self.entries().all(passes_filters) {
            true => Scope::Configured,
            false => Scope::Everything,
        }
    }

    /// The nodes that are not drones. Pass the last snapshot.
    pub(super) fn own_nodes<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Node> + use<'a> {
        let mut is_drone = vec![false; snapshot.nodes.len()];
        for entry in self.entries() {
            if let Sighting::Present(index) = entry.node().sighting() {
                is_drone[index] = true;
            }
        }
        snapshot.nodes.iter().zip(is_drone).filter(|(_, is_drone)| !is_drone).map(|(node, _)| node)
    }

    /// The node names that more than one drone goes by.
    pub(super) fn shared_names(&self) -> BTreeSet<Name> {
        let mut seen = BTreeSet::new();
        let names = self.entries().filter_map(|entry| entry.drone.node.as_ref());
        let shared =
            names.filter(|&name| !seen.insert(name) || self.entries.contains_key(name.as_str()));
        shared.cloned().collect()
    }

    /// Moves a drone to another state, and returns it.
    pub(super) fn enter(
        &mut self,
        id: &DroneId,
        state: State,
        reason: Reason,
        now: Time,
    ) -> Option<&FleetEntry> {
        let entry = self.entries.get_mut(id)?;
        self.transitions.push(entry.enter(state, reason, now));
        Some(entry)
    }

    /// Moves a drone to the history. Its machine must be gone, or must never have existed.
    pub(super) fn forget(&mut self, id: &DroneId) {
        let Some(entry) = self.entries.remove(id) else { return };
        let drone = entry.drone.clone();
        if drone.is_slot && drone.state == State::Terminating {
            self.events.push(FleetEvent::LeftSlot(entry));
        }
        self.record_end(drone);
    }

    /// Forgets a drone whose launch has certainly had no effect. It has cost nothing.
    pub(super) fn forget_unlaunched(&mut self, id: &DroneId, why: &str) {
        if let Some(drone) = self.entries.get_mut(id).map(|entry| entry.edit()) {
            drone.reason = Reason::Refused(why.into());
            (drone.price_per_hour, drone.listed_price) = (0.0, None);
        }
        self.forget(id);
    }

    pub(super) fn note_billed(&mut self, id: &DroneId, until: Time) {
        let drone = self.entries.get_mut(id).map(|entry| entry.edit());
        if let Some(drone) = drone.or_else(|| self.orphans.edit(id)) {
            drone.billed_until = Some(until);
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<FleetEvent> {
        std::mem::take(&mut self.events)
    }

    /// A running time-out counts as a change once it has run on by more than `timer_step`.
    pub(super) fn take_changes(&mut self, timer_step: Duration) -> DroneChanges {
        let changed = self.entries.values_mut().filter_map(|entry| entry.take_change(timer_step));
        DroneChanges {
            changed: changed.chain(self.orphans.take_changed()).collect(),
            forgotten: std::mem::take(&mut self.forgotten),
            transitions: std::mem::take(&mut self.transitions),
        }
    }

    /// Adds a drone that is new to the registry, and begins its history.
    fn add(&mut self, entry: FleetEntry) {
        self.transitions.push(Transition::of(&entry.drone, Some(entry.drone.state)));
        self.entries.insert(entry.drone.id.clone(), entry.into());
    }

    fn record_end(&mut self, drone: Arc<Drone>) {
        self.transitions.push(Transition::of(&drone, None));
        self.events.push(FleetEvent::Ended(drone.clone()));
        self.forgotten.push(drone);
    }
}
