//! The `executor` section.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use dronekeeper_api::{Context, Executor, Invalid, is_address};
use serde::{Deserialize, Serialize, Serializer};

use crate::local::Local;
use crate::ssh::Ssh;

/// Where commands run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", from = "ByType")]
pub enum ExecutorConfig {
    /// On the manager's own host.
    Local(LocalConfig),
    /// On another host.
    Ssh(SshConfig),
}

/// The loader picks the variant by `type` itself. Serde's own tagging would lose line numbers.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ByType {
    Local(LocalConfig),
    Ssh(SshConfig),
}

impl From<ByType> for ExecutorConfig {
    fn from(config: ByType) -> Self {
        match config {
            ByType::Local(local) => Self::Local(local),
            ByType::Ssh(ssh) => Self::Ssh(ssh),
        }
    }
}

impl Default for ExecutorConfig {
    fn default() -> Self {
        Self::Local(LocalConfig::default())
    }
}

/// The keys of `type: local`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LocalConfig {
    #[serde(default)]
    env: Environment,
}

/// The keys of `type: ssh`. What they leave open, ssh_config decides.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SshConfig {
    pub(crate) host: String,
    pub(crate) user: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) identity_file: Option<PathBuf>,
    pub(crate) known_hosts: Option<PathBuf>,
    pub(crate) config_file: Option<PathBuf>,
    pub(crate) jump: Option<String>,
    #[serde(default = "SshConfig::default_max_sessions")]
    pub(crate) max_sessions: u16,
    #[serde(default)]
    pub(crate) env: Environment,
}

impl SshConfig {
    /// Below sshd's default `MaxSessions` of 10.
    fn default_max_sessions() -> u16 {
        8
    }

    fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        Invalid::unless(
            is_address(&self.host),
            "host",
            "must be a host name, an address or an alias from ssh_config; the user goes in `user`",
        )?;
        Invalid::unless(self.max_sessions > 0, "max_sessions", "must be at least 1")?;
        let files = [&mut self.identity_file, &mut self.known_hosts, &mut self.config_file];
        // ssh expands a leading tilde itself.
        for file in files.into_iter().flatten().filter(|file| !file.starts_with("~")) {
            *file = context.folder.join(&file);
        }
        self.env.check()
    }
}

impl ExecutorConfig {
    /// Checks the values and makes paths absolute.
    pub fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        match self {
            Self::Local(local) => local.env.check(),
            Self::Ssh(ssh) => ssh.resolve(context),
        }
        .map_err(|invalid| invalid.within(&["executor"]))
    }

    /// Whether commands run on the manager's own host.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// Makes the executor. It connects when first used.
    pub fn build(&self, context: &Context<'_>) -> Arc<dyn Executor> {
        match self {
            Self::Local(local) => Arc::new(Local::new(local.env.clone(), context)),
            Self::Ssh(ssh) => Arc::new(Ssh::new(ssh.clone(), context.timeout)),
        }
    }
}

/// Variables for every command. Their values may be secrets, so they are never shown.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Environment(pub(crate) BTreeMap<String, String>);

impl Environment {
    fn check(&self) -> Result<(), Invalid> {
        let is_variable = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match self.0.iter().find(|(name, value)| !is_variable(name) || value.contains('\0')) {
            Some((name, _)) => {
                Err(Invalid::new(name, "is not an environment variable").within(&["env"]))
            }
            None => Ok(()),
        }
    }
}

impl Serialize for Environment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.keys().map(|name| (name, "<hidden>")))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}
