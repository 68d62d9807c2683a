//! How the manager tells the world what it does, without ever waiting for the world.

mod actions;
mod heartbeat;
pub(crate) mod log;
mod log_file;
pub(crate) mod metrics;
mod status_cache;
mod timeline;

pub(crate) use self::actions::ActionMetrics;
pub(crate) use self::heartbeat::Heartbeat;
pub(crate) use self::log_file::LogFile;
pub(crate) use self::status_cache::{Cycle, Decision, StatusCache, StatusUpdate};
pub(crate) use self::timeline::Sample;
