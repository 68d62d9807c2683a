//! Kubernetes: bare pods as the `kubernetes` site, Slinky's NodeSets as the `slinky` site,
//! Deployments as the `deployment` site, and a shell in a pod for the executor.
//!
//! Each site's keys build a `Site`. The sites share a `Connection`, which says how to reach the
//! cluster, the calls with time-outs in `cluster`, and the sorting of failures in `errors`.
//! `PodShell` takes a connection too, and returns the streams of a running `sh`. See
//! docs/kubernetes.md.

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
