//! The nodes and partitions that a slurm.conf declares.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dronekeeper_api::{Hardware, Memory, Name, excerpt, hostlist, is_plain_name};

use super::syntax::{self, ConfError, Line, Source};
use crate::parse::gres;

/// The most node names that are expanded in all, so that no file costs much time or memory. It is far
/// more than Slurm itself takes.
const MAX_NAMES: usize = 4 << 20;

/// What a slurm.conf declares, which the set-up for drones must leave working.
#[derive(Debug, Default)]
pub struct Declarations {
    /// The file itself, and those that it includes.
    pub files: Vec<PathBuf>,
    /// `ClusterName`.
    pub cluster: Option<Name>,
    /// `ResumeTimeout`.
    pub resume_timeout: Option<Duration>,
    /// The nodes, in the file's order.
    pub groups: Vec<NodeGroup>,
    /// Those of them that are declared as down, drained or yet to come.
    pub out_of_service: BTreeSet<Name>,
    pub(super) sets: BTreeMap<Name, NodeList>,
    /// In the file's order.
    pub(super) partitions: Vec<(Name, NodeList)>,
    /// The lines whose keys belong to the whole cluster.
    settings: Vec<Line>,
}

/// A partition or a node set.
#[derive(Debug)]
pub(super) struct NodeList {
    /// With the keys that it has from `DEFAULT` lines.
    pub(super) line: Line,
    /// The nodes and node sets that its `Nodes` names, or `ALL`.
    pub(super) items: Vec<Name>,
    /// The declared nodes that it holds.
    pub(super) members: BTreeSet<Name>,
}

/// Nodes that are alike, and in the same partitions.
#[derive(Debug, PartialEq)]
pub struct NodeGroup {
    /// Their names.
    pub nodes: Vec<Name>,
    /// What each has.
    pub hardware: Hardware,
    /// They have `State=CLOUD`.
    pub is_cloud: bool,
    /// The partitions that they are in.
    pub partitions: Vec<Name>,
}

#[derive(Default)]
struct Cluster {
    /// For each `NodeName` line: the names, their hardware, and whether they are cloud nodes.
    nodes: Vec<(Vec<Name>, Hardware, bool)>,
    sets: BTreeMap<Name, NodeList>,
    /// Counts towards [`MAX_NAMES`].
    names_read: usize,
}

impl Declarations {
    /// Reads a slurm.conf, and the files that it includes.
    pub fn read(file: &Path) -> Result<Self, ConfError> {
        Self::read_from(file, &mut syntax::from_disk)
    }

    pub(super) fn read_from(file: &Path, source: Source<'_>) -> Result<Self, ConfError> {
        let mut files = Vec::new();
        let mut lines = syntax::read(file, &mut |file| {
            files.push(file.to_owned());
            source(file)
        })?;
        let (mut cluster, mut out_of_service) = (Cluster::default(), BTreeSet::new());
        for (names, line) in with_defaults(&lines, "nodename") {
            let state = line.get(&["state"]).unwrap_or_default().to_ascii_lowercase();
            let names = cluster.expand(&names, &line)?;
            if ["down", "drain", "fail", "failing", "future"].contains(&state.as_str()) {
                out_of_service.extend(names.iter().cloned());
            }
            cluster.nodes.push((names, hardware(&line)?, state == "cloud"));
        }
        for (names, line) in with_defaults(&lines, "downnodes") {
            out_of_service.extend(cluster.expand(&names, &line)?);
        }
        for (name, line) in with_defaults(&lines, "nodeset") {
            let set = cluster.node_list(line)?;
            cluster.sets.insert(name.into(), set);
        }
        let mut partitions = Vec::new();
        for (name, line) in with_defaults(&lines, "partitionname") {
            partitions.push((Name::new(name), cluster.node_list(line)?));
        }

        lines.retain(|line| !is_record(line));
        let sets = std::mem::take(&mut cluster.sets);
        let groups = cluster.into_groups(&partitions);
        let mut read = Self {
            files,
            groups,
            out_of_service,
            sets,
            partitions,
            settings: lines,
            ..Self::default()
        };
        read.cluster = read.setting("ClusterName").map(|(name, _)| name.to_lowercase().into());
        read.resume_timeout = read.number("ResumeTimeout").map(Duration::from_secs);
        Ok(read)
    }

    /// A name for a partition that holds none of the declared nodes: `drones`, if that is free.
    pub fn partition_for_drones(&self) -> Name {
        free_name("drones", |name| self.partition(name).is_some_and(|it| !it.members.is_empty()))
    }

    /// A feature that no declared node has: `drone`, if that is free.
    pub fn feature_for_drones(&self) -> Name {
        free_name("drone", |name| self.nodes_with(name).next().is_some())
    }

    /// The partitions that would take in a new node with these features.
    pub fn partitions_for(&self, features: &[Name]) -> Vec<Name> {
        let takes_it = |list: &NodeList| list.items.iter().any(|it| self.takes_in(it, features));
        self.partitions.iter().filter(|(_, list)| takes_it(list)).map(|it| it.0.clone()).collect()
    }

    /// Whether jobs are given memory, and so can be kept off a node for lack of it.
    pub fn shares_out_memory(&self) -> bool {
        let units = self.setting("SelectTypeParameters");
        units.is_none_or(|(units, _)| units.to_ascii_lowercase().contains("memory"))
    }

    /// The value of one of the cluster's keys, and the line that gives it.
    pub(super) fn setting(&self, key: &str) -> Option<(&str, &Line)> {
        let key = key.to_ascii_lowercase();
        self.settings.iter().rev().find_map(|line| Some((line.get(&[&key])?, line)))
    }

    pub(super) fn number(&self, key: &str) -> Option<u64> {
        self.setting(key)?.0.parse().ok()
    }

    pub(super) fn partition(&self, name: &str) -> Option<&NodeList> {
        self.partitions.iter().rev().find(|(other, _)| other == name).map(|(_, list)| list)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.groups.iter().flat_map(|group| &group.nodes)
    }

    pub(super) fn nodes_with(&self, feature: &str) -> impl Iterator<Item = &Name> {
        let has_it =
            move |group: &&NodeGroup| group.hardware.features.iter().any(|it| it == feature);
        self.groups.iter().filter(has_it).flat_map(|group| &group.nodes)
    }

    /// Whether this item of a partition's `Nodes` takes in a new node with these features.
    pub(super) fn takes_in(&self, item: &str, features: &[Name]) -> bool {
        let set_takes_in = |set: &NodeList| {
            let feature = set.line.get(&["feature"]);
            set.items.iter().any(|item| is_all(item))
                || features.iter().any(|it| Some(&**it) == feature)
        };
        is_all(item) || self.sets.get(item).is_some_and(set_takes_in)
    }
}

pub(super) fn is_all(item: &str) -> bool {
    item.eq_ignore_ascii_case("all")
}

/// `stem`, or else the first of `stem-2`, `stem-3` and so on that is not taken.
pub fn free_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> Name {
    let numbered = (2_u64..).map(|number| format!("{stem}-{number}"));
    let mut names = [stem.to_owned()].into_iter().chain(numbered);
    names.find(|name| !is_taken(name)).unwrap_or_default().into()
}

/// Whether the line's keys belong to a node, a node set or a partition, and not to the whole cluster.
fn is_record(line: &Line) -> bool {
    line.pairs
        .first()
        .is_some_and(|(key, _)| matches!(&**key, "nodename" | "nodeset" | "partitionname"))
}

/// Each line that begins with `key`: that key's value, and the line with the pairs of the preceding
/// `DEFAULT` lines put in front of its own.
fn with_defaults(lines: &[Line], key: &str) -> Vec<(String, Line)> {
    let (mut defaults, mut records) = (BTreeMap::new(), Vec::new());
    for line in lines {
        let Some(((_, name), rest)) =
            line.pairs.split_first().filter(|((first, _), _)| first == key)
        else {
            continue;
        };
        if name.eq_ignore_ascii_case("default") {
            defaults.extend(rest.iter().cloned());
        } else {
            let mut line = line.clone();
            line.pairs.splice(..1, defaults.clone());
            records.push((name.clone(), line));
        }
    }
    records
}

impl Cluster {
    fn expand(&mut self, list: &str, line: &Line) -> Result<Vec<Name>, ConfError> {
        let names = hostlist::expand(list).map_err(|error| line.error(error))?;
        if let Some(name) = names.iter().find(|name| !is_plain_name(name)) {
            return Err(line.error(format!("`{}` cannot be a node's name", excerpt(name))));
        }
        self.count(names.len(), line).map(|()| names)
    }

    fn count(&mut self, names: usize, line: &Line) -> Result<(), ConfError> {
        self.names_read += names;
        if self.names_read > MAX_NAMES {
            Err(line.error("the file names too many nodes"))
        } else {
            Ok(())
        }
    }

    fn node_list(&mut self, line: Line) -> Result<NodeList, ConfError> {
        let (list, feature) = (line.get(&["nodes"]).unwrap_or_default(), line.get(&["feature"]));
        let has_feature =
            |hardware: &Hardware| hardware.features.iter().any(|has| Some(&**has) == feature);
        let matching =
            self.nodes.iter().filter(|(_, hardware, _)| is_all(list) || has_feature(hardware));
        let mut members: BTreeSet<Name> = matching.flat_map(|(names, ..)| names.clone()).collect();
        // Slurm's manual gives `Nodes=" "` for a partition without nodes.
        let items = self.expand(list.trim(), &line)?;
        for name in items.iter().filter(|item| !is_all(item)) {
            let named = self
                .sets
                .get(name)
                .map_or_else(|| [name.clone()].into(), |set| set.members.clone());
            self.count(named.len(), &line)?;
            members.extend(named);
        }
        self.count(members.len(), &line).map(|()| NodeList { line, items, members })
    }

    fn into_groups(self, partitions: &[(Name, NodeList)]) -> Vec<NodeGroup> {
        let (mut groups, mut positions) = (Vec::<NodeGroup>::new(), BTreeMap::new());
        for (names, hardware, is_cloud) in self.nodes {
            let size = hardware.slurm_keys().join(" ");
            for name in names {
                let own = partitions.iter().filter(|(_, list)| list.members.contains(&name));
                let partitions: Vec<Name> = own.map(|(partition, _)| partition.clone()).collect();
                let position = positions
                    .entry((size.clone(), is_cloud, partitions.clone()))
                    .or_insert_with(|| {
                        groups.push(NodeGroup {
                            nodes: Vec::new(),
                            hardware: hardware.clone(),
                            is_cloud,
                            partitions,
                        });
                        groups.len() - 1
                    });
                groups[*position].nodes.push(name);
            }
        }
        groups
    }
}

fn hardware(line: &Line) -> Result<Hardware, ConfError> {
    let number = |keys: &[&str]| {
        let parse = |text: &str| {
            let bad =
                || line.error(format!("{}: `{}` is not a whole number", keys[0], excerpt(text)));
            text.parse::<u32>().map_err(|_| bad())
        };
        line.get(keys).map(parse).transpose()
    };
    let number_or_one = |key| Ok::<_, ConfError>(number(&[key])?.unwrap_or(1));
    let sockets = match number(&["socketsperboard"])? {
        Some(each) => each.saturating_mul(number_or_one("boards")?),
        None => number(&["sockets"])?.unwrap_or(number_or_one("boards")?),
    };
    let threads = sockets
        .saturating_mul(number_or_one("corespersocket")?)
        .saturating_mul(number_or_one("threadspercore")?);
    let gpus = gres::gpus(line.get(&["gres"]).unwrap_or_default());
    let gpus = gpus.ok_or_else(|| line.error("the number of GPUs in Gres is not understood"))?;
    let features = line.get(&["features", "feature"]).unwrap_or_default().split(',');
    Ok(Hardware {
        cores: number(&["cpus", "procs"])?.unwrap_or(threads),
        memory: Memory::from_mib(number_or_one("realmemory")?.into()),
        gpus: gpus.count.try_into().unwrap_or(u32::MAX),
        gpu_type: gpus.kind,
        features: features.filter(|feature| !feature.is_empty()).map(Name::new).collect(),
        weight: number_or_one("weight")?,
        ..Hardware::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<Declarations, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let read = Declarations::read(&folder.path().join(files[0].0));
        read.map_err(|error| {
            error.to_string().replace(&format!("{}/", folder.path().display()), "")
        })
    }

    #[test]
    fn includes_defaults_continued_lines_and_any_case() {
        let main = "\u{feff}clustername = Campus # ours\r\nINCLUDE %c.conf\r\nInclude conf.d/*\r\n\
                    PartitionName=DEFAULT Nodes=ALL ResumeTimeout=9\r\nPartitionName=all\r\n\
                    partitionname=gpu nodes=accelerated,c3\r\nNodeSet=accelerated Feature=cuda\r\n\
                    ResumeTimeout=600 SuspendTime=60";
        let nodes = "NodeName=own Procs=2\nNodeName=DEFAULT state=Cloud RealMemory=3800\n\
                     nodename=default Sockets=2 CoresPerSocket=2 ThreadsPerCore=2\n\
                     NodeName=c[1-2] \\ # continued\n  Reason=\"a \\# b\"\nNodeName=c[3-4]\n\
                     NodeName=g[08-10] CPUs=4 \\\n Gres=gpu:t4:1 Feature=cuda,big";
        let read = read(&[("slurm.conf", main), ("campus.conf", nodes)]).unwrap();
        assert_eq!(
            (read.cluster.unwrap(), read.resume_timeout.unwrap().as_secs()),
            ("campus".into(), 600)
        );
        let show = |group: &NodeGroup| {
            let (keys, partitions) =
                (group.hardware.slurm_keys().join(" "), group.partitions.join(","));
            format!("{} {keys} {} {partitions}", hostlist::compress(&group.nodes), group.is_cloud)
        };
        assert_eq!(
            read.groups.iter().map(show).collect::<Vec<_>>(),
            [
                "own CPUs=2 RealMemory=1 Weight=1 false all",
                "c[1-2,4] CPUs=8 RealMemory=3800 Weight=1 true all",
                "c3 CPUs=8 RealMemory=3800 Weight=1 true all,gpu",
                "g[08-10] CPUs=4 RealMemory=3800 Weight=1 Features=cuda,big Gres=gpu:t4:1 true all,gpu",
            ]
        );
    }

    #[test]
    fn each_fault_is_named_with_its_file_and_line() {
        let cases = [
            ("\nInclude other.conf", "slurm.conf:2: other.conf cannot be read"),
            ("Include slurm.conf", "slurm.conf:1: the files include each other"),
            ("NodeName=n[1-99999999999]", "slurm.conf:1: `n[1-99999999999]` names more than"),
            ("A=b\n\nNodeName=n \\\nCPUs=many", "slurm.conf:3: cpus: `many` is not a whole number"),
            ("NodeName=n Feature=\"a", "slurm.conf:1: a quotation mark is not closed"),
            ("name: campus", "slurm.conf:1: `name: campus` is not of the form Key=Value"),
            ("# nothing", "slurm.conf: has no line"),
        ];
        for (text, message) in cases {
            let error = read(&[("slurm.conf", text)]).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
