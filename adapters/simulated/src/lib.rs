//! A made-up cluster and site: for the demo, for replaying job histories, and for tests.
//!
//! The [`World`] owns the machines, nodes and jobs. It is synchronous and has no clock: it takes a
//! stream of jobs and the time to advance to, and returns snapshots and listings. The adapters
//! `SimulatedCluster` and `SimulatedSite` run one world in real time.
//!
//! Its scheduler is as awkward as Slurm's. Backfill keeps nodes for waiting jobs, and
//! [`ClusterRules`] has partitions that admit only some users, reservations, and limits on users.

mod adapters;
mod aside;
mod backfill;
mod gate;
mod job;
mod nodes;
mod power;
mod record;
mod rules;
mod scheduler;
mod snapshot;
mod stream;
#[cfg(test)]
mod tests;
mod world;

pub use adapters::{SimulatedCluster, SimulatedSite};
pub use aside::News;
pub use job::{Job, Period, Tally, Waiting};
pub use power::PowerCall;
pub use record::NodeUse;
pub use rules::{ClusterRules, Reservation, Rule, UserLimits};
pub use snapshot::SCHEDULER_PASS;
pub use stream::JobStream;
pub use world::World;
