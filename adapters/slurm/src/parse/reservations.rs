//! The cluster's reservations, from `scontrol show reservation`.

use std::collections::BTreeMap;

use dronekeeper_api::{Command, Name, Time};

use super::table::value_of;

/// By name.
pub(crate) type Reservations = BTreeMap<Name, Reservation>;

pub(crate) struct Reservation {
    /// A host list.
    pub(crate) nodes: String,
    pub(crate) start: Time,
    pub(crate) end: Time,
    /// The reservation has begun, and has not run out.
    pub(crate) is_active: bool,
}

pub(crate) fn command() -> Command {
    Command::read("scontrol")
        .args(["--oneliner", "show", "reservation"])
        .env("SLURM_TIME_FORMAT", "%s")
}

pub(crate) fn parse(output: &str) -> Reservations {
    let parse_line = |line| {
        let time = |key| {
            Some(Time::from_millis(value_of(line, key)?.parse::<i64>().ok()?.checked_mul(1000)?))
        };
        let reservation = Reservation {
            nodes: value_of(line, "Nodes")?.to_owned(),
            start: time("StartTime")?,
            end: time("EndTime")?,
            is_active: value_of(line, "State")? == "ACTIVE",
        };
        Some((value_of(line, "ReservationName")?.into(), reservation))
    };
    output.lines().filter_map(parse_line).collect()
}
