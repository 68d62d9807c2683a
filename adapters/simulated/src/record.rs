//! A node as the controller knows it.

use dronekeeper_api::{
    Completing, Drainer, Hardware, JobEnd, JobRun, JobShape, Name, Names, Need, Node, NodeStatus,
    Room, Time, Usage,
};

use crate::Period;
use crate::power::Slot;

/// How a node has been used, and is to be.
#[derive(Debug, Clone, Copy)]
pub struct NodeUse {
    /// Since when it has had no job. `None` while it has one.
    pub idle_since: Option<Time>,
    /// Whether any job has ever started on it.
    pub has_had_job: bool,
    /// When the first job that it is kept for is expected to start.
    pub due: Option<Time>,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) name: Name,
    pub(crate) serial: u64,
    pub(crate) hardware: Hardware,
    pub(crate) room: Room,
    pub(crate) partitions: Names,
    pub(crate) drainer: Option<Drainer>,
    pub(crate) answers: bool,
    pub(crate) down: bool,
    pub(crate) slot: Option<Slot>,
    /// The start of the node's reservation. No job starts that could run beyond this time.
    pub(crate) cut_off: Option<Time>,
    /// An epilog hangs on the node.
    pub(crate) is_completing: bool,
    /// When the waiting jobs that it is kept for are expected to run.
    pub(crate) planned: Vec<Period>,
    /// The jobs that run on it, and those that have ended and are not forgotten yet.
    pub(crate) runs: Vec<JobRun>,
    /// When it will be set down, as its daemon has fallen silent.
    pub(crate) silence_ends: Option<Time>,
    /// It is one of the cluster's own, and has no drone.
    pub(crate) is_own: bool,
    /// Set while reads leave it out: whether the last one showed it busy.
    pub(crate) set_aside_busy: Option<bool>,
    /// When it registered, or a job last left it.
    last_left: Time,
    has_had_job: bool,
}

impl Record {
    pub(crate) fn new(
        name: Name,
        serial: u64,
        hardware: Hardware,
        partitions: Names,
        now: Time,
    ) -> Self {
        Self {
            name,
            serial,
            room: Room::empty(&hardware),
            hardware,
            partitions,
            drainer: None,
            answers: true,
            down: false,
            slot: None,
            cut_off: None,
            is_completing: false,
            planned: Vec::new(),
            runs: Vec::new(),
            silence_ends: None,
            is_own: false,
            set_aside_busy: None,
            last_left: now,
            has_had_job: false,
        }
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.answers && self.drainer.is_none() && !self.is_completing
    }

    /// Whether the node has the job's features and is in one of its partitions.
    pub(crate) fn suits(&self, shape: &JobShape) -> bool {
        shape.admits(&self.hardware.features, &self.partitions)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.room.free != self.room.total
    }

    pub(crate) fn take(&mut self, run: JobRun, need: Need) {
        self.room.take(need);
        self.runs.push(run);
        self.has_had_job = true;
    }

    pub(crate) fn give_back(&mut self, job: &Name, need: Need, now: Time) {
        self.room.give_back(need);
        self.last_left = now;
        if let Some(run) = self.runs.iter_mut().rfind(|run| run.job == *job) {
            run.end = JobEnd::Ended(now);
        }
    }

    pub(crate) fn forget_jobs_ended_before(&mut self, time: Time) {
        self.runs.retain(|run| run.end >= JobEnd::Ended(time));
    }

    pub(crate) fn usage(&self) -> NodeUse {
        NodeUse {
            idle_since: (!self.is_busy()).then_some(self.last_left),
            has_had_job: self.has_had_job,
            due: self.planned.iter().map(|period| period.start).min(),
        }
    }

    pub(crate) fn as_node(&self, reserved: bool, shows_plans: bool) -> Node {
        let (name, Room { total, free, .. }) = (&self.name, &self.room);
        let usage = |total: u64, free: u64| Usage { allocated: total - free, total };
        let usages = [
            usage(total.cores, free.cores),
            usage(total.memory_mib, free.memory_mib),
            usage(total.gpus, free.gpus),
        ];
        let busy = self.is_busy() || self.is_completing;
        // Slurm does not mark a node whose cores are all taken.
        let planned =
            shows_plans && !self.planned.is_empty() && self.takes_jobs() && free.cores > 0;
        let (status, state) = match (self.drainer, busy) {
            _ if self.down => (NodeStatus::Drained, "down"),
            (Some(_), true) => (NodeStatus::Draining, "draining"),
            (Some(_), false) => (NodeStatus::Drained, "drained"),
            (None, true) => (NodeStatus::Available, "allocated"),
            (None, false) if reserved => (NodeStatus::NotAvailable, "reserved"),
            (None, false) if planned => (NodeStatus::Available, "planned"),
            (None, false) => (NodeStatus::Available, "idle"),
        };
        let mut node = Node {
            name: name.clone(),
            status,
            busy,
            completing: (self.is_completing)
                .then(|| Completing { job: name.clone(), is_all_it_has: !self.is_busy() }.into()),
            state: Name::new_static(state),
            features: self.hardware.features.clone(),
            partitions: self.partitions.clone(),
            cores: Some(usages[0]),
            memory_mib: Some(usages[1]),
            gpus: Some(usages[2]),
            gpu_type: self.hardware.gpu_type.clone(),
            drainer: self.drainer,
            dead: self.down,
            planned,
            reserved,
            ..Node::default()
        };
        // Count memory only if some is allocated. Otherwise jobs that do not say how much memory
        // they need would make the node look unused.
        let memory = Some(usages[1]).filter(|memory| memory.allocated > 0);
        node.set_ratios([Some(usages[0]), memory, Some(usages[2])].into_iter().flatten());
        self.slot.iter().for_each(|slot| slot.show_in(&mut node));
        node
    }
}
