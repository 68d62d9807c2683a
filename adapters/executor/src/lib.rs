//! The [`Executor`](dronekeeper_api::Executor)s, which run the commands of other adapters: as local
//! processes, over SSH, or in a pod.
//!
//! `ExecutorConfig` takes the `executor` section of the configuration, and builds one. An executor
//! takes a `Command`, and returns its `Output`, or an error that says whether the command may have
//! run. `Cached` wraps any executor, so that callers share their reads.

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
