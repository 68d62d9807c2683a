//! The cluster's licences, from `scontrol show licenses`.

use std::collections::BTreeMap;

use dronekeeper_api::{Command, Name};

use super::table::value_of;

/// By name: how many there are for all jobs together, the running ones included.
pub(crate) type Licences = BTreeMap<Name, u64>;

/// What a licence is called for the jobs of a reservation, which can have more of it than others.
pub(crate) fn with_reserved(name: &str) -> Name {
    format!("{name} (with the reserved)").into()
}

/// The entries of one licence. Its total would not do, as that includes those of a licence server that
/// are in use outside Slurm.
pub(crate) fn entries(name: &str, used: u64, free: u64, reserved: u64) -> [(Name, u64); 2] {
    let all = used.saturating_add(free);
    [(name.into(), all.saturating_sub(reserved)), (with_reserved(name), all)]
}

pub(crate) fn command() -> Command {
    Command::read("scontrol").args(["--oneliner", "show", "licenses"])
}

pub(crate) fn parse(output: &str) -> Licences {
    let parse_line = |line| {
        let count = |key| value_of(line, key)?.parse().ok();
        // A licence that belongs to some nodes has a line for each set of them, and no one count.
        let name = value_of(line, "LicenseName").filter(|_| value_of(line, "Nodes").is_none())?;
        Some(entries(name, count("Used")?, count("Free")?, count("Reserved")?))
    };
    output.lines().filter_map(parse_line).flatten().collect()
}
