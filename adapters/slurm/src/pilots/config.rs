//! The keys of a site of `type: slurm`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, Invalid, Name, Place, Site, SiteConfig, SiteLimits, Terms, Variables, duration,
    is_plain_name,
};
use dronekeeper_executor::ExecutorConfig;
use dronekeeper_pilot::{Pilots, check_payload, check_walltime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HostCluster;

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
    /// A shell command.
    pub(super) start_command: Option<String>,
    /// Or a batch script and its arguments.
    #[serde(default)]
    pub(super) script: Vec<String>,
    #[serde(default)]
    pub(super) variables: Variables,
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
        let are_partitions = !self.submit_to.is_empty()
            && self.submit_to.iter().flat_map(|list| list.split(',')).all(is_plain_name);
        Invalid::unless(
            are_partitions,
            "submit_to",
            "is a list of partitions, such as [short, long]",
        )?;
        check_walltime(self.walltime, &mut self.drain_ahead)?;
        check_payload(self.start_command.as_deref(), &self.script)?;
        self.variables.check("variables")?;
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
            let are_options = options.iter().all(|option| {
                option.starts_with('-') && !option.trim_start_matches('-').is_empty()
            });
            Invalid::unless(
                are_options,
                key,
                "takes options with their values attached, such as --account=physics",
            )?;
            // Holding a pilot takes scontrol, which must reach the same cluster.
            let names_cluster = options.iter().any(|option| {
                ["--cluster=", "--clusters", "-M"].iter().any(|start| option.starts_with(start))
            });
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
        Ok(Arc::new(Pilots::new(
            context.name,
            HostCluster {
                name: context.name.clone(),
                executor: self.executor.build(context)?,
                types: machines.clone(),
                probes: Default::default(),
                probe_every: context.interval * 12,
            },
        )))
    }
}
