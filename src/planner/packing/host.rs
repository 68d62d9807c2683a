//! A place for jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{Hardware, JobShape, Name, Names, Node, NodePart, Reservation, Room};

use crate::planner::model::{MachineTypeId, Policy};

/// A node, a part of one, or a machine that will be a node.
#[derive(Debug, Clone)]
pub(crate) struct Host<'a> {
    /// `None` while the machine is no node yet.
    pub(crate) name: Option<&'a Name>,
    pub(crate) machine_type: Option<MachineTypeId>,
    pub(crate) room: Room,
    /// Jobs ran on it before this packing began.
    pub(crate) had_jobs: bool,
    /// One job takes all of it, however small that job is.
    pub(crate) takes_one_job: bool,
    pub(crate) features: &'a [Name],
    /// Empty if the host serves all partitions but `foreign_partitions`.
    pub(crate) partitions: &'a [Name],
    pub(crate) foreign_partitions: Option<Names>,
    /// How long the host will go on taking jobs.
    pub(crate) life: Option<Duration>,
    /// The machine will be taken away, or is kept for another job. So the batch system lets no job
    /// onto it that is longer than this, nor any job without a time limit.
    pub(crate) longest_job: Option<Duration>,
    /// The next reservation that holds the host, and how long a job can run until that begins.
    pub(crate) reservation: Option<(&'a Reservation, Duration)>,
    /// Jobs count on the host even if the scheduler keeps it for another job, or a reservation
    /// names it.
    pub(crate) ignores_plans: bool,
    pub(crate) readiness: Readiness,
}

/// How soon a host can run a job, and at what cost. The soonest and cheapest come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Readiness {
    OwnNode,
    BusyDrone,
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
            machine_type: None,
            room: Room::empty(hardware),
            had_jobs: false,
            takes_one_job: false,
            features: &hardware.features,
            partitions,
            foreign_partitions: None,
            life: None,
            longest_job: None,
            reservation: None,
            ignores_plans: false,
            readiness: Readiness::New,
        }
    }

    /// `None` if the batch system does not give the node's size.
    pub(crate) fn of_node(node: &'a Node) -> Option<Self> {
        Some(Self {
            name: Some(&node.name),
            machine_type: None,
            room: Room::of_node(node)?,
            had_jobs: node.busy,
            takes_one_job: false,
            features: &node.features,
            partitions: &node.partitions,
            foreign_partitions: None,
            life: None,
            longest_job: None,
            reservation: None,
            ignores_plans: false,
            readiness: Readiness::OwnNode,
        })
    }

    /// A machine type as the configuration describes it.
    pub(crate) fn of_type(policy: &'a Policy, id: MachineTypeId) -> Self {
        let machine_type = &policy[id];
        Self {
            machine_type: Some(id),
            life: machine_type.life(),
            longest_job: policy.longest_job(machine_type),
            ..Self::of_hardware(&machine_type.hardware, &machine_type.partitions)
        }
    }

    /// One part of this host's node.
    pub(crate) fn part(&self, part: &NodePart) -> Self {
        let room = Room::plain(part.cores, part.memory_mib, part.gpus);
        Self { room, takes_one_job: part.is_static, ..self.clone() }
    }

    /// A job without a time limit may count on a host that has only a `life`, because the end of
    /// that drains the host and kills nothing.
    pub(super) fn lasts_for(&self, shape: &JobShape) -> bool {
        match shape.shortest_limit() {
            Some(limit) => [self.life, self.longest_job].iter().flatten().all(|&it| limit <= it),
            None => self.longest_job.is_none(),
        }
    }

    /// The reservation that would begin before the job has ended, unless it is one of `open`.
    pub(super) fn reservation_in_the_way(
        &self,
        shape: &JobShape,
        open: Option<&BTreeSet<Name>>,
    ) -> Option<&'a Reservation> {
        let (reservation, until_then) = self.reservation?;
        (shape.outlasts(until_then) && open.is_none_or(|it| !it.contains(&reservation.name)))
            .then_some(reservation)
    }

    pub(crate) fn serves(&self, partition: &Name) -> bool {
        (self.partitions.is_empty() || self.partitions.contains(partition))
            && self.foreign_partitions.as_ref().is_none_or(|foreign| !foreign.contains(partition))
    }

    pub(super) fn serves_a_partition_of(&self, shape: &JobShape) -> bool {
        shape.partitions.is_empty() || shape.partitions.iter().any(|it| self.serves(it))
    }

    /// A job still counts on an idle drone that does not match it. A new drone would be no better,
    /// and so the job must be found stuck there.
    fn is_refused_by_name(&self, shape: &JobShape) -> bool {
        let is_in = |names: &Names| self.name.is_some_and(|it| names.binary_search(it).is_ok());
        is_in(&shape.excluded) || self.readiness < Readiness::IdleDrone && is_in(&shape.mismatched)
    }

    pub(super) fn suits(&self, shape: &JobShape) -> bool {
        // If the jobs there were all its own user's, the job would have started beside them.
        !(shape.exclusive_to_user && self.had_jobs)
            && shape.can_use(&self.room)
            && !self.is_refused_by_name(shape)
            && self.lasts_for(shape)
            && self.serves_a_partition_of(shape)
            && shape.admits(self.features, self.partitions)
    }
}
