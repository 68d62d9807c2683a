//! Keeps the room that no waiting job needs in one zone.
//!
//! A wide job that finds room starts before any read has shown it, on whichever nodes are free. So in
//! each partition, only one zone has open drones with room. The others are *closed*: their nodes are
//! drained, but they remain supply. They are opened as soon as a job waits for them, or their zone has
//! much more room than the open one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, Name, Node};

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::ROOM_TO_CHANGE_ZONES;
use crate::planner::model::{
    Drone, MachineTypeId, Policy, Proposal, Reason, State, could_be_open, is_open,
};
use crate::planner::packing::{Capacity, Host};

pub(super) struct SpareRoom;

/// A drone in a known zone whose node has free cores.
struct Room<'a> {
    drone: &'a Drone,
    node: &'a Node,
    machine_type: MachineTypeId,
    zone: &'a Name,
    free_cores: u64,
}

/// The drones of one group could share a job. That is a partition, and under power saving one machine
/// type in it: no job waits there, so Slurm would wake a new machine beside a closed one of another type.
type Group<'a> = (&'a Name, Option<MachineTypeId>);

/// Which jobs wait that could use a drone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    NoJob,
    OnlyWideJobs,
    /// One of them needs no second machine.
    NarrowJob,
}

#[derive(Default)]
struct Choice<'a> {
    /// The drones that are to take no job.
    shut: Vec<Room<'a>>,
    /// Those that are to be open, although no narrow job waits for them.
    spare: Vec<Room<'a>>,
}

impl DrainRule for SpareRoom {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let policy = pool.policy;
        let sound = || pool.fleet.entries().filter_map(|it| Some((it, sound_node(it, pool)?)));
        let mut to_open: BTreeSet<&DroneId> =
            pool.fleet.drones().filter(|it| it.is_closed()).map(|it| &it.id).collect();
        to_open.retain(|id| pool.fleet.get(id).is_some_and(|it| sound_node(it, pool).is_some()));
        let rooms: Vec<Room<'_>> = match policy.has_several_zones() {
            true => sound().filter_map(|(entry, node)| Room::of(entry, node, policy)).collect(),
            false => Vec::new(),
        };
        if to_open.is_empty() && rooms.windows(2).all(|two| two[0].zone == two[1].zone) {
            return;
        }

        let drained = proposal.leaving();
        let stays =
            |it: &Room<'_>| it.drone.state < State::Draining && !drained.contains(&it.drone.id);
        let (staying, leaving): (Vec<_>, Vec<_>) = rooms.into_iter().partition(stays);
        let Choice { shut, spare } = choose(staying, pool, headroom);
        for Room { drone, .. } in &shut {
            if !to_open.remove(&drone.id) {
                proposal.closings.push(drone.id.clone());
            } else if is_overdue(drone, pool) {
                proposal.drains.push((drone.id.clone(), Reason::OtherZone));
            }
        }

        // A zone is opened only once a read shows that the others take no job.
        let still_open = shut.iter().chain(&leaving).filter(|room| is_open(room.node));
        let still_open: BTreeSet<(Group<'_>, &Name)> =
            still_open.flat_map(|room| room.groups(policy).map(|it| (it, room.zone))).collect();
        for room in spare {
            let is_rival = |&(group, zone): &(Group<'_>, &Name)| {
                zone != room.zone && room.groups(policy).any(|it| it == group)
            };
            if still_open.iter().any(is_rival) {
                to_open.remove(&room.drone.id);
            }
        }
        proposal.openings.extend(to_open.into_iter().cloned());
    }
}

/// In each group, the zone with the most free cores is open. A waiting job outranks that: a narrow one
/// opens every zone, and a wide one the zone that demand has chosen for it.
fn choose<'a>(
    mut rooms: Vec<Room<'a>>,
    pool: &PoolView<'a>,
    headroom: &Headroom<'_>,
) -> Choice<'a> {
    let mut by_zone = BTreeMap::<&Name, u64>::new();
    for room in &rooms {
        let weight = if room.drone.is_closed() { 1 } else { ROOM_TO_CHANGE_ZONES };
        *by_zone.entry(room.zone).or_default() += room.free_cores * weight;
    }
    rooms.sort_by_key(|room| (Reverse(by_zone[room.zone]), room.zone));

    let (mut choice, mut open_zones, mut by_kind) =
        (Choice::default(), BTreeMap::new(), BTreeMap::new());
    for room in rooms {
        let kind = (room.machine_type, &room.node.partitions);
        let waiting = *by_kind.entry(kind).or_insert_with(|| room.waiting(pool));
        let groups = || room.groups(pool.policy);
        let has_no_rival = groups().all(|it| open_zones.get(&it).is_none_or(|it| *it == room.zone));
        let is_wanted = match (waiting, headroom.zone(room.machine_type)) {
            (Waiting::NarrowJob, _) => true,
            (Waiting::OnlyWideJobs, Some(zone)) => zone == room.zone,
            _ => has_no_rival,
        };
        if is_wanted && has_no_rival {
            open_zones.extend(groups().map(|it| (it, room.zone)));
        }
        match waiting {
            _ if !is_wanted => choice.shut.push(room),
            Waiting::NoJob | Waiting::OnlyWideJobs => choice.spare.push(room),
            Waiting::NarrowJob => {}
        }
    }
    choice
}

/// A drone without such a node is neither closed nor opened, and is left to its time-outs.
fn sound_node<'a>(entry: &FleetEntry, pool: &PoolView<'a>) -> Option<&'a Node> {
    entry.drone().joined?;
    entry.node_in(pool.snapshot()).filter(|node| could_be_open(node))
}

/// Slurm can be told never to suspend a drained node, and no other rule would end such a slot.
fn is_overdue(closed: &Drone, pool: &PoolView<'_>) -> bool {
    let idle_since = closed.idle_since.filter(|_| closed.is_slot);
    idle_since.is_some_and(|since| pool.clock.reached(since + pool.policy.timeouts.held))
}

impl<'a> Room<'a> {
    fn of(entry: &'a FleetEntry, node: &'a Node, policy: &'a Policy) -> Option<Self> {
        let free_cores = Some(node.cores?.free()).filter(|&free| free > 0)?;
        let (machine_type, zone) = (entry.machine_type()?, entry.zone(policy)?);
        Some(Self { drone: entry.drone(), node, machine_type, zone, free_cores })
    }

    /// There are none in a batch system without partitions, such as HTCondor, whose jobs take one machine.
    fn groups(&self, policy: &Policy) -> impl Iterator<Item = Group<'a>> + use<'a> {
        let machine_type = policy.is_power_saving().then_some(self.machine_type);
        self.node.partitions.iter().map(move |partition| (partition, machine_type))
    }

    /// It goes by what the node could run if it were empty, so that a backlog keeps all drones open.
    fn waiting(&self, pool: &PoolView<'_>) -> Waiting {
        let Some(mut host) = Host::of_node(self.node) else { return Waiting::NoJob };
        (host.name, host.had_jobs, host.room.free) = (None, false, host.room.total);
        let mut waiting = Waiting::NoJob;
        for job in pool.snapshot().jobs.iter().filter(|job| job.blocked.is_none()) {
            match Capacity::of(&job.shape, &host) {
                Some(it) if it.machines_for(1) > 1 || !job.shape.components.is_empty() => {
                    waiting = Waiting::OnlyWideJobs;
                }
                Some(_) => return Waiting::NarrowJob,
                None => {}
            }
        }
        waiting
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Drainer, JobShape, Need, NodeStatus, Usage};

    use super::*;
    use crate::planner::model::DemandPolicy;
    use crate::planner::test_pool::{TestPool, drone_in, job_group, minutes, policy_with_zones};

    /// Idle drones of four cores in these zones, all in one partition.
    fn pool(zones: &str) -> TestPool {
        let drones = (0..).zip(zones.split(' ')).map(|(number, zone)| drone_in(zone, number));
        let mut pool = TestPool::new(policy_with_zones(), drones.collect());
        for node in &mut pool.snapshot.nodes {
            node.partitions = [Name::from("main")].into();
            node.cores = Some(Usage { allocated: 0, total: 4 });
            node.memory_mib = Some(Usage { allocated: 0, total: 8192 });
        }
        pool
    }

    /// Reads and plans once, and has the nodes follow. Returns the drones that it closes and opens.
    fn plan(pool: &mut TestPool) -> (Vec<u64>, Vec<u64>) {
        let proposal =
            pool.read().propose(SpareRoom, &DemandReport::default(), Proposal::default());
        pool.fleet.apply(&proposal, pool.reads.snapshot(), &pool.policy, pool.now);
        for id in &proposal.openings {
            pool.fleet.enter(id, State::Available, Reason::Joined, pool.now);
        }
        for (drone, node) in pool.fleet.drones().zip(&mut pool.snapshot.nodes) {
            (node.status, node.drainer) = match drone.is_closed() {
                true => (NodeStatus::Drained, Some(Drainer::Us)),
                false => (NodeStatus::Available, None),
            };
        }
        let numbers = |ids: &[DroneId]| ids.iter().map(DroneId::number).collect();
        (numbers(&proposal.closings), numbers(&proposal.openings))
    }

    fn fill(pool: &mut TestPool, drone: usize, allocated: u64) -> &mut TestPool {
        pool.snapshot.nodes[drone].cores = Some(Usage { allocated, total: 4 });
        pool
    }

    const NOTHING: (Vec<u64>, Vec<u64>) = (Vec::new(), Vec::new());

    #[test]
    fn the_zone_with_less_room_is_closed_until_it_has_much_more_and_the_two_are_never_open_together()
     {
        let mut pool = pool("b a b");
        assert_eq!(plan(&mut pool), (vec![1], vec![]));
        assert_eq!(plan(fill(fill(&mut pool, 0, 4), 2, 1)), NOTHING);
        assert_eq!(plan(fill(&mut pool, 2, 3)), (vec![2], vec![]));
        assert_eq!(plan(&mut pool), (vec![], vec![1]));
        assert_eq!(plan(&mut pool), NOTHING);
    }

    #[test]
    fn a_narrow_job_that_fits_opens_every_zone_and_a_wide_or_unfit_one_does_not() {
        let mut pool = pool("a a b");
        plan(&mut pool);
        let mut plan_for = |tasks, cores| {
            let shape = JobShape::of_tasks(tasks, Need::new(cores, 0, 0));
            pool.snapshot.jobs = vec![job_group(shape, 1)];
            plan(&mut pool)
        };
        assert_eq!([plan_for(3, 4), plan_for(1, 8)], [NOTHING; 2]);
        assert_eq!(plan_for(1, 4), (vec![], vec![2]));
    }

    #[test]
    fn drones_that_share_no_partition_or_have_no_zone_stay_open() {
        let mut apart = pool("a b");
        apart.node().partitions = [Name::from("other")].into();
        assert_eq!(plan(&mut apart), NOTHING);

        let mut pool = pool("a b");
        assert_eq!(plan(&mut pool), (vec![1], vec![]));
        pool.policy.machine_types.iter_mut().for_each(|it| it.terms.places.clear());
        assert_eq!(plan(&mut pool), (vec![], vec![1]));
    }

    #[test]
    fn a_closed_slot_that_slurm_never_suspends_is_given_up() {
        let mut pool = pool("a b");
        plan(&mut pool);
        let drained = |pool: &TestPool| {
            pool.drained_by(SpareRoom, &DemandReport::default(), &Reason::OtherZone)
        };
        let in_slot = |it: &Drone| Drone { is_slot: true, ..it.clone() };
        let (drones, snapshot) = (pool.fleet.drones().map(in_slot).collect(), pool.snapshot);
        let policy = Policy { demand: DemandPolicy::PowerSave, ..pool.policy };
        let mut pool = TestPool { snapshot, ..TestPool::new(policy, drones) };
        assert_eq!(drained(pool.read_for(minutes(59))), [0; 0]);
        assert_eq!(drained(pool.read_for(minutes(2))), [1]);
    }
}
