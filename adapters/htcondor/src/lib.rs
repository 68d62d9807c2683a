//! HTCondor, through its commands: as the batch system, and as a site for pilots.
//!
//! `PoolConfig` builds the `BatchSystem` for the pool that drones join. `PilotConfig` builds a
//! `Site` whose drones are jobs in another pool. Both run their commands through an executor, and
//! parse the output with `table`. See docs/htcondor.md.

mod pilots;
mod pool;
mod table;

pub use pilots::PilotConfig;
pub use pool::PoolConfig;
