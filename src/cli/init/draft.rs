//! A first configuration, and its text.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{
    Hardware, Memory, Name, Names, duration, hostlist, is_plain_name, printable,
};
use dronekeeper_slurm::setup::{Declarations, NodeGroup};

const USUAL_BOOT_TIME: Duration = Duration::from_mins(2);
/// Slurm's, for a slurm.conf that names none.
const USUAL_RESUME_TIMEOUT: Duration = Duration::from_secs(60);
/// Leaves room for a suffix within the 64 characters of a machine type's name.
const LONGEST_STEM: usize = 56;

/// `max_cores`, unless one machine has more.
const USUAL_POOL: u32 = 256;

const COMMAND_SITE: [&str; 5] = [
    "# Your own three programs start, list and end machines; ./ is this file's folder. See docs/command-site.md.",
    "type: command",
    "launch: ./launch-node # EDIT",
    "list: ./list-nodes # EDIT",
    "terminate: ./terminate-node # EDIT",
];

pub(super) struct Draft {
    name: Name,
    is_power_saving: bool,
    pub(super) site_name: &'static str,
    pub(super) site_lines: Vec<String>,
    pub(super) types: Vec<DraftType>,
    /// What the operator should be told besides.
    pub(super) warnings: Vec<String>,
}

pub(super) struct DraftType {
    pub(super) name: String,
    pub(super) hardware: Hardware,
    pub(super) site_lines: Vec<String>,
    nodes: Vec<Name>,
    partitions: Vec<Name>,
}

/// Quoted unless YAML would read it as it stands.
pub(super) fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !["null", "true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_word && is_plain_name(text) {
        text.to_owned()
    } else {
        serde_json::json!(text).to_string()
    }
}

fn list(names: &[Name]) -> String {
    format!("[{}]", names.iter().map(|name| scalar(name)).collect::<Vec<_>>().join(", "))
}

impl Draft {
    pub(super) fn example() -> Self {
        let hardware = Hardware {
            cores: 4,
            memory: Memory::from_mib(7500),
            features: ["drone".into()].into(),
            ..Hardware::default()
        };
        let machine_type = DraftType {
            name: "standard".into(),
            hardware,
            site_lines: Vec::new(),
            nodes: Vec::new(),
            partitions: vec!["drones".into()],
        };
        Self {
            name: "campus".into(),
            is_power_saving: false,
            site_name: "machines",
            site_lines: COMMAND_SITE.map(str::to_owned).into(),
            types: vec![machine_type],
            warnings: Vec::new(),
        }
    }

    /// A machine type for each kind of cloud node. Without any, one of each size of own node.
    pub(super) fn of(cluster: Declarations) -> Self {
        let mut draft = Self::example();
        // A drone is not on the cluster's network, and need not have any other feature of the own
        // nodes. It gets a feature of its own, and by that a partition that no own node is in.
        let features: Names = [cluster.feature_for_drones()].into();
        let partition = cluster.partition_for_drones();
        draft.name = cluster.cluster.filter(|name| is_plain_name(name)).unwrap_or(draft.name);
        draft.is_power_saving = cluster.groups.iter().any(|group| group.is_cloud);
        if !draft.is_power_saving {
            draft.warnings.push(
                "no node has State=CLOUD, so this scales from the queue, with dynamic nodes".into(),
            );
        } else if cluster.resume_timeout.unwrap_or(USUAL_RESUME_TIMEOUT) < USUAL_BOOT_TIME {
            let usual = duration::display(USUAL_BOOT_TIME);
            draft.warnings.push(format!("ResumeTimeout is below the default boot_time, {usual}; raise the one or lower the other"));
        }
        let mut groups: Vec<NodeGroup> = cluster
            .groups
            .into_iter()
            .filter(|group| group.is_cloud == draft.is_power_saving)
            .collect();
        let mut sizes = BTreeSet::new();
        groups.retain_mut(|group| {
            if !group.is_cloud {
                (group.hardware.features, group.hardware.weight) = (features.clone(), 0);
                group.partitions = vec![partition.clone()];
            }
            group.is_cloud || sizes.insert(group.hardware.slurm_keys())
        });
        if !groups.is_empty() {
            draft.types.clear();
        }
        let mut taken = BTreeSet::new();
        for NodeGroup { nodes, mut hardware, is_cloud, mut partitions } in groups {
            let stem = nodes[0].trim_end_matches(|c: char| !c.is_ascii_alphabetic());
            let stem = if stem.is_empty() { "node" } else { &stem[..stem.len().min(LONGEST_STEM)] };
            let mut names =
                (1..).map(
                    |number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") },
                );
            let name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
            let (features, odd): (Vec<Name>, Vec<Name>) =
                hardware.features.iter().cloned().partition(|name| is_plain_name(name));
            hardware.features = features.into();
            for odd in odd.into_iter().chain(partitions.extract_if(.., |name| !is_plain_name(name)))
            {
                draft.warnings.push(printable(&format!(
                    "{name} goes without `{odd}`, which is not a plain name"
                )));
            }
            if hardware.memory.mib() <= 1 {
                hardware.memory = Memory::from_mib(1000 * u64::from(hardware.cores));
                draft
                    .warnings
                    .push(format!("{name} has no RealMemory, and is given 1000MiB for each CPU"));
            }
            let nodes = if is_cloud { nodes } else { Vec::new() };
            draft.types.push(DraftType {
                name,
                hardware,
                site_lines: Vec::new(),
                nodes,
                partitions,
            });
        }
        draft
    }

    pub(super) fn render(&self) -> String {
        let cores = self.types.iter().map(|it| it.hardware.cores).fold(USUAL_POOL, u32::max);
        let demand = match self.is_power_saving {
            true => {
                "  type: power_save # Slurm says when each node needs a machine. See docs/power-save.md".to_owned()
            }
            false => format!(
                "  type: queue # start what the waiting jobs need\n  idle_timeout: 5m\n  max_cores: {cores} # EDIT: the pool never grows beyond this"
            ),
        };
        let mut text = format!(
            "# dronekeeper's configuration. docs/configuration.md has all keys.
# `dronekeeper slurm conf` prints what it needs in slurm.conf, and `dronekeeper check --connect` tries it.
name: {} # marks every machine that this manager starts; keep it while any runs
registry: /var/lib/dronekeeper/drones.db # EDIT, or make this folder for the manager's user

batch_system:
  type: slurm
  # executor: {{type: ssh, host: head, user: slurm}} # if Slurm's commands run on another host

demand:
{demand}

# api: {{listen: \"127.0.0.1:9615\", token_file: api.token}} # the dashboard and metrics; make a token with `openssl rand -hex 32`
# budget: {{per_hour: 10, per_month: 1000}} # needs a price_per_hour on the machine types, except on EC2

sites:
  {}:
",
            scalar(&self.name),
            self.site_name
        );
        text.extend(self.site_lines.iter().map(|line| format!("    {line}\n")));
        text += "    machine_types:\n";
        for machine_type in &self.types {
            text += &format!("      {}:\n", scalar(&machine_type.name));
            text.extend(machine_type.lines().iter().map(|line| format!("        {line}\n")));
        }
        text
    }
}

impl DraftType {
    fn lines(&self) -> Vec<String> {
        let hardware = &self.hardware;
        // Nothing vouches for the size, unless it is that of cloud nodes or has chosen an instance type.
        let is_guess = self.nodes.is_empty() && self.site_lines.is_empty();
        let size =
            |line: String| if is_guess { line + " # EDIT: what each machine offers" } else { line };
        let own = [
            (!self.nodes.is_empty())
                .then(|| format!("nodes: {}", scalar(&hostlist::compress(&self.nodes)))),
            (!self.partitions.is_empty())
                .then(|| format!("partitions: {}", list(&self.partitions))),
            Some(size(format!("cores: {}", hardware.cores))),
            Some(size(format!("memory: {}", hardware.memory))),
            (hardware.gpus > 0).then(|| size(format!("gpus: {}", hardware.gpus))),
            hardware.gpu_type.as_ref().map(|kind| size(format!("gpu_type: {}", scalar(kind)))),
            (!hardware.features.is_empty())
                .then(|| format!("features: {}", list(&hardware.features))),
        ];
        own.into_iter().flatten().chain(self.site_lines.clone()).collect()
    }
}
