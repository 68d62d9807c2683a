//! The log, the metrics and the heartbeat.
//!
//! It owns the [`StatusCache`], the web thread's copy of the manager's state. It takes a
//! [`StatusUpdate`] after each commit and the outcome of each action, and returns the text of
//! `/metrics`. Nothing here makes the manager wait for a client. The [`Recorder`] keeps the recent
//! past for the dashboard.

mod actions;
mod heartbeat;
pub(crate) mod log;
mod log_file;
pub(crate) mod metrics;
mod recent;
mod status_cache;
mod timeline;

pub(crate) use self::actions::ActionMetrics;
pub(crate) use self::heartbeat::Heartbeat;
pub(crate) use self::log_file::LogFile;
pub(crate) use self::recent::{Decision, RaisedAlarm, Recorder};
pub(crate) use self::status_cache::{Cycle, StatusCache, StatusUpdate};
pub(crate) use self::timeline::{Sample, Span};
