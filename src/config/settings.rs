//! The process's own settings, in layers: defaults, the file, `DRONEKEEPER_*`, and flags.

use std::path::Path;
use std::time::Duration;

use config::{Config, Environment, Source};
use dronekeeper_api::{Invalid, duration};
use tracing::level_filters::LevelFilter;

use super::top_level::TopLevel;
use crate::registry::Location;

/// The top-level keys that a flag or a variable may override.
const KEYS: &[&str] = &["registry", "interval", "log_level", "log_format"];
pub(super) const DEFAULT_REGISTRY: &str = "drones.db";
const DEFAULTS: [&str; 4] = [DEFAULT_REGISTRY, "10s", "info", "text"];
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// The flags that outrank the file.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Settings, which outrank the file and DRONEKEEPER_<NAME>")]
pub(crate) struct Overrides {
    /// The registry: a file or a postgres:// URL
    #[arg(long, global = true, value_name = "FILE|URL")]
    pub(crate) registry: Option<String>,
    /// How often each system is read
    #[arg(long, global = true, value_name = "DURATION")]
    interval: Option<String>,
    /// error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<String>,
    /// text or json
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) registry: Location,
    pub(crate) interval: Duration,
    pub(super) log_level: String,
    pub(super) log_format: String,
}

/// A bad setting, and whether the file is to blame.
pub(super) enum BadSetting {
    InFile(Invalid),
    Outside(Invalid),
}

impl Settings {
    pub(super) fn layer(
        file: &TopLevel,
        folder: &Path,
        flags: &Overrides,
    ) -> Result<Self, BadSetting> {
        let internal = |error: config::ConfigError| {
            BadSetting::Outside(Invalid::new("settings", error.to_string()))
        };
        let environment = Environment::with_prefix("DRONEKEEPER").ignore_empty(true);
        let from_environment = environment.collect().map_err(internal)?;
        let flags = [&flags.registry, &flags.interval, &flags.log_level, &flags.log_format];
        let in_file = [&file.registry, &file.interval, &file.log_level, &file.log_format];

        let (mut layers, mut from_file) = (Config::builder(), Config::builder());
        for (((&key, default), flag), value) in KEYS.iter().zip(DEFAULTS).zip(flags).zip(in_file) {
            from_file = from_file.set_override_option(key, value.clone()).map_err(internal)?;
            layers = layers.set_default(key, default).map_err(internal)?;
            layers = layers.set_override_option(key, flag.clone()).map_err(internal)?;
        }
        let layers =
            layers.add_source(from_file.build().map_err(internal)?).add_source(environment);
        let layers = layers.build().map_err(internal)?;

        let is_outside = |key: &str| {
            from_environment.contains_key(key)
                || KEYS.iter().zip(flags).any(|(k, flag)| *k == key && flag.is_some())
        };
        let [registry, interval, log_level, log_format] =
            [0, 1, 2, 3].map(|key| layers.get_string(KEYS[key]).unwrap_or_default());
        // A path from a flag or a variable is relative to the working directory, not to the file.
        let base = if is_outside("registry") { Path::new("") } else { folder };
        Self::check(&registry, base, &interval, log_level, log_format).map_err(|invalid| {
            match invalid.path.iter().any(|key| is_outside(key)) {
                true => BadSetting::Outside(invalid),
                false => BadSetting::InFile(invalid),
            }
        })
    }

    fn check(
        registry: &str,
        base: &Path,
        interval: &str,
        log_level: String,
        log_format: String,
    ) -> Result<Self, Invalid> {
        Invalid::unless(!registry.is_empty(), "registry", "must name a file")?;
        let registry = match registry.contains("://") {
            true => Location::of_url(registry).map_err(str::to_owned),
            false => std::path::absolute(base.join(registry))
                .map(Location::File)
                .map_err(|error| error.to_string()),
        };
        let registry = registry.map_err(|message| Invalid::new("registry", message))?;
        let interval =
            duration::parse(interval).map_err(|message| Invalid::new("interval", message))?;
        Invalid::unless(interval >= SHORTEST_INTERVAL, "interval", "must be at least 10ms")?;
        let is_level = log_level.parse::<tracing::Level>().is_ok();
        Invalid::unless(is_level, "log_level", "must be error, warn, info, debug or trace")?;
        Invalid::unless(
            matches!(&*log_format, "text" | "json"),
            "log_format",
            "must be text or json",
        )?;
        Ok(Self { registry, interval, log_level, log_format })
    }

    pub(crate) fn logs_json(&self) -> bool {
        self.log_format == "json"
    }

    pub(crate) fn log_level(&self) -> LevelFilter {
        self.log_level.parse().unwrap_or(LevelFilter::INFO)
    }
}
