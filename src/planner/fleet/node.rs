//! What the last snapshot has shown of a drone's node.

use dronekeeper_api::{Node, Snapshot, Time};

/// Where the last snapshot has a drone's node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Sighting {
    /// There is no snapshot yet, or a filter may hide the node.
    #[default]
    Unknown,
    /// Several nodes claim the drone, or several drones the node.
    Ambiguous,
    /// The node is not listed, but jobs run on it.
    Working,
    /// The node is not listed, and a daemon or a slot that could be this drone's is at work.
    MayBeWorking,
    Absent,
    /// At this index of the snapshot's nodes.
    Present(usize),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct NodeEvidence {
    pub(super) sighting: Sighting,
    /// While the sighting is ambiguous: the indices of the nodes that could be the drone's.
    pub(super) candidates: Box<[usize]>,
    pub(super) shares_slot: bool,
    /// A digest of the job that the drone's `completing` timer is about.
    pub(super) completing_job: Option<u64>,
    pub(super) was_taken_back: bool,
    pub(super) was_closed: bool,
    /// When the first of the jobs ended that have died of the drone's notice, and are not back in the queue.
    pub(super) first_killed: Option<Time>,
}

impl NodeEvidence {
    /// The node was undrained for demand, and no read has shown a job on it since.
    pub(crate) fn was_taken_back(&self) -> bool {
        self.was_taken_back
    }

    /// The drone has been closed at some time since the start.
    pub(crate) fn was_closed(&self) -> bool {
        self.was_closed
    }

    pub(crate) fn has_killed_jobs(&self) -> bool {
        self.first_killed.is_some()
    }

    pub(crate) fn sighting(&self) -> Sighting {
        self.sighting
    }

    /// The nodes that could be the drone's. There are none unless the sighting is ambiguous.
    pub(crate) fn candidates<'a>(
        &'a self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Node> + Clone {
        self.candidates.iter().filter_map(|&index| snapshot.nodes.get(index))
    }

    /// There is just one node, and another drone claims it too.
    pub(crate) fn is_contested(&self) -> bool {
        self.candidates.len() == 1
    }

    /// Another drone's machine fills the same slot.
    pub(crate) fn shares_slot(&self) -> bool {
        self.shares_slot
    }
}
