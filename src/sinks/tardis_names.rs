//! TARDIS's names for a drone's state and times, for the programs that know only those. A state of
//! `None` means that the drone has ended.

use dronekeeper_api::Time;
use jiff::tz::TimeZone;

use crate::planner::{Reason, State};

pub(crate) const STATES: [&str; 12] = [
    "AvailableState",
    "BootingState",
    "CleanupState",
    "DisintegrateState",
    "DownState",
    "DrainState",
    "DrainingState",
    "IntegrateState",
    "IntegratingState",
    "RequestState",
    "ShutDownState",
    "ShuttingDownState",
];

pub(crate) fn state_name(state: Option<State>) -> &'static str {
    match state {
        Some(State::Requested) => "RequestState",
        Some(State::Booting) => "BootingState",
        Some(State::Integrating) => "IntegratingState",
        Some(State::Available) => "AvailableState",
        Some(State::Draining) => "DrainingState",
        Some(State::Drained) => "DisintegrateState",
        Some(State::Terminating) => "CleanupState",
        None => "DownState",
    }
}

pub(crate) fn resource_status(state: Option<State>, reason: &Reason) -> &'static str {
    match state {
        None => "Deleted",
        Some(_) if matches!(reason, Reason::MachineFailed(_)) => "Error",
        Some(State::Requested | State::Booting) => "Booting",
        Some(State::Terminating) => "Stopped",
        Some(_) => "Running",
    }
}

/// As Python writes a time without a zone.
pub(crate) fn local_time(time: Time) -> String {
    format!("{:.6}", TimeZone::system().to_datetime(time.timestamp()))
}
