//! Turns the cluster's own nodes and the drones into hosts for packing.

use std::collections::HashMap;

use dronekeeper_api::{JobShape, Name, Node, Reservation};
use foldhash::fast::RandomState;

use super::replacements::Replacements;
use super::{PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{MachineType, is_open};
use crate::planner::packing::{Host, NewHosts, Readiness};

/// The hosts that exist or are on their way, in the order in which jobs are put on them.
pub(super) struct Hosts<'a, 'p> {
    pool: &'p PoolView<'a>,
    replacements: &'p Replacements,
    /// By node: the next reservation that holds it.
    reservations: HashMap<&'a Name, &'a Reservation, RandomState>,
    pub(super) list: Vec<Host<'a>>,
    /// For each host of the list: its drone, if it is one.
    pub(super) drones: Vec<Option<(SupplyState, &'a FleetEntry)>>,
}

impl<'a, 'p> Hosts<'a, 'p> {
    pub(super) fn new(pool: &'p PoolView<'a>, replacements: &'p Replacements) -> Self {
        let mut latest_first: Vec<&Reservation> = pool.reservations().collect();
        latest_first.sort_by_key(|it| std::cmp::Reverse(it.start));
        let held = |it: &'a Reservation| it.nodes.iter().map(move |node| (node, it));
        let reservations = latest_first.into_iter().flat_map(held).collect();
        Self { pool, replacements, reservations, list: Vec::new(), drones: Vec::new() }
    }

    /// The cluster's own nodes come first, so that no drone is kept for a job that fits on them. In a
    /// busy pool most drones are full, and need no place in the list.
    pub(super) fn add_all_with_room(&mut self, new_hosts: &NewHosts<'a>, headroom: &Headroom<'_>) {
        self.add_own_nodes();
        // A large pool has many drones with scraps of cores or of memory, which no job could use.
        let runnable = self.pool.snapshot().jobs.iter().filter(|group| group.blocked.is_none());
        let least_memory =
            runnable.map(|group| least_memory_on_a_node(&group.shape)).min().unwrap_or(0);
        let is_full = |node: &Node| {
            node.busy
                && (node.cores.is_some_and(|it| it.free() == 0)
                    || node.memory_mib.is_some_and(|it| it.free() < least_memory))
        };
        self.add_drones(|node| !node.is_some_and(is_full), new_hosts, headroom);
    }

    /// A reusable drone is then undrained even if it is full, as its jobs will end.
    pub(super) fn add_drones_as_if_empty(
        &mut self,
        new_hosts: &NewHosts<'a>,
        headroom: &Headroom<'_>,
    ) {
        self.add_drones(|_| true, new_hosts, headroom);
        self.list.iter_mut().for_each(|host| host.room.free = host.room.total);
    }

    /// `is_of_use` is given a drone's node, if it has joined.
    fn add_drones(
        &mut self,
        is_of_use: impl Fn(Option<&Node>) -> bool,
        new_hosts: &NewHosts<'a>,
        headroom: &Headroom<'_>,
    ) {
        let pool = self.pool;
        for &(state, entry) in pool.supply().drones() {
            let node = entry.node_in(pool.snapshot()).filter(|_| entry.drone().joined.is_some());
            if state != SupplyState::Unseen && is_of_use(node) && !headroom.is_out_of_zone(entry) {
                self.add_drone((state, entry), node, new_hosts, headroom);
            }
        }
    }

    /// A node that is set aside by a reservation that the snapshot lacks counts as free. Most
    /// likely that reservation has just ended. If not, the jobs that count on the node do not start.
    fn add_own_nodes(&mut self) {
        for &node in self.pool.own_nodes() {
            if let Some(host) = Host::of_node(node).filter(|_| is_open(node)) {
                self.push(host, Some(node), None);
            }
        }
    }

    /// A drone counts as what its machine type promises until jobs run on it, and then as its node.
    ///
    /// An idle node may break the promise, by being in another partition, say. It must still count
    /// for the job that it was started for, so that this job is found stuck and is backed off.
    /// Otherwise the job would get one drone after another.
    fn add_drone(
        &mut self,
        (state, entry): (SupplyState, &'a FleetEntry),
        node: Option<&'a Node>,
        new_hosts: &NewHosts<'a>,
        headroom: &Headroom<'_>,
    ) {
        let (drone, policy, now) = (entry.drone(), self.pool.policy, self.pool.clock.now);
        let (id, machine_type) = (entry.machine_type(), entry.machine_type_in(policy));
        let is_unused = self.is_new_and_unused(entry);

        // A job whose limit is the whole lifetime must still count on the drone started for it.
        let end_of_lifetime = entry.end_of_lifetime(policy).filter(|_| !is_unused);
        let lifetime_left = end_of_lifetime.map(|end| (end + policy.least_patience()).since(now));
        let promised_time = machine_type.and_then(|it| policy.longest_job(it));
        let time_left = entry.cut_off(policy).map(|end| end.since(now));
        // A pilot that was slow to join has less time left than its machine type promised.
        let (expires_in, longest_job) = match is_unused {
            true => (None, promised_time.or(time_left)),
            false => (drone.expires.map(|end| end.since(now)), time_left.or(promised_time)),
        };
        let lives = [lifetime_left, expires_in, machine_type.and_then(MachineType::life)];

        let in_use = node.filter(|node| node.busy || machine_type.is_none());
        let as_promised = || match id.map(|id| (&policy[id], &new_hosts.by_type[id])) {
            Some((it, new)) if it.hardware == drone.hardware => new.clone(),
            _ => Host::of_hardware(&drone.hardware, machine_type.map_or(&[], |it| &it.partitions)),
        };
        let reservation = id.and_then(|id| new_hosts.by_type[id].reservation);
        let host = Host {
            name: node.map(|node| &node.name),
            machine_type: id,
            life: lives.into_iter().flatten().min(),
            longest_job,
            reservation: reservation.map(|(it, _)| (it, it.start.since(now))),
            // The scheduler takes the node for another job. A second drone may be spared that, but
            // not if there is no room for it beside this one, or if this is the second already.
            ignores_plans: is_unused
                && node.is_some()
                && (id.is_some_and(|id| !headroom.allows_one(id))
                    || self.replacements.has(&drone.id)),
            readiness: match state {
                SupplyState::Serving if node.is_some_and(|node| !node.busy) => Readiness::IdleDrone,
                SupplyState::Serving => Readiness::BusyDrone,
                _ => Readiness::Coming,
            },
            ..in_use.and_then(Host::of_node).unwrap_or_else(as_promised)
        };
        self.push(host, in_use, Some((state, entry)));
    }

    /// Adds the host, or each part of `node` if it has any.
    fn push(
        &mut self,
        mut host: Host<'a>,
        node: Option<&Node>,
        drone: Option<(SupplyState, &'a FleetEntry)>,
    ) {
        // A reservation that began after the drone had joined says nothing of its replacement.
        let joined = drone.and_then(|(_, entry)| entry.drone().joined);
        let named = host.name.and_then(|it| self.reservations.get(it));
        let named = named.filter(|it| !host.ignores_plans || joined < Some(it.start));
        let named = named.map(|&it| (it, it.start.since(self.pool.clock.now)));
        host.reservation = named.into_iter().chain(host.reservation).min_by_key(|it| it.1);
        match node.map_or(&[][..], |node| &node.extras().parts) {
            [] => self.list.push(host),
            parts => self.list.extend(parts.iter().map(|part| host.part(part))),
        }
        self.drones.resize(self.list.len(), drone);
    }

    /// The drone has had no job, and the job that it was started for is not yet known to be stuck.
    fn is_new_and_unused(&self, entry: &FleetEntry) -> bool {
        let (drone, pool) = (entry.drone(), self.pool);
        drone.joined.is_none_or(|joined| {
            drone.idle_since == Some(joined)
                && pool.clock.now < joined + pool.longest_idle() + pool.scheduler_patience()
        })
    }
}

/// In MiB, however the job is spread. A scheduler may even split a task into its CPUs.
fn least_memory_on_a_node(shape: &JobShape) -> u64 {
    let of_one_cpu = shape.per_task.memory_mib / shape.per_task.cores.max(1);
    shape
        .components
        .iter()
        .map(least_memory_on_a_node)
        .fold(shape.per_node.memory_mib.max(of_one_cpu), u64::min)
}
