//! The `batch_system` section.

use std::sync::Arc;

use dronekeeper_api::{BatchSystem, Context, Invalid, Name};
use dronekeeper_fake::FakeBatchConfig;
use dronekeeper_htcondor::PoolConfig;
use dronekeeper_simulated::SimulatedCluster;
use dronekeeper_slurm::SlurmConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::yaml::{Value, keys_of};

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum BatchConfig {
    Slurm(Box<SlurmConfig>),
    Htcondor(Box<PoolConfig>),
    Fake(FakeBatchConfig),
    Simulated(SimulatedCluster),
}

fn keys<T: DeserializeOwned>(section: &Value) -> Result<T, Invalid> {
    section.allow_only(&[&["type"], keys_of::<T>()]).and_then(|()| section.read())
}

impl BatchConfig {
    pub(super) fn read(section: &Value, context: &Context<'_>) -> Result<Self, Invalid> {
        match section.kind(&["slurm", "htcondor", "fake", "simulated"])? {
            "slurm" => {
                let mut slurm: SlurmConfig = keys(section)?;
                slurm.resolve(context).map(|()| Self::Slurm(Box::new(slurm)))
            }
            "htcondor" => {
                let mut pool: PoolConfig = keys(section)?;
                pool.resolve(context).map(|()| Self::Htcondor(Box::new(pool)))
            }
            "fake" => keys(section).map(Self::Fake),
            _ => {
                let cluster: SimulatedCluster = keys(section)?;
                cluster.resolve().map(|()| Self::Simulated(cluster))
            }
        }
    }

    /// Whether the owners of jobs are to be told in the batch system why they wait.
    pub(crate) fn wants_comments(&self) -> bool {
        matches!(self, Self::Slurm(slurm) if slurm.admin_comment)
    }

    pub(super) fn build(
        &self,
        context: &Context<'_>,
        burst_partition: Option<&Name>,
    ) -> Result<Arc<dyn BatchSystem>, Invalid> {
        match self {
            Self::Slurm(slurm) => slurm.build(context, burst_partition),
            Self::Htcondor(pool) => pool.build(context, burst_partition),
            Self::Fake(fake) => Ok(fake.build()),
            Self::Simulated(cluster) => Ok(cluster.build(burst_partition)),
        }
    }
}
