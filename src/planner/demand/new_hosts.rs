//! What a new drone of each machine type would be: the configuration, corrected by what the batch
//! system has shown.

use std::collections::BTreeSet;

use dronekeeper_api::{Drainer, Name, Names, NodeStatus, Offer, Reservation};

use super::PoolView;
use super::node_sizes::NodeSizes;
use crate::planner::model::{MachineTypeId, is_set_aside};
use crate::planner::packing::{Host, NewHosts};

pub(super) fn of<'a>(pool: &PoolView<'a>, sizes: &NodeSizes) -> NewHosts<'a> {
    let (policy, rules) = (pool.policy, &pool.snapshot().rules);
    let mut own_partitions = None;
    let host_of = |id: MachineTypeId| {
        let (machine_type, mut host) = (&policy[id], Host::of_type(policy, id));
        sizes.of(id, policy).iter().for_each(|size| size.cap(&mut host.room));

        let key = Offer::key(&machine_type.name, &machine_type.hardware);
        let offered = rules.offered_partitions.get(&key).map_or(&[][..], |it| it);
        let joins =
            if machine_type.partitions.is_empty() { offered } else { &machine_type.partitions };
        if machine_type.partitions.is_empty() && !offered.is_empty() {
            let own = own_partitions.get_or_insert_with(|| partitions_of_own_nodes(pool));
            host.foreign_partitions = foreign_partitions(own, offered, id, pool);
        }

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

/// The partitions that the cluster's own nodes serve, and that no ended drone has left a record in.
fn partitions_of_own_nodes<'a>(pool: &PoolView<'a>) -> BTreeSet<&'a Name> {
    let (mut own, mut visited) = (BTreeSet::new(), BTreeSet::new());
    for node in pool.own_nodes() {
        match node.drainer {
            Some(Drainer::Us) => visited.extend(&*node.partitions),
            // A node that has never come up may be a drone that slurm.conf declares.
            _ if node.status != NodeStatus::NotAvailable && !node.dead || is_set_aside(node) => {
                own.extend(&*node.partitions)
            }
            _ => {}
        }
    }
    &own - &visited
}

/// The partitions that a machine type's drones are known not to join.
///
/// The type's placeholders show where its drones go, unless a boot script gives those further
/// features, or slurm.conf declares them. So only partitions of the cluster's own nodes are ruled
/// out. For any other, a drone is tried.
fn foreign_partitions(
    own: &BTreeSet<&Name>,
    offered: &[Name],
    id: MachineTypeId,
    pool: &PoolView<'_>,
) -> Option<Names> {
    let mut foreign: Vec<Name> =
        own.iter().copied().filter(|it| !offered.contains(it)).cloned().collect();
    let drones = pool.fleet.entries().filter(|entry| entry.machine_type() == Some(id));
    if let Some(node) = drones.filter_map(|entry| entry.node_in(pool.snapshot())).next() {
        foreign.retain(|it| !node.partitions.contains(it));
    }
    (!foreign.is_empty()).then(|| foreign.into())
}
