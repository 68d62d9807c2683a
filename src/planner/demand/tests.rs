//! Queue demand against a batch system that shows some of its rules, and hides others.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Allowance, Blocked, Forecast, JobGroup, JobOwner, JobShape, Measure, Need, Node, NodePart,
    NodeStatus, Reservation, Usage,
};

use super::DemandReport;
use super::placing::{Jobs, Placing};
use crate::planner::model::{Clock, Drone, MachineTypeId};
use crate::planner::test_pool::{
    START, TestPool, available, first_type, id, job_group, machine_type, minutes, policy,
};

/// A pool whose plans are only looked at: no drone comes or goes, and no job starts.
struct Cluster {
    pool: TestPool,
    placing: Placing,
    min_pending_age: Duration,
    report: DemandReport,
}

impl Cluster {
    fn new(drones: Vec<Drone>, jobs: Vec<JobGroup>) -> Self {
        let mut pool = TestPool::new(policy(), drones);
        pool.policy.machine_types.push(machine_type("dear", 4, 8, 2.0));
        pool.limits =
            crate::planner::limits::Limits::recover(Default::default(), &pool.policy, START);
        pool.snapshot.jobs = jobs;
        let placing = Placing::recover(Default::default(), START);
        Self { pool, placing, min_pending_age: Duration::ZERO, report: DemandReport::default() }
    }

    fn with_own_node(mut self) -> Self {
        let all = |total| Some(Usage { allocated: 0, total });
        self.pool.snapshot.nodes.push(Node {
            name: "own".into(),
            status: NodeStatus::Available,
            partitions: ["own".into()].into(),
            cores: all(4),
            memory_mib: all(8192),
            ..Node::default()
        });
        self
    }

    /// An interval passes. Returns the machine types that would be launched.
    fn plan(&mut self) -> String {
        let pool = &*self.pool.read();
        let (clock, jobs) = (Clock::new(pool.now), Jobs::OlderThan(self.min_pending_age));
        let (proposal, report) = self.placing.place(jobs, &pool.view(&clock), &mut pool.headroom());
        self.report = report;
        proposal.new_drones().map(|it| &*pool.policy[it].name).collect::<Vec<_>>().join(" ")
    }

    fn plan_for(&mut self, span: Duration) -> String {
        let end = self.pool.now + span;
        std::iter::repeat_with(|| (self.plan(), self.pool.now))
            .find(|(_, now)| *now >= end)
            .unwrap()
            .0
    }

    fn codes(&self) -> Vec<(&'static str, u64)> {
        self.report.waiting.iter().map(|it| (it.verdict.code(), it.count)).collect()
    }

    fn back_off(&mut self, group: &JobGroup, id: MachineTypeId) {
        self.placing.feedback.lessons.back_off(group, id, minutes(5), &self.pool.policy, START);
    }
}

/// Jobs of an hour that each fill a drone.
fn jobs(user: &str, count: u64) -> JobGroup {
    let shape = JobShape::of_tasks(1, Need { cores: 4, ..Need::default() });
    let owner = Arc::new(JobOwner { user: user.into(), ..JobOwner::default() });
    JobGroup {
        owner,
        ids: user.into(),
        ..job_group(JobShape { time_limit: Some(minutes(60)), ..shape }, count)
    }
}

fn changed(mut group: JobGroup, change: impl FnOnce(&mut JobShape)) -> JobGroup {
    change(Arc::make_mut(&mut group.shape));
    group
}

#[test]
fn a_blocked_job_never_counts_and_a_young_one_not_yet() {
    let held = JobGroup { blocked: Some(Blocked::Held.into()), ..jobs("ann", 1) };
    let mut cluster = Cluster::new(vec![], vec![held, jobs("bob", 1)]);
    cluster.min_pending_age = minutes(1);
    assert_eq!((&*cluster.plan(), cluster.codes()), ("", vec![("too_young", 1), ("blocked", 1)]));
    assert_eq!(cluster.plan_for(minutes(1)), "m");
}

#[test]
fn only_jobs_that_find_a_place_draw_on_a_limit() {
    let too_large = changed(jobs("ann", 5), |shape| shape.per_task.cores = 99);
    let mut cluster = Cluster::new(vec![], vec![too_large, jobs("ann", 8), jobs("bob", 1)]);
    let allowances = &mut cluster.pool.snapshot.rules.allowances;
    let limit =
        Allowance { name: "MaxJobs".into(), measure: Measure::Jobs, left: 2, partition: None };
    allowances.limits.push(limit);
    allowances.by_owner.insert(jobs("ann", 1).owner, vec![0]);
    assert_eq!(cluster.plan(), "m m m");
    assert_eq!(cluster.codes(), [("no_fit", 5), ("launching", 3), ("blocked", 6)]);
}

#[test]
fn a_partitions_limit_counts_only_the_jobs_placed_there() {
    let both =
        changed(jobs("ann", 5), |shape| shape.partitions = ["cloud".into(), "own".into()].into());
    let mut cluster = Cluster::new(vec![], vec![both]).with_own_node();
    cluster
        .pool
        .policy
        .machine_types
        .iter_mut()
        .for_each(|it| it.partitions = ["cloud".into()].into());
    let (allowances, partition) =
        (&mut cluster.pool.snapshot.rules.allowances, Some("cloud".into()));
    allowances.limits.push(Allowance {
        name: "GrpTRES".into(),
        measure: Measure::Cores,
        left: 9,
        partition,
    });
    allowances.by_owner.insert(jobs("ann", 1).owner, vec![0]);
    assert_eq!(cluster.plan(), "m m");
    assert_eq!(
        cluster.report.waiting[2].verdict.to_string(),
        "stopped in the drones' partition by GrpTRES"
    );
}

#[test]
fn all_users_share_the_licences() {
    let licensed = |user| changed(jobs(user, 2), |shape| shape.licences = vec![("tool".into(), 2)]);
    let mut cluster = Cluster::new(vec![], vec![licensed("ann"), licensed("bob")]);
    cluster.pool.snapshot.rules.allowances.licences.insert("tool".into(), 7);
    assert_eq!(cluster.plan(), "m m m");
}

#[test]
fn a_reservation_of_new_nodes_stops_the_jobs_that_would_run_into_it_unless_it_is_theirs() {
    let launches = |begins_in, open_to: &[&str]| {
        let mut cluster = Cluster::new(vec![], vec![jobs("ann", 1)]);
        cluster.pool.snapshot.rules.reservations.push(Reservation {
            start: START + minutes(begins_in),
            end: START + minutes(999),
            new_nodes: Some([].into()),
            open_to: open_to.iter().map(|user| jobs(user, 1).owner).collect(),
            ..Reservation::default()
        });
        cluster.plan()
    };
    // The drone takes two minutes to boot.
    assert_eq!([launches(63, &[]), launches(62, &[])], ["m", ""]);
    assert_eq!([launches(0, &["ann"]), launches(0, &["bob"])], ["m", ""]);
}

#[test]
fn a_reservation_is_open_to_all_groups_of_its_owner_and_to_none_between_them() {
    let (ann, bob) = (jobs("ann", 1), jobs("bob", 1));
    let queue = vec![bob.clone(), ann.clone(), bob, ann, jobs("ann", 1)];
    let mut cluster = Cluster::new(vec![], queue);
    cluster.pool.snapshot.rules.reservations.push(Reservation {
        start: START,
        end: START + minutes(999),
        new_nodes: Some([].into()),
        open_to: [jobs("ann", 1).owner].into(),
        ..Reservation::default()
    });
    assert_eq!(cluster.plan(), "m m m");
    assert_eq!(cluster.codes(), [("launching", 3), ("limited", 2)]);
}

#[test]
fn a_planned_node_is_free_only_for_jobs_that_are_ahead_or_end_in_time() {
    let launches = |due_in, is_ahead: bool| {
        let (start, nodes) = (Some(START + minutes(due_in)), ["own".into()].into());
        let forecast = Arc::new(Forecast { start, nodes, ..Forecast::default() });
        let wide =
            JobGroup { forecast, ..changed(jobs("bob", 1), |shape| shape.per_task.cores = 99) };
        let mut queue = vec![wide, jobs("ann", 1)];
        queue.rotate_left(is_ahead.into());
        Cluster::new(vec![], queue).with_own_node().plan()
    };
    assert_eq!([launches(30, false), launches(61, false), launches(30, true)], ["m", "", ""]);
}

#[test]
fn a_static_slot_takes_one_job_that_fits_into_it() {
    let small = changed(jobs("bob", 3), |shape| shape.per_task.cores = 1);
    let mut cluster = Cluster::new(vec![], vec![jobs("ann", 1), small]).with_own_node();
    let slot = NodePart {
        cores: Usage { allocated: 0, total: 2 },
        is_static: true,
        ..NodePart::default()
    };
    cluster.pool.node().extras.get_or_insert_default().parts = [slot; 2].into();
    cluster.plan();
    assert_eq!(cluster.codes(), [("launching", 1), ("free_capacity", 2), ("launching", 1)]);
}

#[test]
fn placeholders_rule_out_only_the_partitions_of_own_nodes() {
    let launches = |partition: &str| {
        let queue =
            vec![changed(jobs("ann", 2), |shape| shape.partitions = [partition.into()].into())];
        let mut cluster = Cluster::new(vec![], queue).with_own_node();
        for it in &cluster.pool.policy.machine_types {
            let offered = &mut cluster.pool.snapshot.rules.offered_partitions;
            offered.insert(it.offer_key.clone(), ["cloud".into()].into());
        }
        cluster.plan()
    };
    assert_eq!(["own", "cloud", "other"].map(launches), ["", "m m", "m m"]);
}

#[test]
fn a_partition_whose_nodes_are_all_down_gets_one_drone_until_that_has_joined_it() {
    let in_partition = |user, partition: &str| {
        changed(jobs(user, 3), |shape| shape.partitions = [partition.into()].into())
    };
    let cluster = |drones| {
        let queue = vec![
            in_partition("ann", "own"),
            in_partition("bob", "own"),
            in_partition("cy", "cloud"),
        ];
        let mut cluster = Cluster::new(drones, queue).with_own_node();
        cluster.pool.policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
        cluster.pool.snapshot.nodes.last_mut().unwrap().status = NodeStatus::NotAvailable;
        let machine_type = &cluster.pool.policy[first_type()];
        let key = machine_type.offer_key.clone();
        cluster.pool.snapshot.rules.offered_partitions.insert(key, ["cloud".into()].into());
        cluster
    };
    assert_eq!(cluster(vec![]).plan(), "m m m m");

    let mut joined = cluster(available(1));
    joined.pool.node().partitions = ["cloud".into(), "own".into()].into();
    assert_eq!(joined.plan(), ["m"; 8].join(" "));

    let mut elsewhere = cluster(available(1));
    (elsewhere.pool.node().partitions, elsewhere.pool.node().busy) =
        (["cloud".into()].into(), true);
    elsewhere.plan();
    assert_eq!(elsewhere.codes()[0], ("limited", 6));
}

#[test]
fn a_job_gives_up_own_nodes_after_three_of_the_schedulers_passes_unless_its_array_moves() {
    let mut cluster = Cluster::new(vec![], vec![jobs("ann", 2)]).with_own_node();
    cluster.pool.snapshot.rules.scheduler_pass = Some(minutes(1));
    assert_eq!(cluster.plan_for(minutes(2)), "m");
    cluster.pool.snapshot.jobs[0].count = 1;
    assert_eq!(cluster.plan_for(minutes(3)), "");
    assert_eq!(cluster.plan_for(Duration::from_secs(20)), "m");
    cluster.pool.snapshot.jobs = vec![jobs("ann", 1), jobs("bob", 1)];
    cluster.plan();
    assert_eq!(cluster.codes(), [("free_capacity", 1), ("launching", 1)]);
}

#[test]
fn a_job_that_idle_drones_do_not_start_tries_the_next_type_and_others_do_not() {
    let mut cluster = Cluster::new(available(1), vec![jobs("ann", 1)]);
    assert_eq!(cluster.plan_for(minutes(5)), "");
    assert_eq!(cluster.plan_for(Duration::from_secs(20)), "dear");
    assert!(cluster.report.claims.needed.is_empty());
    cluster.pool.snapshot.jobs.push(jobs("bob", 2));
    assert_eq!(cluster.plan(), "m dear");
}

#[test]
fn one_stuck_job_after_another_does_not_keep_a_drone() {
    let mut cluster = Cluster::new(available(1), vec![]);
    let is_needed = |cluster: &mut Cluster, minute: u64| {
        cluster.pool.snapshot.jobs = vec![jobs(&minute.to_string(), 1)];
        cluster.plan_for(minutes(1));
        cluster.report.claims.needed.contains(&id(0))
    };
    assert_eq!((1..60).find(|&minute| !is_needed(&mut cluster, minute)), Some(7));
    assert!(cluster.report.claims.unused.contains(&id(0)));
}

#[test]
fn after_a_back_off_one_job_tries_the_type_and_only_its_start_lets_the_rest_follow() {
    let mut cluster = Cluster::new(available(1), vec![jobs("ann", 3)]);
    cluster.pool.policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
    cluster.back_off(&jobs("ann", 3), first_type());
    cluster.plan_for(minutes(20));
    assert_eq!(cluster.codes(), [("free_capacity", 1), ("limited", 2)]);

    let fill = |cluster: &mut Cluster, busy: bool| {
        let (node, usage) =
            (cluster.pool.node(), Some(Usage { allocated: if busy { 4 } else { 0 }, total: 4 }));
        (node.busy, node.cores, node.memory_mib) =
            (busy, usage, usage.map(|_| Usage { allocated: 0, total: 8192 }));
        cluster.plan()
    };
    assert_eq!(fill(&mut cluster, true), "m", "someone else's job took the drone");
    fill(&mut cluster, false);
    cluster.pool.snapshot.jobs[0].count = 2;
    assert_eq!(fill(&mut cluster, true), "m m");
}

#[test]
fn every_second_try_gets_spare_nodes_up_to_the_quota_and_one_beyond_the_jobs_span() {
    let launches = |tries, max_nodes, quota| {
        let wide = changed(jobs("ann", 2), |shape| {
            (shape.tasks, shape.per_task.cores, shape.max_nodes) = (8, 1, max_nodes)
        });
        let mut cluster = Cluster::new(vec![], vec![wide.clone()]);
        let (policy, lessons) = (&mut cluster.pool.policy, &mut cluster.placing.feedback.lessons);
        policy.machine_types[first_type()].quota.drones = Some(quota);
        policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
        for hour in 0..tries {
            lessons.back_off(&wide, first_type(), minutes(1), policy, START + minutes(hour * 60));
        }
        cluster.plan_for(minutes(70)).split(' ').count()
    };
    assert_eq!([launches(1, 8, 9), launches(2, 8, 9)], [4, 2]);
    assert_eq!([launches(1, 2, 9), launches(1, 8, 3)], [3, 3]);
}

#[test]
fn one_job_that_seems_to_fit_nothing_is_tried_if_the_scheduler_says_that_only_drones_would_do() {
    let launches = |partition: &str, lacks_only_nodes, waited| {
        let group = changed(jobs("ann", 3), |shape| {
            (shape.cpus.threads_per_core, shape.partitions) = (Some(2), [partition.into()].into())
        });
        let forecast = Arc::new(Forecast { lacks_only_nodes, ..Forecast::default() });
        let mut cluster =
            Cluster::new(vec![], vec![JobGroup { forecast, ..group }]).with_own_node();
        let it = &cluster.pool.policy[first_type()];
        let offered = &mut cluster.pool.snapshot.rules.offered_partitions;
        offered.insert(it.offer_key.clone(), ["cloud".into(), "own".into()].into());
        cluster.plan_for(minutes(waited))
    };
    assert_eq!(launches("cloud", true, 5), "m");
    assert_eq!(
        [launches("cloud", true, 0), launches("cloud", false, 5), launches("own", true, 5)],
        [""; 3]
    );
}

#[test]
fn a_second_try_gets_as_many_nodes_as_the_scheduler_estimates() {
    let launches = |has_failed| {
        let wide = changed(jobs("ann", 1), |shape| {
            (shape.tasks, shape.per_task.cores, shape.estimated_nodes) = (8, 1, 6)
        });
        let mut cluster = Cluster::new(vec![], vec![wide.clone()]);
        cluster.pool.policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
        if has_failed {
            cluster.back_off(&wide, first_type());
        }
        cluster.plan_for(minutes(21)).split(' ').count()
    };
    assert_eq!([launches(false), launches(true)], [2, 6]);
}

#[test]
fn a_job_that_seems_to_need_more_than_the_quota_is_tried_if_the_placeholders_would_do() {
    let launches = |lacks_only_nodes| {
        // Each of its tasks seems to need a node, although three nodes have the CPUs for all.
        let group = changed(jobs("ann", 1), |shape| (shape.tasks, shape.per_task.cores) = (4, 3));
        let forecast = Arc::new(Forecast { lacks_only_nodes, ..Forecast::default() });
        let mut cluster = Cluster::new(vec![], vec![JobGroup { forecast, ..group }]);
        for id in [first_type(), MachineTypeId::from(1)] {
            cluster.pool.policy.machine_types[id].quota.drones = Some(3);
        }
        cluster.plan_for(minutes(5))
    };
    assert_eq!([launches(true), launches(false)], ["m m m", ""]);
}

#[test]
fn a_task_that_is_larger_than_any_drone_is_not_spread_over_several() {
    let group = changed(jobs("ann", 1), |shape| shape.per_task.cores = 8);
    let forecast = Arc::new(Forecast { lacks_only_nodes: true, ..Forecast::default() });
    let mut cluster = Cluster::new(vec![], vec![JobGroup { forecast, ..group }]);
    assert_eq!((&*cluster.plan_for(minutes(5)), cluster.codes()), ("", vec![("no_fit", 1)]));
}

#[test]
fn of_the_jobs_in_doubt_one_is_tried_if_the_scheduler_says_that_only_drones_would_do() {
    let outcome = |lacks_only_nodes, waited| {
        let group = changed(jobs("ann", 3), |shape| shape.doubt = Some("it is odd".into()));
        let forecast = Arc::new(Forecast { lacks_only_nodes, ..Forecast::default() });
        let mut cluster = Cluster::new(vec![], vec![JobGroup { forecast, ..group }]);
        cluster.plan_for(minutes(waited));
        cluster.codes()
    };
    assert_eq!(outcome(true, 5), [("launching", 1), ("blocked", 2)]);
    assert_eq!([outcome(true, 0), outcome(false, 5)], [[("blocked", 3)]; 2]);
}

#[test]
fn a_job_that_only_a_lifetime_keeps_off_a_type_is_not_spread_over_smaller_drones() {
    let group = changed(jobs("ann", 1), |shape| {
        (shape.tasks, shape.per_task.cores, shape.max_nodes) = (8, 1, 1);
    });
    let forecast = Arc::new(Forecast { lacks_only_nodes: true, ..Forecast::default() });
    let mut cluster = Cluster::new(vec![], vec![JobGroup { forecast, ..group }]);
    let large = &mut cluster.pool.policy.machine_types[MachineTypeId::from(1)];
    (large.edit_hardware().cores, large.lifetime) = (8, Some(minutes(30)));
    assert_eq!((&*cluster.plan_for(minutes(5)), cluster.codes()), ("", vec![("no_fit", 1)]));
}

#[test]
fn an_outage_or_a_slow_read_counts_as_one_of_the_schedulers_passes() {
    let mut cluster = Cluster::new(vec![], vec![jobs("ann", 1)]).with_own_node();
    let launches = [(); 6].map(|()| {
        cluster.pool.now = cluster.pool.now + minutes(10);
        cluster.plan()
    });
    assert_eq!((&launches[..3], &*launches[5]), (&["", "", ""].map(String::from)[..], "m"));
}

#[test]
fn spare_nodes_go_only_to_the_probe_of_the_type_that_has_failed() {
    let wide = changed(jobs("ann", 4), |shape| (shape.tasks, shape.per_task.cores) = (4, 1));
    let (mut cluster, dear) = (Cluster::new(vec![], vec![wide.clone()]), MachineTypeId::from(1));
    cluster.back_off(&wide, first_type());
    let lessons = &mut cluster.placing.feedback.lessons;
    let key = lessons.iter().next().unwrap().0.clone();
    lessons.lift_back_off(&key, dear, &cluster.pool.policy);
    assert_eq!(cluster.plan_for(minutes(21)), "m m dear dear dear");
}

#[test]
fn room_on_a_busy_drone_does_not_use_up_the_probe() {
    let small = changed(jobs("ann", 9), |shape| shape.per_task.cores = 1);
    let mut cluster = Cluster::new(available(1), vec![small.clone()]);
    cluster.back_off(&small, MachineTypeId::from(1));
    let (node, usage) = (cluster.pool.node(), |allocated, total| Some(Usage { allocated, total }));
    (node.busy, node.cores, node.memory_mib) = (true, usage(2, 4), usage(0, 8192));
    assert_eq!(cluster.plan(), "m");
    assert_eq!(cluster.codes(), [("free_capacity", 2), ("launching", 1), ("backed_off", 6)]);
}

#[test]
fn a_cpu_job_gets_a_gpu_type_once_it_is_backed_off_from_all_others() {
    let mut cluster = Cluster::new(vec![], vec![jobs("ann", 2)]);
    cluster.pool.policy.machine_types[MachineTypeId::from(1)].edit_hardware().gpus = 1;
    cluster.back_off(&jobs("ann", 2), first_type());
    assert_eq!([cluster.plan(), cluster.plan_for(minutes(20))], ["dear", "m"]);
}

#[test]
fn a_job_as_long_as_the_lifetime_is_backed_off_like_any_other() {
    let new = available(1).into_iter().map(|it| Drone { idle_since: it.joined, ..it });
    let mut cluster = Cluster::new(new.collect(), vec![jobs("ann", 1)]);
    cluster.pool.policy.machine_types[first_type()].lifetime = Some(minutes(60));
    assert_eq!(cluster.plan_for(minutes(4)), "");
    assert_eq!(cluster.plan_for(Duration::from_secs(80)), "dear");
}

#[test]
fn one_small_node_speaks_against_its_type_for_an_hour_and_two_do_for_a_day() {
    let launches = |drones| {
        let mut cluster = Cluster::new(available(drones), vec![]);
        for node in &mut cluster.pool.snapshot.nodes {
            node.cores = Some(Usage { allocated: 0, total: 3 });
        }
        cluster.plan_for(minutes(1));
        let mut emptied = Cluster::new(vec![], vec![jobs("ann", 1)]);
        (emptied.placing, emptied.pool.now) = (cluster.placing, cluster.pool.now);
        [emptied.plan_for(minutes(50)), emptied.plan_for(minutes(20))]
    };
    assert_eq!([launches(1), launches(2)], [["dear", "m"], ["dear", "dear"]]);
}

#[test]
fn jobs_that_keep_failing_on_a_type_do_not_take_the_turn_of_one_that_has_not_tried_it() {
    let queue = ["ann", "bob", "cy", "dee", "eve"].map(|user| jobs(user, 2));
    let mut cluster = Cluster::new(vec![], queue.to_vec());
    cluster.pool.policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
    queue[..3].iter().for_each(|group| cluster.back_off(group, first_type()));
    assert_eq!(cluster.plan_for(minutes(21)), "m m");
}

#[test]
fn the_next_type_is_tried_by_one_job_until_one_has_started_there() {
    let (mut cluster, dear) = (Cluster::new(vec![], vec![jobs("ann", 3)]), MachineTypeId::from(1));
    cluster.back_off(&jobs("ann", 3), first_type());
    assert_eq!(cluster.plan(), "dear");
    let lessons = &mut cluster.placing.feedback.lessons;
    let key = lessons.iter().next().unwrap().0.clone();
    lessons.lift_back_off(&key, dear, &cluster.pool.policy);
    assert_eq!(cluster.plan(), "dear dear dear");
}

#[test]
fn a_type_that_three_users_have_failed_on_gets_one_drone_for_all_until_it_runs_a_job() {
    let queue = ["ann", "bob", "cy", "dee"].map(|user| jobs(user, 2));
    let mut cluster = Cluster::new(available(1), queue.to_vec());
    cluster.pool.policy.machine_types[MachineTypeId::from(1)].quota.drones = Some(0);
    queue[..2].iter().for_each(|group| cluster.back_off(group, first_type()));
    assert_eq!(cluster.plan(), "m m m");
    cluster.back_off(&queue[2], first_type());
    assert_eq!(cluster.plan(), "");
    let node = cluster.pool.node();
    (node.busy, node.cores, node.memory_mib) =
        (true, Some(Usage { allocated: 4, total: 4 }), Some(Usage { allocated: 0, total: 8192 }));
    assert_eq!(cluster.plan(), "m m");
}

#[test]
fn a_wide_job_counts_on_the_nodes_of_only_one_partition() {
    let launches = |drones_in: &str| {
        let wide = changed(jobs("ann", 1), |shape| {
            (shape.tasks, shape.partitions) = (3, ["own".into(), "burst".into()].into());
        });
        let mut cluster = Cluster::new(vec![], vec![wide]).with_own_node();
        for machine_type in &mut cluster.pool.policy.machine_types {
            machine_type.partitions = [drones_in.into()].into();
        }
        cluster.plan()
    };
    assert_eq!([launches("own"), launches("burst")], ["m m", "m m m"]);
}
