//! The `executor` section.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use dronekeeper_api::{Context, Executor, Invalid, is_address, is_variable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::local::Local;
use crate::ssh::{Answers, Ssh, TotpConfig};

/// Where commands run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", from = "ByType")]
#[schemars(!from)]
pub enum ExecutorConfig {
    /// On the manager's own host.
    Local(LocalConfig),
    /// On another host.
    Ssh(Box<SshConfig>),
    /// In a pod.
    #[cfg(feature = "kubernetes")]
    Pod(Box<crate::PodConfig>),
}

/// What `ExecutorConfig` is deserialised from. The loader picks the variant by `type` itself,
/// because serde's own tagging would lose the line numbers.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ByType {
    Local(LocalConfig),
    Ssh(Box<SshConfig>),
    #[cfg(feature = "kubernetes")]
    Pod(Box<crate::PodConfig>),
}

impl From<ByType> for ExecutorConfig {
    fn from(config: ByType) -> Self {
        match config {
            ByType::Local(local) => Self::Local(local),
            ByType::Ssh(ssh) => Self::Ssh(ssh),
            #[cfg(feature = "kubernetes")]
            ByType::Pod(pod) => Self::Pod(pod),
        }
    }
}

impl Default for ExecutorConfig {
    fn default() -> Self {
        Self::Local(LocalConfig::default())
    }
}

/// The keys of `type: local`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct LocalConfig {
    /// Where commands run, if not in the configuration file's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<PathBuf>,
    #[serde(default)]
    env: Environment,
}

/// The keys of `type: ssh`. What they leave open, ssh_config decides.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SshConfig {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) host: String,
    pub(crate) user: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) identity_file: Option<PathBuf>,
    pub(crate) known_hosts: Option<PathBuf>,
    pub(crate) config_file: Option<PathBuf>,
    pub(crate) jump: Option<String>,
    pub(crate) wrapper: Option<String>,
    pub(crate) totp: Vec<TotpConfig>,
    pub(crate) max_sessions: u16,
    pub(crate) env: Environment,
}

impl Default for SshConfig {
    fn default() -> Self {
        Self {
            host: String::new(),
            user: None,
            port: None,
            identity_file: None,
            known_hosts: None,
            config_file: None,
            jump: None,
            wrapper: None,
            totp: Vec::new(),
            // Below sshd's default `MaxSessions` of 10.
            max_sessions: 8,
            env: Environment::default(),
        }
    }
}

impl SshConfig {
    /// The same settings, for another host.
    #[must_use]
    pub fn to(&self, host: &str, port: Option<u16>) -> Self {
        Self { host: host.to_owned(), port: port.or(self.port), ..self.clone() }
    }

    fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        Invalid::unless(!self.host.is_empty(), "host", "is required")?;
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
        self.totp.iter_mut().try_for_each(|entry| entry.resolve(context.folder))?;
        self.env.check()
    }
}

impl ExecutorConfig {
    /// The variables that every command gets.
    pub fn env(&self) -> &Environment {
        match self {
            Self::Local(local) => &local.env,
            Self::Ssh(ssh) => &ssh.env,
            #[cfg(feature = "kubernetes")]
            Self::Pod(pod) => &pod.env,
        }
    }

    /// Checks the values and makes paths absolute.
    pub fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        match self {
            Self::Local(local) => local.env.check(),
            Self::Ssh(ssh) => ssh.resolve(context),
            #[cfg(feature = "kubernetes")]
            Self::Pod(pod) => pod.resolve(context),
        }
        .map_err(|invalid| invalid.within(&["executor"]))
    }

    /// Whether commands run on the manager's own host.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// Makes the executor. It connects when first used.
    pub fn build(&self, context: &Context<'_>) -> Result<Arc<dyn Executor>, Invalid> {
        Ok(match self {
            Self::Local(local) => {
                let folder = &context.folder.join(local.folder.clone().unwrap_or_default());
                Arc::new(Local::new(local.env.clone(), &Context { folder, ..*context }))
            }
            Self::Ssh(ssh) => {
                let answers =
                    Answers::load(&ssh.totp).map_err(|invalid| invalid.within(&["executor"]))?;
                Arc::new(Ssh::new(SshConfig::clone(ssh), answers, context.timeout))
            }
            #[cfg(feature = "kubernetes")]
            Self::Pod(pod) => pod.build(context)?,
        })
    }
}

/// Variables for every command. Their values may be secrets, so they are never shown.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Environment(pub(crate) BTreeMap<String, String>);

impl Environment {
    /// It changes with any name or value, and shows none.
    pub fn digest(&self) -> u64 {
        let pairs = self.0.iter().flat_map(|(name, value)| [name, "=", value, "\0"]);
        dronekeeper_api::digest(&pairs.collect::<String>())
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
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
