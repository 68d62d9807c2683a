//! The reply to `GET nodes`.

use dronekeeper_api::{Name, Node, Usage, long_list};
use serde::Deserialize;

use super::values::{Number, Text};
use crate::parse::nodes::{self, NodeRow, Ratio};
use crate::parse::records::{Record, Records};
use crate::parse::table::Lists;

/// A node's flags, in the order in which `sinfo` prints them.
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
    effective_cpus: Number,
    specialized_memory: Number,
    sockets: Number,
    cores: Number,
    temporary_disk: Number,
    partitions: Text,
    reason: Text,
}

impl RestNode {
    /// The base state and its flags, spelt as in `sinfo`'s `StateComplete`.
    fn state(&self) -> String {
        let words = self.state.words().chain(self.state_flags.words());
        let mut words: Vec<String> = words.map(str::to_lowercase).collect();
        // These only say how a power-down was asked for. Other flags show what that has done.
        words.retain(|word| {
            !matches!(&**word, "power_drain" | "power_down_asap" | "power_down_force")
        });
        if let Some((_base, flags)) = words.split_first_mut() {
            flags.sort_by_key(|flag| FLAGS.iter().position(|known| known == flag));
        }
        words.join("+")
    }
}

fn usage(allocated: Number, total: Number) -> Option<Usage> {
    Some(Usage { allocated: allocated.0?, total: total.0? })
}

impl NodesReply {
    pub(super) fn into_nodes(self, signature: &str, ratios: &[Ratio]) -> Vec<Node> {
        let mut lists = Lists::default();
        let read = |node: &RestNode| {
            let row = NodeRow {
                name: &node.name.0,
                address: &node.address.0,
                partitions: &node.partitions.0,
                state_long: "",
                state_complete: &node.state(),
                cores: usage(node.alloc_cpus, node.cpus),
                memory_mib: usage(node.alloc_memory, node.real_memory),
                features: &node.features.0,
                gres: &node.gres.0,
                gres_used: &node.gres_used.0,
                sockets_and_cores: node.sockets.count().zip(node.cores.count()),
                tmp_disk_mib: node.temporary_disk.0,
                reason: node.reason.0.trim(),
            };
            nodes::node(&row, signature, ratios, &mut lists)
        };
        let mut nodes = long_list(self.named().count());
        nodes.extend(self.named().map(read));
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    pub(super) fn into_records(self) -> Records {
        let record = |node: &RestNode| {
            Record::new(&node.address.0, &node.state(), &node.reason.0, &node.comment.0)
                .with_specialised(node.cpus.0, node.effective_cpus.0, node.specialized_memory.0)
        };
        self.named().map(|node| (Name::new(&node.name.0), record(node))).collect()
    }

    /// A hidden node may leave an entry without a name.
    fn named(&self) -> impl Iterator<Item = &RestNode> {
        self.nodes.iter().filter(|node| !node.name.0.is_empty())
    }
}
