//! Jobs that packing treats alike.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use dronekeeper_api::{Cpus, Gpus, JobShape, Name, Need};

use super::{Host, Obstacle, Readiness};
use crate::planner::model::MachineTypeId;

/// If one job of a class finds no place, the next is not tried again.
#[derive(Debug, Clone)]
pub(super) struct JobClass {
    pub(super) shape: Arc<JobShape>,
    pub(super) terms: Terms,
}

impl JobClass {
    /// The same amounts on as many nodes as the scheduler would take, without the rules on how they
    /// must lie on nodes, sockets and cores.
    pub(super) fn loosened(&self) -> Self {
        let JobShape { tasks, min_nodes, max_tasks_per_node, per_node, per_task, .. } = *self.shape;
        let Cpus { unit, memory_mib_each, .. } = self.shape.cpus;
        let for_tasks = tasks.div_ceil(max_tasks_per_node.max(1));
        let min_nodes = min_nodes.max(for_tasks).max(self.shape.estimated_nodes);
        let mut shape = JobShape {
            tasks: tasks.max(min_nodes),
            min_nodes,
            max_nodes: u32::MAX,
            max_tasks_per_node: u32::MAX,
            per_node: Need {
                cores: per_node.cores.max(per_task.cores),
                gpus: per_node.gpus.min(1),
                ..per_node
            },
            cpus: Cpus { unit, memory_mib_each, ..Cpus::default() },
            gpus: Gpus { per_job: self.shape.total().gpus, ..self.shape.gpus.clone() },
            ..JobShape::clone(&self.shape)
        };
        if !shape.needs_gpus() && shape.generic.is_empty() {
            make_a_task_of_each_cpu(&mut shape);
        }
        Self { shape: shape.into(), terms: self.terms.clone() }
    }
}

/// A scheduler may count only the CPUs of a job, and not the whole tasks that fit on each node.
fn make_a_task_of_each_cpu(shape: &mut JobShape) {
    let cpus = shape.per_task.cores.max(1);
    shape.tasks = shape.tasks.saturating_mul(cpus.try_into().unwrap_or(u32::MAX));
    shape.per_task.cores /= cpus;
    shape.per_task.memory_mib = shape.per_task.memory_mib.div_ceil(cpus);
}

/// How the hosts that are open to a job differ from those that its shape would fit. For most jobs
/// they do not.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Terms {
    pub(crate) avoids_own_nodes: bool,
    pub(crate) avoids_busy_drones: bool,
    /// A drone of these machine types takes only one of the jobs, unless it is busy already.
    pub(crate) probed: Vec<MachineTypeId>,
    /// On these, the job gets up to twice the nodes that it seems to need.
    pub(crate) with_spare_nodes: Vec<MachineTypeId>,
    /// No host of these machine types is open to the job.
    pub(crate) barred: Vec<(MachineTypeId, Obstacle)>,
    /// Those of the job's partitions in which it has reached a limit, each with that limit's name.
    pub(crate) closed_partitions: Vec<(Name, Name)>,
    /// The reservations that do not keep the job out, if there are any. Many jobs share one set.
    pub(crate) open_reservations: Option<Rc<BTreeSet<Name>>>,
}

impl Terms {
    pub(crate) fn is_closed(&self, partition: &Name) -> bool {
        self.closed_partitions.iter().any(|(closed, _)| closed == partition)
    }

    /// Whether a job on the host would be a probe. One that finds room on a busy drone is none: it
    /// costs nothing, and its start could not be told from that of other jobs.
    pub(crate) fn is_probe_on(&self, host: &Host<'_>) -> bool {
        host.readiness >= Readiness::IdleDrone
            && host.machine_type.is_some_and(|id| self.probed.contains(&id))
    }

    /// Whether a job may be placed on the host now.
    pub(super) fn allow(&self, shape: &JobShape, host: &Host<'_>) -> bool {
        let is_avoided = match host.readiness {
            Readiness::OwnNode => self.avoids_own_nodes,
            Readiness::BusyDrone => self.avoids_busy_drones,
            Readiness::IdleDrone | Readiness::Coming | Readiness::New => false,
        };
        !is_avoided && host.suits(shape) && self.obstacle(shape, host).is_none()
    }

    /// What keeps a job off a host that suits it.
    pub(super) fn obstacle(&self, shape: &JobShape, host: &Host<'_>) -> Option<Obstacle> {
        let closed = &self.closed_partitions;
        if let Some(reservation) =
            host.reservation_in_the_way(shape, self.open_reservations.as_deref())
        {
            Some(Obstacle::reserved(reservation))
        } else if !closed.is_empty()
            && shape.partitions.iter().all(|it| self.is_closed(it) || !host.serves(it))
        {
            let (_, limit) = closed.iter().find(|(partition, _)| host.serves(partition))?;
            Some(Obstacle::Allowance(limit.clone()))
        } else {
            let bar = self.barred.iter().find(|(barred, _)| Some(*barred) == host.machine_type);
            let is_busy = host.readiness == Readiness::BusyDrone;
            bar.map(|(_, it)| it.clone()).filter(|it| !(is_busy && it.awaits_a_probe()))
        }
    }
}
