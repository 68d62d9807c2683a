//! The nodes and partitions that a slurm.conf declares.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use dronekeeper_api::{Hardware, Memory, Name, excerpt, hostlist, is_plain_name};

use super::syntax::{self, ConfError, Line};
use crate::parse::gres;

/// The most node names that are expanded in all, so that no file costs much time or memory. It is far
/// more than Slurm itself takes.
const MAX_NAMES: usize = 4 << 20;

/// What a slurm.conf declares, from which `dronekeeper init` drafts a configuration.
#[derive(Debug, PartialEq)]
pub struct Declarations {
    /// `ClusterName`.
    pub cluster: Option<Name>,
    /// `ResumeTimeout`.
    pub resume_timeout: Option<Duration>,
    /// The nodes, in the file's order.
    pub groups: Vec<NodeGroup>,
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
    /// The members of each `NodeSet`.
    sets: BTreeMap<Name, BTreeSet<Name>>,
    /// Counts towards [`MAX_NAMES`].
    names_read: usize,
}

impl Declarations {
    /// Reads a slurm.conf, and the files that it includes.
    pub fn read(file: &Path) -> Result<Self, ConfError> {
        let lines = syntax::read(file)?;
        let mut cluster = Cluster::default();
        for (names, line) in with_defaults(&lines, "nodename") {
            let is_cloud =
                line.get(&["state"]).is_some_and(|state| state.eq_ignore_ascii_case("cloud"));
            let names = cluster.expand(&names, &line)?;
            cluster.nodes.push((names, hardware(&line)?, is_cloud));
        }
        for (name, line) in with_defaults(&lines, "nodeset") {
            let members = cluster.members(&line)?;
            cluster.sets.insert(name.into(), members);
        }
        let mut partitions = Vec::new();
        for (name, line) in with_defaults(&lines, "partitionname") {
            partitions.push((Name::new(name), cluster.members(&line)?));
        }

        let setting = |key| {
            lines.iter().rev().filter(|line| !is_record(line)).find_map(|line| line.get(&[key]))
        };
        let seconds = setting("resumetimeout").and_then(|seconds| seconds.parse::<u16>().ok());
        Ok(Self {
            cluster: setting("clustername").map(|name| name.to_lowercase().into()),
            resume_timeout: seconds.map(|seconds| Duration::from_secs(seconds.into())),
            groups: cluster.into_groups(&partitions),
        })
    }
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

    /// The nodes of a partition or a node set.
    fn members(&mut self, line: &Line) -> Result<BTreeSet<Name>, ConfError> {
        let (list, feature) = (line.get(&["nodes"]).unwrap_or_default(), line.get(&["feature"]));
        let is_all = list.eq_ignore_ascii_case("all");
        let has_feature =
            |hardware: &Hardware| hardware.features.iter().any(|has| Some(&**has) == feature);
        let matching = self.nodes.iter().filter(|(_, hardware, _)| is_all || has_feature(hardware));
        let mut members: BTreeSet<Name> = matching.flat_map(|(names, ..)| names.clone()).collect();
        for name in self.expand(list, line)? {
            let named = self.sets.get(&name).cloned().unwrap_or_else(|| [name].into());
            self.count(named.len(), line)?;
            members.extend(named);
        }
        self.count(members.len(), line).map(|()| members)
    }

    fn into_groups(self, partitions: &[(Name, BTreeSet<Name>)]) -> Vec<NodeGroup> {
        let (mut groups, mut positions) = (Vec::<NodeGroup>::new(), BTreeMap::new());
        for (names, hardware, is_cloud) in self.nodes {
            let size = hardware.slurm_keys().join(" ");
            for name in names {
                let own = partitions.iter().filter(|(_, members)| members.contains(&name));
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
