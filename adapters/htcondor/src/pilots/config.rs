//! The keys of a site of `type: htcondor`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, Invalid, Memory, Name, Site, SiteConfig, SiteLimits, Terms, Variables, duration,
    read_text,
};
use dronekeeper_executor::ExecutorConfig;
use dronekeeper_pilot::{Pilots, check_walltime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Schedds};

const LONGEST_TEMPLATE: u64 = 1 << 20;

/// How the host pool is reached.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PilotConfig {
    #[serde(default)]
    executor: ExecutorConfig,
    /// The most pilots in one call.
    #[serde(default = "default_bulk_size")]
    bulk_size: u16,
}

/// What to submit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PilotType {
    /// The submit description's template.
    jdl: PathBuf,
    /// For `${Disk}`.
    pub(super) disk: Option<Memory>,
    /// Further values for the template, or other ones.
    #[serde(default)]
    pub(super) substitutions: Variables,
    /// For condor_submit. `-pool`, `-name` and `-remote` lead the other commands too.
    #[serde(default)]
    pub(super) submit_options: Vec<String>,
    #[serde(default = "default_start_within", with = "duration")]
    #[schemars(with = "duration::Text")]
    start_within: Duration,
    /// How long the host lets a pilot run, if it ever ends one.
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    pub(super) walltime: Option<Duration>,
    /// How long before the end of its walltime a pilot is drained.
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    drain_ahead: Option<Duration>,
}

fn default_bulk_size() -> u16 {
    100
}

/// The default is long, because a negotiator may take minutes to get to a new job.
fn default_start_within() -> Duration {
    Duration::from_mins(15)
}

impl PilotType {
    /// The options that point the other commands at the schedd to which this type submits. If those
    /// commands asked any other schedd, the pilots would never be found, and never ended.
    pub(super) fn schedd(&self) -> Vec<String> {
        // Read the options as condor_submit does: it accepts abbreviations, and of two options the
        // last one counts.
        let value_of = |options: &[(&str, usize)]| {
            let is_meant = |pair: &&[String]| {
                let word = pair[0].strip_prefix('-').unwrap_or_default().trim_start_matches('-');
                options.iter().any(|(name, least)| word.len() >= *least && name.starts_with(word))
            };
            self.submit_options.windows(2).rfind(is_meant).map(|pair| pair[1].clone())
        };
        let values = [
            ("-pool", value_of(&[("pool", 2)])),
            ("-name", value_of(&[("name", 1), ("remote", 1)])),
        ];
        let pairs = values.into_iter().filter_map(|(option, value)| Some([option.into(), value?]));
        pairs.flatten().collect()
    }

    fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        self.jdl = context.folder.join(&self.jdl).components().collect();
        self.substitutions.check("substitutions")?;
        match self.walltime {
            Some(walltime) => check_walltime(walltime, &mut self.drain_ahead),
            None => Invalid::unless(self.drain_ahead.is_none(), "drain_ahead", "needs `walltime`"),
        }
    }
}

impl SiteConfig for PilotConfig {
    type Machine = PilotType;

    const ORDERING_KEYS: &[&str] = &["start_within", "drain_ahead"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        for (name, kind) in machines {
            kind.resolve(context).map_err(|error| error.within(&["machine_types", name]))?;
        }
        Invalid::unless(self.bulk_size > 0, "bulk_size", "must be at least 1")?;
        self.executor.resolve(context)
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits {
            launch_batch: self.bulk_size.into(),
            terminate_batch: self.bulk_size.into(),
            concurrency: 2,
        }
    }

    fn terms(machine: &PilotType) -> Terms {
        Terms {
            start_within: Some(machine.start_within),
            walltime: machine.walltime,
            drain_ahead: machine.drain_ahead.unwrap_or_default(),
            ..Terms::default()
        }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let load = |(name, keys): (&Name, &PilotType)| {
            let kind = read_text(&keys.jdl, LONGEST_TEMPLATE)
                .map(|template| Kind { keys: keys.clone(), template });
            let checked = kind.and_then(|kind| kind.check().map(|()| kind));
            let blame = |why| {
                Invalid::new("jdl", format!("{}: {why}", keys.jdl.display()))
                    .within(&["machine_types", name])
            };
            Ok((name.clone(), checked.map_err(blame)?))
        };
        let host = Schedds {
            name: context.name.clone(),
            executor: self.executor.build(context)?,
            types: machines.iter().map(load).collect::<Result<_, Invalid>>()?,
        };
        Ok(Arc::new(Pilots::new(context.name, host)))
    }
}
