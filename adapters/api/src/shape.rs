//! What one job asks for.

use std::fmt;
use std::time::Duration;

use crate::generic::Count;
use crate::{Constraint, GenericNeed, Memory, Name, Names, duration};

/// Amounts of the resources that jobs take from a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    /// CPUs.
    pub cores: u64,
    /// Memory in MiB.
    pub memory_mib: u64,
    /// GPUs.
    pub gpus: u64,
    /// Generic resources, in the order in which one node lists them. So they have a meaning only
    /// for that node's [`Room`](crate::Room), and are 0 in a [`JobShape`].
    pub generic: [u64; Self::MOST_GENERIC],
}

impl Need {
    /// How many of a node's generic resources are shared out among jobs.
    pub const MOST_GENERIC: usize = 4;

    /// These amounts, and no generic resource.
    pub const fn new(cores: u64, memory_mib: u64, gpus: u64) -> Self {
        Self { cores, memory_mib, gpus, generic: [0; Self::MOST_GENERIC] }
    }
}

/// The smallest part of a node's processors that the batch system gives to a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuUnit {
    /// A core, with all its threads.
    #[default]
    Core,
    /// A socket, with all its cores.
    Socket,
    /// A thread. Other jobs are still kept off the rest of its core.
    Thread,
}

/// How a job's CPUs must lie on the sockets and cores of its nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpus {
    /// What they are rounded up to.
    pub unit: CpuUnit,
    /// The fewest sockets that its nodes must have.
    pub min_sockets: u32,
    /// The fewest cores that their sockets must have.
    pub min_cores_per_socket: u32,
    /// Its nodes must have this many threads in a core, and it uses no more than these.
    pub threads_per_core: Option<u32>,
    /// The most tasks that may share a core.
    pub tasks_per_core: Option<u32>,
    /// The most tasks that may share a socket.
    pub tasks_per_socket: Option<u32>,
    /// More tasks than `tasks_per_socket` may share a socket, if they need no further core.
    pub fills_cores: bool,
    /// How many must be free on each of its nodes, although it takes fewer.
    pub min_free: u64,
    /// It gets no more on a node than the cores that hold this many, unless it could not be placed
    /// otherwise.
    pub most_on_node: Option<u64>,
    /// The memory in MiB that goes with each CPU that it is given, also beyond those it asks for.
    pub memory_mib_each: u64,
}

/// The GPUs that a job wants beyond those of its tasks and nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus {
    /// The type that all its GPUs must have. If it wants several, they are in [`JobShape::generic`].
    pub kind: Option<Name>,
    /// How many the whole job needs, however they lie on its nodes.
    pub per_job: u64,
    /// The CPUs that go with each GPU.
    pub cores_each: u64,
    /// The memory that goes with each GPU, in MiB.
    pub memory_mib_each: u64,
}

/// What one job asks for: equal tasks, which may lie on several nodes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobShape {
    /// How many tasks it has.
    pub tasks: u32,
    /// What each task takes from its node.
    pub per_task: Need,
    /// The least that it takes from each of its nodes, however few tasks lie there.
    pub per_node: Need,
    /// The fewest nodes that it accepts.
    pub min_nodes: u32,
    /// The most nodes that it accepts. If its job-wide GPUs need more nodes than it has tasks, it
    /// gets a task on each.
    pub max_nodes: u32,
    /// How many nodes the scheduler would give it, of those that it knows. It is 0 if that is no more
    /// than `min_nodes`, or is not known. Packing goes by it only once its own count is in doubt.
    pub estimated_nodes: u32,
    /// Why the scheduler is not expected to start it on any nodes. This is a guess, so such a job is
    /// still tried if the scheduler says that it lacks only drones.
    pub doubt: Option<Name>,
    /// The most tasks that may share a node.
    pub max_tasks_per_node: u32,
    /// What the job asks of CPUs beyond the counts in `per_task` and `per_node`.
    pub cpus: Cpus,
    /// What the job asks of GPUs beyond the counts in `per_task` and `per_node`.
    pub gpus: Gpus,
    /// The generic resources that it needs.
    pub generic: Vec<GenericNeed>,
    /// It shares no node with other jobs.
    pub exclusive: bool,
    /// It shares no node with other users' jobs.
    pub exclusive_to_user: bool,
    /// It takes all the memory of its nodes.
    pub whole_memory: bool,
    /// The memory in MiB that its nodes must have, where the batch system does not share it out.
    pub min_node_memory_mib: u64,
    /// The temporary disk in MiB that its nodes must have.
    pub min_tmp_disk_mib: u64,
    /// The features that it needs.
    pub constraint: Constraint,
    /// The partitions that it may run in; empty where the batch system has none.
    pub partitions: Names,
    /// The nodes that it must not run on, sorted.
    pub excluded: Names,
    /// The nodes that do not match the job as they are now, by rules that only the batch system can
    /// evaluate. They are sorted. Unlike `excluded`, the job does not name them, so a new machine
    /// of the same type may not match either.
    pub mismatched: Names,
    /// A digest of what the job brings to those rules, or 0 if there are none. It tells apart jobs
    /// that ask for the same amounts and yet match other machines. Unlike `mismatched`, it does not
    /// change as nodes come and go.
    pub match_digest: u64,
    /// How long it may run, if it has a limit.
    pub time_limit: Option<Duration>,
    /// The least that the batch system may cut that limit to, in order to start the job.
    pub min_time: Option<Duration>,
    /// The licences that it holds while it runs, each with its count.
    pub licences: Vec<(Name, u64)>,
    /// The further components of a heterogeneous job. All start together, and no two share a node.
    pub components: Vec<JobShape>,
}

impl JobShape {
    /// `tasks` tasks that may lie anywhere.
    pub fn of_tasks(tasks: u32, per_task: Need) -> Self {
        Self {
            tasks,
            per_task,
            per_node: Need::default(),
            min_nodes: 1,
            max_nodes: u32::MAX,
            estimated_nodes: 0,
            doubt: None,
            max_tasks_per_node: u32::MAX,
            cpus: Cpus::default(),
            gpus: Gpus::default(),
            generic: Vec::new(),
            exclusive: false,
            exclusive_to_user: false,
            whole_memory: false,
            min_node_memory_mib: 0,
            min_tmp_disk_mib: 0,
            constraint: Constraint::None,
            partitions: Names::default(),
            excluded: Names::default(),
            mismatched: Names::default(),
            match_digest: 0,
            time_limit: None,
            min_time: None,
            licences: Vec::new(),
            components: Vec::new(),
        }
    }

    /// The least that the whole job takes, without its further `components`.
    pub fn total(&self) -> Need {
        let total = |per_task: u64, per_node: u64| {
            let by_task = per_task.saturating_mul(self.tasks.into());
            by_task.max(per_node.saturating_mul(self.min_nodes.into()))
        };
        let gpus = total(self.per_task.gpus, self.per_node.gpus).max(self.gpus.per_job);
        let cores = total(self.per_task.cores, self.per_node.cores)
            .max(gpus.saturating_mul(self.gpus.cores_each));
        let memory_mib = total(self.per_task.memory_mib, self.per_node.memory_mib)
            .max(cores.saturating_mul(self.cpus.memory_mib_each))
            .max(gpus.saturating_mul(self.gpus.memory_mib_each));
        Need::new(cores, memory_mib, gpus)
    }

    /// For how long a node must be free to start the job. It may cost as much as its whole `time_limit`.
    pub fn shortest_limit(&self) -> Option<Duration> {
        self.min_time.or(self.time_limit)
    }

    /// Whether the job needs more time than `span`, even with its shortest limit.
    pub fn outlasts(&self, span: Duration) -> bool {
        self.shortest_limit().is_none_or(|limit| limit > span)
    }

    /// Whether it wants any GPU.
    pub fn needs_gpus(&self) -> bool {
        self.per_task.gpus > 0 || self.per_node.gpus > 0 || self.gpus.per_job > 0
    }
}

/// Each part that the job has set, after a comma.
impl fmt::Display for Cpus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.min_sockets, "socket", "node"),
            (self.min_cores_per_socket, "core", "socket"),
            (self.threads_per_core.unwrap_or(0), "thread", "core"),
            (self.tasks_per_core.unwrap_or(0), "task", "core"),
            (self.tasks_per_socket.unwrap_or(0), "task", "socket"),
        ];
        parts.into_iter().filter(|(count, ..)| *count > 0).try_for_each(|(count, what, within)| {
            write!(out, ", {count} {what}{} per {within}", if count == 1 { "" } else { "s" })
        })
    }
}

impl fmt::Display for JobShape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.total();
        write!(out, "{} core{}", total.cores, if total.cores == 1 { "" } else { "s" })?;
        if self.whole_memory {
            write!(out, ", all memory")?;
        } else if total.memory_mib > 0 {
            write!(out, ", {}", Memory::from_mib(total.memory_mib))?;
        }
        match &self.gpus.kind {
            Some(kind) => write!(out, ", {} {kind} GPU", total.gpus)?,
            None if total.gpus > 0 => write!(out, ", {} GPU", total.gpus)?,
            None => {}
        }
        for GenericNeed { resource, per_node, per_task, per_job } in &self.generic {
            let on_nodes = per_node.saturating_mul(self.min_nodes.into());
            let count = on_nodes.max(per_task.saturating_mul(self.tasks.into())).max(*per_job);
            write!(out, ", {resource}:{}", Count(count))?;
        }
        if self.min_tmp_disk_mib > 0 {
            write!(out, ", {} of temporary disk", Memory::from_mib(self.min_tmp_disk_mib))?;
        }
        if self.min_nodes > 1 {
            write!(out, ", {} nodes", self.min_nodes)?;
        }
        write!(out, "{}", self.cpus)?;
        if self.exclusive {
            write!(out, ", exclusive")?;
        } else if self.exclusive_to_user {
            write!(out, ", exclusive to its user")?;
        }
        if self.constraint != Constraint::None {
            write!(out, ", features {}", self.constraint)?;
        }
        if let Some(limit) = self.shortest_limit() {
            write!(out, ", for {}", duration::display(limit))?;
        }
        if !self.partitions.is_empty() {
            write!(out, ", in {}", self.partitions.join(","))?;
        }
        for (name, count) in &self.licences {
            write!(out, ", licence {name}:{count}")?;
        }
        self.components.iter().try_for_each(|component| write!(out, " : {component}"))
    }
}
