//! Writes the lines of slurm.conf that a configuration needs.

use std::path::Path;
use std::time::Duration;

use dronekeeper_api::{Requirements, printable};

use super::declarations::Declarations;
use super::partition_lines::{self, NoFeature};
use super::syntax::LARGEST;

/// The keys of slurm.conf that name a program, each with the name of the link to dronekeeper that
/// acts as that program.
pub const PROGRAMS: [(&str, &str); 3] = [
    ("ResumeProgram", "dronekeeper-resume"),
    ("SuspendProgram", "dronekeeper-suspend"),
    ("ResumeFailProgram", "dronekeeper-resume-fail"),
];

/// `MaxNodeCount` needs a number even where the configuration has no quota.
const ASSUMED_DRONES: u64 = 1000;
/// Added to `MaxNodeCount` for own nodes that are not known here: all of them if the file was not
/// read, and else those still to be bought.
const ROOM_FOR_ALL_OWN_NODES: u64 = 1000;
const ROOM_FOR_MORE_OWN_NODES: u64 = 100;

/// In seconds. A machine is ended within three intervals of its node's suspension. With a shorter
/// `SuspendTimeout`, Slurm could wake the node for a job while the last machine is still there.
pub(super) fn least_suspend_timeout(interval: Duration) -> u64 {
    (interval * 3).as_secs_f64().ceil() as u64
}

/// What slurm.conf needs.
#[derive(Debug, Default)]
pub struct NeededLines {
    /// The lines, with comments.
    pub lines: Vec<String>,
    /// What the lines cannot see to. Each is among them as a comment, too.
    pub warnings: Vec<String>,
}

struct Writer<'a> {
    needs: &'a Requirements,
    conf: &'a Declarations,
    is_known: bool,
    written: NeededLines,
}

/// The lines to put into `conf`, or into any slurm.conf if that is not known. `program` is the path
/// of dronekeeper itself.
pub fn needed_lines(
    needs: &Requirements,
    conf: Option<&Declarations>,
    program: &Path,
) -> NeededLines {
    let (empty, is_known) = (Declarations::default(), conf.is_some());
    let mut writer =
        Writer { needs, conf: conf.unwrap_or(&empty), is_known, written: NeededLines::default() };
    writer.written.lines.push(String::from(match is_known {
        true => "# Put each line in the place of the one that it replaces, and add the new ones at the end.",
        false => "# Add these to slurm.conf, merging any key that it has already. With --from slurm.conf that is done for you.",
    }));
    // Nodes that slurm.conf declares work with any select plugin.
    if !needs.power_save || writer.conf.setting("SelectType").is_none() {
        writer.set("SelectType", "select/cons_tres", None);
    }
    writer.set(
        "TreeWidth",
        &LARGEST.to_string(),
        Some("only before 23.11, where drones cannot forward messages"),
    );
    let mut gres: Vec<&str> = needs.kinds.iter().flat_map(|it| it.hardware.gres_names()).collect();
    gres.sort_unstable();
    gres.dedup();
    if !gres.is_empty() {
        writer.add_to_list("GresTypes", &gres, None);
    }
    match needs.power_save {
        true => writer.power_saving(program),
        false => writer.dynamic_nodes(),
    }
    if let Some(partition) = &needs.burst_partition {
        writer.written.lines.push(format!(
            "# Drones must be in no partition but {partition}, so no other may have Nodes=ALL. Users need not name it."
        ));
    }
    writer.written
}

impl Writer<'_> {
    fn set(&mut self, key: &str, value: &str, remark: Option<&str>) {
        let place = self.conf.setting(key).map(|(old, line)| {
            format!("{} {}", if old == value { "as in" } else { "replaces" }, line.origin)
        });
        let remarks: Vec<&str> = place.as_deref().into_iter().chain(remark).collect();
        let sign = if remarks.is_empty() { "" } else { " # " };
        self.written.lines.push(printable(&format!("{key}={value}{sign}{}", remarks.join("; "))));
    }

    /// Of two lines with one key Slurm takes the later, so the line must have the file's words too.
    fn add_to_list(&mut self, key: &str, words: &[&str], remark: Option<&str>) {
        let old = self.conf.setting(key).map_or("", |(old, _)| old);
        let old = || old.split(',').filter(|word| !word.is_empty());
        let new =
            words.iter().copied().filter(|word| !old().any(|it| it.eq_ignore_ascii_case(word)));
        self.set(key, &old().chain(new).collect::<Vec<_>>().join(","), remark);
    }

    fn raise(&mut self, key: &str, least: u64, remark: Option<&str>) {
        let value = least.min(LARGEST).max(self.conf.number(key).unwrap_or(0));
        self.set(key, &value.to_string(), remark);
    }

    fn warn(&mut self, warning: &str) {
        self.written.lines.push(printable(&format!("# Warning: {warning}.")));
        self.written.warnings.push(printable(warning));
    }

    fn dynamic_nodes(&mut self) {
        let (needs, conf) = (self.needs, self.conf);
        self.add_to_list("SlurmctldParameters", &["enable_configless"], None);
        let (drones, placeholders) =
            (needs.most_drones.unwrap_or(ASSUMED_DRONES), needs.most_placeholders);
        let guess = if needs.most_drones.is_none() { " (no quota limits them)" } else { "" };
        let own = match self.is_known {
            true => conf.nodes().count() as u64 + ROOM_FOR_MORE_OWN_NODES,
            false => ROOM_FOR_ALL_OWN_NODES,
        };
        let sum = format!(
            "drones: {drones}{guess}, placeholders: {placeholders}, your own nodes: up to {own}"
        );
        self.raise("MaxNodeCount", drones.saturating_add(placeholders + own), Some(&sum));

        match partition_lines::for_dynamic_nodes(&needs.kinds, needs.burst_partition.is_some(), conf, self.is_known) {
            Ok(lines) => self.written.lines.extend(lines),
            Err(NoFeature(kind, partition)) => self.warn(&format!(
                "there are no lines for the partitions, as a drone joins one by a feature. Give {} one \
                 that no node outside {partition} has, as with `features: [{}]`, and run this again",
                kind.name,
                if kind.hardware.features.is_empty() { conf.feature_for_drones() } else { partition.clone() },
            )),
        }
        if conf.setting("SelectType").is_some_and(|(old, _)| old.ends_with("linear")) {
            self.warn(
                "dynamic nodes need select/cons_tres, under which jobs share nodes. To keep whole nodes \
                 for each job, give your partitions OverSubscribe=EXCLUSIVE",
            );
        }
    }

    fn power_saving(&mut self, program: &Path) {
        let Requirements { kinds, interval, .. } = self.needs;
        self.add_to_list("SlurmctldParameters", &["enable_configless", "cloud_reg_addrs"], None);
        self.add_to_list(
            "PrivateData",
            &["cloud"],
            Some("22.05 hides sleeping nodes without cloud"),
        );
        for (key, name) in PROGRAMS {
            let link = program.with_file_name(name);
            let missing = (!link.exists())
                .then(|| format!("first: ln -s {} {}", program.display(), link.display()));
            self.set(key, &link.to_string_lossy(), missing.as_deref());
        }
        let slowest = kinds.iter().map(|kind| kind.time_to_join).max().unwrap_or_default();
        self.raise("ResumeTimeout", (slowest * 2 + *interval * 3).as_secs().max(60), None);
        self.raise("SuspendTimeout", least_suspend_timeout(*interval).max(30), None);
        self.set(
            "ResumeRate",
            "0",
            Some("a job's nodes come in one call; dronekeeper paces the launches"),
        );
        self.set("SuspendRate", "0", None);
        self.written.lines.extend(partition_lines::for_power_saving(
            kinds,
            self.conf,
            self.is_known,
        ));
    }
}
