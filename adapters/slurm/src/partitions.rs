//! Which partitions can start jobs.

use std::collections::BTreeMap;

use dronekeeper_api::{Command, Name};

use crate::table::value_of;

pub(crate) struct Partition {
    /// A draining partition takes no new jobs, but starts those that it has.
    pub(crate) starts_jobs: bool,
    pub(crate) max_nodes: u32,
}

pub(crate) fn command() -> Command {
    Command::read("scontrol").args(["--all", "--oneliner", "show", "partition"])
}

pub(crate) fn parse(output: &[u8]) -> BTreeMap<Name, Partition> {
    let parse_line = |line| {
        let partition = Partition {
            starts_jobs: !matches!(value_of(line, "State")?, "DOWN" | "INACTIVE"),
            max_nodes: value_of(line, "MaxNodes")?.parse().unwrap_or(u32::MAX),
        };
        Some((value_of(line, "PartitionName")?.into(), partition))
    };
    String::from_utf8_lossy(output).lines().filter_map(parse_line).collect()
}
