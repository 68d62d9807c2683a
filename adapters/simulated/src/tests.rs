//! The scheduler's rules, each as a snapshot shows it and hidden.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Forecast, Hardware, JobOwner, JobShape, Measure, Name, Names, Need, NodeStatus, Offer,
    Time,
};

use crate::{Job, Period, Reservation, Rule, UserLimits, World};

fn at(minutes: u64) -> Time {
    Time::default() + Duration::from_mins(minutes)
}

fn names(list: &[&str]) -> Names {
    list.iter().map(Name::new).collect()
}

fn add(world: &mut World, name: &str, partitions: &[&str]) {
    world.add_node(name.into(), Hardware { cores: 4, ..Hardware::default() }, names(partitions));
    world.change_rules(|_| {});
}

/// Nodes of four cores.
fn cluster(nodes: &[&str]) -> World {
    let mut world = World::new(at(0), std::iter::empty());
    nodes.iter().for_each(|name| add(&mut world, name, &[]));
    world
}

/// A job of ann's on any nodes, with its limit and its run time in minutes.
fn job(cores: u32, limit: Option<u64>, runtime: u64) -> Job {
    let shape = JobShape::of_tasks(cores, Need { cores: 1, ..Need::default() });
    Job {
        submitted: at(0),
        shape: Arc::new(JobShape { time_limit: limit.map(Duration::from_mins), ..shape }),
        owner: Arc::new(JobOwner { user: "ann".into(), ..JobOwner::default() }),
        runtime: Duration::from_mins(runtime),
    }
}

fn of(user: &str, partitions: &[&str], job: Job) -> Job {
    let shape = Arc::new(JobShape { partitions: names(partitions), ..(*job.shape).clone() });
    Job { shape, owner: Arc::new(JobOwner { user: user.into(), ..JobOwner::default() }), ..job }
}

fn waiting(world: &World) -> Vec<String> {
    let jobs = world.snapshot().jobs;
    jobs.iter().flat_map(|group| group.members()).map(|(id, _)| id.to_string()).collect()
}

fn states(world: &World) -> Vec<Name> {
    world.snapshot().nodes.into_iter().map(|node| node.state).collect()
}

fn reserve(world: &mut World, nodes: Option<&[&str]>, start: u64, end: u64) {
    let reservation = Reservation {
        period: Period { start: at(start), end: at(end) },
        nodes: nodes.map(|nodes| nodes.iter().map(Name::new).collect()),
    };
    world.change_rules(|rules| drop(rules.reservations.insert("work".into(), reservation)));
}

fn hide(world: &mut World, rule: Rule) {
    world.change_rules(|rules| rules.hidden.extend([rule]));
}

#[test]
fn nodes_are_kept_by_limits_and_never_by_run_times() {
    let mut world = cluster(&["a", "b"]);
    world.submit(job(4, Some(60), 10));
    world.submit(job(8, Some(30), 30));
    // It would end in time, but its limit does not promise that.
    world.submit(job(1, Some(61), 1));
    assert_eq!(waiting(&world), ["2", "3"]);
    assert_eq!(states(&world), ["allocated", "planned"]);
    let forecast = Forecast {
        reason: "Resources".into(),
        start: Some(at(60)),
        nodes: names(&["a", "b"]),
        ..Forecast::default()
    };
    assert_eq!(*world.snapshot().jobs[0].forecast, forecast);
    assert_eq!(world.snapshot().jobs[1].forecast.reason, "Priority");

    // This one delays the wide job, which by the limits it does not.
    world.submit(job(1, Some(60), 20));
    world.advance(at(19));
    assert_eq!(waiting(&world), ["2", "3"]);
    hide(&mut world, Rule::Backfill);
    assert_eq!(waiting(&world), ["2", "3"]);
    assert_eq!(states(&world), ["idle", "allocated"]);
    assert_eq!(world.snapshot().jobs[0].forecast.start, None);
    world.advance(at(20));
    assert_eq!(waiting(&world), ["3"]);
}

#[test]
fn nothing_is_kept_for_a_job_that_is_too_wide_or_beyond_the_window() {
    let mut world = cluster(&["a", "b"]);
    [job(4, None, 10), job(9, None, 1), job(8, None, 1)]
        .into_iter()
        .for_each(|job| world.submit(job));
    let starts: Vec<_> = world.snapshot().jobs.iter().map(|it| it.forecast.start).collect();
    assert_eq!(starts, [None, Some(at(365 * 24 * 60))]);
    assert_eq!(states(&world), ["allocated", "idle"]);
    world.submit(job(4, None, 10));
    assert_eq!(waiting(&world), ["2", "3"]);
}

#[test]
fn a_job_that_outlasts_its_limit_is_expected_to_end_in_a_minute() {
    let mut world = cluster(&["a", "b"]);
    world.submit(job(4, Some(5), 60));
    world.advance(at(10));
    [job(8, Some(5), 5), job(1, Some(2), 1)].into_iter().for_each(|job| world.submit(job));
    assert_eq!(world.snapshot().jobs[0].forecast.start, Some(at(11)));
    assert_eq!(waiting(&world), ["2", "3"]);
}

#[test]
fn each_partition_has_its_own_plans_and_may_admit_only_some_users() {
    let mut world = cluster(&[]);
    add(&mut world, "a", &["own"]);
    add(&mut world, "b", &["paid"]);
    world.change_rules(|it| drop(it.partition_users.insert("paid".into(), ["ann".into()].into())));
    world.submit(of("bob", &["own", "paid"], job(4, Some(10), 10)));
    world.submit(of("bob", &["own", "paid"], job(4, Some(10), 10)));
    world.submit(of("bob", &["paid"], job(1, Some(10), 10)));
    world.submit(of("ann", &["paid"], job(2, Some(20), 10)));
    world.submit(of("ann", &["paid"], job(4, Some(10), 10)));
    assert_eq!(waiting(&world), ["2", "3", "5"]);

    let jobs = world.snapshot().jobs;
    assert_eq!(jobs[0].shape.partitions, names(&["own"]));
    assert!(matches!(jobs[1].blocked.as_deref(), Some(Blocked::Limit(_))));
    assert_eq!([&jobs[0], &jobs[2]].map(|it| it.forecast.start), [Some(at(10)), Some(at(20))]);
    hide(&mut world, Rule::Partitions);
    let jobs = world.snapshot().jobs;
    assert_eq!((jobs[0].shape.partitions.len(), &jobs[1].blocked), (2, &None));
    assert_eq!(waiting(&world), ["2", "3", "5"]);
}

#[test]
fn placeholders_show_the_partitions_of_their_machine_type() {
    let (mut world, hardware) = (cluster(&[]), Hardware::default());
    world.restrict("cloud".into(), "m".into(), names(&["paid"]));
    let key = Offer::key("m", &hardware);
    world.offer(&[Offer {
        machine_type: "m".into(),
        hardware,
        placeholders: 1,
        most_placeholders: 1,
    }]);
    assert_eq!(world.snapshot().rules.offered_partitions, [(key, names(&["paid"]))].into());
    hide(&mut world, Rule::Partitions);
    assert!(world.snapshot().rules.offered_partitions.is_empty());
}

#[test]
fn a_future_reservation_keeps_off_the_jobs_that_could_run_into_it() {
    let mut world = cluster(&["a"]);
    reserve(&mut world, Some(&["a"]), 60, 120);
    [job(1, Some(61), 1), job(1, None, 1), job(1, Some(60), 1)]
        .into_iter()
        .for_each(|job| world.submit(job));
    assert_eq!(waiting(&world), ["1", "2"]);
    assert_eq!(world.snapshot().jobs[0].forecast.start, Some(at(120)));
    let shown = &world.snapshot().rules.reservations[0];
    assert_eq!((&shown.nodes, &shown.new_nodes, shown.start), (&names(&["a"]), &None, at(60)));
    add(&mut world, "b", &[]);
    assert_eq!(waiting(&world), [""; 0]);
}

#[test]
fn a_reservation_of_all_nodes_takes_in_new_ones_and_keeps_their_records() {
    let mut world = cluster(&["a"]);
    world.submit(job(1, None, 30));
    reserve(&mut world, None, 0, 60);
    world.submit(job(1, Some(1), 1));
    add(&mut world, "b", &[]);
    let snapshot = world.snapshot();
    let nodes: Vec<_> = snapshot.nodes.iter().map(|node| (node.status, node.reserved)).collect();
    assert_eq!(nodes, [(NodeStatus::Available, true), (NodeStatus::NotAvailable, true)]);
    assert_eq!(snapshot.rules.reservations[0].new_nodes, Some(names(&[])));
    assert!(snapshot.jobs[0].forecast.reason.contains("maintenance"));
    assert!(!world.remove_node(&"b".into(), false));

    hide(&mut world, Rule::Reservations);
    assert!(world.snapshot().rules.reservations.is_empty());
    world.advance(at(59));
    assert_eq!((waiting(&world), states(&world)), (vec!["2".into()], vec!["reserved".into(); 2]));
    world.advance(at(61));
    assert_eq!(world.tally().completed, 2);
    assert!(world.rules().reservations.is_empty() && world.remove_node(&"b".into(), false));
}

#[test]
fn a_user_at_a_limit_waits_and_keeps_nobody_else_waiting() {
    let mut world = cluster(&["a", "b", "c"]);
    world.change_rules(|rules| rules.user_limits = UserLimits { jobs: Some(2), cores: Some(5) });
    (0..3).for_each(|_| world.submit(job(1, Some(10), 10)));
    (0..2).for_each(|_| world.submit(of("bob", &[], job(3, Some(20), 20))));
    assert_eq!(waiting(&world), ["3", "5"]);

    let snapshot = world.snapshot();
    let reasons = ["QOSMaxJobsPerUserLimit", "QOSMaxCpuPerUserLimit"];
    let blocked: Vec<_> = snapshot.jobs.iter().map(|group| group.blocked.clone()).collect();
    assert_eq!(blocked, reasons.map(|reason| Some(Blocked::Limit(reason.into()).into())));
    let allowances = &snapshot.rules.allowances;
    let bobs =
        allowances.by_owner[&snapshot.jobs[1].owner].iter().map(|&it| &allowances.limits[it]);
    let left: Vec<_> = bobs.map(|limit| (limit.measure, limit.left)).collect();
    assert_eq!(left, [(Measure::Jobs, 1), (Measure::Cores, 2)]);

    hide(&mut world, Rule::Limits);
    let snapshot = world.snapshot();
    assert!(snapshot.rules.allowances.limits.is_empty());
    assert!(
        snapshot.jobs.iter().all(|it| it.blocked.is_none() && it.forecast.reason == "Priority")
    );
    world.advance(at(10));
    assert_eq!(waiting(&world), ["5"]);
}

#[test]
fn a_job_lies_within_one_partition_and_on_the_lightest_nodes() {
    let mut world = cluster(&[]);
    add(&mut world, "a", &["own"]);
    add(&mut world, "b", &["paid"]);
    world.submit(of("ann", &["own", "paid"], job(8, None, 10)));
    assert_eq!(waiting(&world), ["1"]);
    add(&mut world, "c", &["paid"]);
    assert_eq!(states(&world), ["idle", "allocated", "allocated"]);

    let mut world = cluster(&["a", "b"]);
    world.add_node(
        "heavy".into(),
        Hardware { cores: 8, weight: 9, ..Hardware::default() },
        names(&[]),
    );
    world.submit(job(8, None, 10));
    assert_eq!(states(&world), ["allocated", "allocated", "idle"]);
}

#[test]
fn a_wide_job_takes_what_is_free_on_each_node_in_turn() {
    let mut world = cluster(&["a", "b", "c"]);
    world.submit(job(3, None, 10));
    world.submit(job(8, None, 10));
    let allocated = world.snapshot().nodes.into_iter().map(|node| node.cores.unwrap().allocated);
    assert_eq!(allocated.collect::<Vec<_>>(), [4, 4, 3]);
}

#[test]
fn nodes_are_kept_for_later_jobs_too() {
    let mut world = cluster(&["a", "b"]);
    for (cores, limit) in [(3, 60), (3, 30), (4, 100), (4, 101), (1, 200)] {
        world.submit(job(cores, Some(limit), 10));
    }
    assert_eq!(waiting(&world), ["3", "4", "5"]);
}
