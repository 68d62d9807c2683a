//! The native configuration file: read whole, and checked before anything is started.
//!
//! It owns the keys, their defaults and their schema, and the wiring of each `type` to its adapter.
//! It takes YAML text with the flags that outrank it, and returns a [`Config`], or a
//! [`ConfigError`] that names the line. A `Config` holds the planner's policy, and builds the
//! adapters and the sinks.

mod api;
mod batch_system;
mod build;
mod demand;
mod document;
mod from_tardis;
mod machine_type;
mod money;
mod power_save;
mod requirements;
mod schema;
mod settings;
mod sites;
mod top_level;
mod yaml;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use dronekeeper_api::{Context, Invalid, Name, duration, is_plain_name};
use serde_json::json;

pub(crate) use self::api::{ApiConfig, TlsConfig};
pub(crate) use self::batch_system::BatchConfig;
pub(crate) use self::document::{ConfigError, Document, text_of};
pub(crate) use self::from_tardis::{FromTardis, RestConfig, User};
use self::power_save::PowerSaveKeys;
pub(crate) use self::schema::schema;
pub(crate) use self::settings::Overrides;
use self::settings::{BadSetting, Settings};
use self::sites::ConfiguredSite;
use self::top_level::TopLevel;
pub(crate) use self::yaml::{TYPE_KEY, Value};
use crate::hooks::Spool;
use crate::planner::{DemandPolicy, PerMachineType, Policy, Timeouts};
use crate::sinks::SinkConfig;
use crate::telemetry::LogFile;

/// A little over a year, so that each month can be compared with the same month of the year before.
const DEFAULT_KEEP_HISTORY: &str = "400d";

/// A native configuration that was made from another program's files.
pub(crate) struct Translation {
    /// The native keys, with any secrets that the files hold.
    pub(crate) native: serde_json::Value,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Config {
    pub(crate) name: Name,
    pub(crate) settings: Settings,
    pub(crate) policy: Policy,
    pub(crate) keep_history: Duration,
    pub(crate) batch_system: BatchConfig,
    /// Where Slurm's power-save programs leave their calls, if it saves power.
    pub(crate) spool: Option<Spool>,
    pub(crate) api: Option<ApiConfig>,
    pub(crate) log_file: Option<LogFile>,
    pub(crate) from_tardis: FromTardis,
    /// What the file was translated to, if it is COBalD's.
    pub(crate) translation: Option<Translation>,
    sites: Vec<ConfiguredSite>,
    sinks: BTreeMap<Name, SinkConfig>,
    overrides: Overrides,
    document: Document,
}

impl Config {
    /// Parses and checks a native file. `manager::load_config` takes COBalD's files too.
    pub(crate) fn parse(
        text: &str,
        file: &Path,
        overrides: &Overrides,
    ) -> Result<Self, ConfigError> {
        Self::read(text, file, overrides, None)
    }

    /// Checks a configuration that was translated from `file`.
    pub(crate) fn from_translation(
        translation: Translation,
        file: &Path,
        overrides: &Overrides,
    ) -> Result<Self, ConfigError> {
        Self::read(&translation.native.to_string(), file, overrides, Some(translation))
    }

    fn read(
        text: &str,
        file: &Path,
        overrides: &Overrides,
        translation: Option<Translation>,
    ) -> Result<Self, ConfigError> {
        let tree = Value::parse(text).map_err(|error| error.of(file))?;
        let absolute = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        let folder = absolute.parent().unwrap_or(&absolute).to_owned();
        let document =
            Document { file: file.to_owned(), folder, tree, is_translated: translation.is_some() };

        let mut keys =
            TopLevel::read(&document.tree).map_err(|invalid| document.locate(invalid))?;
        let settings =
            Settings::layer(&keys, &document.folder, overrides).map_err(|bad| match bad {
                BadSetting::InFile(invalid) => document.locate(invalid),
                BadSetting::Outside(invalid) => ConfigError {
                    origin: "flags or environment".to_owned(),
                    line: None,
                    message: invalid.to_string(),
                },
            })?;
        let (policy, batch_system, sites) =
            read_pool(&keys, &document, &settings).map_err(|invalid| document.locate(invalid))?;
        let keep_history =
            duration::parse(keys.keep_history.as_deref().unwrap_or(DEFAULT_KEEP_HISTORY))
                .map_err(|message| document.locate(Invalid::new("keep_history", message)))?;
        let power_save = document.tree.get("demand").read::<PowerSaveKeys>();
        let power_save =
            power_save.map_err(|invalid| document.locate(invalid.within(&["demand"])))?;
        let registry = keys.registry.as_deref().unwrap_or(settings::DEFAULT_REGISTRY);
        let spool = policy.is_power_saving().then(|| power_save.spool(&document.folder, registry));
        resolve_paths(&mut keys, &document.folder, &batch_system)
            .map_err(|invalid| document.locate(invalid))?;
        Ok(Self {
            name: keys.name,
            settings,
            policy,
            keep_history,
            batch_system,
            spool,
            api: keys.api,
            log_file: keys.log_file,
            from_tardis: keys.from_tardis.unwrap_or_default(),
            translation,
            sites,
            sinks: keys.sinks.unwrap_or_default(),
            overrides: overrides.clone(),
            document,
        })
    }

    /// The file and the flags that this was read from, and that a reload reads again.
    pub(crate) fn source(&self) -> (&Path, &Overrides) {
        (&self.document.file, &self.overrides)
    }

    /// Adds the file and the line to an error that was found under the keys `section`.
    pub(crate) fn locate(&self, section: &[&str], invalid: Invalid) -> ConfigError {
        self.document.locate(invalid.within(section))
    }

    /// Goes on under `name` if this is a translation. TARDIS's files name no manager, so the
    /// translation makes a name up from the host and a path. The drones' mark must not change with
    /// those.
    pub(crate) fn keep_name(&mut self, name: &Name) {
        if self.translation.is_some() {
            self.name = name.clone();
        }
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.translation.iter().flat_map(|translation| &translation.warnings)
    }

    /// The adapter's own keys, for each site of its type.
    #[cfg(feature = "ec2")]
    pub(crate) fn keys_of_sites<C: dronekeeper_api::SiteConfig>(
        &self,
    ) -> Vec<&(C, BTreeMap<Name, C::Machine>)> {
        self.sites.iter().filter_map(|site| site.own_keys.downcast_ref()).collect()
    }

    /// The configuration with every default filled in, and no secret.
    pub(crate) fn resolved(&self) -> serde_json::Value {
        let sites = self.sites.iter().map(|site| (site.policy.name.clone(), site.resolved.clone()));
        json!(TopLevel {
            name: self.name.clone(),
            timeouts: Some(self.policy.timeouts),
            batch_system: Some(json!(self.batch_system)),
            demand: Some(demand::resolved(&self.policy, self.spool.as_ref())),
            budget: Some(self.policy.budget.clone()),
            sites: Some(sites.collect()),
            keep_history: Some(duration::display(self.keep_history)),
            api: self.api.clone(),
            sinks: Some(self.sinks.clone()),
            log_file: self.log_file.clone(),
            from_tardis: Some(self.from_tardis.clone()),
            registry: Some(self.settings.registry.to_string()),
            interval: Some(duration::display(self.settings.interval)),
            log_level: Some(self.settings.log_level.clone()),
            log_format: Some(self.settings.log_format.clone()),
        })
    }
}

/// Reads and checks what describes the pool: the planner's policy, and the adapters' own keys.
fn read_pool(
    keys: &TopLevel,
    document: &Document,
    settings: &Settings,
) -> Result<(Policy, BatchConfig, Vec<ConfiguredSite>), Invalid> {
    let (tree, name) = (&document.tree, &keys.name);
    let rule = "marks machines and nodes: use up to 64 letters, digits, dots, - and _";
    Invalid::unless(is_plain_name(name) && name.len() <= 64, "name", rule)?;

    let timeouts = keys.timeouts.unwrap_or_default();
    let Timeouts { command, join, lost, .. } = timeouts;
    for (key, span) in [("command", command), ("join", join), ("lost", lost)] {
        Invalid::unless(!span.is_zero(), key, "must be above 0")
            .map_err(|error| error.within(&["timeouts"]))?;
    }
    let context =
        Context { name, folder: &document.folder, interval: settings.interval, timeout: command };
    let batch_system = BatchConfig::read(tree.get("batch_system"), &context)
        .map_err(|error| error.within(&["batch_system"]))?;
    let (demand, pool, jobs) =
        demand::read(tree.get("demand")).map_err(|error| error.within(&["demand"]))?;

    let mut sites: Vec<ConfiguredSite> = Vec::new();
    for entry in tree.get("sites").entries() {
        let within = |error: Invalid| error.within(&["sites", &entry.key]);
        if sites.iter().any(|site| site.policy.name.eq_ignore_ascii_case(&entry.key)) {
            let message =
                "differs from another site only in case, so their drones' ids would be alike";
            return Err(Invalid::new(&entry.key, message).within(&["sites"]));
        }
        sites.push(
            sites::read(&entry.value, sites.len().into(), &Context { name: &entry.key, ..context })
                .map_err(within)?,
        );
    }

    let machine_types: PerMachineType<_> =
        sites.iter().flat_map(|site| site.machine_types.clone()).collect();
    let site_policies = sites.iter().map(|site| site.policy.clone()).collect();
    let mut policy = Policy {
        interval: settings.interval,
        timeouts,
        demand,
        pool,
        restartable_jobs: jobs.restartable_jobs,
        signal_on_notice: jobs.signal_on_notice,
        warm: jobs.warm.clone(),
        budget: keys.budget.clone().unwrap_or_default(),
        gate: jobs.gate().map_err(|error| error.within(&["demand"]))?,
        sites: site_policies,
        machine_types,
    };
    demand::resolve_warm(&mut policy).map_err(|error| error.within(&["demand"]))?;
    money::check_budget(&policy, &sites)?;
    money::apply_gate(&mut policy, &batch_system)?;
    let has_reasons =
        matches!(policy.demand, DemandPolicy::Queue(_)) || !batch_system.wants_comments();
    Invalid::unless(
        has_reasons,
        "admin_comment",
        "needs demand of `type: queue`, as no other judges each job",
    )
    .map_err(|error| error.within(&["batch_system"]))?;
    let can_save_power = matches!(batch_system, BatchConfig::Slurm(_) | BatchConfig::Simulated(_));
    Invalid::unless(
        can_save_power || !matches!(demand, DemandPolicy::PowerSave),
        "demand",
        "power_save needs Slurm",
    )?;
    power_save::check_claims(&policy)?;
    Ok((policy, batch_system, sites))
}

/// Makes the paths in `api`, `log_file` and `from_tardis` start from the file's `folder`, and checks
/// those sections.
fn resolve_paths(keys: &mut TopLevel, folder: &Path, batch: &BatchConfig) -> Result<(), Invalid> {
    if let Some(api) = &mut keys.api {
        api.resolve(folder, batch).map_err(|error| error.within(&["api"]))?;
    }
    if let Some(log) = &mut keys.log_file {
        log.path = folder.join(&log.path);
    }
    if let Some(from_tardis) = &mut keys.from_tardis {
        from_tardis.resolve(folder).map_err(|error| error.within(&["from_tardis"]))?;
    }
    Ok(())
}

/// One JSON object with the keys of all `objects`.
pub(crate) fn merged<const N: usize>(objects: [serde_json::Value; N]) -> serde_json::Value {
    let entries = objects.into_iter().filter_map(|object| match object {
        serde_json::Value::Object(entries) => Some(entries),
        _ => None,
    });
    serde_json::Value::Object(entries.flatten().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_slip_gives_one_line_or_a_configuration_that_reads_back(
            at in 0.0..1.0_f64,
            cut in 0..4_usize,
            slip in "[ -~\n\t\u{1b}]{0,3}",
        ) {
            let parse = |text: &str| Config::parse(text, "a.yaml".as_ref(), &Overrides::default());
            let good = include_str!("../../site-configs/demo.yaml");
            let at = (at * (good.len() - cut) as f64) as usize;
            match parse(&format!("{}{slip}{}", &good[..at], &good[at + cut..])) {
                Ok(config) => {
                    let again = parse(&config.resolved().to_string()).map(|again| again.resolved());
                    prop_assert_eq!(again.map_err(|error| error.to_string()), Ok(config.resolved()));
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }
}
