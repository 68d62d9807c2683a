//! Turns the cluster's own nodes and the drones into hosts for packing.

use std::time::Duration;

use dronekeeper_api::NodeStatus;

use super::{PoolView, SupplyState};
use crate::planner::fleet::{FleetEntry, Sighting};
use crate::planner::model::{DemandPolicy, MachineType};
use crate::planner::packing::{Host, Readiness};

/// The cluster's available nodes that are not drones.
pub(super) fn of_own_nodes<'a>(pool: &PoolView<'a>) -> impl Iterator<Item = Host<'a>> + use<'a> {
    let nodes = &pool.snapshot().nodes;
    let mut is_drone = vec![false; nodes.len()];
    for entry in pool.fleet.entries() {
        if let Sighting::Present(index) = entry.node().sighting() {
            is_drone[index] = true;
        }
    }
    let own = nodes.iter().zip(is_drone).filter(|(_, is_drone)| !is_drone).map(|(node, _)| node);
    own.filter(|node| node.status == NodeStatus::Available).filter_map(Host::of_node)
}

/// A drone counts as what its machine type promises until jobs run on it, and then as its node.
///
/// An idle node may break the promise, by being in another partition, say. It must still count for
/// the job that it was started for, so that this job is found stuck and is backed off. Otherwise
/// the job would get one drone after another.
pub(super) fn of_drone<'a>(
    entry: &'a FleetEntry,
    state: SupplyState,
    pool: &PoolView<'a>,
) -> Host<'a> {
    let (drone, policy, now) = (entry.drone(), pool.policy, pool.clock.now);
    let machine_type = entry.machine_type_in(policy);
    let node = entry.node_in(pool.snapshot()).filter(|_| drone.joined.is_some());

    // A job whose limit is the whole lifetime must still count on the drone started for it.
    let slack = policy.scheduler_patience();
    let lifetime_left = entry.end_of_lifetime(policy).map(|end| (end + slack).since(now));
    let promised_time = machine_type.and_then(|it| policy.longest_job(it));
    let time_left = entry.cut_off(policy).map(|end| end.since(now));
    let (expires_in, longest_job) = match is_new_and_unused(entry, pool) {
        true => (None, promised_time.or(time_left)),
        false => (drone.expires.map(|end| end.since(now)), time_left.or(promised_time)),
    };
    let lives = [lifetime_left, expires_in, machine_type.and_then(MachineType::life)];

    let as_it_is = node.filter(|node| node.busy || machine_type.is_none()).and_then(Host::of_node);
    let as_promised =
        || Host::of_hardware(&drone.hardware, machine_type.map_or(&[], |it| &it.partitions));
    Host {
        name: node.map(|node| &node.name),
        life: lives.into_iter().flatten().min(),
        longest_job,
        readiness: match state {
            SupplyState::Serving if node.is_some_and(|node| !node.busy) => Readiness::IdleDrone,
            SupplyState::Serving => Readiness::Ready,
            _ => Readiness::Coming,
        },
        ..as_it_is.unwrap_or_else(as_promised)
    }
}

/// A pilot that was slow to join has less time left than its machine type promised. The job that it
/// was started for must count on it until that job is backed off, or the job would get one pilot
/// after another and run on none.
fn is_new_and_unused(entry: &FleetEntry, pool: &PoolView<'_>) -> bool {
    let (drone, patience) = (entry.drone(), pool.policy.scheduler_patience());
    let idle_timeout = match pool.policy.demand {
        DemandPolicy::Queue(policy) => policy.idle_timeout,
        DemandPolicy::Utilisation(_) | DemandPolicy::PowerSave => Duration::ZERO,
    };
    drone.joined.is_none_or(|joined| {
        drone.idle_since == Some(joined)
            && pool.clock.now < joined + idle_timeout.max(patience) + patience
    })
}
