//! The keys of a machine type at a site of `type: slurm`.

use std::time::Duration;

use dronekeeper_api::{Invalid, Name, Variables, duration, is_plain_name};
use dronekeeper_pilot::{check_payload, check_walltime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    pub(super) drain_ahead: Option<Duration>,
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
    /// The options for one command: `--clusters`, if a cluster is named, and then the operator's `own`.
    pub(super) fn options(&self, own: &[String]) -> Vec<String> {
        let cluster = self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}"));
        cluster.into_iter().chain(own.iter().cloned()).collect()
    }

    pub(super) fn resolve(&mut self) -> Result<(), Invalid> {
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
            // sbatch would take a bare word for a script, and scancel for a job to cancel.
            let are_options = options.iter().all(|option| {
                option.starts_with('-') && !option.trim_start_matches('-').is_empty()
            });
            Invalid::unless(
                are_options,
                key,
                "takes options with their values attached, such as --account=physics",
            )?;
            // scontrol holds a pilot, and gets none of these options, so it would ask another cluster.
            let names_cluster = options.iter().any(|option| {
                ["--cluster=", "--clusters", "-M"].iter().any(|start| option.starts_with(start))
            });
            Invalid::unless(!names_cluster, key, "cannot pick the cluster; use the key `cluster`")?;
        }
        Ok(())
    }
}
