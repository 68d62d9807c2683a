//! Kubernetes: bare pods as the `kubernetes` site, Slinky's NodeSets as the `slinky` site,
//! Deployments as the `deployment` site, and a shell in a pod for the executor.

mod cluster;
mod connection;
mod deployments;
mod errors;
mod marks;
mod pod_state;
mod pods;
mod shell;
mod slinky;

pub use connection::Connection;
pub use deployments::DeploymentsConfig;
pub use pods::PodsConfig;
pub use shell::{PodShell, Session, Target};
pub use slinky::SlinkyConfig;
