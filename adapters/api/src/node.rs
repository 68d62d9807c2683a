//! A node, as the batch system shows it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Generic, Layout, Name, Names};

/// What a node is good for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    /// It takes jobs.
    Available,
    /// It takes no new jobs and still has some.
    Draining,
    /// It takes no new jobs and has none, or it is dead.
    Drained,
    /// It takes no jobs for some other reason.
    #[default]
    NotAvailable,
}

impl fmt::Display for NodeStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Available => "available",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::NotAvailable => "not_available",
        })
    }
}

/// Who drained a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drainer {
    /// This manager.
    Us,
    /// An administrator, a health check or the batch system itself.
    Other,
}

/// Where a node is in the batch system's own power saving.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Power {
    /// The batch system assumes that the node has a machine. A node that is never powered down is
    /// always `On`.
    #[default]
    On,
    /// A machine has been asked for, and has not registered. Jobs may be waiting on the node.
    Waking,
    /// Its machine has been given up, and it gets no jobs.
    Suspending,
    /// The batch system assumes that the node has no machine. Giving it a job wakes it.
    Off,
}

impl Power {
    /// Whether no machine is wanted for the node.
    pub fn is_asleep(self) -> bool {
        matches!(self, Self::Suspending | Self::Off)
    }
}

/// How much of one resource a node has, and how much of it jobs hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Held by jobs.
    pub allocated: u64,
    /// There in all.
    pub total: u64,
}

impl Usage {
    /// Allocated over total, if the node has any of the resource.
    pub fn ratio(self) -> Option<f64> {
        (self.total > 0).then(|| (self.allocated as f64 / self.total as f64).min(1.0))
    }

    /// What is left for new jobs.
    pub fn free(self) -> u64 {
        self.total.saturating_sub(self.allocated)
    }
}

/// A job that has ended, but that its node has not finished cleaning up after.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Completing {
    /// Identifies the job, as its id does. This tells one stuck job from several jobs that complete
    /// one after another.
    pub job: Name,
    /// The node has no job that runs, or that could run again.
    pub is_all_it_has: bool,
}

/// A part of a node that a job cannot reach beyond, such as one of HTCondor's static slots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NodePart {
    /// Its CPUs.
    pub cores: Usage,
    /// Its memory, in MiB.
    pub memory_mib: Usage,
    /// Its GPUs.
    pub gpus: Usage,
    /// It runs one job at a time, however small that is.
    pub is_static: bool,
}

/// What a node keeps for its own system, and gives to no job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Specialised {
    /// CPUs.
    pub cores: u64,
    /// Memory in MiB.
    pub memory_mib: u64,
}

/// What few nodes have. It is kept apart from the [`Node`], as the manager holds every node twice: in
/// the last read, and in the one under way.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extras {
    /// The generic resources other than GPUs, each with the amount that jobs hold. If the node's
    /// GPUs have several types, each type is among them.
    pub generic: Vec<(Generic, u64)>,
    /// The temporary disk, in MiB.
    pub tmp_disk_mib: u64,
    /// The part of the node's CPUs and memory that jobs cannot have.
    pub specialised: Specialised,
    /// The parts that the node is divided into. Empty if a job can use all of it.
    pub parts: Vec<NodePart>,
}

static NO_EXTRAS: Extras = Extras {
    generic: Vec::new(),
    tmp_disk_mib: 0,
    specialised: Specialised { cores: 0, memory_mib: 0 },
    parts: Vec::new(),
};

impl Extras {
    /// The value for [`Node::extras`], which is `None` if there is nothing to keep.
    pub fn if_any(self) -> Option<Box<Self>> {
        (self != NO_EXTRAS).then(|| self.into())
    }
}

/// One node. A value that the batch system did not give is `None`, never zero.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Node {
    /// The name that commands address it by.
    pub name: Name,
    /// What it is good for.
    pub status: NodeStatus,
    /// Whether it holds, or may hold, a job in any state.
    pub busy: bool,
    /// The largest ratio of allocated to total.
    pub allocation: Option<f64>,
    /// The smallest ratio of allocated to total.
    pub utilisation: Option<f64>,
    /// Its state in the batch system's own words.
    pub state: Name,
    /// Why it is drained or down.
    pub reason: Option<Name>,
    /// Where the batch system reaches it.
    pub address: Option<Name>,
    /// Its features.
    pub features: Names,
    /// The partitions that it serves.
    pub partitions: Names,
    /// Its CPUs.
    pub cores: Option<Usage>,
    /// Its memory, in MiB.
    pub memory_mib: Option<Usage>,
    /// Its GPUs.
    pub gpus: Option<Usage>,
    /// The type of its GPUs, if they have one and the same.
    pub gpu_type: Option<Name>,
    /// How its CPUs are arranged.
    #[serde(skip)]
    pub layout: Option<Layout>,
    /// What else decides which jobs fit on it. `None` stands for the default.
    #[serde(skip)]
    pub extras: Option<Box<Extras>>,
    /// Who drained it, if anyone did.
    #[serde(skip)]
    pub drainer: Option<Drainer>,
    /// Who is to bring the node back, if it is down. This is also `Us` if the batch system itself
    /// has set the node down because it had no working machine.
    #[serde(skip)]
    pub downer: Option<Drainer>,
    /// A drain would soon evict a job here. The batch system lets a job run on under a drain only
    /// for a limited time, and that time is almost over.
    #[serde(skip)]
    pub drain_would_evict: bool,
    /// The names by which running jobs refer to the node, where those differ from `name`.
    #[serde(skip)]
    pub daemons: Names,
    /// An ended job that the node is still cleaning up after. That takes only moments, unless the
    /// clean-up is stuck.
    #[serde(skip)]
    pub completing: Option<Box<Completing>>,
    /// It exists only while it is powered up.
    #[serde(skip)]
    pub is_cloud: bool,
    /// Where it is in power saving.
    #[serde(skip)]
    pub power: Power,
    /// It is down and does not answer.
    #[serde(skip)]
    pub dead: bool,
    /// The scheduler keeps it for a job that is about to start.
    #[serde(skip)]
    pub planned: bool,
    /// A reservation holds it, so its record cannot be deleted yet.
    #[serde(skip)]
    pub reserved: bool,
    /// The operator's filters leave it out; only a read of [`Scope::Everything`] has it.
    ///
    /// [`Scope::Everything`]: crate::Scope::Everything
    #[serde(skip)]
    pub filtered_out: bool,
}

impl Node {
    /// Its extras, or the default if it has none.
    pub fn extras(&self) -> &Extras {
        self.extras.as_deref().unwrap_or(&NO_EXTRAS)
    }

    /// Sets allocation and utilisation from the resources that count.
    pub fn set_ratios(&mut self, counted: impl IntoIterator<Item = Usage>) {
        for ratio in counted.into_iter().filter_map(Usage::ratio) {
            self.allocation = Some(self.allocation.map_or(ratio, |largest| largest.max(ratio)));
            self.utilisation = Some(self.utilisation.map_or(ratio, |smallest| smallest.min(ratio)));
        }
    }
}
