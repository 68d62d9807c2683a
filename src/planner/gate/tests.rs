use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, GateStatus, JobEnd, JobGroup, JobOwner, JobRun, JobShape, Need, Node, RefusalKind,
    Usage,
};

use super::*;
use crate::planner::limits::Limits;
use crate::planner::model::{Drone, GatePolicy, MayBurst, Order, WaitingPolicy};
use crate::planner::test_pool::{
    START, TestPool, available, first_type, job_group, job_run, machine_type, minutes, policy,
};

/// With its boot of 2 minutes and an idle allowance of 6, a machine for such a job costs 1.
const LIMIT: Duration = Duration::from_mins(52);

fn pool(may_burst: &str, drones: Vec<Drone>) -> TestPool {
    let may_burst: MayBurst = serde_json::from_str(may_burst).unwrap();
    let gate = Some(GatePolicy { partition: "burst".into(), may_burst, waiting: None });
    TestPool::new(Policy { gate, ..policy() }, drones)
}

/// Jobs of `cores`, whose user and account are both `owner`.
fn jobs(id: &str, owner: &str, count: u64, cores: u64) -> JobGroup {
    let shape = JobShape {
        time_limit: Some(LIMIT),
        partitions: ["home".into(), "burst".into()].into(),
        ..JobShape::of_tasks(1, Need { cores, ..Need::default() })
    };
    let owner = Arc::new(JobOwner { user: owner.into(), account: Some(owner.into()), qos: None });
    JobGroup { ids: id.into(), owner, ..job_group(shape, count) }
}

fn admitted(group: JobGroup) -> JobGroup {
    JobGroup { gate: GateStatus { is_admitted: true, ..group.gate }, ..group }
}

fn review(gate: &mut Gate, pool: &TestPool) -> Review {
    let inputs = Inputs {
        policy: &pool.policy,
        snapshot: pool.reads.snapshot(),
        fleet: &pool.fleet,
        ledger: &pool.ledger,
        headroom: &pool.headroom(),
        is_winding_down: pool.limits.pauses().wind_down().is_some(),
        clock: &Clock::new(pool.now),
    };
    gate.review(inputs).unwrap()
}

/// Such as `7+2 8-1`: two tasks of job 7 are admitted, and job 8 is taken back.
fn edits_by(gate: &mut Gate, pool: &TestPool) -> String {
    review(gate, pool);
    let action = gate.action(pool.reads.snapshot(), &pool.policy, &Clock::new(pool.now));
    let Some(Action::EditGate(edits)) = action else { return String::new() };
    let word =
        |it: &GateEdit| format!("{}{}{}", it.job, if it.is_admitted { '+' } else { '-' }, it.count);
    edits.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn edits(pool: &mut TestPool, jobs: Vec<JobGroup>) -> String {
    pool.snapshot.jobs = jobs;
    edits_by(&mut Gate::default(), pool.read())
}

#[test]
fn each_list_of_may_burst_chooses_jobs() {
    let chosen = |lists: &str| {
        let mut high = jobs("2", "bob", 1, 1);
        Arc::make_mut(&mut high.owner).qos = Some("high".into());
        Arc::make_mut(&mut high.shape).partitions = ["gpu".into(), "burst".into()].into();
        edits(&mut pool(lists, Vec::new()), vec![jobs("1", "ann", 1, 1), high])
    };
    assert_eq!(chosen("{}"), "1+1 2+1");
    assert_eq!(chosen(r#"{"allow": {"users": ["ann"]}}"#), "1+1");
    assert_eq!(chosen(r#"{"deny": {"accounts": ["ann"]}}"#), "2+1");
    assert_eq!(chosen(r#"{"allow": {"qos": ["high"]}}"#), "2+1");
    assert_eq!(chosen(r#"{"allow": {"partitions": ["home", "burst"]}}"#), "1+1");
    assert_eq!(chosen(r#"{"allow": {"users": ["bob"]}, "deny": {"partitions": ["gpu"]}}"#), "");
    assert_eq!(chosen(r#"{"allow": {"users": []}}"#), "");
}

#[test]
fn only_a_job_that_a_drone_could_start_is_admitted_and_a_blocked_one_is_not_taken_back() {
    let held = |group| JobGroup { blocked: Some(Blocked::Held.into()), ..group };
    let mut opted_out = admitted(jobs("4", "ann", 1, 1));
    opted_out.gate.has_opted_out = true;
    let all = vec![
        held(jobs("1", "ann", 1, 1)),
        jobs("2", "ann", 1, 5),
        held(admitted(jobs("3", "ann", 1, 1))),
        opted_out,
    ];
    assert_eq!(edits(&mut pool("{}", Vec::new()), all), "4-1");
}

#[test]
fn an_account_gets_the_tasks_that_its_cap_pays_for_and_holds_back_no_other() {
    let mut pool = pool("{}", Vec::new());
    pool.policy.budget.per_account =
        [("ann".into(), 2.5), ("bob".into(), 0.0), ("*".into(), 1.1)].into();
    let all = vec![
        jobs("1", "bob", 1, 1),
        jobs("2", "ann", 100, 1),
        jobs("3", "eve", 9, 2),
        jobs("4", "joe", 9, 4),
    ];
    assert_eq!(edits(&mut pool, all), "2+8 3+2 4+1");
    assert_eq!(
        review(&mut Gate::default(), &pool).decision(1).objection.as_ref().unwrap().words(),
        "account ann has spent 0.00 of 2.50 in this month, 2.00 is set aside for other jobs, and this \
         one may cost 1.00"
    );
}

#[test]
fn a_part_of_each_cap_is_kept_back() {
    let mut pool = pool("{}", Vec::new());
    pool.policy.budget.per_account = [("ann".into(), 1.01), ("bob".into(), 1.03)].into();
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4), jobs("2", "bob", 1, 4)]), "2+1");
}

#[test]
fn a_job_that_accepts_a_shorter_limit_is_priced_by_its_whole_one() {
    let mut pool = pool("{}", Vec::new());
    let mut job = jobs("1", "ann", 1, 4);
    Arc::make_mut(&mut job.shape).min_time = Some(minutes(1));
    pool.policy.budget.per_account = [("ann".into(), 0.5)].into();
    assert_eq!(edits(&mut pool, vec![job.clone()]), "");
    pool.policy.budget.per_account.clear();
    pool.policy.budget.per_month = Some(0.5);
    assert_eq!(edits(&mut pool, vec![job]), "");
}

#[test]
fn an_admitted_job_may_not_count_on_a_type_that_its_account_could_not_pay_for() {
    let mut policy = pool("{}", Vec::new()).policy;
    let dear = policy.machine_types.push_and_get_key(machine_type("l", 8, 8, 3.0));
    policy.budget.per_account = [("ann".into(), 2.0), ("bob".into(), 4.0)].into();
    let mut pool = TestPool::new(policy, Vec::new());
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4), jobs("2", "bob", 1, 4)]), "1+1 2+1");
    let review = review(&mut Gate::default(), &pool);
    assert_eq!([0, 1].map(|group| &*review.decision(group).too_dear), [&[dear][..], &[]]);
}

#[test]
fn small_jobs_are_priced_by_all_the_drones_that_they_could_start_on() {
    let mut pool = pool("{}", available(3));
    pool.policy.budget.per_account = [("ann".into(), 2.5)].into();
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 100, 1)]), "1+2");
    pool.node().cores = Some(Usage { allocated: 4, total: 4 });
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 100, 1)]), "1+8");
}

#[test]
fn a_job_is_priced_on_an_open_drone_whose_lifetime_it_would_outlast() {
    let mut policy = pool("{}", Vec::new()).policy;
    policy.machine_types[first_type()].lifetime = Some(minutes(30));
    policy.machine_types.push(machine_type("cheap", 4, 8, 0.1));
    policy.budget.per_account = [("ann".into(), 0.5)].into();
    for (drones, expected) in [(0, "1+1"), (1, "")] {
        let mut pool = TestPool::new(policy.clone(), available(drones));
        assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4)]), expected);
    }
}

#[test]
fn running_jobs_come_first_and_then_the_admitted_ones() {
    let mut pool = pool("{}", available(1));
    pool.policy.budget.per_account = [("ann".into(), 3.5)].into();
    let waiting = || vec![jobs("1", "ann", 1, 4), admitted(jobs("2", "ann", 3, 4))];
    assert_eq!(edits(&mut pool, waiting()), "");
    let owner = jobs("0", "ann", 1, 4).owner;
    pool.snapshot.runs = vec![JobRun { owner, ..job_run(0, JobEnd::By(START + minutes(114))) }];
    assert_eq!(edits(&mut pool, waiting()), "2-2");
}

#[test]
fn a_job_that_the_month_cannot_pay_for_is_kept_out() {
    let mut pool = pool("{}", Vec::new());
    pool.policy.budget.per_month = Some(0.5);
    let mut short = jobs("3", "ann", 1, 1);
    Arc::make_mut(&mut short.shape).time_limit = Some(minutes(20));
    assert_eq!(
        edits(&mut pool, vec![jobs("1", "ann", 1, 1), admitted(jobs("2", "ann", 1, 1)), short]),
        "2-1 3+1"
    );
}

#[test]
fn edits_are_bounded_and_a_full_pool_needs_few_admitted_jobs() {
    let mut pool = pool("{}", available(1));
    let shape = jobs("1", "ann", 1, 1).shape;
    let waiting = || {
        let all = [admitted(jobs("1", "ann", 400, 1)), jobs("1", "ann", 1_000_000, 1)];
        all.map(|group| JobGroup { shape: shape.clone(), ..group }).to_vec()
    };
    assert_eq!(edits(&mut pool, waiting()), "1+500");
    pool.policy.pool.max_cores = Some(4);
    assert_eq!(edits(&mut pool, waiting()), "1+100");
}

#[test]
fn a_wind_down_takes_back_all_jobs_that_have_another_partition() {
    let mut pool = pool("{}", Vec::new());
    let mut intruder = admitted(jobs("2", "ann", 1, 1));
    intruder.gate.has_no_other_partition = true;
    pool.order(&Order::WindDown);
    assert_eq!(
        edits(
            &mut pool,
            vec![admitted(jobs("1", "ann", 3, 1)), intruder.clone(), jobs("3", "ann", 1, 1)]
        ),
        "1-3"
    );

    let mut gate = Gate::default();
    pool.snapshot.jobs = vec![intruder];
    review(&mut gate, pool.read());
    assert_eq!(gate.intruders(), ["2"]);
    assert!(!gate.may_have_admitted_jobs(&pool.policy));
}

#[test]
fn an_edit_waits_for_a_later_read_and_after_a_failure_gets_no_drone_in_advance() {
    let (mut gate, mut pool) = (Gate::default(), pool("{}", Vec::new()));
    pool.snapshot.jobs = vec![jobs("1", "ann", 1, 1)];
    assert_eq!(edits_by(&mut gate, pool.read()), "1+1");
    assert_eq!(review(&mut gate, &pool).decision(0).admitted, 1);
    assert_eq!(edits_by(&mut gate, pool.read()), "");

    let refusal = Outcome::refused(RefusalKind::NotAuthorised, "no rights");
    gate.take_outcomes(vec![("1".into(), refusal)], &pool.policy, pool.now);
    assert_eq!(edits_by(&mut gate, &pool), "");
    assert_eq!(edits_by(&mut gate, pool.read()), "1+1");
    assert_eq!(review(&mut gate, &pool).decision(0).admitted, 0);
}

/// A job of [`LIMIT`] that fills a drone breaks even after an hour. The one own node has 8 cores, which a
/// job holds until `end`.
fn with_waiting(end: JobEnd) -> TestPool {
    let mut pool = pool("{}", Vec::new());
    let waiting = WaitingPolicy { cost_per_hour: 1.0, max_wait: minutes(600) };
    pool.policy.gate.as_mut().unwrap().waiting = Some(waiting);
    pool.snapshot.nodes.push(Node {
        name: "own".into(),
        partitions: ["home".into()].into(),
        cores: Some(Usage { allocated: 8, total: 8 }),
        memory_mib: Some(Usage { allocated: 0, total: 8192 }),
        ..Node::default()
    });
    pool.snapshot.runs = vec![JobRun { node: "own".into(), cores: 8.0, ..job_run(0, end) }];
    pool
}

#[test]
fn only_the_jobs_that_the_own_nodes_will_not_start_in_time_are_admitted() {
    let mut pool = with_waiting(JobEnd::By(START + minutes(5)));
    // Two start after 5 minutes and two after 57.
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 100, 4)]), "1+96");
    let review = review(&mut Gate::default(), &pool);
    assert_eq!((review.decision(0).admitted, &review.decision(0).objection), (96, &None));

    let mut stays = jobs("1", "ann", 3, 4);
    stays.gate.has_opted_out = true;
    assert_eq!(edits(&mut pool, vec![stays, jobs("2", "bob", 3, 4)]), "2+2");
    assert_eq!(
        edits(&mut with_waiting(JobEnd::By(START + minutes(62))), vec![jobs("1", "ann", 1, 4)]),
        "1+1"
    );
}

#[test]
fn without_a_forecast_a_job_waits_until_it_has_broken_even() {
    let (mut pool, mut gate) = (with_waiting(JobEnd::Unlimited), Gate::default());
    pool.snapshot.jobs = vec![jobs("1", "ann", 1, 4)];
    assert_eq!(edits_by(&mut gate, pool.read_for(minutes(59))), "");
    assert_eq!(gate.waits()[&0], Wait { until: START + minutes(60), cost: 1.0 });
    assert_eq!(edits_by(&mut gate, pool.read_for(minutes(1))), "1+1");
    assert!(gate.waits().is_empty());
}

#[test]
fn an_outage_of_the_own_nodes_sends_no_job_away_at_once() {
    let mut pool = with_waiting(JobEnd::By(START + minutes(600)));
    pool.snapshot.nodes[0].dead = true;
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4)]), "");
    pool.snapshot.nodes.clear();
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4)]), "1+1");
}

#[test]
fn a_job_waits_for_paid_drones_and_not_for_free_ones() {
    let mut pool = with_waiting(JobEnd::Unlimited);
    pool.policy.machine_types.push(machine_type("free", 4, 8, 0.0));
    pool.limits = Limits::recover(Default::default(), &pool.policy, START);
    assert_eq!(edits(&mut pool, vec![jobs("1", "ann", 1, 4)]), "1+1");
    pool.snapshot.jobs = vec![admitted(jobs("1", "ann", 1, 4))];
    let is_for_free_drones =
        |pool: &TestPool| review(&mut Gate::default(), pool).decision(0).is_for_free_drones;
    assert!(is_for_free_drones(pool.read_for(minutes(58))));
    assert!(!is_for_free_drones(pool.read_for(minutes(2))));
}

#[test]
fn a_machine_type_that_its_quota_rules_out_is_neither_waited_for_nor_priced() {
    let with_type = |price| {
        let mut pool = with_waiting(JobEnd::Unlimited);
        let mut retired = machine_type("retired", 16, 16, price);
        retired.quota.drones = Some(0);
        pool.policy.machine_types.push(retired);
        pool.limits = Limits::recover(Default::default(), &pool.policy, START);
        pool.snapshot.jobs = vec![jobs("1", "ann", 1, 4)];
        let mut gate = Gate::default();
        (edits_by(&mut gate, pool.read()), gate.waits()[&0].cost)
    };
    assert_eq!([0.0, 0.01].map(with_type), [(String::new(), 1.0), (String::new(), 1.0)]);
}

#[test]
fn a_wide_job_waits_only_if_one_partition_of_own_nodes_could_hold_it() {
    let admits = |second_in: &str, memory_mib| {
        let mut pool = with_waiting(JobEnd::Unlimited);
        let first = pool.snapshot.nodes[0].clone();
        let partitions = [second_in.into()].into();
        pool.snapshot.nodes.push(Node { name: "second".into(), partitions, ..first });
        let mut job = jobs("1", "ann", 1, 1);
        let shape = Arc::make_mut(&mut job.shape);
        shape.partitions = ["home".into(), "other".into(), "burst".into()].into();
        (shape.tasks, shape.max_nodes, shape.per_task.memory_mib) = (16, 16, memory_mib);
        edits(&mut pool, vec![job])
    };
    assert_eq!(
        [admits("home", 1024), admits("home", 1025), admits("other", 1)],
        ["", "1+1", "1+1"]
    );
}

#[test]
fn a_job_is_taken_back_although_its_own_partition_is_closed_to_it() {
    let mut job = admitted(jobs("1", "eve", 1, 1));
    Arc::make_mut(&mut job.shape).partitions = ["burst".into()].into();
    assert_eq!(edits(&mut pool(r#"{"deny": {"users": ["eve"]}}"#, Vec::new()), vec![job]), "1-1");
}
