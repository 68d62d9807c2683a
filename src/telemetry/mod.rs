//! How the manager tells the world what it does, without ever waiting for the world.

mod actions;
mod board;
pub(crate) mod log;
mod log_file;
pub(crate) mod metrics;
mod pulse;
mod timeline;

pub(crate) use self::actions::ActionMetrics;
pub(crate) use self::board::{Board, Bulletin, Cycle, Decision};
pub(crate) use self::log_file::LogFile;
pub(crate) use self::pulse::Pulse;
pub(crate) use self::timeline::Sample;
