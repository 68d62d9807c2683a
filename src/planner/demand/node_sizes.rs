//! What the nodes of a machine type really offer, where that is less than the type declares.
//!
//! A node that registers by itself states its own size. Going by the declared one, a job that needs
//! the difference would get drone after drone of that type, and run on none.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Name, Need, Node, Room, Time, Usage};
use serde::{Deserialize, Serialize};

use super::PoolView;
use crate::planner::model::tunables::{
    NODE_SIZE_MEMORY, ONE_NODE_SIZE_MEMORY, READS_TO_BELIEVE_SIZE,
};
use crate::planner::model::{MachineTypeId, MachineTypeKey, PerMachineType, Policy};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeSizes(BTreeMap<MachineTypeKey, Size>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) cores: u64,
    pub(crate) memory_mib: u64,
    pub(crate) gpus: u64,
    /// That of the drones that were seen.
    spec_hash: Name,
    /// Unless a node shows the size again, it is forgotten then, as the image may have been mended.
    until: Time,
    /// The drone that has shown the size, as long as no other has. It may be one faulty machine.
    only_drone: Option<DroneId>,
    /// That drone has been gone for a while, so the next is given its chance.
    is_in_doubt: bool,
}

impl Size {
    pub(super) fn cap(&self, room: &mut Room) {
        let total = &mut room.total;
        (total.cores, total.memory_mib, total.gpus) = (self.cores, self.memory_mib, self.gpus);
        room.free = room.total;
    }
}

impl NodeSizes {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, id: MachineTypeId, policy: &Policy) -> Option<&Size> {
        self.last_seen(id, policy).filter(|size| !size.is_in_doubt)
    }

    fn last_seen(&self, id: MachineTypeId, policy: &Policy) -> Option<&Size> {
        self.0.get(&policy.key_of(id)).filter(|size| size.spec_hash == policy[id].spec_hash)
    }

    /// Goes by the largest node of each type, so that one faulty machine does not speak for the rest.
    pub(super) fn review(&mut self, pool: &PoolView<'_>) {
        let (policy, now) = (pool.policy, pool.clock.now);
        let mut seen: PerMachineType<Option<Seen<'_>>> =
            policy.machine_types.iter().map(|_| None).collect();
        for (entry, node) in pool.supply().serving() {
            let drone = entry.drone();
            let is_current =
                |&id: &MachineTypeId| drone.spec_hash.as_ref() == Some(&policy[id].spec_hash);
            let Some(id) = entry.machine_type().filter(is_current) else { continue };
            let first = Seen { largest: [0; 3], is_certain: false, only_drone: Some(&drone.id) };
            let Seen { largest, is_certain, only_drone } = seen[id].get_or_insert(first);
            for (largest, total) in largest.iter_mut().zip(totals(node)) {
                *largest = total.max(*largest);
            }
            // A node that is divided into slots can seem smaller while those come and go.
            let settling = policy.interval * READS_TO_BELIEVE_SIZE;
            *is_certain |= drone.idle_since.is_some_and(|since| now >= since + settling);
            only_drone.take_if(|first| **first != drone.id);
        }
        self.0.retain(|_, size| now < size.until && size.until <= now + NODE_SIZE_MEMORY);
        for size in self.0.values_mut().filter(|size| size.only_drone.is_some()) {
            size.is_in_doubt = size.until + ONE_NODE_SIZE_MEMORY < now + NODE_SIZE_MEMORY;
        }
        for (id, seen) in seen.iter_enumerated() {
            seen.iter().for_each(|seen| self.note(id, seen, policy, now));
        }
    }

    fn note(&mut self, id: MachineTypeId, seen: &Seen<'_>, policy: &Policy, now: Time) {
        let Need { cores, memory_mib, gpus, .. } = Room::empty(&policy[id].hardware).total;
        let declared = [cores, memory_mib, gpus];
        let offered @ [cores, memory_mib, gpus] =
            [0, 1, 2].map(|at| seen.largest[at].min(declared[at]));
        if offered == declared {
            self.0.remove(&policy.key_of(id));
        } else if seen.is_certain {
            let last = self.last_seen(id, policy);
            let is_same =
                |drone: &&DroneId| last.is_none_or(|it| it.only_drone.as_ref() == Some(drone));
            // The time is renewed only now and then, as each change is a write to the registry.
            let until = now + NODE_SIZE_MEMORY;
            let recent =
                last.map(|it| it.until).filter(|&it| it + ONE_NODE_SIZE_MEMORY / 2 > until);
            let size = Size {
                cores,
                memory_mib,
                gpus,
                spec_hash: policy[id].spec_hash.clone(),
                until: recent.unwrap_or(until),
                only_drone: seen.only_drone.filter(is_same).cloned(),
                is_in_doubt: false,
            };
            self.0.insert(policy.key_of(id), size);
        }
    }
}

/// What one snapshot shows of the nodes of one machine type.
struct Seen<'a> {
    /// The most CPUs, memory and GPUs that any has.
    largest: [u64; 3],
    is_certain: bool,
    only_drone: Option<&'a DroneId>,
}

/// What the batch system does not give counts as enough.
fn totals(node: &Node) -> [u64; 3] {
    let total = |usage: Option<Usage>| usage.map_or(u64::MAX, |usage| usage.total);
    [node.cores, node.memory_mib, node.gpus].map(total)
}
