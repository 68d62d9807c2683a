//! Which nodes each partition holds. Unlike any list of nodes, this names the hidden ones too.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Name, hostlist};

use super::table::{given, value_of};

pub(crate) struct Members {
    pub(crate) nodes: BTreeSet<Name>,
    /// The node sets among the partition's `Nodes`. Later releases name `ALL` here too.
    pub(crate) sets: Vec<Name>,
}

/// By partition, from the output of `partitions::command`.
pub(crate) fn parse(output: &str) -> BTreeMap<Name, Members> {
    let parse_line = |line| {
        let names = |key| {
            let list = value_of(line, key).and_then(given).unwrap_or_default();
            hostlist::expand(list).unwrap_or_default()
        };
        let nodes = names("Nodes").into_iter().collect();
        Some((value_of(line, "PartitionName")?.into(), Members { nodes, sets: names("NodeSets") }))
    };
    output.lines().filter_map(parse_line).collect()
}
