//! Loads a configuration, builds its adapters, and checks it against the registry; at the start and
//! at each reload.

use std::path::Path;
use std::sync::Arc;

use dronekeeper_api::{BatchSystem, Mark, Name, Site, Time};

use crate::config::{Config, ConfigError, Overrides, text_of};
use crate::planner::{Drone, LostSite, PerSite, Planner};
use crate::registry::{RegistryError, Stored};
use crate::sinks::Sinks;
use crate::tardis::{self, TardisApiSettings};
use crate::web::{Access, WebSettings};

/// The systems that a manager talks to; the sites in the policy's order.
#[derive(Clone)]
pub(crate) struct Systems {
    pub(crate) batch: Arc<dyn BatchSystem>,
    pub(crate) sites: PerSite<Arc<dyn Site>>,
}

pub(crate) struct Setup {
    pub(super) sinks: Sinks,
    pub(super) config: Config,
    pub(super) systems: Systems,
    pub(super) web: Option<WebSetup>,
}

/// The settings of all that is served over HTTP.
#[derive(Clone)]
pub(crate) struct WebSetup {
    pub(super) native: Arc<WebSettings>,
    pub(super) tardis: TardisApiSettings,
}

/// The registry and the configuration do not belong together.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error(transparent)]
    Site(#[from] LostSite),
    #[error("the registry has drones of the manager `{0}`; keep that `name` until they have ended")]
    Name(Name),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReloadError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error("the registry's disk is full, and has not taken all that the manager knows")]
    Unstored,
    #[error("a change of `{0}` takes a restart")]
    Fixed(&'static str),
}

/// Reads and checks a configuration file, which is native or COBalD's.
pub(crate) fn load_config(file: &Path, overrides: &Overrides) -> Result<Config, ConfigError> {
    parse_config(&text_of(file)?, file, overrides)
}

/// The same, for the `text` of `file`.
pub(crate) fn parse_config(
    text: &str,
    file: &Path,
    overrides: &Overrides,
) -> Result<Config, ConfigError> {
    match tardis::translate(text, file)? {
        Some(translation) => Config::from_translation(translation, file, overrides),
        None => Config::parse(text, file, overrides),
    }
}

/// Reads just enough of a broken file to find its registry. An operator can then still query and
/// steer a manager that runs on the last good file.
pub(crate) fn salvage_config(file: &Path, overrides: &Overrides) -> Option<Config> {
    let text = text_of(file).ok()?;
    let kept =
        text.lines().filter(|line| line.starts_with("name:") || line.starts_with("registry:"));
    let rest = ["batch_system: {type: simulated}", "demand: {type: queue}"];
    let text = kept.chain(rest).collect::<Vec<_>>().join("\n");
    let config = parse_config(&text, file, overrides).ok()?;
    config.settings.registry.file().is_none_or(Path::exists).then_some(config)
}

/// Reads the tokens and the certificates. Returns `None` if nothing is to be served.
pub(crate) fn build_web(config: &Config) -> Result<Option<WebSetup>, ConfigError> {
    let access = config.api.as_ref().map(Access::of).transpose();
    let access = access.map_err(|invalid| config.locate(&["api"], invalid))?;
    let tardis = TardisApiSettings::of(config)?;
    if access.is_none() && !tardis.serves_anything() {
        return Ok(None);
    }
    let native = Arc::new(WebSettings {
        name: config.name.clone(),
        policy: config.policy.clone(),
        registry: config.settings.registry.clone(),
        access,
    });
    Ok(Some(WebSetup { native, tardis }))
}

impl Systems {
    /// Builds the adapters, without contacting any system.
    pub(crate) fn of(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { sites: config.build_sites()?, batch: config.build_batch_system()? })
    }
}

impl Setup {
    pub(crate) fn of(config: Config) -> Result<Self, ConfigError> {
        let web = build_web(&config)?;
        Ok(Self { systems: Systems::of(&config)?, sinks: config.build_sinks()?, web, config })
    }

    /// Builds a new setup from the file as it is now. Fails if a key has changed that takes a
    /// restart, or if `fits` finds that the drones could not be carried on with.
    pub(super) fn reload(
        &self,
        fits: impl FnOnce(&Config) -> Result<(), Mismatch>,
    ) -> Result<Self, ReloadError> {
        let (file, overrides) = self.config.source();
        let mut config = load_config(file, overrides)?;
        config.keep_name(&self.config.name);
        let fixed = |config: &Config| {
            let listen = config.api.as_ref().and_then(|api| api.address().ok());
            [
                ("name", config.name.to_string()),
                ("registry", config.settings.registry.to_string()),
                ("log_format", config.settings.logs_json().to_string()),
                ("log_file", format!("{:?}", config.log_file)),
                ("api.listen", format!("{listen:?}")),
                ("from_tardis.rest.listen", format!("{:?}", config.from_tardis.rest_address())),
                ("from_tardis.gauges", format!("{:?}", config.from_tardis.gauges_address())),
            ]
        };
        if let Some(((key, _), _)) =
            fixed(&config).into_iter().zip(fixed(&self.config)).find(|(new, old)| new != old)
        {
            return Err(ReloadError::Fixed(key));
        }
        fits(&config)?;
        Ok(Self::of(config)?)
    }
}

/// Fails if the drones of `stored` bear another manager's name. The sites would not list their
/// machines under the new name, which is part of the mark.
pub(crate) fn check_name(config: &Config, stored: &Stored) -> Result<(), Mismatch> {
    let is_other = |mark: &&Mark| mark.manager != config.name && !stored.drones.is_empty();
    stored
        .mark
        .as_ref()
        .filter(is_other)
        .map_or(Ok(()), |it| Err(Mismatch::Name(it.manager.clone())))
}

/// Fails unless a manager with `config` could carry on with all the drones of `stored`.
pub(crate) fn check_fit(config: &Config, stored: &Stored) -> Result<(), Mismatch> {
    check_name(config, stored)?;
    let has_site =
        |drone| stored.saved_state.site_identities().site_of(drone, &config.policy).map(drop);
    Ok(stored.drones.iter().try_for_each(has_site)?)
}

/// Makes the planner that carries on from `stored`, and returns the mark that its drones bear.
/// Without drones there is no mark to keep, so the name and the cluster are free to change.
pub(crate) fn resume(
    config: &Config,
    stored: Stored,
    systems: &Systems,
) -> Result<(Planner, Option<Mark>), Mismatch> {
    let mark = stored.mark.clone().filter(|_| !stored.drones.is_empty());
    check_name(config, &stored)?;
    if let Some(mark) = &stored.mark {
        for (site, adapter) in config.policy.sites.iter().zip(&systems.sites) {
            let known = stored.drones.iter().filter(|drone| drone.site == site.name);
            systems.batch.notice(&site.name, &mut known.clone().map(|drone| &drone.id));
            adapter.recall(mark, &known.map(Drone::machine).collect::<Vec<_>>());
        }
    }
    let (mut policy, seed) = (config.policy.clone(), fastrand::u64(..));
    for machine_type in &mut policy.machine_types {
        if let Some(digest) = systems.sites[machine_type.site].boot_digest(&machine_type.name) {
            machine_type.add_boot_digest(digest);
        }
    }
    Ok((
        Planner::new(policy, stored.drones, stored.runs, stored.saved_state, seed, Time::now()),
        mark,
    ))
}
