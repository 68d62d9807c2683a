//! The arithmetic of putting jobs on nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{Hardware, JobShape, Name, Need};

impl Need {
    /// How many times `self` goes into `room`.
    fn times_in(self, room: Self) -> u64 {
        let times = |need: u64, room: u64| room.checked_div(need).unwrap_or(u64::MAX);
        times(self.cores, room.cores)
            .min(times(self.memory_mib, room.memory_mib))
            .min(times(self.gpus, room.gpus))
    }

    /// Whether `room` has at least as much of everything.
    pub fn is_within(self, room: Self) -> bool {
        self.cores <= room.cores && self.memory_mib <= room.memory_mib && self.gpus <= room.gpus
    }

    /// `self`, `factor` times over.
    pub fn times(self, factor: u64) -> Self {
        self.zip(self, |amount, _| amount.saturating_mul(factor))
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cores: combine(self.cores, other.cores),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            gpus: combine(self.gpus, other.gpus),
        }
    }
}

/// A node's resources, and what is left of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    /// All that the node has.
    pub total: Need,
    /// What no job holds.
    pub free: Need,
}

impl Room {
    /// A machine without jobs.
    pub fn empty(hardware: &Hardware) -> Self {
        let (cores, gpus) = (hardware.cores.into(), hardware.gpus.into());
        let total = Need { cores, memory_mib: hardware.memory.mib(), gpus };
        Self { total, free: total }
    }

    /// Whether `need` is free.
    pub fn holds(&self, need: Need) -> bool {
        need.is_within(self.free)
    }

    /// Gives `need` to a job.
    pub fn take(&mut self, need: Need) {
        self.free = self.free.zip(need, u64::saturating_sub);
    }

    /// Gets `need` back from a job.
    pub fn give_back(&mut self, need: Need) {
        self.free = self.free.zip(need, u64::saturating_add);
    }
}

impl JobShape {
    /// Whether the job may use a node with these features, partitions and GPU type. A node with
    /// empty `partitions` serves all partitions.
    pub fn admits(&self, features: &[Name], partitions: &[Name], gpu_type: Option<&Name>) -> bool {
        let shares_partition = partitions.is_empty()
            || self.partitions.is_empty()
            || self.partitions.iter().any(|partition| partitions.contains(partition));
        shares_partition
            && self.gpus.kind.as_ref().is_none_or(|kind| gpu_type == Some(kind))
            && self.constraint.admits(features)
    }

    /// Whether the job must lie on one node.
    pub fn is_single_node(&self) -> bool {
        self.min_nodes <= 1 && (self.max_nodes == 1 || self.tasks == 1)
    }

    /// How many such jobs fit whole into `room`, and what each takes.
    pub fn jobs_in(&self, room: &Room) -> (u64, Need) {
        let need = self.need_in(room, self.tasks.into(), self.gpus.per_job);
        let allowed = self.tasks <= self.max_tasks_per_node && self.may_enter(room);
        (if allowed { need.times_in(room.free) } else { 0 }, need)
    }

    /// Whether any part of the job fits into `room`.
    pub fn can_use(&self, room: &Room) -> bool {
        room.free.cores > 0
            && self.may_enter(room)
            && room.holds(self.need_in(room, 1, self.gpus.per_job.min(1)))
    }

    /// The least that the job takes from any node that it runs on.
    pub fn least_need(&self) -> Need {
        let (tasks, gpus) = if self.is_single_node() {
            (self.tasks, self.gpus.per_job)
        } else {
            (1, self.gpus.per_job.min(1))
        };
        self.need_in(&Room::empty(&Hardware::default()), tasks.into(), gpus)
    }

    fn may_enter(&self, room: &Room) -> bool {
        room.total.memory_mib >= self.min_node_memory_mib
            && (!self.exclusive || room.free == room.total)
    }

    /// What the job takes from a node that gets `tasks` of its tasks and `gpus` of its job-wide
    /// GPUs.
    fn need_in(&self, room: &Room, tasks: u64, gpus: u64) -> Need {
        let need = self.per_task.times(tasks).zip(self.per_node, u64::max);
        let mut need = need.zip(self.with_each_gpu().times(need.gpus.max(gpus)), u64::max);
        if self.exclusive {
            need = need.zip(room.total, u64::max);
        } else if self.whole_memory {
            need.memory_mib = need.memory_mib.max(room.total.memory_mib);
        }
        Need { cores: need.cores.max(1), ..need }
    }

    fn with_each_gpu(&self) -> Need {
        Need { cores: self.gpus.cores_each, memory_mib: self.gpus.memory_mib_each, gpus: 1 }
    }
}

/// Gathers nodes for one job, in the order offered, until they are enough.
#[derive(Debug, Clone)]
pub struct Spread<'a> {
    shape: &'a JobShape,
    /// The nodes gathered so far. The smallest share is on top, and is dropped when there are more
    /// nodes than the job may have.
    shares: BinaryHeap<Reverse<Share>>,
    tasks: u64,
    gpus: u64,
}

/// The most that one node could take of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    gpus: u64,
    tasks: u64,
    node: Reverse<usize>,
    total: Need,
}

impl<'a> Spread<'a> {
    /// No nodes yet.
    pub fn new(shape: &'a JobShape) -> Self {
        Self { shape, shares: BinaryHeap::new(), tasks: 0, gpus: 0 }
    }

    /// Adds a node, if the job can use it. `node` is the caller's own number for that node.
    pub fn offer(&mut self, node: usize, room: &Room) {
        let shape = self.shape;
        if !shape.can_use(room) {
            return;
        }
        let with_gpus = shape.with_each_gpu().times(shape.per_task.gpus);
        let tasks = shape.per_task.zip(with_gpus, u64::max).times_in(room.free);
        let share = Share {
            gpus: shape.with_each_gpu().times_in(room.free).min(shape.gpus.per_job),
            tasks: tasks.min(shape.max_tasks_per_node.min(shape.tasks).into()),
            node: Reverse(node),
            total: room.total,
        };
        (self.tasks, self.gpus) = (self.tasks + share.tasks, self.gpus + share.gpus);
        self.shares.push(Reverse(share));
        if self.shares.len() > self.most_nodes()
            && let Some(Reverse(smallest)) = self.shares.pop()
        {
            (self.tasks, self.gpus) = (self.tasks - smallest.tasks, self.gpus - smallest.gpus);
        }
    }

    /// The most nodes that the job can lie on.
    pub fn most_nodes(&self) -> usize {
        self.shape.max_nodes.min(self.shape.tasks) as usize
    }

    /// Whether the job fits on the nodes so far.
    pub fn is_enough(&self) -> bool {
        self.shares.len() >= self.shape.min_nodes as usize
            && self.tasks >= self.shape.tasks.into()
            && self.gpus >= self.shape.gpus.per_job
    }

    /// What the job takes from each of its nodes, earlier nodes being filled first.
    pub fn finish(self) -> Vec<(usize, Need)> {
        let shape = self.shape;
        let mut shares: Vec<Share> = self.shares.into_iter().map(|Reverse(share)| share).collect();
        shares.sort_by_key(|share| share.node.0);
        let (mut tasks_left, mut gpus_left) = (u64::from(shape.tasks), shape.gpus.per_job);
        let mut nodes_left = shares.len() as u64;
        let take = |share: Share| {
            nodes_left -= 1;
            // Leave at least one task and one GPU for each later node.
            let tasks = share.tasks.min(tasks_left.saturating_sub(nodes_left)).max(1);
            let gpus = share.gpus.min(gpus_left.saturating_sub(nodes_left).max(1));
            (tasks_left, gpus_left) =
                (tasks_left.saturating_sub(tasks), gpus_left.saturating_sub(gpus));
            let room = Room { total: share.total, free: share.total };
            (share.node.0, shape.need_in(&room, tasks, gpus))
        };
        shares.into_iter().map(take).collect()
    }
}
