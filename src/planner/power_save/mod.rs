//! Slurm's own power saving: Slurm declares the nodes, and says when each needs a machine.
//!
//! Such a node is a *slot*. It has one drone at a time, and a new one for each wake. The nodes'
//! states are the truth. Hooks only bring news early, and say which nodes a job needs together.
//!
//! [`PowerSave`] owns the record of the slots that are waking, or are out of service.
//! It takes hooks, and the news that a drone has left its slot. As the source of demand it returns
//! a `Proposal`. It also returns the actions that set slots down and bring them back. It exists
//! under every type of demand, because downed slots must come back after a change of type.

mod downed;
mod hooks;
mod launches;
mod taken_out;
mod wakes;
mod zones;

use std::collections::{BTreeMap, HashMap};

use dronekeeper_api::{Drainer, JobEnd, JobRun, Name, Node, Snapshot, Time};
use serde::{Deserialize, Serialize};

use self::downed::DownedNode;
use self::taken_out::TakenOut;
use self::wakes::Wake;
use super::model::{MachineTypeId, Policy};

type SlotsByType = BTreeMap<MachineTypeId, Vec<Name>>;

pub(super) struct PowerSave {
    wakes: BTreeMap<Name, Wake>,
    downed: BTreeMap<Name, DownedNode>,
    taken_out: TakenOut,
    /// The waking slots that the last plan gave no machine and left to wait, and why.
    unserved: Vec<(Name, String)>,
}

/// What power saving stores, by slot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedPowerSave {
    wakes: BTreeMap<Name, Wake>,
    #[serde(rename = "benches")]
    downed: BTreeMap<Name, DownedNode>,
    #[serde(skip_serializing_if = "TakenOut::is_empty")]
    taken_out: TakenOut,
}

impl PowerSave {
    pub(super) fn recover(saved: SavedPowerSave, policy: &Policy, now: Time) -> Self {
        let SavedPowerSave { mut wakes, mut downed, taken_out } = saved;
        let taken_out = if policy.is_power_saving() { taken_out } else { TakenOut::default() };
        // The clock may have been set back since these were stored. No wait may grow by that.
        wakes.values_mut().for_each(|wake| wake.since = wake.since.min(now));
        downed.values_mut().for_each(|node| node.clamp_times(now, policy));
        Self { wakes, downed, taken_out, unserved: Vec::new() }
    }

    pub(super) fn saved(&self) -> SavedPowerSave {
        SavedPowerSave {
            wakes: self.wakes.clone(),
            downed: self.downed.clone(),
            taken_out: self.taken_out.clone(),
        }
    }

    /// A hook has asked for the slot, and no read has shown it waking yet.
    pub(super) fn is_about_to_wake(&self, slot: &Name) -> bool {
        self.wakes.get(slot).is_some_and(|wake| !wake.is_confirmed)
    }

    pub(super) fn unserved(&self) -> &[(Name, String)] {
        &self.unserved
    }

    /// The slots that someone else has taken out of service, each with Slurm's reason.
    pub(super) fn taken_out(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.taken_out.iter()
    }

    /// The downed slots that an operator should know of, each with what to tell them.
    pub(super) fn troubled_slots(&self) -> impl Iterator<Item = (&Name, String)> {
        let troubled = self.downed.iter().filter(|(_, node)| node.is_trouble());
        troubled.map(|(name, node)| (name, node.to_string()))
    }
}

fn nodes_by_name(snapshot: &Snapshot) -> HashMap<&Name, &Node> {
    snapshot.nodes.iter().map(|node| (&node.name, node)).collect()
}

/// The runs of the jobs that wait for some of their nodes to boot.
fn awaiting_nodes(snapshot: &Snapshot) -> impl Iterator<Item = &JobRun> {
    snapshot.runs.iter().filter(|run| run.start.is_none() && !matches!(run.end, JobEnd::Ended(_)))
}

/// Who has drained the node or set it down. If both we and someone else have, it counts as theirs,
/// so that we do not put it back into service.
fn taken_out_by(node: &Node) -> Option<Drainer> {
    let mut takers = [node.drainer, node.downer].into_iter().flatten();
    takers.clone().find(|who| *who == Drainer::Other).or(takers.next())
}
