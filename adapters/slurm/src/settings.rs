//! The few facts about a cluster that decide how its answers are read.

use std::time::Duration;

use dronekeeper_api::{Command, Name, ReadError, Time, excerpt};
use parking_lot::Mutex;

use crate::client::Client;
use crate::visibility::Hidden;

/// They change only with an upgrade or a restart of the controller.
const REFRESH: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) cluster: Name,
    /// The commands' release, such as `(22, 5)`, and the number after it.
    pub(crate) release: (u32, u32),
    pub(crate) patch: u32,
    /// Memory is shared out among jobs, as with `CR_Core_Memory`.
    pub(crate) allocates_memory: bool,
    /// Cloud nodes that are powered down are shown to nobody.
    pub(crate) hides_sleepers: bool,
    /// It has `PrivateData=jobs`, or may have.
    pub(crate) hides_jobs: bool,
    /// The same for `PrivateData=reservations`.
    pub(crate) hides_reservations: bool,
    /// From whom jobs are hidden.
    pub(crate) hidden: Hidden,
    pub(crate) rest_lacks_reservations: bool,
    pub(crate) slurm_user: Option<u32>,
    pub(crate) slurm_user_name: Option<String>,
}

/// What `scontrol show config` prints.
pub(crate) struct LiveConfig(String);

impl LiveConfig {
    pub(crate) async fn read(client: &Client) -> Result<Self, ReadError> {
        let output = client.read(Command::read("scontrol").args(["show", "config"])).await?;
        Ok(Self(String::from_utf8_lossy(&output.stdout).into_owned()))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        let value = pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
        value.filter(|value| *value != "(null)")
    }

    /// The number that a value such as `60 sec` begins with.
    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.split(' ').next()?.parse().ok()
    }

    pub(crate) fn mentions(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.to_lowercase().contains(word))
    }
}

#[derive(Default)]
pub(crate) struct SettingsCache(Mutex<Option<(Time, Settings)>>);

impl SettingsCache {
    pub(crate) async fn get(&self, client: &Client) -> Result<Settings, ReadError> {
        let slot = || self.0.lock();
        let known = slot().clone();
        if let Some((_, settings)) =
            known.clone().filter(|(at, _)| Time::now().since(*at) < REFRESH)
        {
            return Ok(settings);
        }
        // Only `scontrol` has all of them, so here it is slurmrestd that stands in.
        let (read_at, mut is_lasting) = (Time::now(), true);
        let mut settings = match (Settings::read(client).await, &client.rest) {
            (Err(error), Some(rest)) => {
                is_lasting = false;
                let identity = rest.identity().await;
                let (cluster, release) = identity
                    .map_err(|failure| ReadError::Unavailable(format!("{failure}; and {error}")))?;
                let usual = Settings {
                    allocates_memory: true,
                    hides_jobs: true,
                    hides_reservations: true,
                    ..Settings::default()
                };
                Settings { cluster, ..known.map_or(usual, |(_, known)| known) }
                    .of_release(&release)?
            }
            (settings, _) => settings?,
        };
        if settings.hides_jobs || settings.hides_reservations {
            let hidden = Hidden::find_out(client, settings.slurm_user_name.as_deref()).await;
            settings.hidden = if settings.hides_jobs { hidden } else { Hidden::default() };
            settings.rest_lacks_reservations = settings.hides_reservations && hidden.from_rest;
            is_lasting &= !hidden.is_in_doubt;
        }
        let read_at = if is_lasting { read_at } else { read_at - (REFRESH - RETRY) };
        *slot() = Some((read_at, settings.clone()));
        Ok(settings)
    }
}

impl Settings {
    async fn read(client: &Client) -> Result<Self, ReadError> {
        let config = LiveConfig::read(client).await?;
        let version = client.read(Command::read("squeue").args(["--version"])).await?;
        // Such as `slurm(64030)`.
        let user = |part| config.get("SlurmUser").and_then(|user| user.split(['(', ')']).nth(part));
        let settings = Self {
            cluster: config
                .get("ClusterName")
                .ok_or_else(|| lacking("ClusterName", &config.0))?
                .into(),
            allocates_memory: config.get("SelectTypeParameters").is_none()
                || config.mentions("SelectTypeParameters", "memory"),
            hides_jobs: config.mentions("PrivateData", "jobs"),
            hides_reservations: config.mentions("PrivateData", "reservations"),
            slurm_user: user(1).and_then(|id| id.parse().ok()),
            slurm_user_name: user(0).map(str::to_owned),
            ..Self::default()
        };
        let settings = settings.of_release(&String::from_utf8_lossy(&version.stdout))?;
        let hides_sleepers = settings.release < (23, 2) && !config.mentions("PrivateData", "cloud");
        Ok(Self { hides_sleepers, ..settings })
    }

    /// `version` ends in a word such as `22.05.8`.
    fn of_release(self, version: &str) -> Result<Self, ReadError> {
        let word = version.split_whitespace().last().unwrap_or_default();
        let mut numbers = word.split(['.', '-']).map_while(|number| number.parse().ok());
        let release =
            numbers.next().zip(numbers.next()).ok_or_else(|| lacking("version", version))?;
        Ok(Self { release, patch: numbers.next().unwrap_or(0), ..self })
    }
}

fn lacking(what: &str, text: &str) -> ReadError {
    ReadError::Unreadable(format!("no {what} in `{}`", excerpt(text)))
}
