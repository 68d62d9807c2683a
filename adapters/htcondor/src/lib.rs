//! HTCondor, through its commands: as the batch system, and as a site for pilots.

mod pilots;
mod pool;
mod table;

pub use pilots::PilotConfig;
pub use pool::PoolConfig;
