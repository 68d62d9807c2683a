//! `simulate --advise`, and the policies that it weighs.

use serde_json::{Value, json};

use crate::support::{Project, column, numbers};

fn config(demand: &Value) -> Value {
    let machine_type = |cores: u32| json!({"cores": cores, "memory": "8GiB", "boot_time": "2m", "price_per_hour": f64::from(cores) + 0.1});
    let types = json!({"c2": machine_type(2), "c8": machine_type(8), "c32": machine_type(32)});
    let own_nodes = json!({"count": 2, "cores": 8, "memory": "8GiB"});
    let mut config = json!({
        "name": "test",
        "batch_system": {"type": "simulated", "own_nodes": own_nodes},
        "demand": {"type": "queue"},
        "sites": {"cloud": {"type": "simulated", "machine_types": types}},
    });
    merge(&mut config["demand"], demand);
    config
}

fn merge(into: &mut Value, keys: &Value) {
    match keys.as_object() {
        Some(keys) => keys.iter().for_each(|(key, value)| merge(&mut into[key], value)),
        None => *into = keys.clone(),
    }
}

/// Each job is its submit time, run time and limit in minutes, and its cores on one node.
fn project(config: &Value, jobs: impl IntoIterator<Item = [u64; 4]>) -> Project {
    let project = Project::new(&config.to_string());
    let line = |[submitted, runtime, limit, cores]: [u64; 4]| {
        format!("{}|{}|{limit}|{cores}|1\n", 1_700_000_000 + submitted * 60, runtime * 60)
    };
    let lines: String = jobs.into_iter().map(line).collect();
    project.write("jobs", format!("Submit|ElapsedRaw|TimelimitRaw|NCPUS|NNodes\n{lines}"));
    project
}

/// Each job's wait in whole minutes, with a star if it ran on a drone.
fn waits(config: &Value, jobs: &[[u64; 4]]) -> String {
    let project = project(config, jobs.iter().copied());
    project.stdout(&["simulate", "--trace", "jobs", "--jobs-csv", "out"]);
    let rows = csv::Reader::from_path(project.path("out")).unwrap().into_records().flatten();
    let word = |row: csv::StringRecord| {
        format!(
            "{}{}",
            row[9].parse::<u64>().unwrap() / 60,
            if row[12].is_empty() { "" } else { "*" }
        )
    };
    rows.map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_job_waits_while_that_costs_less_than_renting() {
    // A job of 8 cores breaks even after its limit and 8 minutes.
    let waiting = json!({"cost_per_hour": 8.1, "max_wait": "10h"});
    let config = config(&json!({"burst_partition": "burst", "waiting": waiting}));
    let behind = |runtime, limit, job| {
        let all = waits(&config, &[[0, runtime, limit, 8], [0, runtime, limit, 8], job]);
        all.strip_prefix("0 0 ").unwrap().to_owned()
    };
    assert_eq!(behind(120, 120, [0, 1, 600, 8]), "120");
    assert_eq!(behind(120, 120, [0, 1, 60, 8]), "2*");
    // The planner cannot know that these end early.
    assert_eq!(behind(30, 120, [0, 1, 60, 8]), "2*");
    // These outlast their limits, so the job is expected to start at any moment.
    assert_eq!(behind(9000, 30, [0, 1, 60, 8]), "70*");
    assert_eq!(behind(9000, 30, [0, 1, 6000, 8]), "602*");
    assert_eq!(behind(120, 120, [0, 1, 6000, 9]), "2*");
}

#[test]
fn no_drone_is_launched_for_a_job_that_is_due_at_home_within_a_boot() {
    let jobs = |runtime| [[0, runtime, 61, 8], [0, runtime, 61, 8], [60, 1, 5, 8]];
    let launched = |demand: Value, runtime| {
        let result =
            project(&config(&demand), jobs(runtime)).json(&["simulate", "--trace", "jobs"]);
        (result["drones_launched"].as_u64().unwrap(), result["max_wait_s"].as_f64().unwrap())
    };
    assert_eq!(launched(json!({}), 61), (0, 60.0));
    assert_eq!(launched(json!({"wait_if_starts_within": "0s"}), 61), (1, 60.0));
    // The forecast slips for ever. The job is given the boot time, 100 s for the scheduler, and then a drone.
    assert_eq!(launched(json!({}), 9000), (1, 340.0));
}

#[test]
fn max_wait_also_bounds_the_wait_for_a_job_that_is_due_at_home() {
    let waiting = json!({"cost_per_hour": 0.1, "max_wait": "1h"});
    let demand =
        json!({"burst_partition": "b", "waiting": waiting, "wait_if_starts_within": "12h"});
    let behind = |runtime, limit| {
        waits(&config(&demand), &[[0, runtime, limit, 8], [0, runtime, limit, 8], [0, 1, 600, 8]])
    };
    assert_eq!(
        [behind(600, 600), behind(600, 30), behind(61, 61)],
        ["0 0 62*", "0 0 62*", "0 0 61"]
    );
}

#[test]
fn a_straggler_keeps_only_a_small_machine() {
    let mut config = config(&json!({}));
    config["batch_system"]["own_nodes"]["count"] = 0.into();
    let jobs = (0..32).map(|at| [0, if at == 5 { 6000 } else { 10 }, 6000, 1]);
    let result = project(&config, jobs).json(&["simulate", "--trace", "jobs"]);
    assert!(result["cost"].as_f64().unwrap() < 2.1 * 100.0 + 20.0, "{}", result["cost"]);
}

#[test]
fn each_tip_is_a_trade_off_and_its_lines_give_the_figures_that_it_promises() {
    let (mut random, mut now) = (fastrand::Rng::with_seed(3), 0);
    let job = |_| {
        now += random.u64(..70);
        let limit = 4 << random.u8(..8);
        [now, random.u64(1..=limit), limit, random.u64(1..=8)]
    };
    let present = config(&json!({"min_pending_age": "1h"}));
    let project = project(&present, (0..200).map(job));
    let advise = ["simulate", "--trace", "jobs", "--advise", "--html", "report.html"];
    let (result, printed) = (project.json(&advise), project.stdout(&advise));
    let (costs, waits) =
        (numbers(&result["advice"], "cost"), numbers(&result["advice"], "mean_wait_s"));
    assert!(costs.len() > 2 && costs.is_sorted() && waits.iter().rev().is_sorted(), "{printed}");
    let is_better = |(&cost, &wait)| {
        Some(cost) < result["cost"].as_f64() && Some(wait) <= result["mean_wait_s"].as_f64()
    };
    assert!(costs.iter().zip(&waits).any(is_better), "{printed}");
    for sentence in column(&result["advice"], "sentence") {
        assert!(printed.contains(&sentence) && project.read("report.html").contains(&sentence));
    }
    assert_promises_hold(&project, &present, &result, &[]);
}

/// Pastes each tip's lines into the `present` configuration, and replays that with `flags`.
fn assert_promises_hold(project: &Project, present: &Value, result: &Value, flags: &[&str]) {
    for tip in result["advice"].as_array().unwrap() {
        let mut changed = present.clone();
        merge(&mut changed, &serde_saphyr::from_str(tip["yaml"].as_str().unwrap()).unwrap());
        project.write("dronekeeper.yaml", changed.to_string());
        let again = project.json(&[&["simulate", "--trace", "jobs"], flags].concat());
        for figure in ["cost", "mean_wait_s", "max_wait_s", "jobs_completed"] {
            assert_eq!(again[figure], tip[figure], "{figure} of {}", tip["yaml"]);
        }
    }
}

#[test]
fn the_advised_gate_takes_the_drones_own_partition_or_else_a_new_one() {
    let mut present = config(&json!({}));
    for (_, keys) in present["sites"]["cloud"]["machine_types"].as_object_mut().unwrap() {
        keys["features"] = json!(["drone"]);
    }
    let first_tip = |partitions: &str| {
        let project = Project::new(&present.to_string());
        let job = |at: u64| format!("{}|{}|600|8|burst\n", 1_700_000_000 + at * 900, at * 500);
        let jobs: String = (1..=20).map(job).collect();
        project.write("jobs", format!("Submit|ElapsedRaw|TimelimitRaw|NCPUS|Partition\n{jobs}"));
        project.write("conf", format!("NodeName=n1 CPUs=8\nNodeSet=d Feature=drone\n{partitions}"));
        let flags = ["--slurm-conf", "conf"];
        let result =
            project.json(&[&["simulate", "--trace", "jobs", "--advise"], &flags[..]].concat());
        assert_promises_hold(&project, &present, &result, &flags);
        let mut tips = result["advice"].as_array().unwrap().iter();
        tips.find(|tip| tip["keys"]["demand"]["waiting"].is_object()).unwrap().clone()
    };
    let tip = first_tip("PartitionName=burst Nodes=n1\nPartitionName=drones Nodes=d");
    let demand = &tip["keys"]["demand"];
    assert_eq!(json!([demand["burst_partition"], demand["may_burst"]]), json!(["drones", null]));
    assert!(tip["sentence"].as_str().unwrap().contains("where nothing is rented now"), "{tip}");

    let demand = first_tip("PartitionName=burst Nodes=n1,d")["keys"]["demand"].take();
    assert_eq!(demand["burst_partition"], "burst-2");
    assert_eq!(demand["may_burst"], json!({"allow": {"partitions": ["burst"]}}));
}

#[test]
fn waiting_needs_the_gate_and_a_cost() {
    let failure = |config: &Value| Project::new(&config.to_string()).failure(&["check"], 2);
    assert!(
        failure(&config(&json!({"waiting": {"cost_per_hour": 1}}))).contains("burst_partition")
    );
    let gated = |cost| config(&json!({"burst_partition": "b", "waiting": {"cost_per_hour": cost}}));
    assert!(failure(&gated(0)).contains("must be above 0"));
}
