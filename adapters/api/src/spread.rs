//! Lays one job over several nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{JobShape, Need, Room};

/// Gathers nodes for one job, in the order offered, until they are enough.
#[derive(Debug, Clone)]
pub struct Spread<'a> {
    shape: &'a JobShape,
    /// The nodes gathered so far. The smallest share is on top, and is dropped when there are more
    /// nodes than the job may have.
    shares: BinaryHeap<Reverse<Share>>,
    /// The room of each node that was ever gathered.
    rooms: Vec<Room>,
    tasks: u64,
    gpus: u64,
}

/// The most that one node could take of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    gpus: u64,
    tasks: u64,
    node: Reverse<usize>,
    /// An index into `rooms`.
    room: usize,
}

impl<'a> Spread<'a> {
    /// No nodes yet.
    pub fn new(shape: &'a JobShape) -> Self {
        Self { shape, shares: BinaryHeap::new(), rooms: Vec::new(), tasks: 0, gpus: 0 }
    }

    /// Adds a node, if the job can use it. `node` is the caller's own number for that node.
    pub fn offer(&mut self, node: usize, room: &Room) {
        if !self.shape.can_use(room) {
            return;
        }
        let (tasks, gpus) = self.shape.most_in(room);
        let share = Share { gpus, tasks, node: Reverse(node), room: self.rooms.len() };
        if self.shares.len() >= self.most_nodes() {
            let Some(&Reverse(smallest)) = self.shares.peek().filter(|it| it.0 < share) else {
                return;
            };
            self.shares.pop();
            (self.tasks, self.gpus) = (self.tasks - smallest.tasks, self.gpus - smallest.gpus);
        }
        (self.tasks, self.gpus) = (self.tasks + tasks, self.gpus + gpus);
        self.shares.push(Reverse(share));
        self.rooms.push(room.clone());
    }

    /// How many further nodes like `room` would make the job fit, if any number up to `most` would.
    /// They are taken to come after all nodes so far.
    pub fn lacking(&self, room: &Room, most: u64) -> Option<u64> {
        let (shape, nodes) = (self.shape, self.shares.len() as u64);
        let (tasks, gpus) = shape.can_use(room).then(|| shape.most_in(room))?;
        let to_cover = |wanted: u64, had: u64, each: u64| match wanted.saturating_sub(had) {
            0 => Some(0),
            lacking => (each > 0).then(|| lacking.div_ceil(each)),
        };
        let count = to_cover(shape.tasks.into(), self.tasks, tasks)?
            .max(to_cover(shape.gpus.per_job, self.gpus, gpus)?)
            .max(u64::from(shape.min_nodes).saturating_sub(nodes))
            .max(1);
        let most = most.min(self.most_nodes() as u64);
        if nodes + count <= self.most_nodes() as u64 {
            return (count <= most).then_some(count);
        }
        // The job would lie on too many nodes, so the new ones must take the place of smaller ones.
        let mut spread = self.clone();
        (1..=most).find(|&count| {
            spread.offer(usize::MAX - (most - count) as usize, room);
            spread.is_enough()
        })
    }

    /// The most nodes that the job can lie on.
    pub fn most_nodes(&self) -> usize {
        self.shape.most_nodes() as usize
    }

    /// Whether the job fits on the nodes so far.
    pub fn is_enough(&self) -> bool {
        self.suffice(self.shares.len(), self.tasks, self.gpus)
    }

    fn suffice(&self, nodes: usize, tasks: u64, gpus: u64) -> bool {
        nodes >= self.shape.min_nodes.max(1) as usize
            && tasks >= self.shape.tasks.into()
            && gpus >= self.shape.gpus.per_job
    }

    /// Gives up the smallest nodes while the others are enough. A node that the job does not need
    /// may be the very one that a later job was to have.
    fn drop_spare_nodes(&mut self) {
        while let Some(&Reverse(Share { tasks, gpus, .. })) = self.shares.peek()
            && self.suffice(self.shares.len() - 1, self.tasks - tasks, self.gpus - gpus)
        {
            self.shares.pop();
            (self.tasks, self.gpus) = (self.tasks - tasks, self.gpus - gpus);
        }
    }

    /// [`Self::share_out`], among no more nodes than the job needs.
    pub fn finish(mut self) -> Vec<(usize, Need)> {
        self.drop_spare_nodes();
        self.share_out()
    }

    /// What the job takes from each of the nodes, earlier nodes being filled first.
    pub fn share_out(self) -> Vec<(usize, Need)> {
        let shape = self.shape;
        let mut shares: Vec<Share> = self.shares.into_iter().map(|Reverse(share)| share).collect();
        shares.sort_by_key(|share| share.node.0);
        let (mut tasks_left, mut gpus_left) = (u64::from(shape.tasks), shape.gpus.per_job);
        let (mut nodes_left, mut later_room) = (shares.len() as u64, self.tasks);
        let take = |share: Share| {
            let room = &self.rooms[share.room];
            (nodes_left, later_room) = (nodes_left - 1, later_room - share.tasks);
            // Each later node takes a core and a GPU anyway. So leave it a core's tasks and a GPU.
            let in_core = (shape.threads_used(room) / shape.per_task.cores.max(1)).max(1);
            let for_later = (nodes_left * in_core).min(later_room);
            let tasks = share.tasks.min(tasks_left.saturating_sub(for_later)).max(1);
            let gpus = share.gpus.min(gpus_left.saturating_sub(nodes_left).max(1));
            (tasks_left, gpus_left) =
                (tasks_left.saturating_sub(tasks), gpus_left.saturating_sub(gpus));
            (share.node.0, shape.need_in(room, tasks, gpus))
        };
        shares.into_iter().map(take).collect()
    }
}
