//! The `batch_system` section.

use std::sync::Arc;

use dronekeeper_api::{BatchSystem, Context, Invalid};
use dronekeeper_simulated::SimulatedCluster;
use dronekeeper_slurm::SlurmConfig;
use serde::Serialize;

use super::reader::keys_of;
use super::tree::Value;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum BatchConfig {
    Slurm(Box<SlurmConfig>),
    Simulated(SimulatedCluster),
}

impl BatchConfig {
    pub(super) fn read(section: &Value, context: &Context<'_>) -> Result<Self, Invalid> {
        match section.kind(&["slurm", "simulated"])? {
            "slurm" => {
                section.allow_only(&[&["type"], keys_of::<SlurmConfig>()])?;
                let mut slurm: SlurmConfig = section.read()?;
                slurm.resolve(context).map(|()| Self::Slurm(Box::new(slurm)))
            }
            _ => {
                section.allow_only(&[&["type"], keys_of::<SimulatedCluster>()])?;
                let cluster: SimulatedCluster = section.read()?;
                cluster.resolve().map(|()| Self::Simulated(cluster))
            }
        }
    }

    pub(super) fn build(&self, context: &Context<'_>) -> Result<Arc<dyn BatchSystem>, Invalid> {
        match self {
            Self::Slurm(slurm) => slurm.build(context),
            Self::Simulated(cluster) => Ok(cluster.build()),
        }
    }
}
