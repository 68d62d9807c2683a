//! The keys of a site of `type: slurm`.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Place, Site, SiteConfig, SiteLimits, Terms};
use dronekeeper_executor::ExecutorConfig;
use dronekeeper_pilot::Pilots;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::HostCluster;
use super::machine_type::PilotType;
use super::submit::Submitter;

/// How the host cluster is reached.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PilotConfig {
    #[serde(default)]
    executor: ExecutorConfig,
}

impl SiteConfig for PilotConfig {
    type Machine = PilotType;

    const ORDERING_KEYS: &[&str] =
        &["submit_to", "start_within", "drain_ahead", "squeue_options", "scancel_options"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        for (name, machine) in machines {
            machine.resolve().map_err(|error| error.within(&["machine_types", name]))?;
        }
        self.executor.resolve(context)
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 1000, concurrency: 4 }
    }

    fn terms(machine: &PilotType) -> Terms {
        let place = |name: &Name| Place { name: name.clone(), ..Place::default() };
        Terms {
            places: machine.submit_to.iter().map(place).collect(),
            start_within: Some(machine.start_within),
            walltime: Some(machine.walltime),
            drain_ahead: machine.drain_ahead.unwrap_or_default(),
            ..Terms::default()
        }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let executor = self.executor.build(context)?;
        let submitter = Submitter::new(context, executor.clone());
        let host = HostCluster { executor, types: machines.clone(), submitter };
        Ok(Arc::new(Pilots::new(context.name, host)))
    }
}
