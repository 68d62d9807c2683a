//! The batch system that drones join.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    DroneId, Finding, GateEdit, Hardware, JobGroup, JobRun, Name, Node, Outcome, ReadError,
    RefusalKind, Requirements, Rules, Signal, Time,
};

const NO_POWER_SAVING: &str = "this batch system has no power saving";

/// Reads a pool in bulk and changes its nodes in batches.
///
/// Each change returns one outcome for each node, in the order given. The manager trusts an outcome
/// only once a later read agrees with it.
#[async_trait]
pub trait BatchSystem: Send + Sync {
    /// The cluster's own name.
    async fn cluster(&self) -> Result<Name, ReadError>;

    /// Reads the nodes and the waiting jobs. If all nodes were read but jobs may be missing, the
    /// snapshot says so in [`Snapshot::partial`].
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

    /// Keeps every job that could outlast a node's end off that node. Calling this again for the
    /// same node moves its end.
    ///
    /// In some batch systems only the node's own daemon can turn such jobs away. There, this
    /// refuses each node whose daemon does not do so.
    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        vec![Outcome::Done(()); ends.len()]
    }

    /// Sends `signal` to each job on these nodes whose time limit reaches beyond its node's end.
    async fn signal(&self, ends: &[NodeEnd], _signal: Signal) -> Vec<Outcome> {
        vec![Outcome::Done(()); ends.len()]
    }

    /// Puts each job on these nodes whose time limit reaches beyond its node's end back into the
    /// queue. A job that may not run again is left to run for as long as it can.
    async fn requeue(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        vec![Outcome::Done(()); ends.len()]
    }

    /// Puts the jobs back into the queue that were killed on these nodes since [`Removal::lost_after`],
    /// as [`Self::remove`] does, and leaves the nodes and their other jobs alone.
    async fn requeue_killed(&self, nodes: &[Removal]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }

    /// Admits waiting jobs to the drones, or takes that back, and changes nothing else about them. A
    /// job that no longer waits counts as done.
    async fn edit_gate(&self, edits: &[GateEdit]) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, "this batch system has no gate"); edits.len()]
    }

    /// Puts each text where the owners of its waiting jobs can read it, or takes our earlier text
    /// away. A job whose comment someone else has written is left alone, and counts as done.
    async fn comment(&self, _comments: &[JobComment]) -> Outcome {
        Outcome::refused(RefusalKind::Invalid, "this batch system takes no comments")
    }

    /// Asks that the next read's [`Snapshot::runs`] reach back to `time`, from which on the manager
    /// may have missed some.
    fn recall_runs_since(&self, _time: Time) {}

    /// Restores whatever this manager needs in the batch system and has gone missing. Also deletes
    /// what the manager has left there for drones that have ended.
    async fn tidy(&self, _upkeep: &Upkeep) -> Outcome {
        Outcome::Done(())
    }

    /// The leases on this manager's name that have not run out, by the batch system's own clock.
    ///
    /// `None` if the batch system keeps no leases, either because it lives inside the manager's
    /// process or because the operator has turned them off.
    async fn leases(&self) -> Result<Option<Vec<Lease>>, ReadError> {
        Ok(None)
    }

    /// Makes `holder`'s lease, or extends it, so that it runs out after `term`.
    async fn renew_lease(&self, _holder: &Name, _term: Duration) -> Outcome {
        Outcome::Done(())
    }

    /// Ends `holder`'s lease. A lease that is gone already counts as done.
    async fn end_lease(&self, _holder: &Name) -> Outcome {
        Outcome::Done(())
    }

    /// Takes declared nodes that have no machine out of service: sets them down, which requeues
    /// their jobs, and has the batch system power them down.
    async fn bench(&self, nodes: &[Removal], _why: &str) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, NO_POWER_SAVING); nodes.len()]
    }

    /// Undoes `bench`, so that jobs can wake the nodes again. A node that is in service already
    /// counts as done.
    async fn restore(&self, nodes: &[Name]) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, NO_POWER_SAVING); nodes.len()]
    }

    /// Tells the batch system which drones run at a site. Only the fake batch system needs this, as
    /// no real daemon registers with it.
    fn notice(&self, _site: &Name, _running: &mut dyn Iterator<Item = &DroneId>) {}

    /// Tells the adapter that something has changed, so its next read must not come from a cache.
    fn expect_news(&self) {}

    /// The id of the user as whom the batch system's controller runs hooks, if that is known.
    async fn hook_user(&self) -> Result<Option<u32>, ReadError> {
        Ok(None)
    }

    /// Compares the batch system's own configuration with `requirements`, changing nothing.
    async fn inspect(&self, _requirements: &Requirements) -> Vec<Finding> {
        Vec::new()
    }

    /// Makes the batch system accept jobs for these machine types even while no such machine
    /// exists. Withdraws what this manager offered before.
    async fn offer(&self, _offers: &Offers) -> Outcome {
        Outcome::Done(())
    }
}

/// How much of the cluster to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only the nodes that pass the operator's filters.
    Configured,
    /// The filtered-out nodes too. Only such a read can prove that a node is absent.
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
    /// [`BatchSystem::reserve`] cannot give a node an end of the manager's own choice.
    pub cannot_reserve: bool,
    /// Each node once.
    pub nodes: Vec<Node>,
    /// Nodes, or [`Node::daemons`], that are not in `nodes` although jobs run on them.
    pub unlisted_busy: BTreeSet<Name>,
    /// Nodes that are waking for a job that would be ended, and not requeued, if they were set down.
    pub awaited_without_requeue: BTreeSet<Name>,
    /// The waiting jobs, highest priority first.
    pub jobs: Vec<JobGroup>,
    /// The jobs that have nodes, and those that have ended since the last read. A job that ended
    /// earlier may be among them too.
    pub runs: Vec<JobRun>,
    /// What else decides where and when the waiting jobs can start.
    pub rules: Box<Rules>,
    /// Why jobs may be missing from this read, if they may. A partial snapshot is used only to
    /// protect jobs: nothing is launched or ended because of it.
    pub partial: Option<ReadError>,
    /// What else an operator should look into.
    pub warnings: Vec<String>,
}

/// Why some jobs wait, for their owners.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobComment {
    /// The ids of jobs, or of arrays.
    pub jobs: Vec<Name>,
    /// `None` if the manager has nothing to say of them any more.
    pub text: Option<Name>,
}

/// A record in the batch system which says that a manager of this name is at work there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// The process that holds the lease, as a [plain name](crate::is_plain_name) of at most 128
    /// bytes.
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

/// Declared nodes whose machines have a limited lifetime, counted from each machine's start.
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
    /// The nodes of all the manager's drones.
    pub nodes: BTreeSet<Name>,
    /// The ends of those nodes whose machines will be taken away at a known time.
    pub ends: Vec<NodeEnd>,
    /// The job limits on the manager's declared nodes. No two have the same `longest`.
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
    pub hardware: Arc<Hardware>,
    /// The batch system's own configuration declares the node, so its record is never created.
    pub declared: Option<Declared>,
}

/// The machine that currently fills a declared node, for the batch system's records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declared {
    /// The site's own id for the machine.
    pub instance_id: Option<Name>,
    /// The site's own name for the machine's type.
    pub instance_type: Option<Name>,
}

/// A node whose machine is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removal {
    /// Its name.
    pub name: Name,
    /// Jobs died with the machine, and the batch system should requeue them now.
    pub requeue: bool,
    /// Set if the site took the machine away, which it did at some point after this time. Jobs that
    /// were killed since then should run again, although they count as failed.
    pub lost_after: Option<Time>,
    /// The jobs were sent this since then, which has killed any that had no handler for it.
    pub signal: Option<Signal>,
}

impl Removal {
    /// The removal of a node that has lost no job.
    pub fn of(name: Name) -> Self {
        Self { name, requeue: false, lost_after: None, signal: None }
    }
}

/// All that a manager could start, and what its drones need beside the placeholders.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Offers {
    /// No two have the same [`Offer::key`].
    pub machine_types: Vec<Offer>,
    /// For how many drones in all the batch system must have room.
    pub room_for_drones: u64,
    /// The nodes of the manager's drones, which take up a part of that room already.
    pub drones: BTreeSet<Name>,
}

/// A kind of machine that could be started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The machine type's name.
    pub machine_type: Name,
    /// What each machine has.
    pub hardware: Hardware,
    /// How many placeholder nodes stand in for this machine type in any case.
    pub placeholders: u32,
    /// How many do, if the batch system has room for them.
    pub most_placeholders: u32,
}

impl Offer {
    /// A word for a machine type, from which its placeholders take their names. It holds a digest
    /// of the hardware, so a machine type that has changed gets new placeholders.
    pub fn key(machine_type: &str, hardware: &Hardware) -> Name {
        let fnv1a = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let digest = hardware.slurm_keys().join(" ").bytes().fold(0x811c_9dc5, fnv1a);
        format!("{}-{digest:08x}", machine_type.replace(['.', '_'], "-")).into()
    }
}
