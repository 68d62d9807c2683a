//! Waiting jobs, grouped by what they ask for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Constraint, Memory, Name, Names, Time, duration};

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
    /// How long it may run, if it has a limit.
    pub time_limit: Option<Duration>,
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
            time_limit: None,
        }
    }

    /// The least that the whole job takes.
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
        Ok(())
    }
}

/// Why more machines would not start a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Blocked {
    /// Its owner or an administrator holds it.
    Held,
    /// It waits for other jobs.
    Dependency,
    /// Its start time has not come.
    NotDue,
    /// Its array already runs as many tasks as it may.
    ArrayThrottle,
    /// None of its partitions is up.
    PartitionDown,
    /// It must run in a reservation.
    Reservation,
    /// It names its nodes.
    NamedNodes,
    /// A limit or some other cause stops it, in the batch system's words.
    Limit(Name),
    /// This part of its request could not be understood.
    Unreadable(Name),
}

impl fmt::Display for Blocked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(out, "held"),
            Self::Dependency => write!(out, "waits for a dependency"),
            Self::NotDue => write!(out, "not yet due"),
            Self::ArrayThrottle => write!(out, "its array's throttle is reached"),
            Self::PartitionDown => write!(out, "its partition is down"),
            Self::Reservation => write!(out, "tied to a reservation"),
            Self::NamedNodes => write!(out, "tied to named nodes"),
            Self::Limit(words) => write!(out, "stopped by the batch system: {words}"),
            Self::Unreadable(part) => write!(out, "its request is not understood: {part}"),
        }
    }
}

/// Waiting jobs that are alike, and next to each other in the order of priority.
#[derive(Debug, Clone, PartialEq)]
pub struct JobGroup {
    /// What each asks for.
    pub shape: Arc<JobShape>,
    /// How many they are.
    pub count: u64,
    /// The priority of the first job. A higher priority is served first.
    pub priority: i64,
    /// The id of the first.
    pub first_id: Name,
    /// The ids of the other jobs, each with the number of jobs that it stands for. An array's id
    /// stands for many.
    pub later_ids: Vec<(Name, u64)>,
    /// Since when they could have run.
    pub eligible_since: Time,
    /// What stops them, other than a lack of machines.
    pub blocked: Option<Blocked>,
}

impl JobGroup {
    /// Each id in order, with the number of jobs that it stands for.
    pub fn members(&self) -> impl Iterator<Item = (&Name, u64)> {
        let later = self.later_ids.iter().map(|(id, count)| (id, *count));
        let first = self.count - later.clone().map(|(_, count)| count).sum::<u64>();
        [(&self.first_id, first)].into_iter().chain(later)
    }

    /// The id of the job that has `place` others before it.
    pub fn id_at(&self, place: u64) -> &Name {
        let mut passed = 0;
        let found = self.members().find(|(_, count)| {
            passed += count;
            passed > place
        });
        found.map_or(&self.first_id, |(id, _)| id)
    }

    /// Puts jobs in the order in which they are served, and merges neighbours that are alike.
    ///
    /// At equal priority GPU jobs come first, so that CPU jobs cannot starve them of quota.
    /// Otherwise the order given is kept.
    pub fn in_order(mut jobs: Vec<Self>) -> Vec<Self> {
        jobs.sort_by_cached_key(|job| (std::cmp::Reverse(job.priority), !job.shape.needs_gpus()));
        jobs.dedup_by(|next, group| {
            let alike = (next.eligible_since, &next.blocked)
                == (group.eligible_since, &group.blocked)
                && next.shape == group.shape;
            if alike {
                group.count += next.count;
                group.later_ids.extend(next.members().map(|(id, count)| (id.clone(), count)));
            }
            alike
        });
        jobs
    }
}
