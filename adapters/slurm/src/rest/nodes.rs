//! Nodes and partitions, put as `sinfo` and `scontrol` put them, so that one reading serves both.

use dronekeeper_api::{Name, Node};
use serde::Deserialize;

use super::values::{Number, Text};
use crate::config::Ratio;
use crate::nodes::parse_row;
use crate::partitions::{Partition, Partitions};
use crate::records::{Record, Records};
use crate::table::Lists;

/// In the order in which `sinfo` prints them.
const FLAGS: [&str; 22] = [
    "blocked",
    "cloud",
    "completing",
    "drain",
    "dynamic_future",
    "dynamic_norm",
    "external",
    "invalid_reg",
    "fail",
    "maintenance",
    "power_down",
    "power_up",
    "perfctrs",
    "powered_down",
    "reboot_requested",
    "reboot_issued",
    "reserved",
    "resume",
    "not_responding",
    "planned",
    "powering_up",
    "powering_down",
];

#[derive(Deserialize)]
pub(super) struct NodesReply {
    nodes: Vec<RestNode>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestNode {
    name: Text,
    address: Text,
    comment: Text,
    state: Text,
    state_flags: Text,
    cpus: Number,
    alloc_cpus: Number,
    real_memory: Number,
    alloc_memory: Number,
    features: Text,
    gres: Text,
    gres_used: Text,
    partitions: Text,
    reason: Text,
}

impl RestNode {
    /// `StateComplete`.
    fn state(&self) -> String {
        let words = self.state.words().chain(self.state_flags.words());
        let mut words: Vec<String> = words.map(str::to_lowercase).collect();
        // These say how a power-down was asked for, beside the flags that it has set.
        words.retain(|word| {
            !matches!(&**word, "power_drain" | "power_down_asap" | "power_down_force")
        });
        if let Some((_base, flags)) = words.split_first_mut() {
            flags.sort_by_key(|flag| FLAGS.iter().position(|known| known == flag));
        }
        words.join("+")
    }
}

impl NodesReply {
    pub(super) fn into_nodes(self, signature: &str, ratios: &[Ratio]) -> Vec<Node> {
        let mut lists = Lists::default();
        let read = |node: &RestNode| {
            let (state, held, memory) =
                (node.state(), node.alloc_memory.text(), node.real_memory.text());
            let cpus = format!("{}/0/0/{}", node.alloc_cpus.text(), node.cpus.text());
            let row = [
                &node.name.0,
                &node.address.0,
                &node.partitions.0,
                "",
                &state,
                &cpus,
                &held,
                &memory,
                &node.features.0,
                &node.gres.0,
                &node.gres_used.0,
                node.reason.0.trim(),
            ];
            parse_row(row, signature, ratios, &mut lists)
        };
        let mut nodes: Vec<Node> = self.named().map(read).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    pub(super) fn into_records(self) -> Records {
        let record = |node: &RestNode| {
            Record::new(&node.address.0, &node.state(), &node.reason.0, &node.comment.0)
        };
        self.named().map(|node| (Name::new(&node.name.0), record(node))).collect()
    }

    /// A hidden node may leave an entry without a name.
    fn named(&self) -> impl Iterator<Item = &RestNode> {
        self.nodes.iter().filter(|node| !node.name.0.is_empty())
    }
}

#[derive(Deserialize)]
pub(super) struct PartitionsReply {
    partitions: Vec<RestPartition>,
}

/// The first two keys after the name are those of v0.0.38.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RestPartition {
    name: Name,
    state: Text,
    maximum_nodes_per_job: Number,
    partition: Section,
    maximums: Section,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    state: Text,
    nodes: Number,
}

impl PartitionsReply {
    pub(super) fn into_partitions(self) -> Partitions {
        let read = |one: RestPartition| {
            let state = one.state.words().chain(one.partition.state.words()).next();
            let most = one.maximum_nodes_per_job.0.or(one.maximums.nodes.0);
            let partition = Partition::new(
                state.unwrap_or_default(),
                most.and_then(|most| most.try_into().ok()),
            );
            (one.name, partition)
        };
        self.partitions.into_iter().map(read).collect()
    }
}
