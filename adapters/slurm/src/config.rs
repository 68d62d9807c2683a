//! The keys of `batch_system.type: slurm`.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Context, Invalid, Name, duration};
use dronekeeper_executor::{Cached, ExecutorConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::batch_system::{Options, Slurm};
use crate::client::Client;
use crate::parse::nodes::Ratio;
use crate::rest::RestConfig;

/// How to reach Slurm, and how to read it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SlurmConfig {
    #[serde(default)]
    executor: ExecutorConfig,
    rest: Option<RestConfig>,
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    max_age: Option<Duration>,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default = "Ratio::all")]
    ratios: Vec<Ratio>,
    /// Whether to keep a lease, by which a second manager of this name is refused.
    #[serde(default = "default_lease")]
    lease: bool,
    /// Whether to write why a job waits into its `AdminComment`.
    #[serde(default)]
    pub admin_comment: bool,
}

fn default_lease() -> bool {
    true
}

/// The operator's `sinfo` options, sorted by what they do.
#[derive(Debug, Default, PartialEq)]
struct SinfoOptions {
    filters: Vec<String>,
    cluster: Option<String>,
    harmless: Vec<String>,
}

impl SinfoOptions {
    /// Refuses every option that it does not know. `sinfo` takes abbreviations, and letters run
    /// together as in `-ar`, so no list of the dangerous options could be complete.
    fn parse(options: &[String]) -> Result<Self, String> {
        let mut sorted = Self::default();
        let mut words = options.iter().flat_map(|option| option.split_whitespace());
        while let Some(word) = words.next() {
            let (name, attached) = match word.split_once('=') {
                Some((name, value)) if word.starts_with("--") => (name, value),
                _ if word.starts_with("--") => (word, ""),
                _ => word.split_at_checked(2).unwrap_or((word, "")),
            };
            let mut value = || match attached {
                "" => words.next().ok_or(format!("`{name}` needs a value")),
                value => Ok(value),
            };
            match name {
                "-p" | "--partition" => sorted.filters.push(format!("--partition={}", value()?)),
                "-n" | "--nodes" => sorted.filters.push(format!("--nodes={}", value()?)),
                "--hide" => sorted.filters.push(word.to_owned()),
                "-M" | "--cluster" | "--clusters" => match value()? {
                    several if several.contains(',') || several.eq_ignore_ascii_case("all") => {
                        return Err("a manager serves one cluster".to_owned());
                    }
                    cluster => sorted.cluster = Some(format!("--clusters={cluster}")),
                },
                "-a" | "--all" if attached.is_empty() => {}
                "--local" | "--noconvert" | "-e" | "--exact" | "-F" | "--future"
                    if attached.is_empty() =>
                {
                    sorted.harmless.push(word.to_owned());
                }
                "-r" | "--responding" | "-d" | "--dead" | "-t" | "--state" | "--states" | "-R"
                | "--list-reasons" => {
                    return Err(format!("`{word}` hides nodes by state, and they would seem lost"));
                }
                _ => {
                    return Err(format!(
                        "`{word}` is not allowed; these are: --partition, --nodes, --hide, \
                         --clusters, --local, --all, --exact, --future, --noconvert"
                    ));
                }
            }
        }
        Ok(sorted)
    }
}

impl SlurmConfig {
    /// Checks the values and fills in defaults.
    pub fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        context.settle_max_age(&mut self.max_age)?;
        Invalid::unless(!self.ratios.is_empty(), "ratios", "needs one of cpu, memory and gpu")?;
        let options = self.sorted_options()?;
        if let Some(rest) = &mut self.rest {
            let is_plain = options.filters.is_empty() && options.cluster.is_none();
            Invalid::unless(
                is_plain,
                "options",
                "can neither filter nor choose a cluster for `rest`",
            )?;
            rest.resolve(context).map_err(|error| error.within(&["rest"]))?;
        }
        self.executor.resolve(context)
    }

    /// Makes the adapter for the manager called `context.name`.
    pub fn build(
        &self,
        context: &Context<'_>,
        burst_partition: Option<&Name>,
    ) -> Result<Arc<dyn BatchSystem>, Invalid> {
        let options = self.sorted_options()?;
        let executor = self.executor.build(context)?;
        let rest = self.rest.as_ref().map(|rest| rest.build(executor.clone(), context));
        let rest = rest.transpose().map_err(|error| error.within(&["rest"]))?;
        let executor = Cached::new(executor, self.max_age.unwrap_or_default());
        let client = Client::new(executor, options.cluster, rest, burst_partition.cloned());
        let options = Options {
            filters: options.filters,
            sinfo_options: options.harmless,
            ratios: self.ratios.clone(),
            keeps_lease: self.lease,
            interval: context.interval,
        };
        Ok(Arc::new(Slurm::new(client, context.name, options)))
    }

    /// Whether the cluster is the one that this host's own slurm.conf describes.
    pub fn is_local_cluster(&self) -> bool {
        self.executor.is_local() && self.sorted_options().is_ok_and(|it| it.cluster.is_none())
    }

    fn sorted_options(&self) -> Result<SinfoOptions, Invalid> {
        SinfoOptions::parse(&self.options).map_err(|message| Invalid::new("options", message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &[&str]) -> Result<SinfoOptions, String> {
        SinfoOptions::parse(&options.iter().map(|&option| option.to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_of_a_filter_is_one() {
        for options in [&["-p", "a"][..], &["-pa"], &["--partition=a"], &["--partition a"]] {
            assert_eq!(parse(options).unwrap().filters, ["--partition=a"]);
        }
        assert_eq!(parse(&["-M", "far"]).unwrap().cluster.unwrap(), "--clusters=far");
    }

    #[test]
    fn no_spelling_hides_nodes_by_state() {
        for option in ["-r", "-ar", "-er", "--resp", "--states=idle", "-tidle", "-d", "-R", "-p"] {
            assert!(parse(&[option]).is_err(), "{option}");
        }
    }
}
