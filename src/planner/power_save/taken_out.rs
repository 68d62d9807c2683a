//! Notices the slots that someone else has drained or set down.
//!
//! Slurm itself does that after a failed epilog, say. The drain outlives the machine, and is not
//! ours to take back. Unless an operator is told, the pool shrinks one slot at a time.

use std::collections::BTreeMap;

use dronekeeper_api::{Drainer, Name, Snapshot, excerpt};
use serde::{Deserialize, Serialize};

use super::taken_out_by;
use crate::planner::model::Policy;

/// Each such slot, with the reason that Slurm shows. They are stored, as Slurm may hide a slot once
/// it is asleep.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TakenOut(BTreeMap<Name, String>);

impl TakenOut {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn review(&mut self, snapshot: &Snapshot, policy: &Policy) {
        if !snapshot.hides_sleepers {
            self.0.clear();
        }
        for node in &snapshot.nodes {
            let is_taken_out = taken_out_by(node) == Some(Drainer::Other);
            if is_taken_out && policy.claimant(&node.name, Some(node)).is_ok() {
                self.0
                    .insert(node.name.clone(), excerpt(node.reason.as_deref().unwrap_or_default()));
            } else {
                self.0.remove(&node.name);
            }
        }
    }

    pub(super) fn note_restored(&mut self, slot: &Name) {
        self.0.remove(slot);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.0.iter()
    }
}
