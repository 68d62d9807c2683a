//! slurmrestd, as a second way to the same controller.
//!
//! `Rest` takes JSON and returns the same values that `parse` makes of the commands' output; and it
//! sends edits. It owns the token, the negotiated API version, and the pause after a failure.

mod accounting;
mod config;
mod connection;
mod edits;
mod jobs;
mod licences;
mod nodes;
mod partitions;
mod reservations;
mod slurmrestd;
mod token;
mod values;
mod version;

pub(crate) use self::config::RestConfig;
pub(crate) use self::slurmrestd::Rest;
