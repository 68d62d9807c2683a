//! The words of Slurm's power saving.
//!
//! A *slot* is a node that slurm.conf declares, and that has a machine only while Slurm wants one.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Node, Power, Time, claims};
use serde::{Deserialize, Serialize};

use super::{MachineTypeId, Policy};

/// One call of Slurm's power-save programs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hook {
    pub(crate) call: HookCall,
    /// When Slurm made the call, which may be long before the manager hears of it.
    pub(crate) given: Time,
    pub(crate) nodes: Vec<Name>,
    /// For each job, those of the nodes that it waits for.
    pub(crate) jobs: BTreeMap<Name, Vec<Name>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookCall {
    Resume,
    Suspend,
    ResumeFail,
}

/// Why a slot has no machine type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum ClaimError {
    #[error("claimed by no machine type; name it in one's `nodes` or `partitions`")]
    Unclaimed,
    #[error("claimed by both {0} and {1}; only one machine type may")]
    Contested(String, String),
}

impl Policy {
    /// The one machine type that claims the slot called `name`. Without the `node` from a read, its
    /// partitions are unknown, and only a claim by name is found.
    pub(crate) fn claimant(
        &self,
        name: &Name,
        node: Option<&Node>,
    ) -> Result<MachineTypeId, ClaimError> {
        let all = self.machine_types.keys();
        let mut claimants =
            all.filter(|&it| claims(&self[it].nodes, &self[it].partitions, name, node));
        match (claimants.next(), claimants.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => {
                Err(ClaimError::Contested(self.full_name(one), self.full_name(other)))
            }
            (None, _) => Err(ClaimError::Unclaimed),
        }
    }
}

/// Whether, as far as the batch system knows, a machine answers for the node.
pub(crate) fn is_alive(node: &Node) -> bool {
    !node.dead && node.power == Power::On
}
