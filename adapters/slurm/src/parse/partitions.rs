//! Which partitions can start jobs, and on what terms.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{Command, Name};

use super::table::{given, items, parse_time_limit, value_of};

pub(crate) type Partitions = BTreeMap<Name, Partition>;

#[derive(Debug, Default)]
pub(crate) struct Partition {
    /// This holds for a draining partition too: it takes no new jobs, but starts those that it has.
    pub(crate) starts_jobs: bool,
    /// These two serve only `dronekeeper check`, and are not read from slurmrestd.
    pub(crate) takes_jobs: bool,
    pub(crate) is_default: bool,
    /// A host list, which has the `FUTURE` records too.
    pub(crate) nodes: String,
    /// Empty if it admits all groups.
    pub(crate) groups: Vec<Name>,
    pub(crate) accounts: AccessList,
    pub(crate) qos: AccessList,
    /// The QOS whose limits hold for all jobs in it.
    pub(crate) own_qos: Option<Name>,
    pub(crate) is_root_only: bool,
    pub(crate) refuses_root: bool,
    pub(crate) needs_reservation: bool,
    /// Every job gets whole nodes.
    pub(crate) is_exclusive: bool,
    /// No node runs the jobs of two users at once.
    pub(crate) is_exclusive_to_user: bool,
    pub(crate) min_nodes: u32,
    pub(crate) max_nodes: Option<u32>,
    pub(crate) max_cores_per_node: Option<u32>,
    pub(crate) default_memory: Option<MemoryRule>,
    pub(crate) max_memory: Option<MemoryRule>,
    pub(crate) max_time: Option<Duration>,
    /// The time limit of a job that names none: `DefaultTime`, or else `MaxTime`.
    pub(crate) default_time: Option<Duration>,
    /// `None` if the partition sets no value of its own, and `Duration::MAX` for `INFINITE`. These two
    /// serve only `dronekeeper check`, and are not read from slurmrestd.
    pub(crate) resume_timeout: Option<Duration>,
    pub(crate) suspend_time: Option<Duration>,
}

/// The names that a partition allows, or else those that it denies. Either may be empty.
#[derive(Debug, Default)]
pub(crate) struct AccessList {
    pub(crate) allowed: Vec<Name>,
    pub(crate) denied: Vec<Name>,
}

/// A default or a maximum, in MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryRule {
    PerCore(u64),
    PerNode(u64),
}

impl MemoryRule {
    /// Slurm has at most one of the two, and 0 means that there is none.
    pub(crate) fn either(per_core: Option<u64>, per_node: Option<u64>) -> Option<Self> {
        let [per_core, per_node] = [per_core, per_node].map(|mib| mib.filter(|&mib| mib > 0));
        per_core.map(Self::PerCore).or(per_node.map(Self::PerNode))
    }
}

pub(crate) fn starts_jobs(state: &str) -> bool {
    !matches!(state, "DOWN" | "INACTIVE")
}

/// The names in a list such as `AllowGroups`, where `ALL` is the same as none.
pub(crate) fn names(list: &str) -> Vec<Name> {
    if list.eq_ignore_ascii_case("ALL") { Vec::new() } else { items(list) }
}

pub(crate) fn command() -> Command {
    Command::read("scontrol").args(["--all", "--oneliner", "show", "partition"])
}

pub(crate) fn parse(output: &str) -> Partitions {
    output.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<(Name, Partition)> {
    // The line is split only once, as its host list can be long.
    let pairs: BTreeMap<&str, &str> =
        line.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    let value = |key| pairs.get(key).copied().unwrap_or_default();
    let seconds = |key| match value(key) {
        "INFINITE" => Some(Duration::MAX),
        seconds => seconds.parse().ok().map(Duration::from_secs),
    };
    let access =
        |allow, deny| AccessList { allowed: names(value(allow)), denied: names(value(deny)) };
    let memory = |per_core, per_node| {
        MemoryRule::either(value(per_core).parse().ok(), value(per_node).parse().ok())
    };
    let max_time = parse_time_limit(value("MaxTime"));
    let partition = Partition {
        starts_jobs: starts_jobs(pairs.get("State")?),
        takes_jobs: value("State") == "UP",
        is_default: value("Default") == "YES",
        nodes: given(value("Nodes")).unwrap_or_default().to_owned(),
        groups: names(value("AllowGroups")),
        accounts: access("AllowAccounts", "DenyAccounts"),
        qos: access("AllowQos", "DenyQos"),
        own_qos: given(value("QoS")).map(Name::new),
        is_root_only: value("RootOnly") == "YES",
        refuses_root: value("DisableRootJobs") == "YES",
        needs_reservation: value("ReqResv") == "YES",
        // The second is how 26.05 says it.
        is_exclusive: value("OverSubscribe") == "EXCLUSIVE"
            || matches!(value("Exclusive"), "NODE" | "TOPO"),
        is_exclusive_to_user: value("ExclusiveUser") == "YES" || value("Exclusive") == "USER",
        min_nodes: value("MinNodes").parse().unwrap_or(0),
        max_nodes: value("MaxNodes").parse().ok(),
        max_cores_per_node: value("MaxCPUsPerNode").parse().ok(),
        default_memory: memory("DefMemPerCPU", "DefMemPerNode"),
        max_memory: memory("MaxMemPerCPU", "MaxMemPerNode"),
        max_time,
        default_time: parse_time_limit(value("DefaultTime")).or(max_time),
        resume_timeout: seconds("ResumeTimeout"),
        suspend_time: seconds("SuspendTime"),
    };
    Some((value_of(line, "PartitionName")?.into(), partition))
}
