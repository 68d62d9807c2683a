//! Which partitions of the cluster's own nodes a machine type's drones stay out of.
//!
//! This matters for a type that names no `partitions`. Its placeholders show where its drones go,
//! unless a boot script gives those further features, or slurm.conf declares them. So only
//! partitions of the cluster's own nodes are ruled out, and the drones are taken to join any other.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use dronekeeper_api::{Drainer, JobShape, Name, NodeStatus};

use super::PoolView;
use crate::planner::model::{MachineTypeId, PerMachineType, is_set_aside};

/// The partitions with own nodes in which nothing of one machine type has been seen.
#[derive(Default)]
pub(super) struct OwnPartitions {
    /// The type's drones do not join these.
    pub(super) foreign: Vec<Name>,
    /// All nodes of these are down. They may be own nodes that have failed, or drones that slurm.conf
    /// declares and that have never come up. Only a drone can tell.
    pub(super) untried: Vec<Name>,
}

impl OwnPartitions {
    pub(super) fn by_type(pool: &PoolView<'_>) -> PerMachineType<Self> {
        let policy = pool.policy;
        let own = LazyCell::new(|| of_own_nodes(pool));
        let of_type = |id: MachineTypeId| {
            let offered = pool.offered_partitions(id);
            if !policy[id].partitions.is_empty() || offered.is_empty() {
                return Self::default();
            }
            let drones = pool.fleet.entries().filter(|entry| entry.machine_type() == Some(id));
            let mut nodes = drones.filter_map(|entry| entry.node_in(pool.snapshot())).peekable();
            let first = nodes.peek().copied();
            let node = nodes.find(|node| node.busy).or(first);
            let joined = node.map_or(&[][..], |node| &node.partitions);
            let [mut foreign, mut untried]: [Vec<Name>; 2] = own.each_ref().map(|partitions| {
                let unseen = partitions.iter().filter(|it| !offered.contains(it));
                unseen.filter(|it| !joined.contains(it)).map(|&it| it.clone()).collect()
            });
            // A busy drone shows where the type goes. An idle one may be the probe itself, whose job
            // must go on counting on it until it is backed off.
            if node.is_some_and(|node| node.busy) {
                foreign.append(&mut untried);
            }
            Self { foreign, untried }
        };
        policy.machine_types.keys().map(of_type).collect()
    }

    /// Whether the job could reach the type's drones only through an untried partition.
    pub(super) fn are_in_doubt_for(&self, shape: &JobShape) -> bool {
        let is_untried = |it: &Name| self.untried.contains(it);
        shape.partitions.iter().any(is_untried)
            && shape.partitions.iter().all(|it| is_untried(it) || self.foreign.contains(it))
    }
}

/// The partitions that have an own node that is up, and those that have only nodes that are down.
/// One in which an ended drone has left its record is neither.
fn of_own_nodes<'a>(pool: &PoolView<'a>) -> [BTreeSet<&'a Name>; 2] {
    let [mut up, mut down, mut visited] = [const { BTreeSet::new() }; 3];
    for node in pool.own_nodes() {
        let is_up = node.status != NodeStatus::NotAvailable && !node.dead || is_set_aside(node);
        match node.drainer {
            Some(Drainer::Us) => visited.extend(&*node.partitions),
            _ if is_up => up.extend(&*node.partitions),
            _ => down.extend(&*node.partitions),
        }
    }
    [&up - &visited, &(&down - &up) - &visited]
}
