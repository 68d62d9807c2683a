//! Launches the slots of one job in one zone.
//!
//! Slurm has chosen the job's nodes already. If some of them have drones, the others go to those drones'
//! zone. Otherwise they go to the zone that has the most drones, whatever the others cost, as Slurm may
//! give the next job any nodes that are up. Only a zone that runs short is left for another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, Name};

use super::wakes::Wake;
use super::{SlotsByType, awaiting_nodes};
use crate::planner::demand::PoolView;
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{LaunchTarget, MachineTypeId, State};

/// Where the nodes of the jobs that wait for slots are, in one plan.
pub(super) struct JobZones<'p, 'a> {
    pool: &'p PoolView<'a>,
    nodes_by_job: BTreeMap<&'p Name, BTreeSet<&'p Name>>,
    jobs_by_node: BTreeMap<&'p Name, BTreeSet<&'p Name>>,
    /// By slot: the zone of its machine, and its drone unless this plan launches that.
    filled: BTreeMap<Name, (&'a Name, Option<&'a DroneId>)>,
    drones_by_zone: BTreeMap<&'a Name, usize>,
    /// Where each machine type would be launched if it kept to a zone.
    places: BTreeMap<&'a Name, Headroom<'a>>,
}

pub(super) struct Denial {
    pub(super) limit: Limit,
    /// The job's drones, if another zone than theirs could take the slots that it lacks.
    pub(super) drones_in_the_way: Vec<DroneId>,
}

impl<'p, 'a> JobZones<'p, 'a> {
    pub(super) fn of(wakes: &'p BTreeMap<Name, Wake>, pool: &'p PoolView<'a>) -> Self {
        let (nodes_by_job, jobs_by_node, filled, drones_by_zone, places) = Default::default();
        let mut zones = Self { pool, nodes_by_job, jobs_by_node, filled, drones_by_zone, places };
        // A hook names only the nodes that wake. The queue also has those that are up.
        let of_hooks =
            wakes.iter().flat_map(|(slot, wake)| wake.jobs.iter().map(move |job| (job, slot)));
        let of_queue = awaiting_nodes(pool.snapshot()).map(|run| (&run.job, &run.node));
        for (job, node) in of_hooks.chain(of_queue) {
            zones.nodes_by_job.entry(job).or_default().insert(node);
            zones.jobs_by_node.entry(node).or_default().insert(job);
        }
        for entry in pool.fleet.entries().filter(|it| it.drone().state < State::Terminating) {
            let (drone, Some(zone)) = (entry.drone(), entry.zone(pool.policy)) else { continue };
            *zones.drones_by_zone.entry(zone).or_default() +=
                usize::from(drone.state < State::Draining);
            if zones.jobs_by_node.contains_key(drone.node_name()) {
                zones.filled.insert(drone.node_name().clone(), (zone, Some(&drone.id)));
            }
        }
        zones
    }

    /// Has `take` take room for the slots that one job lacks. Returns where each type is to be launched.
    pub(super) fn take_in_one(
        &mut self,
        slots: &SlotsByType,
        headroom: &mut Headroom<'a>,
        take: impl Fn(&mut Headroom<'a>) -> Result<(), Limit>,
    ) -> Result<Vec<LaunchTarget<'a>>, Denial> {
        let filled = self.filled_beside(slots);
        let mut trials = Vec::new();
        for zone in self.common_zones(slots, headroom) {
            let moved = self.in_zone(zone, slots, headroom);
            let of_the_job = filled.iter().filter(|(it, _)| Some(*it) == zone).count();
            let is_sound = slots.keys().all(|&id| moved.has_a_sound_place(id));
            let of_the_pool = zone.filter(|_| is_sound).and_then(|it| self.drones_by_zone.get(it));
            trials.push(((of_the_job, of_the_pool.copied().unwrap_or(0)), moved));
        }
        trials.sort_by_key(|(drones, _)| Reverse(*drones));
        // A job that cannot be requeued would end for want of its nodes, so it may span zones instead.
        let awaited = &self.pool.snapshot().awaited_without_requeue;
        let is_bound = trials.first().is_some_and(|((of_the_job, _), _)| *of_the_job > 0)
            && !slots.values().flatten().any(|slot| awaited.contains(slot));

        let mut trials = trials.into_iter().map(|(_, mut trial)| take(&mut trial).map(|()| trial));
        let taken = match trials.next().unwrap_or(Err(Limit::NoZone)) {
            Ok(taken) => taken,
            Err(limit) => match trials.find_map(Result::ok) {
                Some(elsewhere) if !is_bound => elsewhere,
                elsewhere => {
                    let drones = filled.iter().filter(|_| elsewhere.is_some());
                    let drones_in_the_way = drones.filter_map(|(_, id)| id.cloned()).collect();
                    return Err(Denial { limit, drones_in_the_way });
                }
            },
        };

        let targets: Vec<_> = slots.keys().map(|&id| taken.target(id)).collect();
        for (target, slots) in targets.iter().zip(slots.values()) {
            if let Some(zone) = target.zone() {
                *self.drones_by_zone.entry(zone).or_default() += slots.len();
                self.filled.extend(slots.iter().map(|slot| (slot.clone(), (zone, None))));
            }
        }
        let before = std::mem::replace(headroom, taken);
        let PoolView { policy, reads, fleet, limits, clock, .. } = self.pool;
        for target in &targets {
            let id = target.machine_type;
            headroom.take_place_from(id, &before);
            // Its first drones fix its zone, for the other jobs of this plan too.
            if policy[id].terms.keeps_to_one_zone && headroom.zone(id).is_none() {
                limits.choose_place(id, target.zone(), headroom, reads, fleet, clock);
            }
        }
        Ok(targets)
    }

    /// What is known of the other nodes of the jobs that wait for `slots`.
    fn filled_beside(&self, slots: &SlotsByType) -> Vec<(&'a Name, Option<&'a DroneId>)> {
        let jobs = slots.values().flatten().filter_map(|slot| self.jobs_by_node.get(slot));
        let jobs: BTreeSet<&Name> = jobs.flatten().copied().collect();
        let nodes: BTreeSet<&Name> =
            jobs.iter().filter_map(|job| self.nodes_by_job.get(job)).flatten().copied().collect();
        nodes.into_iter().filter_map(|node| self.filled.get(node).copied()).collect()
    }

    /// The zones in which all the slots' types can be launched, first those in which they would be anyway.
    /// If the types share no zone, there is only `None`, and each goes where it would by itself.
    fn common_zones(&self, slots: &SlotsByType, headroom: &Headroom<'a>) -> Vec<Option<&'a Name>> {
        let policy = self.pool.policy;
        let types: Vec<_> =
            slots.keys().copied().filter(|&id| policy[id].zones().next().is_some()).collect();
        let can_use = |id: MachineTypeId, zone: &Name| match headroom.zone(id) {
            Some(fixed) => fixed == zone,
            None => policy[id].zones().any(|it| it == zone),
        };
        let all = headroom.zones_of(&types).into_iter();
        let mut zones: Vec<_> =
            all.filter(|zone| types.iter().all(|&id| can_use(id, zone))).map(Some).collect();
        zones.extend(zones.is_empty().then_some(None));
        zones
    }

    fn in_zone(
        &mut self,
        zone: Option<&'a Name>,
        slots: &SlotsByType,
        headroom: &Headroom<'a>,
    ) -> Headroom<'a> {
        let (PoolView { policy, reads, fleet, limits, clock, .. }, mut moved) =
            (self.pool, headroom.clone());
        let Some(zone) = zone else { return moved };
        for &id in
            slots.keys().filter(|&&id| headroom.target(id).zone().is_some_and(|it| it != zone))
        {
            let places = self.places.entry(zone).or_insert_with(|| {
                let mut places = Headroom::unused(policy);
                for id in policy.machine_types.keys() {
                    limits.choose_place(id, Some(zone), &mut places, reads, fleet, clock);
                }
                places
            });
            moved.take_place_from(id, places);
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{JobEnd, JobRun, Node, Power};

    use super::super::PowerSave;
    use crate::planner::fleet::{Fault, FleetEvent, LaunchRecord};
    use crate::planner::model::{Clock, DemandPolicy, Drone, MachineType, Proposal, SiteId};
    use crate::planner::test_pool::{
        START, TestPool, drone_in, first_type, job_run, minutes, policy_with_zones,
    };

    use super::*;

    /// One job has c1, which is up in the zone `up_in` if any, and c2 and d1 of two types, which wake.
    fn waking(up_in: Option<&str>) -> TestPool {
        let mut policy = policy_with_zones();
        policy.demand = DemandPolicy::PowerSave;
        policy.machine_types[first_type()].nodes = ["c1".into(), "c2".into()].into();
        let nodes = [Name::from("d1")].into();
        let other = MachineType { name: "n".into(), nodes, ..policy[first_type()].clone() };
        policy.machine_types.push(other);
        let in_c1 = |zone| Drone { node: Some("c1".into()), is_slot: true, ..drone_in(zone, 0) };
        let mut pool = TestPool::new(policy, up_in.map(in_c1).into_iter().collect());
        let wakes =
            |name: &str| Node { name: name.into(), power: Power::Waking, ..Node::default() };
        pool.snapshot.nodes.extend(["c2", "d1"].map(wakes));
        let run = |it: &Node| JobRun {
            node: it.name.clone(),
            start: None,
            ..job_run(0, JobEnd::Unlimited)
        };
        pool.snapshot.runs = pool.snapshot.nodes.iter().map(run).collect();
        pool
    }

    /// The second machine type has no capacity there.
    fn sell_out(pool: &mut TestPool, zone: &str) {
        let breaker = Some(pool.policy.breaker_key(MachineTypeId::from(1), Some(&zone.into())));
        let launch = LaunchRecord { site: SiteId::from(0), breaker, asked: START, spec_hash: None };
        let failure = FleetEvent::Failed(launch, Fault::NoCapacity, "full".into());
        pool.limits.take_event(&failure, &pool.policy, pool.now);
    }

    /// The zone of each launch, and how many drones are drained.
    fn plan(pool: &mut TestPool) -> (String, usize) {
        let clock = Clock::new(pool.read().now);
        let mut power_save = PowerSave::recover(Default::default(), &pool.policy, START);
        let (proposal, _): (Proposal, _) =
            power_save.size(&pool.view(&clock), &mut pool.headroom());
        let zones = proposal.launches().map(|it| it.place.as_ref().unwrap().name.to_string());
        (zones.collect(), proposal.drains.len())
    }

    #[test]
    fn all_types_of_a_job_go_to_one_zone_which_is_that_of_its_node_that_is_up() {
        let mut pool = waking(None);
        assert_eq!(plan(&mut pool), ("aa".into(), 0));
        sell_out(&mut pool, "a");
        assert_eq!(plan(&mut pool), ("bb".into(), 0));
        assert_eq!(plan(&mut waking(Some("b"))), ("bb".into(), 0));
    }

    #[test]
    fn if_that_zone_is_full_the_node_is_given_up_unless_the_job_would_end_or_no_zone_has_room() {
        let mut pool = waking(Some("b"));
        sell_out(&mut pool, "b");
        assert_eq!(plan(&mut pool), (String::new(), 1));
        pool.snapshot.awaited_without_requeue.insert("c2".into());
        assert_eq!(plan(&mut pool), ("aa".into(), 0));
        pool.snapshot.awaited_without_requeue.clear();
        sell_out(&mut pool, "a");
        assert_eq!(plan(&mut pool), (String::new(), 0));
    }

    #[test]
    fn another_job_goes_to_the_zone_of_the_drones_that_are_up_unless_that_has_refused() {
        let mut pool = waking(Some("b"));
        pool.snapshot.runs.remove(0);
        assert_eq!(plan(&mut pool), ("bb".into(), 0));
        sell_out(&mut pool, "b");
        assert_eq!(plan(pool.read_for(minutes(5))), ("aa".into(), 0));
    }

    #[test]
    fn a_type_that_keeps_to_one_zone_gets_no_second_within_one_plan() {
        let zones_of_two_jobs = |keeps_to_one_zone| {
            // The first job's other type is only in b, and the second job has a node up in a.
            let mut pool = waking(Some("a"));
            let other = MachineTypeId::from(1);
            let mut third = MachineType { name: "o".into(), ..pool.policy[other].clone() };
            third.nodes = [Name::from("e1"), "e2".into()].into();
            third.terms.keeps_to_one_zone = keeps_to_one_zone;
            pool.policy.machine_types.push(third);
            pool.policy.machine_types[other].terms.places.remove(0);
            pool.snapshot.nodes[1].name = "e1".into();
            pool.snapshot.nodes.push(Node { name: "e2".into(), ..pool.snapshot.nodes[1].clone() });
            let run = |(job, node): (&str, &str)| JobRun {
                job: job.into(),
                node: node.into(),
                ..pool.snapshot.runs[0].clone()
            };
            pool.snapshot.runs =
                [("1", "d1"), ("1", "e1"), ("2", "c1"), ("2", "e2")].map(run).into();
            let mut pool = TestPool {
                snapshot: pool.snapshot,
                ..TestPool::new(pool.policy, pool.fleet.drones().cloned().collect())
            };
            plan(&mut pool).0
        };
        assert_eq!([false, true].map(zones_of_two_jobs), ["bab", "bb"]);
    }

    #[test]
    fn types_that_share_no_zone_are_launched_all_the_same() {
        let mut pool = waking(None);
        for (at, machine_type) in pool.policy.machine_types.iter_mut().enumerate() {
            machine_type.terms.places.remove(at);
        }
        assert_eq!(plan(&mut pool), ("ba".into(), 0));
    }
}
