//! What one job asks for.

use std::fmt;
use std::time::Duration;

use crate::{Constraint, Memory, Name, Names, duration};

/// Amounts of the resources that jobs take from a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    /// CPUs.
    pub cores: u64,
    /// Memory in MiB.
    pub memory_mib: u64,
    /// GPUs.
    pub gpus: u64,
}

/// The GPUs that a job wants beyond those of its tasks and nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus {
    /// The type that all its GPUs must have.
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
    /// The most nodes that it accepts.
    pub max_nodes: u32,
    /// The most tasks that may share a node.
    pub max_tasks_per_node: u32,
    /// What the job asks of GPUs beyond the counts in `per_task` and `per_node`.
    pub gpus: Gpus,
    /// It shares no node with other jobs.
    pub exclusive: bool,
    /// It takes all the memory of its nodes.
    pub whole_memory: bool,
    /// The memory in MiB that its nodes must have, where the batch system does not share it out.
    pub min_node_memory_mib: u64,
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
            max_tasks_per_node: u32::MAX,
            gpus: Gpus::default(),
            exclusive: false,
            whole_memory: false,
            min_node_memory_mib: 0,
            constraint: Constraint::None,
            partitions: Names::default(),
            excluded: Names::default(),
            mismatched: Names::default(),
            match_digest: 0,
            time_limit: None,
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
        Need {
            cores: total(self.per_task.cores, self.per_node.cores)
                .max(gpus.saturating_mul(self.gpus.cores_each)),
            memory_mib: total(self.per_task.memory_mib, self.per_node.memory_mib)
                .max(gpus.saturating_mul(self.gpus.memory_mib_each)),
            gpus,
        }
    }

    /// Whether it wants any GPU.
    pub fn needs_gpus(&self) -> bool {
        self.per_task.gpus > 0 || self.per_node.gpus > 0 || self.gpus.per_job > 0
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
        if self.min_nodes > 1 {
            write!(out, ", {} nodes", self.min_nodes)?;
        }
        if self.exclusive {
            write!(out, ", exclusive")?;
        }
        if self.constraint != Constraint::None {
            write!(out, ", features {}", self.constraint)?;
        }
        if let Some(limit) = self.time_limit {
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
