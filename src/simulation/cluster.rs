//! The cluster that a history is replayed on.

use dronekeeper_api::{Hardware, Memory, Name, Names};
use dronekeeper_slurm::setup::{Declarations, NodeGroup};

use crate::planner::Policy;

/// One of the cluster's own nodes, with its partitions.
pub(crate) type OwnNode = (Name, Hardware, Names);

/// More than any job asks for.
const UNCOUNTED_MEMORY_MIB: u64 = 1 << 40;

/// The nodes of a slurm.conf that are there without any drone.
pub(crate) fn own_nodes(conf: &Declarations, policy: &Policy) -> Vec<OwnNode> {
    let is_for_drones = |name: &Name| policy.gate.as_ref().is_some_and(|it| it.partition == *name);
    let is_own =
        |group: &&NodeGroup| !group.is_cloud && !group.partitions.iter().all(is_for_drones);
    let mut nodes = Vec::new();
    for group in conf.groups.iter().filter(is_own) {
        let (mut hardware, partitions) = (group.hardware.clone(), Names::from(&*group.partitions));
        // A node without `RealMemory` has 1 MiB.
        if !conf.shares_out_memory() || hardware.memory.mib() <= 1 {
            hardware.memory = Memory::from_mib(UNCOUNTED_MEMORY_MIB);
        }
        let node = |name: &Name| (name.clone(), hardware.clone(), partitions.clone());
        nodes.extend(group.nodes.iter().filter(|it| !conf.out_of_service.contains(*it)).map(node));
    }
    nodes
}

/// Gives each machine type that names no partitions those in which a slurm.conf would have its nodes. If
/// there are none, the file is not ready for drones yet, and the type serves all.
pub(crate) fn take_partitions(conf: &Declarations, policy: &mut Policy) {
    for machine_type in policy.machine_types.iter_mut().filter(|it| it.partitions.is_empty()) {
        let slot = machine_type.nodes.first();
        let declared =
            conf.groups.iter().find(|it| slot.is_some_and(|slot| it.nodes.contains(slot)));
        machine_type.partitions = match declared {
            Some(group) => group.partitions[..].into(),
            None => conf.partitions_for(&machine_type.hardware.features).into(),
        };
    }
}
