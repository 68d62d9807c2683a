//! A made-up cluster and site: for the demo, for replaying job histories, and for tests.
//!
//! The [`World`] owns the machines, nodes and jobs. It is synchronous and has no clock: it takes a
//! stream of jobs and the time to advance to, and returns snapshots and listings. The adapters
//! `SimulatedCluster` and `SimulatedSite` run one world in real time.

mod adapters;
mod power;
mod scheduler;
mod stream;
mod world;

pub use adapters::{SimulatedCluster, SimulatedSite};
pub use power::PowerCall;
pub use scheduler::{Job, Tally};
pub use stream::JobStream;
pub use world::World;
