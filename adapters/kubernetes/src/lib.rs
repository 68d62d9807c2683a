//! Kubernetes: bare pods as the `kubernetes` site, Slinky's NodeSets as the `slinky` site, and a
//! shell in a pod for the executor.

mod cluster;
mod connection;
mod errors;
mod pod_state;
mod pods;
mod shell;
mod slinky;

pub use connection::Connection;
pub use pods::PodsConfig;
pub use shell::{PodShell, Session, Target};
pub use slinky::SlinkyConfig;
