//! Writes the lines of slurm.conf that a configuration needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use dronekeeper_api::{Name, NodeKind, Requirements, hostlist};

/// The keys of slurm.conf that name a program, each with the name of the link to dronekeeper that
/// acts as that program.
pub const PROGRAMS: [(&str, &str); 3] = [
    ("ResumeProgram", "dronekeeper-resume"),
    ("SuspendProgram", "dronekeeper-suspend"),
    ("ResumeFailProgram", "dronekeeper-resume-fail"),
];

// The lines need a number even where the configuration has no quota, or names no nodes.
const ASSUMED_DRONES: u64 = 1000;
const ASSUMED_NODES: u64 = 10;
/// Added to `MaxNodeCount`, as the number of the cluster's own nodes is not known here.
const ROOM_FOR_OWN_NODES: u64 = 1000;
/// The most that slurm.conf takes for a number of seconds or a tree's width.
const LARGEST: u64 = 65_533;

/// In seconds. A machine is ended within three intervals of its node's suspension. With a shorter
/// `SuspendTimeout`, Slurm could wake the node for a job while the last machine is still there.
pub(super) fn least_suspend_timeout(interval: Duration) -> u64 {
    (interval * 3).as_secs_f64().ceil() as u64
}

/// The lines to add to slurm.conf. `program` is the path of dronekeeper itself.
pub fn needed_lines(requirements: &Requirements, program: &Path) -> Vec<String> {
    let mut lines = vec![
        "# Add these to slurm.conf, merging any key that it has already.".to_owned(),
        "SelectType=select/cons_tres".to_owned(),
        format!("TreeWidth={LARGEST} # before 23.11, drones cannot forward messages"),
    ];
    if requirements.kinds.iter().any(|kind| kind.hardware.gpus > 0) {
        lines.push("GresTypes=gpu".to_owned());
    }
    lines.extend(match requirements.power_save {
        true => for_power_saving(requirements, program),
        false => for_dynamic_nodes(requirements),
    });
    lines
}

fn for_dynamic_nodes(requirements: &Requirements) -> Vec<String> {
    let (kinds, placeholders) = (&requirements.kinds, requirements.placeholders);
    let drones = requirements.most_drones.unwrap_or(ASSUMED_DRONES);
    let guess = if requirements.most_drones.is_none() { " (no quota limits them)" } else { "" };
    let mut lines = vec![
        "SlurmctldParameters=enable_configless".to_owned(),
        format!(
            "MaxNodeCount={} # drones: {drones}{guess}, placeholders: {placeholders}, your own nodes: up to {ROOM_FOR_OWN_NODES}",
            drones.saturating_add(placeholders + ROOM_FOR_OWN_NODES)
        ),
    ];
    let mut partitions: Vec<&Name> = kinds.iter().flat_map(|kind| kind.partitions.iter()).collect();
    partitions.sort();
    partitions.dedup();
    let mut sets: Vec<&Name> = Vec::new();
    let mut partition_lines = Vec::new();
    for &partition in &partitions {
        let serves =
            |kind: &&NodeKind| kind.partitions.is_empty() || kind.partitions.contains(partition);
        // A dynamic node joins a partition by a feature. The feature must be one that no machine type
        // outside the partition has, or that type's nodes would join too.
        let is_distinctive = |feature: &&Name| {
            kinds.iter().all(|kind| serves(&kind) || !kind.hardware.features.contains(feature))
        };
        let features = kinds
            .iter()
            .filter(serves)
            .map(|kind| kind.hardware.features.iter().find(is_distinctive));
        partition_lines.push(match features.collect::<Option<Vec<&Name>>>() {
            Some(mut features) => {
                features.sort();
                features.dedup();
                let names: Vec<String> = features.iter().map(|feature| format!("drones-{feature}")).collect();
                sets.extend(features);
                format!("PartitionName={partition} Nodes={}", names.join(","))
            }
            None => format!("PartitionName={partition} Nodes=ALL # to narrow it, give its machine types a feature of their own"),
        });
    }
    sets.sort();
    sets.dedup();
    lines.extend(sets.iter().map(|feature| format!("NodeSet=drones-{feature} Feature={feature}")));
    lines.extend(partition_lines);
    if partitions.is_empty() {
        lines.push(
            "PartitionName=drones Nodes=ALL # or put Nodes=ALL on a partition of yours".to_owned(),
        );
    }
    lines
}

fn for_power_saving(requirements: &Requirements, program: &Path) -> Vec<String> {
    let slowest = requirements.kinds.iter().map(|kind| kind.time_to_join).max().unwrap_or_default();
    let resume_timeout = (slowest * 2 + requirements.interval * 3).as_secs().clamp(60, LARGEST);
    let mut lines = vec![
        "SlurmctldParameters=enable_configless,cloud_reg_addrs".to_owned(),
        "PrivateData=cloud # 22.05 hides sleeping nodes without it".to_owned(),
    ];
    for (key, name) in PROGRAMS {
        let link = program.with_file_name(name);
        let missing = (!link.exists())
            .then(|| format!(" # first: ln -s {} {}", program.display(), link.display()));
        lines.push(format!("{key}={}{}", link.display(), missing.unwrap_or_default()));
    }
    lines.extend([
        format!("ResumeTimeout={resume_timeout}"),
        format!(
            "SuspendTimeout={}",
            least_suspend_timeout(requirements.interval).clamp(30, LARGEST)
        ),
        "ResumeRate=0 # a job's nodes come in one call; dronekeeper paces the launches".to_owned(),
        "SuspendRate=0".to_owned(),
    ]);

    let mut partitions: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for kind in &requirements.kinds {
        let mut named = kind.nodes.to_vec();
        hostlist::sort(&mut named);
        let nodes = match named.is_empty() {
            false => hostlist::compress(&named),
            true => {
                let count = kind.most_drones.unwrap_or(ASSUMED_NODES).clamp(1, LARGEST);
                format!("{}-[1-{count}]", kind.name.to_lowercase().replace(['/', '.', '_'], "-"))
            }
        };
        lines
            .push(format!("NodeName={nodes} State=CLOUD {}", kind.hardware.slurm_keys().join(" ")));
        let own = kind.partitions.iter().map(Name::as_str);
        for partition in own.chain(kind.partitions.is_empty().then_some("cloud")) {
            partitions.entry(partition).or_default().push(nodes.clone());
        }
    }
    lines.push(
        "# SuspendTime is how long a node idles. Set for all, it would suspend your own nodes too."
            .to_owned(),
    );
    let partition = |(name, nodes): (&&str, &Vec<String>)| {
        format!("PartitionName={name} Nodes={} SuspendTime=300", nodes.join(","))
    };
    lines.extend(partitions.iter().map(partition));
    lines
}
