//! Which partitions of a running cluster each machine type's dynamic nodes would join, and what is
//! wrong with that.

use std::collections::BTreeMap;

use dronekeeper_api::{Finding, Name, NodeKind, Requirements};

use super::declarations::{Declarations, is_all};
use crate::change::Owner;
use crate::parse::members::Members;
use crate::parse::partitions::Partitions;
use crate::parse::records::Records;

const WHAT: &str = "partitions";
pub(super) const REMEDY: &str = "`dronekeeper slurm conf` prints the lines";
/// A release that is known to show `NodeSets=ALL` for a partition of `Nodes=ALL`.
const SHOWS_ALL: (u32, u32) = (24, 11);

pub(super) struct Joining<'a> {
    pub(super) needs: &'a Requirements,
    pub(super) release: (u32, u32),
    pub(super) records: &'a Records,
    pub(super) partitions: &'a Partitions,
    pub(super) members: BTreeMap<Name, Members>,
    pub(super) file: Option<Declarations>,
}

impl Joining<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let closed = self.needs.kinds.iter().flat_map(|kind| self.closed_to(kind));
        // Behind a gate every further partition is a fault, which `gate.rs` reports.
        let others = self.members.keys().filter(|_| self.needs.burst_partition.is_none());
        closed.chain(others.filter_map(|name| self.shared(name))).collect()
    }

    /// `None` if that cannot be told.
    pub(super) fn joins(&self, kind: &NodeKind, partition: &str) -> Option<bool> {
        let Some(Members { nodes, sets }) = self.members.get(partition) else { return Some(false) };
        if self.needs.power_save {
            let slots = self.needs.burst_partition.as_ref().and_then(|gate| self.members.get(gate));
            let is_slot = |node: &Name| match &*kind.nodes {
                [] => slots.is_some_and(|it| it.nodes.contains(node)),
                named => named.contains(node),
            };
            return Some(nodes.iter().any(is_slot));
        }
        let placeholder =
            format!("{}{}-1", Owner::new(&self.needs.manager).placeholder_prefix(), kind.key);
        if self.records.contains_key(placeholder.as_str()) {
            return Some(nodes.contains(placeholder.as_str()));
        }
        let file = self.file.as_ref();
        if sets.is_empty() {
            let may_be_all =
                self.release < SHOWS_ALL && self.records.keys().all(|name| nodes.contains(name));
            let has_all = || Some(file?.partition(partition)?.items.iter().any(|it| is_all(it)));
            return if may_be_all { has_all() } else { Some(false) };
        }
        let takes_in = |set: &Name| {
            let file = file.filter(|file| file.sets.contains_key(set));
            is_all(set).then_some(true).or(file.map(|it| it.takes_in(set, &kind.hardware.features)))
        };
        let answers: Vec<Option<bool>> = sets.iter().map(takes_in).collect();
        let is_in = answers.contains(&Some(true));
        (is_in || !answers.contains(&None)).then_some(is_in)
    }

    /// Without placeholders, a drone may as well be a node that slurm.conf declares, or have
    /// features that only its own script knows. What is found here may then be no fault.
    fn failure(&self, detail: String) -> Finding {
        match self.needs.most_placeholders {
            0 => Finding::warning(WHAT, detail),
            _ => Finding::failure(WHAT, detail),
        }
    }

    /// The partitions that a machine type is meant for, and cannot join. That is a failure if it
    /// leaves none.
    fn closed_to(&self, kind: &NodeKind) -> Vec<Finding> {
        let name = &kind.name;
        let meant: Vec<&Name> = match &*kind.partitions {
            [] => self.members.keys().collect(),
            named => named.iter().collect(),
        };
        let answers: Vec<Option<bool>> = meant.iter().map(|it| self.joins(kind, it)).collect();
        let joins_none = answers.iter().all(|answer| *answer == Some(false));
        let mut findings = Vec::new();
        if joins_none && kind.partitions.is_empty() {
            findings.push(self.failure(format!("no drone of {name} can join any; {REMEDY}")));
        } else if !joins_none && !answers.contains(&Some(true)) {
            let detail = format!(
                "cannot tell whether drones of {name} join any, as slurm.conf cannot be read where Slurm's commands run"
            );
            findings.push(Finding::warning(WHAT, detail));
        }
        for partition in kind.partitions.iter().filter(|it| self.joins(kind, it) == Some(false)) {
            let detail = match self.members.contains_key(partition) {
                true => format!(
                    "no drone of {name} can join {partition}, whose Nodes take in none of its features; {REMEDY}"
                ),
                false => format!("{name} names {partition}, which the cluster does not have"),
            };
            findings.push(if joins_none {
                self.failure(detail)
            } else {
                Finding::warning(WHAT, detail)
            });
        }
        findings
    }

    /// A partition that holds the cluster's own nodes and takes in drones. That is a failure if one
    /// job can get both, and the configuration means the drones for other partitions.
    fn shared(&self, partition: &Name) -> Option<Finding> {
        // A node without a record is a declared one that is asleep and hidden.
        let is_own = |node: &Name| self.records.get(node).is_none_or(|record| !record.dynamic);
        self.members.get(partition).filter(|members| members.nodes.iter().any(is_own))?;
        let may_span =
            self.partitions.get(partition).and_then(|it| it.max_nodes).is_none_or(|most| most > 1);
        let joining =
            || self.needs.kinds.iter().filter(|it| self.joins(it, partition) == Some(true));
        let stray =
            joining().find(|it| !it.partitions.is_empty() && !it.partitions.contains(partition));
        let Some(NodeKind { name, .. }) = stray else {
            let name = &joining().next().filter(|_| may_span)?.name;
            let detail = format!(
                "{partition} holds own nodes and takes in drones of {name}, so one job may span both; \
                 give the drones a partition of their own"
            );
            return Some(Finding::warning(WHAT, detail));
        };
        let harm = if may_span { "one job may span both" } else { "its jobs will run on them" };
        let detail = format!(
            "{partition} holds own nodes, and takes in drones of {name}, which does not name it, so {harm}; {REMEDY}"
        );
        Some(if may_span { self.failure(detail) } else { Finding::warning(WHAT, detail) })
    }
}
