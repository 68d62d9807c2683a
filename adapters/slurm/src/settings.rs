//! The few facts about a cluster that decide how its answers are read.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use dronekeeper_api::{Command, Name, ReadError, Time, excerpt};

use crate::client::Client;

/// They change only with an upgrade or a restart of the controller.
const REFRESH: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) cluster: Name,
    /// The commands' release, such as `(22, 5)`.
    pub(crate) release: (u32, u32),
    /// Memory is shared out among jobs, as with `CR_Core_Memory`.
    pub(crate) allocates_memory: bool,
}

#[derive(Default)]
pub(crate) struct SettingsCache(Mutex<Option<(Time, Settings)>>);

impl SettingsCache {
    pub(crate) async fn get(&self, client: &Client) -> Result<Settings, ReadError> {
        let slot = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = slot().clone().filter(|(read, _)| Time::now().since(*read) < REFRESH);
        if let Some((_, settings)) = known {
            return Ok(settings);
        }
        let config = client.read(Command::read("scontrol").args(["show", "config"])).await?;
        let version = client.read(Command::read("squeue").args(["--version"])).await?;
        let text = String::from_utf8_lossy;
        let settings = Settings::parse(&text(&config.stdout), &text(&version.stdout))?;
        *slot() = Some((config.began, settings.clone()));
        Ok(settings)
    }
}

impl Settings {
    fn parse(config: &str, version: &str) -> Result<Self, ReadError> {
        let value = |key: &str| {
            let mut pairs = config.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let release = || {
            let mut numbers = version.split_whitespace().last()?.split('.');
            Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
        };
        let lacking =
            |what, text| ReadError::Unreadable(format!("no {what} in `{}`", excerpt(text)));
        Ok(Self {
            cluster: value("ClusterName").ok_or_else(|| lacking("ClusterName", config))?.into(),
            release: release().ok_or_else(|| lacking("version", version))?,
            allocates_memory: value("SelectTypeParameters")
                .is_none_or(|parameters| parameters.to_uppercase().contains("MEMORY")),
        })
    }
}
