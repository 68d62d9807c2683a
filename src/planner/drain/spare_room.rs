//! Keeps the room that no waiting job needs in one zone.
//!
//! A wide job that finds room starts before any read has shown it, on whichever nodes are free. So in
//! each partition, only one zone has open drones with room. The others are *closed*: their nodes are
//! drained, but they remain supply. They are opened as soon as a job waits for them, or their zone has
//! much more room than the open one.
//!
//! Under power saving nothing is closed. No job would wait there: Slurm would wake another node for it,
//! which costs money, and may get no machine.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, JobGroup, Name, Node};

use super::DrainRule;
use super::other_zone::in_the_wrong_zone;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::ROOM_TO_CHANGE_ZONES;
use crate::planner::model::{
    Drone, MachineTypeId, Policy, Proposal, State, could_be_open, is_open,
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

/// Which jobs wait that could use a drone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    NoJob,
    OnlyWideJobs,
    /// One of them needs no second machine, or can use no second zone.
    NarrowJob,
}

impl DrainRule for SpareRoom {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let closed = pool.fleet.entries().filter(|it| it.drone().is_closed());
        let closed: BTreeSet<&DroneId> =
            closed.filter(|it| sound_node(it, pool).is_some()).map(|it| &it.drone().id).collect();
        let to_be_closed = match pool.policy.has_several_zones() && !pool.policy.is_power_saving() {
            true => to_be_closed(pool, headroom, &proposal.leaving()),
            false => BTreeSet::new(),
        };
        proposal.openings.extend(closed.difference(&to_be_closed).map(|&id| id.clone()));
        // An undrain must be stored before it is sent, so on a full disk they could not be opened again.
        if !pool.reads.is_registry_full() {
            proposal.closings.extend(to_be_closed.difference(&closed).map(|&id| id.clone()));
        }
    }
}

/// `drained` are the drones that this plan drains.
fn to_be_closed<'a>(
    pool: &PoolView<'a>,
    headroom: &Headroom<'_>,
    drained: &BTreeSet<DroneId>,
) -> BTreeSet<&'a DroneId> {
    let mut closed: BTreeSet<_> =
        in_the_wrong_zone(pool, headroom).map(|it| &it.drone().id).collect();
    let rooms =
        pool.fleet.entries().filter_map(|it| Room::of(it, sound_node(it, pool)?, pool.policy));
    let (staying, mut shut): (Vec<_>, Vec<_>) = rooms.partition(|Room { drone, .. }| {
        drone.state < State::Draining && !drained.contains(&drone.id) && !closed.contains(&drone.id)
    });

    let (open_zones, mut by_kind, mut spare) = (open_zones(&staying), BTreeMap::new(), Vec::new());
    for room in staying {
        let is_in_open_zone =
            room.node.partitions.iter().all(|it| open_zones.get(it) == Some(&room.zone));
        if is_in_open_zone && !room.drone.is_closed() {
            continue;
        }
        let kind = (room.machine_type, &room.node.partitions);
        match *by_kind.entry(kind).or_insert_with(|| room.waiting(pool)) {
            Waiting::NarrowJob => {}
            Waiting::OnlyWideJobs if headroom.zone(room.machine_type) == Some(room.zone) => {
                spare.push(room)
            }
            _ if is_in_open_zone => spare.push(room),
            _ => {
                closed.insert(&room.drone.id);
                shut.push(room);
            }
        }
    }

    // A zone is opened only once a read shows that the others take no job.
    let mut still_open = BTreeMap::<&Name, BTreeSet<&Name>>::new();
    for room in shut.iter().filter(|room| is_open(room.node)) {
        room.node
            .partitions
            .iter()
            .for_each(|it| _ = still_open.entry(it).or_default().insert(room.zone));
    }
    let must_wait = |room: &&Room<'_>| {
        let mut zones = room.node.partitions.iter().filter_map(|it| still_open.get(it)).flatten();
        room.drone.is_closed() && zones.any(|&zone| zone != room.zone)
    };
    closed.extend(spare.iter().filter(must_wait).map(|room| &room.drone.id));
    closed.retain(|id| !drained.contains(*id));
    closed
}

/// By partition: the zone with the most free cores, of which those that are open count for more. A batch
/// system without partitions, such as HTCondor, has none, and so no drone is in the wrong one.
fn open_zones<'a>(rooms: &[Room<'a>]) -> BTreeMap<&'a Name, &'a Name> {
    let mut free_cores = BTreeMap::<&Name, BTreeMap<&Name, u64>>::new();
    for room in rooms {
        let weight = if room.drone.is_closed() { 1 } else { ROOM_TO_CHANGE_ZONES };
        for partition in room.node.partitions.iter() {
            *free_cores.entry(partition).or_default().entry(room.zone).or_default() +=
                room.free_cores * weight;
        }
    }
    let most = |by_zone: BTreeMap<&'a Name, u64>| {
        by_zone.into_iter().rev().max_by_key(|(_, cores)| *cores)
    };
    free_cores
        .into_iter()
        .filter_map(|(partition, by_zone)| Some((partition, most(by_zone)?.0)))
        .collect()
}

/// A drone without such a node is neither closed nor opened, and is left to its time-outs.
fn sound_node<'a>(entry: &FleetEntry, pool: &PoolView<'a>) -> Option<&'a Node> {
    entry.drone().joined?;
    entry.node_in(pool.snapshot()).filter(|node| could_be_open(node))
}

impl<'a> Room<'a> {
    fn of(entry: &'a FleetEntry, node: &'a Node, policy: &'a Policy) -> Option<Self> {
        let free_cores = Some(node.cores?.free()).filter(|&free| free > 0)?;
        let (machine_type, zone) = (entry.machine_type()?, entry.zone(policy)?);
        Some(Self { drone: entry.drone(), node, machine_type, zone, free_cores })
    }

    /// It goes by what the node could run if it were empty, so that a backlog keeps all drones open.
    fn waiting(&self, pool: &PoolView<'_>) -> Waiting {
        let Some(mut host) = Host::of_node(self.node) else { return Waiting::NoJob };
        (host.name, host.had_jobs, host.room.free) = (None, false, host.room.total);
        let mut waiting = Waiting::NoJob;
        for JobGroup { shape, .. } in
            pool.snapshot().jobs.iter().filter(|job| job.blocked.is_none())
        {
            let Some(capacity) = Capacity::of(shape, &host) else { continue };
            let fits_alone = capacity.machines_for(1) == 1 && shape.components.is_empty();
            if fits_alone || !pool.policy.could_span_zones(shape) {
                return Waiting::NarrowJob;
            }
            waiting = Waiting::OnlyWideJobs;
        }
        waiting
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Drainer, JobShape, Need, NodeStatus, Usage};

    use super::*;
    use crate::planner::model::{DemandPolicy, MachineType, Reason};
    use crate::planner::test_pool::{
        TestPool, drone_in, first_type, job_group, minutes, policy_with_zones,
    };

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
    fn each_partition_has_its_own_open_zone() {
        let mut pool = pool("a a a a b b");
        pool.snapshot.nodes[..3]
            .iter_mut()
            .for_each(|it| it.partitions = [Name::from("other")].into());
        assert_eq!(plan(&mut pool), (vec![3], vec![]));
    }

    #[test]
    fn a_wide_job_that_can_use_only_the_closed_zone_opens_it() {
        let mut pool = pool("a a a b b");
        assert_eq!(plan(&mut pool), (vec![3, 4], vec![]));
        let small = MachineType { name: "small".into(), ..pool.policy[first_type()].clone() };
        let small = pool.policy.machine_types.push_and_get_key(small);
        pool.policy.machine_types[small].edit_hardware().cores = 1;
        pool.policy.machine_types[first_type()].terms.places[0].zone = None;
        pool.snapshot.jobs = vec![job_group(JobShape::of_tasks(2, Need::new(4, 0, 0)), 1)];
        assert!(!pool.policy.could_span_zones(&pool.snapshot.jobs[0].shape));
        assert_eq!(plan(&mut pool), (vec![], vec![3, 4]));
    }

    #[test]
    fn nothing_is_closed_under_power_saving_or_on_a_full_disk() {
        let mut pool = pool("a b");
        pool.reads.set_registry_full(true);
        assert_eq!(plan(&mut pool), NOTHING);
        pool.reads.set_registry_full(false);
        pool.policy.demand = DemandPolicy::PowerSave;
        assert_eq!(plan(&mut pool), NOTHING);
    }

    #[test]
    fn a_closed_node_is_not_out_of_service_unless_it_is_down_too() {
        let mut pool = pool("b a");
        assert_eq!(plan(&mut pool), (vec![0], vec![]));
        let is_held = |pool: &TestPool| pool.entry().timers().held.is_running();
        assert!(!is_held(pool.read_for(minutes(1))));
        pool.node().downer = Some(Drainer::Us);
        assert!(is_held(pool.read_for(minutes(1))));
    }
}
