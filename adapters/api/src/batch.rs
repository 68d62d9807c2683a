//! The batch system that drones join.

use std::collections::BTreeSet;
use std::time::Duration;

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

    /// The nodes and the waiting jobs. If only the nodes can be had whole, the snapshot says so in
    /// [`Snapshot::partial`].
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

    /// Keeps every job that could outlast a node's end off that node. A repeat moves the end.
    ///
    /// Where a node's own daemon must turn such jobs away, this refuses one that does not.
    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        vec![Outcome::Done(()); ends.len()]
    }

    /// Puts back what this manager needs in the batch system and has gone missing, and deletes
    /// what it has left there for drones that have ended.
    async fn tidy(&self, _upkeep: &Upkeep) -> Outcome {
        Outcome::Done(())
    }

    /// The leases on this manager's name that have not run out, by the batch system's own clock.
    /// `None` if it keeps none: it lives inside the manager's process, or the operator says so.
    async fn leases(&self) -> Result<Option<Vec<Lease>>, ReadError> {
        Ok(None)
    }

    /// Makes `holder`'s lease, or extends it, so that it runs out after `term`.
    async fn renew_lease(&self, _holder: &Name, _term: Duration) -> Outcome {
        Outcome::Done(())
    }

    /// Ends `holder`'s lease. One that is gone already counts as done.
    async fn end_lease(&self, _holder: &Name) -> Outcome {
        Outcome::Done(())
    }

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
    /// Nodes, or [`Node::daemons`], that are not in `nodes` although jobs run on them.
    pub unlisted_busy: BTreeSet<Name>,
    /// Nodes that are waking for a job that would be ended, and not requeued, if they were set down.
    pub awaited_without_requeue: BTreeSet<Name>,
    /// The waiting jobs, highest priority first.
    pub jobs: Vec<JobGroup>,
    /// Why jobs may be missing from this read. It then serves only to protect jobs: nothing is
    /// launched or ended on its account.
    pub partial: Option<ReadError>,
    /// What else an operator should look into.
    pub warnings: Vec<String>,
}

/// A manager's word, kept in the batch system, that it is at work there under its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// Which process it is, as a [plain name](crate::is_plain_name) of at most 128 bytes.
    pub holder: Name,
    /// Any text that changes with each renewal, such as the time at which the lease runs out.
    pub revision: Name,
}

/// A node whose machine will be taken away at a known time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeEnd {
    /// Its name.
    pub name: Name,
    /// When all its jobs must have ended.
    pub at: Time,
}

/// Declared nodes whose machines last only for so long, whenever they are started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobLimit {
    /// Their names, sorted.
    pub nodes: Vec<Name>,
    /// The longest job that may wake one of them.
    pub longest: Duration,
}

/// All that a manager should have in the batch system.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Upkeep {
    /// The nodes of all its drones.
    pub nodes: BTreeSet<Name>,
    /// The ends of those that have one.
    pub ends: Vec<NodeEnd>,
    /// The limits on its declared nodes, each with another `longest`.
    pub limits: Vec<JobLimit>,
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
