//! The [`Executor`](dronekeeper_api::Executor)s: local processes, SSH, and a cache for either.

mod cache;
mod config;
mod local;
mod process;
mod ssh;

pub use cache::Cached;
pub use config::{Environment, ExecutorConfig, LocalConfig, SshConfig};
pub use local::Local;
