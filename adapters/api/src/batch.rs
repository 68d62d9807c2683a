//! The batch system that drones join.

use std::collections::BTreeSet;

use async_trait::async_trait;

use crate::{
    DroneId, Finding, Hardware, JobGroup, Name, Node, Outcome, ReadError, RefusalKind,
    Requirements, Time,
};

const NO_POWER_SAVING: &str = "this batch system has no power saving";

/// Reads a pool in bulk and changes its nodes in batches.
///
/// Each change answers with one outcome for each node, in the order given. The manager trusts
/// none of them before a later read agrees.
#[async_trait]
pub trait BatchSystem: Send + Sync {
    /// The cluster's own name.
    async fn cluster(&self) -> Result<Name, ReadError>;

    /// The nodes and the waiting jobs: whole, or not at all.
    async fn read(&self, scope: Scope) -> Result<Snapshot, ReadError>;

    /// Finds out, without changing anything, whether this user may change nodes.
    async fn check_rights(&self) -> Result<(), ReadError>;

    /// Creates the nodes' records, or corrects the address of those that exist.
    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome>;

    /// Stops new jobs from starting on the nodes. A node without a record counts as done.
    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome>;

    /// Takes back a drain of ours.
    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome>;

    /// Deletes the records of nodes whose machines are gone. Records that the cluster's own
    /// configuration declares are kept, and count as done.
    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome>;

    /// Sets declared nodes that have no machine down, which requeues their jobs, and has them
    /// powered down.
    async fn bench(&self, nodes: &[Removal], _why: &str) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, NO_POWER_SAVING); nodes.len()]
    }

    /// Lets benched nodes be woken again. One that is not out of service counts as done.
    async fn restore(&self, nodes: &[Name]) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, NO_POWER_SAVING); nodes.len()]
    }

    /// Tells it which drones run at a site, which only one that pretends has to know.
    fn notice(&self, _site: &Name, _running: &mut dyn Iterator<Item = &DroneId>) {}

    /// Something has changed, so the next read must come from no cache.
    fn expect_news(&self) {}

    /// The id of the user that its controller runs hooks as, if that is known.
    async fn hook_user(&self) -> Result<Option<u32>, ReadError> {
        Ok(None)
    }

    /// Says how its own configuration meets `requirements`, changing nothing.
    async fn inspect(&self, _requirements: &Requirements) -> Vec<Finding> {
        Vec::new()
    }

    /// Makes the batch system accept jobs for these kinds of machine while it has none of them,
    /// and withdraws what this manager offered before.
    async fn offer(&self, _machine_types: &[Offer]) -> Outcome {
        Outcome::Done(())
    }
}

/// How much of the cluster to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// What the operator's filters leave.
    Configured,
    /// The filtered-out nodes too: only this can show that a node is absent.
    Everything,
}

/// The pool at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snapshot {
    /// When the read began.
    pub began: Time,
    /// No filter has left a node out.
    pub unfiltered: bool,
    /// Nodes that are [`Power::Off`](crate::Power::Off) are left out, whatever the filters.
    pub hides_sleepers: bool,
    /// Nodes come and go by themselves, so there is no record to make or to remove.
    pub keeps_no_records: bool,
    /// Each node once.
    pub nodes: Vec<Node>,
    /// Nodes that are not in `nodes` although jobs run on them.
    pub unlisted_busy: BTreeSet<Name>,
    /// The waiting jobs, highest priority first.
    pub jobs: Vec<JobGroup>,
}

/// A node to be made known to the batch system.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeSpec {
    /// Its name.
    pub name: Name,
    /// Where its daemon will listen.
    pub address: Name,
    /// What it offers.
    pub hardware: Hardware,
    /// The batch system's own configuration declares the node, so its record is never created.
    pub declared: Option<Declared>,
}

/// The machine that a declared node has this time, for the batch system's records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declared {
    /// The site's own id for it.
    pub instance_id: Option<Name>,
    /// The site's own name for its type.
    pub instance_type: Option<Name>,
}

/// A node whose machine is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removal {
    /// Its name.
    pub name: Name,
    /// Jobs died with the machine, and the batch system should requeue them now.
    pub requeue: bool,
    /// Its site took the machine away, some time after this. Jobs that were killed since then
    /// should run again, although they count as failed.
    pub lost_after: Option<Time>,
}

impl Removal {
    /// A node that has lost no job.
    pub fn of(name: Name) -> Self {
        Self { name, requeue: false, lost_after: None }
    }
}

/// A kind of machine that could be started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The machine type's name.
    pub machine_type: Name,
    /// What each machine has.
    pub hardware: Hardware,
    /// How many nodes stand in for it.
    pub placeholders: u32,
}
