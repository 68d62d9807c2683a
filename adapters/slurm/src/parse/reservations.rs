//! The cluster's reservations, from `scontrol show reservation`.

use std::collections::BTreeMap;

use dronekeeper_api::{Command, Name, Time};

use super::table::{amount_in, given, items, value_of};

/// By name.
pub(crate) type Reservations = BTreeMap<Name, Reservation>;

pub(crate) struct Reservation {
    /// A host list.
    pub(crate) nodes: String,
    pub(crate) start: Time,
    pub(crate) end: Time,
    /// The reservation has begun, and has not run out.
    pub(crate) is_active: bool,
    /// Such as `MAINT` or `ALL_NODES`.
    pub(crate) flags: Vec<Name>,
    pub(crate) partition: Option<Name>,
    /// How many CPUs it holds, which may be only some of its nodes'.
    pub(crate) cpus: Option<u64>,
    /// Who may use it. Users and accounts with a `-` in front are the ones who may not.
    pub(crate) users: Vec<Name>,
    pub(crate) groups: Vec<Name>,
    pub(crate) accounts: Vec<Name>,
}

impl Reservation {
    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }
}

/// Takes a reservation's totals, such as `cpu=8,license/solver=1`.
pub(crate) fn cpus(tres: &str) -> Option<u64> {
    amount_in(tres, "cpu")?.parse().ok()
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
        let list = |key| items(value_of(line, key).unwrap_or_default());
        let reservation = Reservation {
            nodes: value_of(line, "Nodes")?.to_owned(),
            start: time("StartTime")?,
            end: time("EndTime")?,
            is_active: value_of(line, "State")? == "ACTIVE",
            flags: list("Flags"),
            partition: value_of(line, "PartitionName").and_then(given).map(Name::new),
            cpus: value_of(line, "TRES").and_then(cpus),
            users: list("Users"),
            groups: list("Groups"),
            accounts: list("Accounts"),
        };
        Some((value_of(line, "ReservationName")?.into(), reservation))
    };
    output.lines().filter_map(parse_line).collect()
}
