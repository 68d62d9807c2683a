//! A made-up cluster and site: for the demo, for replaying job histories, and for tests.
//!
//! The [`World`] is synchronous and knows no clock. The adapters run one in real time.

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
