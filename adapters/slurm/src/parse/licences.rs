//! The cluster's licences, from `scontrol show licenses`.

use std::collections::BTreeMap;

use dronekeeper_api::{Command, Name};

use super::table::value_of;

/// By name: how many there are for all jobs together, the running ones included.
pub(crate) type Licences = BTreeMap<Name, u64>;

/// Not the total, which includes those that reservations hold, and those of a licence server that are
/// in use outside Slurm.
pub(crate) fn for_jobs(used: u64, free: u64, reserved: u64) -> u64 {
    used.saturating_add(free).saturating_sub(reserved)
}

pub(crate) fn command() -> Command {
    Command::read("scontrol").args(["--oneliner", "show", "licenses"])
}

pub(crate) fn parse(output: &str) -> Licences {
    let parse_line = |line| {
        let count = |key| value_of(line, key)?.parse().ok();
        // A licence that belongs to some nodes has a line for each set of them, and no one count.
        let name = value_of(line, "LicenseName").filter(|_| value_of(line, "Nodes").is_none())?;
        Some((name.into(), for_jobs(count("Used")?, count("Free")?, count("Reserved")?)))
    };
    output.lines().filter_map(parse_line).collect()
}
