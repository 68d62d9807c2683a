//! What must hold of packing, whatever the jobs and machine types. The sums are done here anew.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{Constraint, Gpus, JobGroup, JobShape, Name, Need, Room, Spread};
use proptest::prelude::*;

use super::*;
use crate::planner::model::{MachineType, Quota, SiteId, SitePolicy};
use crate::planner::test_pool::{self, START, first_type, job_group as group, machine_type, site};

/// Admits every job, on the same terms.
impl Admit for Terms {
    fn admit(&mut self, _: &JobGroup, _: Position) -> Result<(Terms, u64), Verdict> {
        Ok((self.clone(), u64::MAX))
    }

    fn is_vouched_for(&self, _: &JobGroup) -> bool {
        false
    }

    fn note_placed<'a>(
        &mut self,
        _: &JobGroup,
        _: (&Terms, u64),
        _: impl Iterator<Item = &'a Host<'a>>,
    ) {
    }
}

struct Packed {
    launch: Vec<MachineTypeId>,
    claimed: BTreeSet<usize>,
    waiting: Vec<Waiting>,
}

fn pack_hosts<'a>(policy: &'a Policy, jobs: &'a [JobGroup], hosts: Vec<Host<'a>>) -> Packed {
    let mut headroom = Headroom::unused(policy);
    hosts.iter().filter_map(|host| host.machine_type).for_each(|it| headroom.take(it, 1));
    let by_type = policy.machine_types.keys().map(|it| Host::of_type(policy, it)).collect();
    let input = Input { jobs, hosts, new_hosts: &NewHosts { policy, by_type }, now: START };
    let packing = pack(input, &mut headroom, Terms::default());
    let claimed = packing.placements.iter().flat_map(|it| it.hosts.clone()).collect();
    Packed { launch: packing.launches().collect(), claimed, waiting: packing.waiting }
}

/// Packs onto drones of these types, all on their way.
fn pack_onto(policy: &Policy, jobs: &[JobGroup], coming: &[MachineTypeId]) -> Packed {
    let host =
        |&it: &MachineTypeId| Host { readiness: Readiness::Coming, ..Host::of_type(policy, it) };
    pack_hosts(policy, jobs, coming.iter().map(host).collect())
}

prop_compose! {
    /// Each machine type is at a site of its own.
    fn any_policy(is_limited: bool)(
        types in prop::collection::vec((0..2_i32, 1..33_u32, 1..65_u64, 0..3_u32, 1..40_u32, any::<bool>(), 0..12_u32), 1..5),
        (max_cores, site_cores, site_gpus, budget) in (0..400_u32, 0..300_u32, 0..12_u32, 0..60_u32),
    ) -> Policy {
        let limit = |value: u32| is_limited.then_some(u64::from(value));
        let mut policy = Policy { sites: Default::default(), machine_types: Default::default(), ..test_pool::policy() };
        policy.pool.max_cores = limit(max_cores);
        policy.budget.per_hour = is_limited.then_some(budget.into());
        for (index, (priority, cores, gib, gpus, price, is_fast, drones)) in types.into_iter().enumerate() {
            let quota = Quota { cores: limit(site_cores), gpus: limit(site_gpus), drones: None };
            let site = policy.sites.push_and_get_key(SitePolicy { priority, quota, ..site(&format!("s{index}")) });
            let mut new = MachineType { site, ..machine_type("t", cores, gib, f64::from(price) / 10.0) };
            new.quota.drones = limit(drones);
            new.edit_hardware().gpus = gpus * 2;
            new.edit_hardware().features = is_fast.then(|| "fast".into()).into_iter().collect();
            policy.machine_types.push(new);
        }
        policy
    }
}

prop_compose! {
    fn any_shape()(
        (tasks, cores, mib, min_nodes, extra_nodes) in (1..12_u32, 1..5_u64, 0..4096_u64, 1..4_u32, prop_oneof![Just(0), Just(2), Just(1000)]),
        (gpu_way, node_mib, exclusive, is_fast) in (0..9, 0..8192_u64, prop::bool::weighted(0.1), prop::bool::weighted(0.2)),
    ) -> JobShape {
        let min_nodes = min_nodes.min(tasks);
        JobShape {
            min_nodes,
            max_nodes: min_nodes + extra_nodes,
            per_node: Need::new(cores, node_mib, u64::from(gpu_way == 0)),
            gpus: Gpus { per_job: if gpu_way == 1 { 3 } else { 0 }, ..Gpus::default() },
            exclusive,
            constraint: if is_fast { Constraint::Feature("fast".into()) } else { Constraint::None },
            ..JobShape::of_tasks(tasks, Need::new(cores, mib, u64::from(gpu_way == 2)))
        }
    }
}

fn any_jobs() -> impl Strategy<Value = Vec<JobGroup>> {
    prop::collection::vec(
        (any_shape(), 1..12_u64).prop_map(|(shape, count)| group(shape, count)),
        0..8,
    )
}

fn amounts(need: Need) -> [u64; 3] {
    [need.cores, need.memory_mib, need.gpus]
}

fn room(total: Need, free: Need) -> Room {
    let mut room = Room::default();
    (room.total, room.free) = (total, free);
    room
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn no_quota_or_budget_is_exceeded(policy in any_policy(true), first in any_jobs(), later in any_jobs()) {
        let mut pool = pack_onto(&policy, &first, &[]).launch;
        pool.extend(pack_onto(&policy, &[first, later].concat(), &pool).launch);
        let types = || pool.iter().map(|&machine_type| &policy[machine_type]);
        prop_assert!(types().map(|machine_type| u64::from(machine_type.hardware.cores)).sum::<u64>() <= policy.pool.max_cores.unwrap());
        prop_assert!(types().map(|machine_type| machine_type.price_per_hour).sum::<f64>() <= policy.budget.per_hour.unwrap() + 1e-6);
        for (index, machine_type) in policy.machine_types.iter_enumerated() {
            let (count, site) = (pool.iter().filter(|&&other| other == index).count() as u64, policy.sites[machine_type.site].quota);
            prop_assert!(count <= machine_type.quota.drones.unwrap());
            prop_assert!(count * u64::from(machine_type.hardware.cores) <= site.cores.unwrap());
            prop_assert!(count * u64::from(machine_type.hardware.gpus) <= site.gpus.unwrap());
        }
    }

    /// Each single placement is checked by the assertion in `HostSet::occupy`.
    #[test]
    fn the_hosts_hold_all_that_is_placed_and_every_job_has_one_verdict(policy in any_policy(true), jobs in any_jobs()) {
        let packing = pack_onto(&policy, &jobs, &[]);
        let verdicts: u64 = packing.waiting.iter().map(|waiting| waiting.count).sum();
        prop_assert_eq!(verdicts, jobs.iter().map(|group| group.count).sum::<u64>());
        for resource in 0..3 {
            let placed = packing.waiting.iter().filter(|waiting| waiting.verdict == Verdict::Launching);
            let needed: u64 = placed.map(|waiting| amounts(waiting.shape.total())[resource] * waiting.count).sum();
            let offered = packing.launch.iter().map(|&machine_type| amounts(Room::empty(&policy[machine_type].hardware).total)[resource]);
            prop_assert!(needed <= offered.sum());
        }
    }

    #[test]
    fn a_spread_job_gets_all_it_needs_and_exceeds_no_node(
        shape in any_shape(),
        nodes in prop::collection::vec((0..17_u64, 0..32_768_u64, 0..5_u64), 0..12),
    ) {
        let total = Need::new(16, 32_768, 4);
        let rooms: Vec<Room> = nodes.iter().map(|&(cores, memory_mib, gpus)| room(total, Need::new(cores, memory_mib, gpus))).collect();
        let mut spread = Spread::new(&shape);
        if rooms.iter().enumerate().any(|(index, room)| { spread.offer(index, room); spread.is_enough() }) {
            let shares = spread.finish();
            prop_assert!((shape.min_nodes..=shape.max_nodes).contains(&(shares.len() as u32)));
            for resource in 0..3 {
                prop_assert!(shares.iter().all(|&(node, need)| amounts(need)[resource] <= amounts(rooms[node].free)[resource]));
                prop_assert!(shares.iter().map(|&(_, need)| amounts(need)[resource]).sum::<u64>() >= amounts(shape.total())[resource]);
            }
        }
    }

    #[test]
    fn packing_again_launches_nothing_and_needs_every_drone(policy in any_policy(false), jobs in any_jobs()) {
        let pool = pack_onto(&policy, &jobs, &[]).launch;
        let again = pack_onto(&policy, &jobs, &pool);
        prop_assert_eq!((again.launch, again.claimed.len()), (vec![], pool.len()));
    }
}

/// One site with a quota of 64 cores, and four machine types.
fn cloud() -> Policy {
    let lasting = |it| MachineType { lifetime: Some(Duration::from_hours(2)), ..it };
    let mut two = machine_type("two", 2, 4, 0.11);
    let mut sixteen = lasting(machine_type("sixteen", 16, 32, 0.78));
    let mut fat = lasting(machine_type("fat", 4, 128, 1.0));
    let mut gpu = lasting(machine_type("gpu", 32, 64, 0.01));
    two.edit_hardware().features = ["a".into()].into();
    sixteen.edit_hardware().features = ["b".into()].into();
    fat.partitions = ["fat".into()].into();
    (gpu.edit_hardware().gpus, gpu.edit_hardware().gpu_type) = (1, Some("a100".into()));
    let (sites, machine_types) = (vec![site("cloud")].into(), vec![two, sixteen, fat, gpu].into());
    let mut policy = Policy { sites, machine_types, ..test_pool::policy() };
    policy.sites[SiteId::from(0)].quota.cores = Some(64);
    policy
}

fn job(cores: u64, gib: u64) -> JobShape {
    JobShape::of_tasks(1, Need::new(cores, gib * 1024, 0))
}

/// The types launched, and the verdicts that launch nothing.
fn outcome(jobs: Vec<(JobShape, u64)>) -> String {
    let policy = cloud();
    let jobs =
        JobGroup::in_order(jobs.into_iter().map(|(shape, count)| group(shape, count)).collect());
    let packing = pack_onto(&policy, &jobs, &[]);
    let launched = packing.launch.iter().map(|&machine_type| policy[machine_type].name.to_string());
    let left = packing.waiting.iter().filter(|waiting| waiting.verdict != Verdict::Launching);
    launched
        .chain(left.map(|waiting| format!("({}: {})", waiting.count, waiting.verdict)))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_cheapest_types_are_chosen() {
    assert_eq!(outcome(vec![(job(1, 1), 3)]), "two two");
    assert_eq!(outcome(vec![(job(1, 1), 17)]), "two sixteen");
    let all_different = (1..=16).map(|mib| (JobShape::of_tasks(1, Need::new(1, mib, 0)), 1));
    assert_eq!(outcome(all_different.collect()), "sixteen");
    assert_eq!(outcome(vec![(job(1, 1), 1), (job(1, 100), 1)]), "fat");
}

#[test]
fn gpu_machines_go_to_gpu_jobs_first_and_to_others_only_if_nothing_else_fits() {
    let gpu = JobShape::of_tasks(1, Need::new(32, 0, 1));
    let quota = "the quota of site cloud would be exceeded";
    assert_eq!(
        outcome(vec![(job(16, 1), 4), (gpu, 1)]),
        format!("gpu sixteen sixteen (2: {quota})")
    );
    assert_eq!(outcome(vec![(job(20, 1), 1)]), "gpu");
}

#[test]
fn a_job_that_may_have_only_one_task_gets_its_gpus_on_one_machine_if_one_can_be_had() {
    let launches = |tasks, large_machines| {
        let mut policy = Policy { machine_types: Default::default(), ..test_pool::policy() };
        for (name, gpus, price, quota) in [("4", 4, 1.0, 9), ("8", 8, 3.0, large_machines)] {
            let mut new = machine_type(name, 8, 32, price);
            (new.edit_hardware().gpus, new.quota.drones) = (gpus, Some(quota));
            policy.machine_types.push(new);
        }
        let gpus = Gpus { per_job: 8, ..Gpus::default() };
        let jobs = [group(JobShape { gpus, ..JobShape::of_tasks(tasks, Need::new(1, 0, 0)) }, 1)];
        let launch = pack_onto(&policy, &jobs, &[]).launch;
        launch.iter().map(|&it| &*policy[it].name).collect::<Vec<_>>().join("+")
    };
    assert_eq!([launches(1, 1), launches(1, 0), launches(2, 1)], ["8", "4+4", "4+4"]);
}

#[test]
fn a_wide_job_gets_all_its_nodes_or_none_and_hides_no_job_behind_it() {
    let wide =
        |nodes| JobShape { min_nodes: nodes, ..JobShape::of_tasks(nodes, Need::new(16, 0, 0)) };
    assert_eq!(
        outcome(vec![(wide(5), 1), (wide(3), 1), (job(2, 1), 1)]),
        "sixteen sixteen sixteen two (1: the quota of site cloud would be exceeded)"
    );

    let feature = |name: &str| Constraint::Feature(name.into());
    let of = |constraint| JobShape {
        min_nodes: 3,
        constraint,
        ..JobShape::of_tasks(3, Need::new(1, 0, 0))
    };
    let counts = vec![
        Constraint::Count(Box::new(feature("a")), 1),
        Constraint::Count(Box::new(feature("b")), 2),
    ];
    assert_eq!(outcome(vec![(of(Constraint::All(counts)), 1)]), "two sixteen sixteen");
    assert_eq!(
        outcome(vec![(of(Constraint::Same(vec![feature("none"), feature("a")])), 1)]),
        "two two two"
    );
}

#[test]
fn a_job_that_fits_no_type_is_told_why() {
    let gpus = Gpus { kind: Some("h100".into()), per_job: 1, ..Gpus::default() };
    let cases = [
        (job(1, 200), "too much memory"),
        (job(33, 1), "too many cores"),
        (JobShape { gpus, ..job(1, 1) }, "none has its GPUs"),
        (
            JobShape { time_limit: Some(Duration::from_hours(3)), ..job(4, 1) },
            "its time limit exceeds their lifetime",
        ),
        (
            JobShape { constraint: Constraint::Feature("c".into()), ..job(1, 1) },
            "none has its features",
        ),
        (JobShape { partitions: ["main".into()].into(), ..job(1, 100) }, "too much memory"),
    ];
    for (shape, why) in cases {
        assert_eq!(outcome(vec![(shape, 1)]), format!("(1: fits no machine type: {why})"));
    }
}

#[test]
fn a_job_does_not_count_on_a_node_that_it_excludes() {
    let (policy, name) = (cloud(), Name::new("n1"));
    let launches = |excluded: &str| {
        let jobs = [group(JobShape { excluded: [excluded.into()].into(), ..job(1, 1) }, 1)];
        let host = Host {
            name: Some(&name),
            readiness: Readiness::IdleDrone,
            ..Host::of_type(&policy, first_type())
        };
        pack_hosts(&policy, &jobs, vec![host]).launch.len()
    };
    assert_eq!([launches("n1"), launches("n2")], [1, 0]);
}

#[test]
fn the_components_of_a_job_get_different_hosts_or_none_and_share_them_with_other_jobs() {
    let of = |second| JobShape { components: vec![second], ..job(1, 1) };
    assert_eq!(outcome(vec![(of(job(1, 1)), 2)]), "two two");
    assert_eq!(outcome(vec![(of(job(16, 1)), 1)]), "two sixteen");
    assert_eq!(outcome(vec![(of(job(33, 1)), 1)]), "(1: fits no machine type: too many cores)");
}
