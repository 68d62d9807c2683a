//! The lines of slurm.conf that put drones into partitions: `NodeName`, `NodeSet` and
//! `PartitionName`.
//!
//! Every declared node stays in just the partitions that it is in, and a partition that exists
//! keeps all its other keys.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Name, NodeKind, hostlist, printable};

use super::declarations::{Declarations, NodeList, free_name, is_all};
use super::syntax::LARGEST;

/// The lines need a number even where the configuration has no quota, and names no nodes.
const ASSUMED_NODES: u64 = 10;
/// For a job that names several partitions, Slurm tries the higher tier first, and the default is 1.
/// So such a job prefers the own nodes.
const NEW_PARTITION: &str = "Default=NO PriorityTier=0";
const SUSPEND_TIME: &str = "SuspendTime=300";

/// No feature tells this machine type from the nodes that must stay out of this partition.
pub(super) struct NoFeature<'a>(pub(super) &'a NodeKind, pub(super) Name);

/// `is_known` is false if `conf` only stands in for a file that was not read.
pub(super) fn for_dynamic_nodes<'a>(
    kinds: &'a [NodeKind],
    has_gate: bool,
    conf: &Declarations,
    is_known: bool,
) -> Result<Vec<String>, NoFeature<'a>> {
    let mut wanted: BTreeMap<Name, Vec<&NodeKind>> = BTreeMap::new();
    for kind in kinds {
        for partition in homes(kind, conf) {
            wanted.entry(partition).or_default().push(kind);
        }
    }
    for (name, _) in &conf.partitions {
        wanted.entry(name.clone()).or_default();
    }

    let (mut sets, mut lines) = (BTreeMap::new(), Vec::new());
    for (name, wanted) in wanted {
        let declared = conf.partition(&name);
        let own = declared.map(|it| &it.members).filter(|members| !members.is_empty());
        // A machine type that names no partition is welcome wherever there is no own node.
        let is_unwelcome = |kind: &&NodeKind| {
            !kind.partitions.contains(&name) && (own.is_some() || !kind.partitions.is_empty())
        };
        let unwelcome: Vec<&NodeKind> = kinds.iter().filter(is_unwelcome).collect();
        let mut items = declared.map_or_else(Vec::new, |it| match own {
            None if !has_gate => it.items.clone(),
            _ => closed_to(&unwelcome, it, conf),
        });
        // A dynamic node joins a partition by a feature. Every other node with that feature joins too.
        let is_distinctive = |feature: &&Name| {
            unwelcome.iter().all(|kind| !kind.hardware.features.contains(feature))
                && conf.nodes_with(feature).all(|node| own.is_some_and(|own| own.contains(node)))
        };
        for &kind in &wanted {
            let features = &kind.hardware.features;
            let is_new_set = |item: &Name| sets.get(item).is_some_and(|it| features.contains(it));
            if items.iter().any(|item| conf.takes_in(item, features) || is_new_set(item)) {
                continue;
            }
            match features.iter().find(is_distinctive) {
                Some(feature) => {
                    let set = set_for(feature, conf);
                    sets.insert(set.clone(), feature.clone());
                    items.push(set);
                }
                None if is_known && conf.groups.is_empty() && unwelcome.is_empty() => {
                    items = vec!["ALL".into()];
                }
                None => return Err(NoFeature(kind, name)),
            }
        }
        match declared {
            Some(declared) if wanted.is_empty() && items == declared.items => continue,
            Some(declared) => lines.push(restated(declared, &items)),
            None => {
                let keys = format!("{NEW_PARTITION}{}", default_memory(conf));
                lines.push(new_partition(&name, &items, &keys, is_known));
            }
        }
        // The sets that are in the file already are printed too, so that the lines are complete.
        for item in &items {
            let feature = conf.sets.get(item).and_then(|set| set.line.get(&["feature"]));
            let is_ours = |it: &&str| {
                wanted.iter().any(|kind| kind.hardware.features.contains(&Name::new(it)))
            };
            sets.extend(feature.filter(is_ours).map(|feature| (item.clone(), Name::new(feature))));
        }
    }
    let set_line = |(name, feature): (&Name, &Name)| match conf.sets.get(name) {
        Some(set) => restated(set, &set.items),
        None => format!("NodeSet={name} Feature={feature}"),
    };
    Ok(sets.iter().map(set_line).chain(lines).collect())
}

/// That of the default partition, as a key of a line. Without one, a job that names no memory takes
/// all of a node's, and so would need a drone of its own.
fn default_memory(conf: &Declarations) -> String {
    let mut lines = conf.partitions.iter().map(|(_, list)| &list.line);
    let line =
        lines.rfind(|it| it.get(&["default"]).is_some_and(|it| it.eq_ignore_ascii_case("yes")));
    let of = |key: &str| {
        let mib: u64 = line?.get(&[&key.to_lowercase()])?.parse().ok()?;
        Some(format!(" {key}={mib}"))
    };
    of("DefMemPerCPU").or_else(|| of("DefMemPerNode")).unwrap_or_default()
}

/// The partitions that a machine type names. If it names none: those without own nodes that take
/// it in already, or else a new one.
fn homes(kind: &NodeKind, conf: &Declarations) -> Vec<Name> {
    if !kind.partitions.is_empty() {
        return kind.partitions.to_vec();
    }
    let is_home = |(_, list): &&(Name, NodeList)| {
        list.members.is_empty()
            && list.items.iter().any(|it| conf.takes_in(it, &kind.hardware.features))
    };
    let homes: Vec<Name> =
        conf.partitions.iter().filter(is_home).map(|(name, _)| name.clone()).collect();
    if homes.is_empty() { vec![conf.partition_for_drones()] } else { homes }
}

/// The name of a node set of just the nodes with this feature.
fn set_for(feature: &str, conf: &Declarations) -> Name {
    let is_another =
        |set: &NodeList| !set.items.is_empty() || set.line.get(&["feature"]) != Some(feature);
    free_name(&format!("drones-{feature}"), |name| conf.sets.get(name).is_some_and(is_another))
}

/// A partition's items, with its declared nodes in the place of `ALL` or a node set that would take
/// in one of `kinds`.
fn closed_to(kinds: &[&NodeKind], partition: &NodeList, conf: &Declarations) -> Vec<Name> {
    let close = |item: &Name| {
        let mut nodes: Vec<Name> = match conf.sets.get(item) {
            _ if !kinds.iter().any(|it| conf.takes_in(item, &it.hardware.features)) => {
                vec![item.clone()]
            }
            Some(set) if !is_all(item) => set.members.iter().cloned().collect(),
            _ => conf.nodes().cloned().collect(),
        };
        hostlist::sort(&mut nodes);
        nodes
    };
    partition.items.iter().flat_map(close).collect()
}

/// The line of a partition or a node set that the file has, with `items` as its `Nodes`.
fn restated(list: &NodeList, items: &[Name]) -> String {
    let (line, origin) = (&list.line, printable(&list.line.origin));
    match items == list.items {
        true => format!("{} # as in {origin}", line.text()),
        false => {
            format!("{} # replaces {origin}", line.text_with_nodes(&hostlist::compress(items)))
        }
    }
}

fn new_partition(name: &str, items: &[Name], keys: &str, is_known: bool) -> String {
    let nodes = hostlist::compress(items);
    match is_known {
        true => format!("PartitionName={name} Nodes={nodes} {keys}"),
        false => format!(
            "PartitionName={name} Nodes={nodes} {keys} # if {name} exists, only add `,{nodes}` to its Nodes"
        ),
    }
}

pub(super) fn for_power_saving(
    kinds: &[NodeKind],
    conf: &Declarations,
    is_known: bool,
) -> Vec<String> {
    let declared: BTreeSet<&Name> = conf.nodes().collect();
    let cloud = conf.groups.iter().filter(|group| group.is_cloud);
    let cloud: BTreeSet<&Name> = cloud.flat_map(|group| &group.nodes).collect();
    let has_own_nodes = |list: &NodeList| list.members.iter().any(|node| !cloud.contains(node));
    let home = free_name("cloud", |name| conf.partition(name).is_some_and(has_own_nodes));

    let (mut lines, mut all_nodes, mut new_kinds) = (Vec::new(), Vec::new(), Vec::new());
    let mut wanted: BTreeMap<&Name, Vec<Name>> = BTreeMap::new();
    for kind in kinds {
        let nodes = nodes_of(kind, conf);
        let new: Vec<&Name> = nodes.iter().filter(|node| !declared.contains(node)).collect();
        if !new.is_empty() {
            let (new, size) = (hostlist::compress(new), kind.hardware.slurm_keys().join(" "));
            lines.push(format!("NodeName={new} State=CLOUD {size}"));
            new_kinds.push(kind);
        }
        for partition in kind.partitions.iter() {
            wanted.entry(partition).or_default().extend(nodes.iter().cloned());
        }
        let has_none =
            |node: &&Name| conf.partitions.iter().all(|(_, it)| !it.members.contains(*node));
        for node in nodes.iter().filter(|node| kind.partitions.is_empty() && has_none(node)) {
            wanted.entry(&home).or_default().push(node.clone());
        }
        all_nodes.extend(nodes);
    }

    // `SuspendTime` holds for all of a partition's nodes, so it cannot be added to one that exists. A
    // node has the longest of its partitions' times, and so can get it from one that takes no jobs.
    let suspends = |time: Option<&str>| time.is_some_and(|time| time.parse::<u32>().is_ok());
    let is_suspended = |node: &Name| {
        let is_in = |name: &Name| wanted.get(name).is_some_and(|nodes| nodes.contains(node));
        let by_declared = |(name, list): &(Name, NodeList)| {
            suspends(list.line.get(&["suspendtime"]))
                && (list.members.contains(node) || is_in(name))
        };
        suspends(conf.setting("SuspendTime").map(|(time, _)| time))
            || conf.partitions.iter().any(by_declared)
            || wanted.keys().any(|name| conf.partition(name).is_none() && is_in(name))
    };
    all_nodes.retain(|node| !is_suspended(node));
    let idle = Name::new("drones-suspend");
    if !all_nodes.is_empty() {
        wanted.insert(&idle, all_nodes);
    }

    for (name, _) in &conf.partitions {
        wanted.entry(name).or_default();
    }
    lines.push(
        "# SuspendTime is how long a node idles. Set for all, it would suspend your own nodes too."
            .to_owned(),
    );
    for (name, nodes) in wanted {
        let Some(list) = conf.partition(name) else {
            let keys =
                if *name == idle { "Default=NO State=INACTIVE Hidden=YES" } else { NEW_PARTITION };
            lines.push(new_partition(name, &nodes, &format!("{keys} {SUSPEND_TIME}"), is_known));
            continue;
        };
        let mut unwelcome = new_kinds.clone();
        unwelcome.retain(|kind| has_own_nodes(list) && !kind.partitions.contains(name));
        let mut items = closed_to(&unwelcome, list, conf);
        if !items.iter().any(|item| is_all(item)) {
            items.extend(nodes.iter().filter(|node| !list.members.contains(*node)).cloned());
        }
        if !nodes.is_empty() || items != list.items {
            lines.push(restated(list, &items));
        }
    }
    lines
}

/// The nodes that a machine type claims, or new names if it has none yet.
fn nodes_of(kind: &NodeKind, conf: &Declarations) -> Vec<Name> {
    let mut nodes = kind.nodes.to_vec();
    if nodes.is_empty() {
        let groups = conf.groups.iter().filter(|group| {
            group.is_cloud && group.partitions.iter().any(|name| kind.partitions.contains(name))
        });
        nodes.extend(groups.flat_map(|group| group.nodes.iter().cloned()));
    }
    if nodes.is_empty() {
        let stem = kind.name.to_lowercase().replace(['/', '.', '_'], "-");
        let count = kind.most_drones.unwrap_or(ASSUMED_NODES).clamp(1, LARGEST);
        nodes.extend((1..=count).map(|number| Name::new(format!("{stem}-{number}"))));
    }
    hostlist::sort(&mut nodes);
    nodes
}
