//! Compares a running cluster's configuration with what the manager needs of it.

use std::time::Duration;

use dronekeeper_api::{
    Finding, Name, Node, NodeKind, ReadError, Requirements, Usage, claims, duration, excerpt,
    hostlist,
};

use super::joining::Joining;
use super::lines::{PROGRAMS, least_suspend_timeout};
use super::syntax::LARGEST;
use super::{gate, live_file};
use crate::client::Client;
use crate::parse::members;
use crate::parse::partitions::{self, Partition, Partitions};
use crate::parse::records::Records;
use crate::parse::settings::{LiveConfig, Settings};

struct Inspection<'a> {
    needs: &'a Requirements,
    settings: &'a Settings,
    nodes: &'a [Node],
    config: LiveConfig,
    partitions: Partitions,
    records: Records,
    findings: Vec<Finding>,
}

pub(crate) async fn inspect(
    client: &Client,
    settings: &Settings,
    nodes: &[Node],
    needs: &Requirements,
) -> Result<Vec<Finding>, ReadError> {
    let mut inspection = Inspection {
        needs,
        settings,
        nodes,
        config: client.live_config().await?,
        partitions: client.partitions_in_full().await?,
        records: client.records().await?,
        findings: Vec::new(),
    };
    inspection.unapplied_changes();
    let has_dynamic_nodes = !needs.power_save && !needs.kinds.is_empty();
    if needs.power_save {
        inspection.programs();
        inspection.claims();
    } else if has_dynamic_nodes {
        inspection.dynamic_nodes();
        inspection.gang_scheduling();
        inspection.topology();
    }
    if has_dynamic_nodes || needs.burst_partition.is_some() {
        let joining = Joining {
            needs,
            release: settings.release,
            records: &inspection.records,
            partitions: &inspection.partitions,
            members: client.read_with(partitions::command(), members::parse).await?,
            file: live_file::read(client, &inspection.config, settings).await,
        };
        if has_dynamic_nodes {
            inspection.findings.extend(joining.findings());
        }
        if let Some(partition) = &needs.burst_partition {
            inspection.findings.extend(gate::findings(
                partition,
                &joining,
                &inspection.config,
                settings,
            ));
        }
    }
    needs.kinds.iter().for_each(|kind| inspection.machine_type(kind));
    let has_walltimes = needs.kinds.iter().any(|kind| kind.longest_job.is_some());
    if has_walltimes {
        inspection.time_limits();
    }
    if has_walltimes && let Some(problem) = client.test_operator_rights().await.problem() {
        // From 25.05 on, slurmrestd can make the reservations instead.
        let has_other_way = client.has_rest() && settings.release >= (25, 5);
        let report = if has_other_way { Finding::warning } else { Finding::failure };
        let harm = "no drone with a walltime takes jobs before its end is reserved";
        let detail = format!("scontrol may not make them ({problem}), and {harm}");
        inspection.findings.push(report("reservations", detail));
    }
    if inspection.findings.is_empty() {
        inspection
            .findings
            .push(Finding::of("slurm.conf", Ok::<_, &str>("no mismatch found".to_owned())));
    }
    // This is a fault of the release, and no mismatch.
    if has_dynamic_nodes {
        inspection.backfill();
    }
    Ok(inspection.findings)
}

/// The names as one short host list, or `None` if there are none.
fn host_list<'a>(names: impl Iterator<Item = &'a Name>) -> Option<String> {
    let mut names: Vec<Name> = names.cloned().collect();
    hostlist::sort(&mut names);
    (!names.is_empty()).then(|| excerpt(&hostlist::compress(&names)))
}

impl<'a> Inspection<'a> {
    fn fail(&mut self, what: &str, detail: String) {
        self.findings.push(Finding::failure(what, detail));
    }

    fn warn(&mut self, what: &str, detail: String) {
        self.findings.push(Finding::warning(what, detail));
    }

    fn unapplied_changes(&mut self) {
        if self.config.mentions("HASH_VAL", "different") {
            let detail = "is not the one that slurmctld has read; make it the same on all hosts, and restart slurmctld";
            self.warn("slurm.conf", detail.to_owned());
        }
    }

    /// The nodes that slurm.conf declares, as far as they are not hidden.
    fn own_nodes(&self) -> u64 {
        self.records.values().filter(|record| !record.dynamic).count() as u64
    }

    fn dynamic_nodes(&mut self) {
        if let Some(other) =
            self.config.get("SelectType").filter(|name| !name.ends_with("cons_tres"))
        {
            self.fail("SelectType", format!("is {other}, and dynamic nodes need select/cons_tres"));
        }
        let own = self.own_nodes();
        let (drones, placeholders) = (self.needs.most_drones, self.needs.placeholders);
        let needed = drones.unwrap_or(1).saturating_add(own + placeholders);
        let most_placeholders = self.needs.most_placeholders;
        let wanted = drones.map(|drones| drones.saturating_add(own + most_placeholders));
        let sum = |placeholders| {
            let drones = drones.map_or("at least 1".to_owned(), |drones| drones.to_string());
            format!("own nodes: {own}, drones: {drones}, placeholders: {placeholders}")
        };
        match (self.config.number("MaxNodeCount"), wanted) {
            (Some(most), _) if most < needed => {
                let sum = sum(placeholders);
                self.fail(
                    "MaxNodeCount",
                    format!("is {most}, and must be at least {needed} ({sum})"),
                );
            }
            (Some(most), Some(wanted)) if most < wanted.min(LARGEST) => {
                let (sum, harm) = (sum(most_placeholders), "an empty pool may reject wide jobs");
                self.warn("MaxNodeCount", format!("is {most}; below {wanted} ({sum}), {harm}"));
            }
            _ => {}
        }
        let width = self.config.number("TreeWidth").filter(|_| self.settings.release < (23, 11));
        if let Some(width) = width.filter(|&width| width < needed) {
            self.warn(
                "TreeWidth",
                format!("is {width}; set 65533, as drones cannot forward messages"),
            );
        }
    }

    /// Before 23.11 the gang scheduler counts the nodes' cores only when slurmctld starts, and so
    /// takes a node that joins later to have none. If no node has any, it crashes.
    fn gang_scheduling(&mut self) {
        if self.settings.release >= (23, 11) || !self.config.mentions("PreemptMode", "gang") {
            return;
        }
        let detail = |harm| {
            format!(
                "has GANG, with which Slurm before 23.11 {harm}; drop it, upgrade, or use power saving"
            )
        };
        match self.own_nodes() {
            0 => self.fail(
                "PreemptMode",
                detail("crashes at the first jobs on drones, if it has no node of its own"),
            ),
            _ => self
                .warn("PreemptMode", detail("never suspends the jobs that share a drone's cores")),
        }
    }

    /// The manager deletes no planned node on these releases. But a reconfiguration moves the nodes
    /// into the gaps that deleted ones have left, which is as bad.
    fn backfill(&mut self) {
        if self.settings.crashes_on_lost_planned_nodes()
            && self.config.mentions("SchedulerType", "backfill")
        {
            let detail = "with dynamic nodes, backfill can crash this release of slurmctld after `scontrol reconfigure`; \
                          restart slurmctld instead, or upgrade to 22.05.9 or 23.02.1";
            self.warn("SchedulerType", detail.to_owned());
        }
    }

    /// A drone is under no switch of topology.conf, and the tree plugin then gives it no job, not
    /// even one of a single node.
    fn topology(&mut self) {
        let is_flat =
            |plugin: &&str| ["none", "default", "flat"].iter().any(|it| plugin.ends_with(it));
        let Some(plugin) = self.config.get("TopologyPlugin").filter(|it| !is_flat(it)) else {
            return;
        };
        if self.config.mentions("TopologyParam", "topooptional") {
            return;
        }
        let detail = format!(
            "is {plugin}, which gives no job to a node that topology.conf lacks; set \
             TopologyParam=TopoOptional, or use power saving and list its nodes there"
        );
        // From 25.05 on, the drones' partition may have a topology of its own.
        match plugin.ends_with("tree") && self.settings.release < (25, 5) {
            true => self.fail("TopologyPlugin", detail),
            false => self.warn("TopologyPlugin", detail),
        }
    }

    /// A drone's `end` reservation admits a job by its time limit. So it protects no job that Slurm
    /// lets run beyond that limit, or suspends for a while.
    fn time_limits(&mut self) {
        let harm = "so a job may still run when its drone's walltime is over";
        if let Some(grace) =
            self.config.get("OverTimeLimit").filter(|grace| !grace.starts_with("0 "))
        {
            self.warn("OverTimeLimit", format!("is {grace}, {harm}"));
        }
        if ["suspend", "gang"].iter().any(|mode| self.config.mentions("PreemptMode", mode)) {
            self.warn("PreemptMode", format!("suspends jobs, which puts off their end, {harm}"));
        }
    }

    fn programs(&mut self) {
        for (key, name) in PROGRAMS {
            match self.config.get(key) {
                None if key == "ResumeFailProgram" => {
                    self.warn(key, format!("is not set to {name}"))
                }
                None => {
                    self.fail(key, format!("is not set, so Slurm saves no power; set it to {name}"))
                }
                Some(other) if !other.contains("dronekeeper") => {
                    self.warn(
                        key,
                        format!("is {other}; it must call {name}, and start or end nothing itself"),
                    );
                }
                Some(_) => {}
            }
        }
        let least = least_suspend_timeout(self.needs.interval);
        if let Some(seconds) =
            self.config.number("SuspendTimeout").filter(|&seconds| seconds < least)
        {
            let harm = "a job may wait for its node's last machine to end";
            self.warn(
                "SuspendTimeout",
                format!("is {seconds}; below {least}, three intervals, {harm}"),
            );
        }
        if self.settings.hides_sleepers {
            let harm = "sleeping nodes are hidden, and a lost suspend call can cost timeouts.lost";
            self.warn("PrivateData", format!("lacks `cloud`, so {harm}"));
        }
    }

    fn claimed_by(&self, kind: &'a NodeKind) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.nodes
            .iter()
            .filter(|node| claims(&kind.nodes, &kind.partitions, &node.name, Some(node)))
    }

    /// Each cloud node must belong to exactly one machine type.
    fn claims(&mut self) {
        let mut claimed: Vec<&Name> = self
            .needs
            .kinds
            .iter()
            .flat_map(|kind| self.claimed_by(kind))
            .map(|node| &node.name)
            .collect();
        claimed.sort();
        let contested = claimed.chunk_by(|a, b| a == b).filter(|claims| claims.len() > 1);
        if let Some(nodes) = host_list(contested.map(|claims| claims[0])) {
            self.fail("claims", format!("{nodes}: claimed by more than one machine type"));
        }
        let cloud = self.records.iter().filter(|(_, record)| record.cloud).map(|(name, _)| name);
        if let Some(nodes) = host_list(cloud.filter(|name| claimed.binary_search(name).is_err())) {
            self.fail(
                "claims",
                format!("{nodes}: cloud nodes that are claimed by no machine type"),
            );
        }
    }

    fn machine_type(&mut self, kind: &'a NodeKind) {
        let name = &kind.name;
        let known = self.config.get("GresTypes").unwrap_or_default().to_owned();
        let lacking = kind
            .hardware
            .gres_names()
            .filter(|gres| !known.split(',').any(|it| it.eq_ignore_ascii_case(gres)));
        for gres in lacking.collect::<std::collections::BTreeSet<_>>() {
            self.warn("GresTypes", format!("lacks {gres}, which {name} has"));
        }
        if let Some(longest) = kind.longest_job {
            let served = (self.partitions.iter())
                .filter(|(name, _)| kind.partitions.is_empty() || kind.partitions.contains(name));
            let too_long = served
                .filter(|(_, partition)| partition.default_time.is_none_or(|time| time > longest));
            if let Some(partitions) = host_list(too_long.map(|(name, _)| name)) {
                let longest = duration::display(longest);
                self.warn(
                    "DefaultTime",
                    format!(
                        "of {partitions} is unset or above {longest}, the longest job that the \
                         walltime of {name} has room for, so a job without a time limit gets no \
                         such drone; set a DefaultTime, or demand.restartable_jobs"
                    ),
                );
            }
        }
        if self.needs.power_save {
            self.declared_nodes(kind);
        }
    }

    /// The value of a time such as `SuspendTime` that applies to a node: the longest that any of its
    /// partitions sets, or else the cluster's.
    fn effective_time(
        &self,
        node: Option<&Node>,
        key: &str,
        own: fn(&Partition) -> Option<Duration>,
    ) -> Option<Duration> {
        let partitions = node.into_iter().flat_map(|node| node.partitions.iter());
        let longest = partitions.filter_map(|name| own(self.partitions.get(name)?)).max();
        longest.or(self.config.number(key).map(Duration::from_secs))
    }

    fn declared_nodes(&mut self, kind: &'a NodeKind) {
        let (name, hardware) = (&kind.name, &kind.hardware);
        for partition in kind.partitions.iter() {
            let detail = format!("{name} names {partition}, which the cluster does not have");
            match self.partitions.contains_key(partition) {
                true => {}
                false if kind.nodes.is_empty() => self.fail("partitions", detail),
                false => self.warn("partitions", detail),
            }
        }
        let unknown = kind.nodes.iter().filter(|node| !self.records.contains_key(*node));
        if let Some(nodes) = host_list(unknown).filter(|_| !self.settings.hides_sleepers) {
            self.fail("nodes", format!("{name} claims {nodes}, which the cluster does not have"));
        }
        let exceeds = |usage: Option<Usage>, has: u64| usage.is_some_and(|usage| usage.total > has);
        let larger = self.claimed_by(kind).filter(|node| {
            exceeds(node.cores, hardware.cores.into())
                || exceeds(node.memory_mib, hardware.memory.mib())
                || exceeds(node.gpus, hardware.gpus.into())
        });
        if let Some(nodes) = host_list(larger.map(|node| &node.name)) {
            self.warn(
                "nodes",
                format!("{nodes}: declared with more CPUs, memory or GPUs than {name} has"),
            );
        }

        let suspend_time =
            |node: &&Node| self.effective_time(Some(node), "SuspendTime", |own| own.suspend_time);
        let never_suspended = self
            .claimed_by(kind)
            .filter(|node| suspend_time(node).is_none_or(|span| span == Duration::MAX));
        if let Some(nodes) = host_list(never_suspended.map(|node| &node.name)) {
            self.fail(
                "SuspendTime",
                format!("is not set for {nodes}, so their machines would run for ever"),
            );
        }
        let resume_timeout =
            |node| self.effective_time(node, "ResumeTimeout", |own| own.resume_timeout);
        let shortest = self
            .claimed_by(kind)
            .map(Some)
            .filter_map(resume_timeout)
            .min()
            .or(resume_timeout(None));
        if let Some(timeout) = shortest.filter(|&timeout| timeout < kind.time_to_join) {
            let [timeout, needed] = [timeout, kind.time_to_join].map(duration::display);
            self.fail(
                "ResumeTimeout",
                format!("is {timeout}, below the boot_time of {name}, {needed}"),
            );
        }
    }
}
