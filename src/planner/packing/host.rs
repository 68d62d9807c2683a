//! A place for jobs.

use std::time::Duration;

use dronekeeper_api::{Hardware, JobShape, Name, Need, Node, Room, Usage};

use crate::planner::model::{MachineTypeId, Policy};

/// A node, or a machine that will be one.
#[derive(Debug, Clone)]
pub(crate) struct Host<'a> {
    /// `None` while the machine is no node yet.
    pub(crate) name: Option<&'a Name>,
    pub(crate) room: Room,
    pub(crate) features: &'a [Name],
    /// Empty if the host serves all partitions.
    pub(crate) partitions: &'a [Name],
    pub(crate) gpu_type: Option<&'a Name>,
    /// How long the host will go on taking jobs.
    pub(crate) life: Option<Duration>,
    /// The machine will be taken away, so the batch system lets no job onto it that is longer than
    /// this, nor any job without a time limit.
    pub(crate) longest_job: Option<Duration>,
    pub(crate) readiness: Readiness,
}

/// How soon a host can run a job, soonest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Ready,
    /// Ready, and paid for with nothing to do.
    IdleDrone,
    /// A drone that is on its way.
    Coming,
    /// A machine that this packing proposes.
    New,
}

impl<'a> Host<'a> {
    pub(crate) fn of_hardware(hardware: &'a Hardware, partitions: &'a [Name]) -> Self {
        Self {
            name: None,
            room: Room::empty(hardware),
            features: &hardware.features,
            partitions,
            gpu_type: hardware.gpu_type.as_ref(),
            life: None,
            longest_job: None,
            readiness: Readiness::New,
        }
    }

    /// `None` if the batch system does not give the node's size.
    pub(crate) fn of_node(node: &'a Node) -> Option<Self> {
        let (cores, memory, gpus) = (node.cores?, node.memory_mib?, node.gpus.unwrap_or_default());
        let need = |of: fn(Usage) -> u64| Need {
            cores: of(cores),
            memory_mib: of(memory),
            gpus: of(gpus),
        };
        Some(Self {
            name: Some(&node.name),
            room: Room { total: need(|usage| usage.total), free: need(Usage::free) },
            features: &node.features,
            partitions: &node.partitions,
            gpu_type: node.gpu_type.as_ref(),
            life: None,
            longest_job: None,
            readiness: Readiness::Ready,
        })
    }

    pub(super) fn of_type(policy: &'a Policy, machine_type: MachineTypeId) -> Self {
        let machine_type = &policy[machine_type];
        Self {
            life: machine_type.life(),
            longest_job: policy.longest_job(machine_type),
            ..Self::of_hardware(&machine_type.hardware, &machine_type.partitions)
        }
    }

    /// A job without a time limit may count on a host that has only a `life`, because the end of
    /// that drains the host and kills nothing.
    pub(super) fn lasts_for(&self, shape: &JobShape) -> bool {
        match shape.time_limit {
            Some(limit) => [self.life, self.longest_job].iter().flatten().all(|&it| limit <= it),
            None => self.longest_job.is_none(),
        }
    }

    pub(super) fn suits(&self, shape: &JobShape) -> bool {
        shape.can_use(&self.room)
            && self.name.is_none_or(|name| shape.excluded.binary_search(name).is_err())
            && self.lasts_for(shape)
            && shape.admits(self.features, self.partitions, self.gpu_type)
    }
}
