//! Which slots are waking, and which of those should get a drone now.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Node, Power, Snapshot, Time};
use serde::{Deserialize, Serialize};

use super::{PowerSave, awaiting_nodes, nodes_by_name, taken_out_by};
use crate::planner::demand::PoolView;
use crate::planner::model::MachineTypeId;

/// A slot for which Slurm has asked for a machine, until one has joined or the request has lapsed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Wake {
    pub(super) since: Time,
    /// The jobs that wait for the slot, if a hook or the queue has told us.
    pub(super) jobs: Vec<Name>,
    /// A read has shown the slot waking. Until then there is only a hook, perhaps run by hand.
    pub(super) is_confirmed: bool,
    /// A drone has been requested for this wake.
    pub(super) was_tried: bool,
}

impl Wake {
    pub(super) fn since(since: Time) -> Self {
        Self { since, jobs: Vec::new(), is_confirmed: false, was_tried: false }
    }

    /// Only a hook has told of the wake, and the snapshot is too old to confirm or deny it.
    fn is_newer_than(&self, snapshot: &Snapshot) -> bool {
        !self.is_confirmed && snapshot.began <= self.since
    }
}

impl PowerSave {
    /// Adds the slots that the snapshot shows waking, and drops the wakes that are over.
    pub(super) fn update_wakes(&mut self, pool: &PoolView<'_>) {
        let (snapshot, clock) = (pool.snapshot(), pool.clock);
        for node in snapshot.nodes.iter().filter(|node| node.power == Power::Waking) {
            self.wakes.entry(node.name.clone()).or_insert(Wake::since(clock.now)).is_confirmed =
                true;
        }
        if self.wakes.is_empty() {
            return;
        }
        // A read can be quicker than the hook, and a hook can get lost.
        for run in awaiting_nodes(snapshot) {
            if let Some(wake) = self.wakes.get_mut(&run.node).filter(|it| it.jobs.is_empty()) {
                wake.jobs.push(run.job.clone());
            }
        }
        let nodes = nodes_by_name(snapshot);
        self.wakes.retain(|name, wake| {
            let is_recent = || !clock.reached(wake.since + pool.policy.timeouts.join);
            match nodes.get(name) {
                _ if wake.is_newer_than(snapshot) => true,
                Some(node) if taken_out_by(node).is_some() || node.power == Power::On => false,
                Some(node) if node.power == Power::Waking => true,
                // The read should have shown the slot, so it may be the read that is wrong.
                None if !snapshot.hides_sleepers => is_recent(),
                // The slot is asleep. If it was seen waking before, Slurm has given up on it.
                Some(_) | None => !wake.is_confirmed && is_recent(),
            }
        });
    }

    /// The slots that should get a drone now, with their machine types. A slot that no machine type
    /// claims is noted as unserved.
    pub(super) fn wanted_slots(&mut self, pool: &PoolView<'_>) -> BTreeMap<Name, MachineTypeId> {
        let mut wanted = BTreeMap::new();
        if self.wakes.is_empty() {
            return wanted;
        }
        let (snapshot, occupied) = (pool.snapshot(), pool.fleet.occupied_slots());
        let nodes = nodes_by_name(snapshot);
        for (name, wake) in &self.wakes {
            // Two machines under one name would kill each other's jobs.
            let is_free = !occupied.contains(name) && !self.downed.contains_key(name);
            if !is_free || wake.is_newer_than(snapshot) {
                continue;
            }
            let claimant = |node| pool.policy.claimant(name, node).map_err(|it| it.to_string());
            let claimant = match nodes.get(name).copied() {
                node @ Some(Node { power: Power::Waking | Power::Off, .. }) => claimant(node),
                None if !wake.is_confirmed && snapshot.hides_sleepers => claimant(None),
                None if !wake.is_confirmed => Err("not a node of the cluster".to_owned()),
                Some(_) | None => continue,
            };
            match claimant {
                Ok(machine_type) => _ = wanted.insert(name.clone(), machine_type),
                Err(why) => self.unserved.push((name.clone(), why)),
            }
        }
        wanted
    }
}
