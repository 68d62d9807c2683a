//! What dronekeeper's configuration requires of the batch system's configuration, and the findings
//! of comparing the two.

use std::time::Duration;

use crate::{Hardware, Name, Names, Node};

/// All that the batch system must be set up for.
#[derive(Debug, Clone)]
pub struct Requirements {
    /// The manager's name.
    pub manager: Name,
    /// The batch system declares the nodes and says when to start them.
    pub power_save: bool,
    /// The one partition that drones join, if only admitted jobs may run on them.
    pub burst_partition: Option<Name>,
    /// Some cap or rule goes by the jobs' accounts.
    pub goes_by_accounts: bool,
    /// How often the manager reads.
    pub interval: Duration,
    /// The most drones that there can be at once, if anything limits that.
    pub most_drones: Option<u64>,
    /// How many records stand in for machines not yet started, in any case.
    pub placeholders: u64,
    /// How many it takes for an empty pool to accept every job that it could serve.
    pub most_placeholders: u64,
    /// The machine types.
    pub kinds: Vec<NodeKind>,
}

/// A machine type, as the batch system sees it.
#[derive(Debug, Clone)]
pub struct NodeKind {
    /// `site/type`.
    pub name: Name,
    /// Its [`Offer::key`](crate::Offer::key).
    pub key: Name,
    /// What each machine offers.
    pub hardware: Hardware,
    /// The declared nodes that it claims by name, sorted.
    pub nodes: Names,
    /// The partitions that it serves; empty for all.
    pub partitions: Names,
    /// How long a machine is expected to take from its launch until it joins.
    pub time_to_join: Duration,
    /// The most drones that it can have at once, if anything limits that.
    pub most_drones: Option<u64>,
    /// The longest job that may start on a new machine. Set only if the site ends its machines at a
    /// walltime, and the pool's jobs are not restartable.
    pub longest_job: Option<Duration>,
}

/// One line of `check --connect`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// What was looked at.
    pub what: String,
    /// How it stands.
    pub severity: Severity,
    /// What was seen, and what would be right.
    pub detail: String,
}

/// How much a [`Finding`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// All is well.
    Ok,
    /// It works, but not in every case.
    Warning,
    /// It will not work as configured.
    Failure,
}

impl Finding {
    /// The result of trying something.
    pub fn of(what: &str, result: Result<String, impl ToString>) -> Self {
        match result {
            Ok(detail) => Self::ok(what, detail),
            Err(error) => Self::failure(what, error.to_string()),
        }
    }

    /// Something that is as it should be.
    pub fn ok(what: &str, detail: String) -> Self {
        Self { what: what.to_owned(), severity: Severity::Ok, detail }
    }

    /// Something that deserves a look.
    pub fn warning(what: &str, detail: String) -> Self {
        Self { what: what.to_owned(), severity: Severity::Warning, detail }
    }

    /// Something that must be mended.
    pub fn failure(what: &str, detail: String) -> Self {
        Self { what: what.to_owned(), severity: Severity::Failure, detail }
    }
}

/// Whether a machine type with these `nodes` (sorted) and `partitions` claims the node `name`.
///
/// A type that lists nodes claims just those. Otherwise it claims the cloud nodes of its
/// partitions, and no others, because a partition may hold the cluster's own machines too.
pub fn claims(nodes: &[Name], partitions: &[Name], name: &Name, node: Option<&Node>) -> bool {
    let is_in =
        |node: &Node| partitions.iter().any(|partition| node.partitions.contains(partition));
    match nodes {
        [] => node.is_some_and(|node| node.is_cloud && is_in(node)),
        named => named.binary_search(name).is_ok(),
    }
}
