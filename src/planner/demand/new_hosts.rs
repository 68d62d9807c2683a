//! What a new drone of each machine type would be: the configuration, corrected by what the batch
//! system has shown.

use dronekeeper_api::Reservation;

use super::PoolView;
use super::node_sizes::NodeSizes;
use super::own_partitions::OwnPartitions;
use crate::planner::model::{MachineTypeId, PerMachineType};
use crate::planner::packing::{Host, NewHosts};

pub(super) fn of<'a>(
    pool: &PoolView<'a>,
    sizes: &NodeSizes,
    own_partitions: &PerMachineType<OwnPartitions>,
) -> NewHosts<'a> {
    let policy = pool.policy;
    let host_of = |id: MachineTypeId| {
        let (machine_type, mut host) = (&policy[id], Host::of_type(policy, id));
        sizes.of(id, policy).iter().for_each(|size| size.cap(&mut host.room));
        let foreign = &own_partitions[id].foreign;
        host.foreign_partitions = (!foreign.is_empty()).then(|| foreign[..].into());

        let offered = pool.offered_partitions(id);
        let joins =
            if machine_type.partitions.is_empty() { offered } else { &machine_type.partitions };
        let takes_it_in = |reservation: &&Reservation| {
            let partitions = reservation.new_nodes.as_ref();
            partitions.is_some_and(|all| all.is_empty() || all.iter().any(|it| joins.contains(it)))
        };
        let next = pool.reservations().filter(takes_it_in).min_by_key(|it| it.start);
        let joined = pool.clock.now + machine_type.boot_time;
        host.reservation = next.map(|reservation| (reservation, reservation.start.since(joined)));
        host
    };
    NewHosts { policy, by_type: policy.machine_types.keys().map(host_of).collect() }
}
