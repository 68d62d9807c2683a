//! A replay's short cuts, against the same replay without them.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Need, Time};
use dronekeeper_simulated::{ClusterRules, Job};

use super::replay::Run;
use super::{Figures, Replay, Setup};
use crate::config::{BatchConfig, Config, Overrides};

fn job(submitted: u64, cores: u32, is_wide: bool, limit: u64, runtime: u64) -> Job {
    let shape = JobShape {
        max_nodes: if is_wide { u32::MAX } else { 1 },
        time_limit: Some(Duration::from_secs(limit)),
        ..JobShape::of_tasks(cores, Need::new(1, 0, 0))
    };
    let account = Some(format!("a{}", cores % 3).into());
    Job {
        submitted: Time::from_secs(1_700_000_000 + submitted as u32),
        shape: Arc::new(shape),
        owner: Arc::new(JobOwner { account, ..JobOwner::default() }),
        runtime: Duration::from_secs(runtime),
    }
}

fn random_jobs(seed: u64, count: usize, most_between: u64) -> Vec<Job> {
    let (mut random, mut now) = (fastrand::Rng::with_seed(seed), 0);
    let next = |_| {
        now += random.u64(0..=most_between) * u64::from(random.bool());
        let (is_wide, limit) = (random.u8(..4) == 0, 60 << random.u8(..9));
        job(
            now,
            random.u32(1..=if is_wide { 30 } else { 8 }),
            is_wide,
            limit,
            random.u64(1..=limit),
        )
    };
    (0..count).map(next).collect()
}

fn replay(demand: &str, keys: &str, jobs: &[Job], change: impl FnOnce(&mut Run<'_>)) -> Replay {
    let text = format!(
        "name: a
batch_system: {{type: simulated, own_nodes: {{count: 2, cores: 8, memory: 1GiB}}}}
demand: {{type: queue, {demand}}}
sites:
  b:
    type: simulated
    machine_types:
      small: {{cores: 2, memory: 1GiB, price_per_hour: 2.1}}
      large: {{cores: 8, memory: 1GiB, price_per_hour: 8.1, {keys}}}"
    );
    let config = Config::parse(&text, "a.yaml".as_ref(), &Overrides::default()).unwrap();
    let BatchConfig::Simulated(cluster) = &config.batch_system else { panic!() };
    let (own_nodes, rules) = (&cluster.own_nodes().collect::<Vec<_>>(), &ClusterRules::default());
    let mut run =
        Run::new(Setup { policy: &config.policy, own_nodes, rules, jobs, is_audited: false });
    change(&mut run);
    run.complete(|_| {})
}

#[test]
fn setting_drones_aside_changes_no_figure_and_no_bill() {
    let configurations = [
        ("", ""),
        ("max_cores: 40", "quota: {drones: 3}"),
        ("min_cores: 12", "lifetime: 5h"),
        ("burst_partition: burst, waiting: {cost_per_hour: 4}", ""),
    ];
    for (seed, (demand, keys)) in (0..12).zip(configurations.into_iter().cycle()) {
        let jobs = random_jobs(seed, 150, 1500);
        let [with, without] = [true, false].map(|is_on| {
            let replay = replay(demand, keys, &jobs, |run| run.sets_drones_aside = is_on);
            (replay.figures, serde_json::json!(replay.bill.accounts()))
        });
        assert!(with.0.drones_launched > 10 && with.0.jobs_completed == 150, "{:?}", with.0);
        if demand.starts_with("max_cores") {
            // Here some jobs are found stuck, and how soon depends a little on when the planner is woken.
            assert!((with.0.cost / without.0.cost - 1.0).abs() < 0.01, "{with:?} {without:?}");
        } else {
            assert_eq!(with, without, "seed {seed}");
        }
    }
}

#[test]
fn a_long_backlog_gives_about_the_figures_of_the_whole_queue() {
    let jobs = random_jobs(1, 500, 20);
    let short = replay("max_cores: 32", "", &jobs, |_| {}).figures;
    let whole = replay("max_cores: 32", "", &jobs, |run| run.show_whole_queue()).figures;
    assert_ne!(short, whole);
    let ratio = |of: fn(&Figures) -> f64| of(&short) / of(&whole);
    assert_eq!((short.jobs_completed, whole.jobs_completed), (500, 500));
    assert!((0.9..1.1).contains(&ratio(|it| it.cost)), "{short:?} {whole:?}");
    assert!((0.9..1.1).contains(&ratio(|it| it.mean_wait_s)), "{short:?} {whole:?}");
}

#[test]
fn jobs_that_never_start_hide_no_others_and_are_all_explained() {
    // Both sizes are of one power of two, and the own nodes and the drones together have 36 cores.
    let jobs: Vec<Job> =
        (0..600).map(|at| job(at, if at < 590 { 40 } else { 34 }, true, 60, 60)).collect();
    let Replay { figures, never_started, .. } = replay("max_cores: 20", "", &jobs, |_| {});
    assert_eq!((figures.jobs_completed, figures.jobs_never_started), (10, 590));
    assert_eq!(never_started.iter().map(|jobs| jobs.count).sum::<u64>(), 590);
    assert!(figures.max_wait_s < 3600.0, "{figures:?}");
}
