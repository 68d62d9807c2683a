//! The [`Executor`](dronekeeper_api::Executor)s: local processes, SSH, a pod, and a cache for any.

mod cache;
mod config;
mod local;
#[cfg(feature = "kubernetes")]
mod pod;
mod process;
mod script;
mod ssh;

pub use cache::Cached;
pub use config::{Environment, ExecutorConfig, LocalConfig, SshConfig};
pub use local::Local;
#[cfg(feature = "kubernetes")]
pub use pod::PodConfig;
