//! The keys of a site of `type: slurm`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, Invalid, Name, Place, Site, SiteConfig, SiteLimits, Terms, duration, is_plain_name,
};
use dronekeeper_executor::ExecutorConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pilots;

/// How the host cluster is reached.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PilotConfig {
    #[serde(default)]
    executor: ExecutorConfig,
}

/// What to submit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PilotType {
    pub(super) submit_to: Vec<Name>,
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(super) walltime: Duration,
    pub(super) start_command: String,
    #[serde(default = "default_start_within", with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(super) start_within: Duration,
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    drain_ahead: Option<Duration>,
    pub(super) cluster: Option<Name>,
    #[serde(default)]
    pub(super) sbatch_options: Vec<String>,
    #[serde(default)]
    pub(super) squeue_options: Vec<String>,
    #[serde(default)]
    pub(super) scancel_options: Vec<String>,
}

fn default_start_within() -> Duration {
    Duration::from_mins(5)
}

impl PilotType {
    /// The operator's options for one command, after the one that picks the cluster.
    pub(super) fn options(&self, own: &[String]) -> Vec<String> {
        let cluster = self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}"));
        cluster.into_iter().chain(own.iter().cloned()).collect()
    }

    fn resolve(&mut self) -> Result<(), Invalid> {
        let are_partitions =
            !self.submit_to.is_empty() && self.submit_to.iter().all(|name| is_plain_name(name));
        Invalid::unless(
            are_partitions,
            "submit_to",
            "is a list of partitions, such as [short, long]",
        )?;
        Invalid::unless(
            self.walltime >= Duration::from_mins(1),
            "walltime",
            "must be at least 1m",
        )?;
        let drain_ahead = *self.drain_ahead.get_or_insert(self.walltime / 4);
        Invalid::unless(
            drain_ahead < self.walltime,
            "drain_ahead",
            "must be shorter than walltime",
        )?;
        let is_command =
            !self.start_command.trim().is_empty() && !self.start_command.contains('\0');
        Invalid::unless(is_command, "start_command", "must be a command")?;
        Invalid::unless(
            self.cluster.iter().all(|name| is_plain_name(name)),
            "cluster",
            "must name one cluster",
        )?;
        let lists = [
            ("sbatch_options", &self.sbatch_options),
            ("squeue_options", &self.squeue_options),
            ("scancel_options", &self.scancel_options),
        ];
        for (key, options) in lists {
            // A bare word would be a script to sbatch, and a job to scancel.
            let are_long =
                options.iter().all(|option| option.starts_with("--") && option.len() > 2);
            Invalid::unless(
                are_long,
                key,
                "takes long options with their values, such as --account=physics",
            )?;
            // Holding a pilot takes scontrol, which must reach the same cluster.
            let names_cluster = options
                .iter()
                .any(|option| option.starts_with("--cluster=") || option.starts_with("--clusters"));
            Invalid::unless(!names_cluster, key, "cannot pick the cluster; use the key `cluster`")?;
        }
        Ok(())
    }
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
        let place = |name: &Name| Place { name: name.clone(), price_per_hour: None };
        Terms {
            instance_type: None,
            names_its_nodes: false,
            places: machine.submit_to.iter().map(place).collect(),
            start_within: Some(machine.start_within),
            walltime: Some(machine.walltime),
            drain_ahead: machine.drain_ahead.unwrap_or_default(),
        }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        Ok(Arc::new(Pilots {
            name: context.name.clone(),
            executor: self.executor.build(context)?,
            types: machines.clone(),
            probes: Default::default(),
            probe_every: context.interval * 12,
        }))
    }
}
