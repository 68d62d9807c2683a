//! Asks `sinfo` for the nodes, and works out from each row what its node is good for.

use dronekeeper_api::{
    Command, Completing, Drainer, Extras, Layout, Name, Names, Node, NodeStatus, ReadError, Usage,
    long_list,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::state::State;
use super::table::{self, Lists, given};
use super::{gres, rows};

const FIELDS: [&str; 14] = [
    "NodeList",
    "NodeAddr",
    "Partition",
    "StateLong",
    "StateComplete",
    "CPUsState",
    "AllocMem",
    "Memory",
    "Features",
    "Gres",
    "GresUsed",
    "SocketCoreThread",
    "Disk",
    "Reason",
];

/// The reasons with which Slurm itself sets a node down when its machine fails. A new machine mends
/// these, so such a node is ours to bring back.
const MACHINE_FAILURES: [&str; 4] =
    ["ResumeTimeout reached", "Not responding", "Node unexpectedly rebooted", "reboot timed out"];

/// Environment variables that would change which nodes `sinfo` shows.
const SINFO_VARIABLES: [&str; 6] = [
    "SINFO_ALL",
    "SINFO_FEDERATION",
    "SINFO_FORMAT",
    "SINFO_FUTURE",
    "SINFO_PARTITION",
    "SINFO_SORT",
];

/// A resource that counts towards allocation and utilisation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ratio {
    Cpu,
    Memory,
    Gpu,
}

impl Ratio {
    pub(crate) fn all() -> Vec<Self> {
        vec![Self::Cpu, Self::Memory, Self::Gpu]
    }
}

/// One node, as `sinfo` or slurmrestd gives it.
pub(crate) struct NodeRow<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: &'a str,
    /// Separated by commas. `sinfo` gives one in each row, and marks the default partition with `*`.
    pub(crate) partitions: &'a str,
    /// One word, with some flags as suffixes: `idle~`. slurmrestd has nothing like it.
    pub(crate) state_long: &'a str,
    /// The base state and its flags: `idle+cloud+powered_down`.
    pub(crate) state_complete: &'a str,
    pub(crate) cores: Option<Usage>,
    pub(crate) memory_mib: Option<Usage>,
    pub(crate) features: &'a str,
    pub(crate) gres: &'a str,
    pub(crate) gres_used: &'a str,
    /// The sockets, and the cores in each.
    pub(crate) sockets_and_cores: Option<(u32, u32)>,
    pub(crate) tmp_disk_mib: Option<u64>,
    pub(crate) reason: &'a str,
}

pub(crate) fn command(options: &[String], filters: &[String]) -> Command {
    // `--all` shows hidden partitions, but sinfo refuses it together with `--partition`.
    let all = filters.is_empty().then_some("--all");
    Command::read("sinfo")
        .args(["--Node", &table::format_option(&FIELDS)])
        .args(all)
        .args(options.iter().chain(filters))
        .without_env(&SINFO_VARIABLES)
}

/// Takes the rows of one run of [`command`], one at a time.
pub(crate) struct SinfoParser<'a> {
    signature: &'a str,
    ratios: &'a [Ratio],
    nodes: Vec<Node>,
    lists: Lists,
}

impl<'a> SinfoParser<'a> {
    /// `signature` is how the reason of our own drains begins. `last` is how many nodes the last read had.
    pub(crate) fn new(signature: &'a str, ratios: &'a [Ratio], last: usize) -> Self {
        Self { signature, ratios, nodes: long_list(last), lists: Lists::default() }
    }

    pub(crate) fn add(&mut self, row: &str) -> Result<(), ReadError> {
        let row = node_row(rows::split_off(row)?.0);
        // A partition without nodes has a row without a name.
        if given(row.name).is_some() {
            let node = node(&row, self.signature, self.ratios, &mut self.lists);
            if !self.nodes.last_mut().is_some_and(|last| merge(&node, last, &mut self.lists)) {
                self.nodes.push(node);
            }
        }
        Ok(())
    }

    /// Each node once, sorted by name.
    pub(crate) fn into_nodes(self) -> Vec<Node> {
        let Self { mut nodes, mut lists, .. } = self;
        nodes.sort_by_cached_key(|node| node.name.clone());
        nodes.dedup_by(|again, node| merge(again, node, &mut lists));
        nodes
    }
}

/// A node has a row for each of its partitions. Returns whether `again` is one of `node`.
fn merge(again: &Node, node: &mut Node, lists: &mut Lists) -> bool {
    let is_same = again.name == node.name;
    if is_same {
        node.partitions = sorted(&[&*node.partitions, &again.partitions].concat().join(","), lists);
        if again.busy {
            mark_busy(node);
        }
    }
    is_same
}

/// Reads a whole output at once.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse(
    output: &[u8],
    signature: &str,
    ratios: &[Ratio],
) -> Result<Vec<Node>, ReadError> {
    let mut parser = SinfoParser::new(signature, ratios, 0);
    let mut rows = rows::Rows::new(|row| parser.add(row));
    rows.feed(output);
    rows.finish().map(|()| parser.into_nodes())
}

fn node_row(fields: [&str; FIELDS.len()]) -> NodeRow<'_> {
    let [
        name,
        address,
        partitions,
        state_long,
        state_complete,
        cpus,
        allocated_memory,
        memory,
        features,
        gres,
        gres_used,
        layout,
        tmp_disk,
        reason,
    ] = fields;
    let mut layout = layout.split(':').map(|count| count.parse().ok());
    NodeRow {
        name,
        address,
        partitions,
        state_long,
        state_complete,
        cores: parse_cpus(cpus),
        memory_mib: usage(allocated_memory, memory.trim_end_matches('+')),
        features,
        gres,
        gres_used,
        sockets_and_cores: layout.next().flatten().zip(layout.next().flatten()),
        tmp_disk_mib: tmp_disk.parse().ok(),
        reason,
    }
}

pub(crate) fn node(
    row: &NodeRow<'_>,
    signature: &str,
    ratios: &[Ratio],
    lists: &mut Lists,
) -> Node {
    let NodeRow { cores, memory_mib, reason, .. } = *row;
    let (installed, in_use) = (gres::gpus(row.gres), gres::gpus(row.gres_used));
    let gpus = (installed.as_ref().zip(in_use))
        .map(|(installed, in_use)| Usage { allocated: in_use.count, total: installed.count });

    let mut state = State::parse(row.state_long, given(row.state_complete).unwrap_or_default());
    // A node whose CPUs cannot be read counts as busy, so that it is never ended under a job.
    state.busy |= cores.is_none_or(|cores| cores.allocated > 0)
        || [memory_mib, gpus].iter().flatten().any(|usage| usage.allocated > 0);
    // Slurm refuses an administrator's drain that has no reason. So a dynamic node that is drained
    // without a reason has joined drained, as our launch told it to, and the drain is ours. Before
    // 23.02 a joining node cannot give a reason.
    let has_joined_drained = state.dynamic && given(reason).is_none_or(|reason| reason == "none");
    let is_ours = !state.fail && (reason.starts_with(signature) || has_joined_drained);

    let extras = Extras {
        generic: gres::of_node(row.gres, row.gres_used),
        tmp_disk_mib: row.tmp_disk_mib.unwrap_or(0),
        ..Extras::default()
    };
    let mut node = Node {
        name: row.name.into(),
        status: state.status(),
        busy: state.busy,
        state: given(row.state_complete).unwrap_or(row.state_long).into(),
        reason: given(reason).filter(|reason| *reason != "none").map(Name::new),
        address: given(row.address).map(Name::new),
        features: lists.get(row.features),
        partitions: sorted(row.partitions.trim_end_matches('*'), lists),
        cores,
        memory_mib,
        gpus,
        gpu_type: installed.and_then(|gpus| gpus.kind),
        layout: layout(row),
        extras: extras.if_any(),
        drainer: (state.drain || state.fail).then_some(if is_ours {
            Drainer::Us
        } else {
            Drainer::Other
        }),
        downer: state.down.then(|| {
            match reason.starts_with(signature) || MACHINE_FAILURES.contains(&reason) {
                true => Drainer::Us,
                false => Drainer::Other,
            }
        }),
        completing: state
            .completing
            .then(|| Completing { job: Name::default(), is_all_it_has: false }.into()),
        is_cloud: state.cloud,
        power: state.power(),
        dead: state.is_dead(),
        planned: state.planned,
        reserved: state.reserved,
        ..Node::default()
    };
    node.set_ratios(ratios.iter().filter_map(|ratio| match ratio {
        Ratio::Cpu => cores,
        Ratio::Memory => memory_mib,
        Ratio::Gpu => gpus,
    }));
    node
}

/// A node may be declared with one CPU for each core, although its cores have more threads. So the
/// threads that jobs can ask for follow from its CPUs.
fn layout(row: &NodeRow<'_>) -> Option<Layout> {
    let (sockets, cores) = row.sockets_and_cores?;
    let threads = row.cores?.total.checked_div(u64::from(sockets) * u64::from(cores))?;
    Some(Layout { sockets, threads_per_core: threads.max(1).try_into().ok()? })
}

/// `sinfo` and slurmrestd list a node's partitions in different orders. Sorted, both give the same node.
fn sorted(list: &str, lists: &mut Lists) -> Names {
    if !list.contains(',') {
        return lists.get(list);
    }
    let mut names: Vec<&str> = list.split(',').collect();
    names.sort_unstable();
    lists.get(&names.join(","))
}

/// `allocated/idle/other/total`. A draining node's free CPUs are "other", not idle.
fn parse_cpus(field: &str) -> Option<Usage> {
    let mut counts = field.split('/');
    usage(counts.next()?, counts.nth(2)?)
}

fn usage(allocated: &str, total: &str) -> Option<Usage> {
    Some(Usage { allocated: allocated.parse().ok()?, total: total.parse().ok()? })
}

/// Where `name` is among `nodes`, which must be sorted by name.
pub(crate) fn position(nodes: &[Node], name: &Name) -> Option<usize> {
    nodes.binary_search_by(|node| node.name.cmp(name)).ok()
}

/// Corrects a node that holds a job although `sinfo` shows none, as happens with a suspended job.
pub(super) fn mark_busy(node: &mut Node) {
    if !std::mem::replace(&mut node.busy, true) {
        let mut state = State::parse("", &node.state);
        state.busy = true;
        node.status = match node.drainer {
            Some(_) if !node.dead => NodeStatus::Draining,
            _ if node.status == NodeStatus::NotAvailable => state.status(),
            _ => node.status,
        };
    }
}
