//! Under power saving: which drone fills which slot, and whether the slot still wants it.
//!
//! A drone that its slot no longer wants is *dismissed*. That changes no state by itself: the life
//! cycle lets the drone go once doing so costs no job.

use std::collections::BTreeSet;

use dronekeeper_api::{Drainer, Name, Node, Power, Snapshot, Time};

use super::{Fleet, FleetEntry, Sighting};
use crate::planner::model::{Hook, HookCall, Policy, Reason, SiteId, State, is_alive};

impl Fleet {
    /// Dismisses the drones of the slots that Slurm has suspended, or has given up waiting for.
    pub(crate) fn take_hook(&mut self, hook: &Hook, now: Time) {
        let reason = match hook.call {
            HookCall::Resume => return,
            HookCall::Suspend => Reason::Suspended,
            HookCall::ResumeFail => Reason::ResumeTimedOut,
        };
        let nodes: BTreeSet<&Name> = hook.nodes.iter().collect();
        for entry in self.entries.values_mut() {
            let drone = &entry.drone;
            // A call that waited in the spool says nothing of a drone that was created after it.
            if drone.is_slot && drone.created <= hook.given && nodes.contains(drone.node_name()) {
                entry.dismiss(reason.clone());
                // Only a read that begins after the call may count as showing the node empty.
                entry.actions.node_changed = entry.actions.node_changed.max(now);
            }
        }
    }

    /// The slots that have a drone.
    pub(crate) fn occupied_slots(&self) -> BTreeSet<Name> {
        self.drones().filter_map(|drone| drone.node.clone()).collect()
    }

    /// The sites that serve a slot which is up although no drone is known to fill it. A machine
    /// that was adopted there without its slot's name could be the one that does.
    pub(super) fn sites_with_unknown_slots(
        &self,
        snapshot: &Snapshot,
        policy: &Policy,
    ) -> BTreeSet<SiteId> {
        if !policy.is_power_saving() || !self.entries().any(FleetEntry::could_fill_any_slot) {
            return BTreeSet::new();
        }
        let occupied = self.occupied_slots();
        let is_unknown = |node: &&Node| is_alive(node) && !occupied.contains(&node.name);
        let unknown = snapshot.nodes.iter().filter(is_unknown);
        let claimants = unknown.filter_map(|node| policy.claimant(&node.name, Some(node)).ok());
        claimants.map(|machine_type| policy[machine_type].site).collect()
    }
}

impl FleetEntry {
    pub(super) fn could_fill_any_slot(&self) -> bool {
        self.drone.is_unproven() && self.drone.node.is_none()
    }

    /// Reads from the slot's power state what a hook would have said, as hooks can get lost.
    pub(super) fn follow_slot(
        &mut self,
        snapshot: &Snapshot,
        is_about_to_wake: impl Fn(&Name) -> bool,
    ) {
        // If jobs run on a node that is not listed, it is not hidden for being asleep.
        if self.node.sighting == Sighting::Working {
            self.revoke_dismissal(snapshot.began);
        }
        let Some(node) = self.node_in(snapshot) else { return };
        match node.power {
            Power::On => self.revoke_dismissal(snapshot.began),
            // The slot has slept since this machine joined. If it wakes again, it wants another.
            _ if self.drone.joined.is_some() => self.dismiss(Reason::Suspended),
            Power::Waking => {}
            _ if is_about_to_wake(&node.name) => {}
            _ if node.downer == Some(Drainer::Us) => self.dismiss(Reason::ResumeTimedOut),
            _ => self.dismiss(Reason::Suspended),
        }
    }

    /// Slurm's own dismissal is never overwritten, as it lets the drone go sooner than ours.
    pub(super) fn dismiss(&mut self, reason: Reason) {
        if !self.drone.is_dismissed_by_slurm() {
            self.set(|drone| &mut drone.dismissed, Some(reason.into()));
        }
    }

    /// A node that is up may get jobs, whatever was said of it earlier, so its drone must not be
    /// ended as if the slot slept. If it was Slurm that dismissed the drone, that is revoked only
    /// once the drone is draining, so that it still leaves, but by an ordinary drain.
    fn revoke_dismissal(&mut self, read: Time) {
        let is_settled = self.drone.state >= State::Draining || !self.drone.is_dismissed_by_slurm();
        if is_settled && read > self.actions.node_changed {
            self.set(|drone| &mut drone.dismissed, None);
        }
    }
}
