//! Budgets and the bill, in replays and on the simulated cluster.

use serde_json::{Value, json};

use super::manager::STEADY;
use crate::client::{self, Client};
use crate::support::{Project, column, numbers, wait_until};

const DAY: u64 = 86_400;

/// A line of the Standard Workload Format, for a job of four cores. A `limit` of -1 is none.
fn job(submitted: u64, seconds: u64, limit: i64, group: u32) -> String {
    format!("1 {submitted} -1 {seconds} 4 -1 -1 4 {limit} -1 1 {group} {group} -1 -1 -1 -1 -1\n")
}

/// Replays jobs from 1 January 2026 on, with `keys` for the configuration.
fn replay(keys: &str, price: f64, jobs: impl IntoIterator<Item = String>) -> Value {
    let project = Project::new(&format!(
        "name: test
{keys}
sites: {{sim: {{type: simulated, machine_types: {{m: {{cores: 4, memory: 8GiB, boot_time: 1s, price_per_hour: {price}}}}}}}}}"
    ));
    project.write("jobs.swf", format!("; UnixStartTime: 1767225600\n{}", String::from_iter(jobs)));
    project.json(&["simulate", "--trace", "jobs.swf"])
}

#[track_caller]
fn assert_all_but_the_last_are_within(months: &Value, range: std::ops::RangeInclusive<f64>) {
    let costs = numbers(months, "cost");
    let (last, whole) = costs.split_last().unwrap();
    assert!(!whole.is_empty() && whole.iter().all(|cost| range.contains(cost)), "{months}");
    assert!(last <= range.end(), "{months}");
}

#[test]
fn a_backlog_of_short_jobs_uses_each_months_budget_and_no_more() {
    let keys = "interval: 100ms
batch_system: {type: simulated}
demand: {type: queue, max_cores: 8}
budget: {per_month: 30}";
    let result = replay(keys, 3600.0, (0..20).map(|_| job(0, 3, 3, 1)));
    assert_all_but_the_last_are_within(&result["months"], 27.0..=30.0);
    assert_eq!(result["jobs_completed"], 20);
}

#[test]
fn the_drones_of_min_cores_go_when_the_budget_is_spent_and_come_back_with_the_next_month() {
    let keys = "batch_system: {type: simulated, own_nodes: {count: 1, cores: 4, memory: 8GiB}}
demand: {type: queue, min_cores: 8}
budget: {per_month: 5}";
    let result = replay(keys, 1.0, [job(0, 1, 60, 1), job(70 * DAY, 1, 60, 1)]);
    assert_eq!(column(&result["months"], "month"), ["2026-01", "2026-02", "2026-03"]);
    assert_all_but_the_last_are_within(&result["months"], 4.5..=5.0);
}

#[test]
fn only_jobs_without_a_time_limit_that_were_running_go_beyond_the_budget() {
    let keys = "batch_system: {type: simulated}
demand: {type: queue, max_cores: 8}
budget: {per_month: 50}";
    let result = replay(keys, 1.0, (0..80).map(|_| job(0, 7200, -1, 1)));
    // Each of the two drones may just have begun a job of two hours.
    assert_all_but_the_last_are_within(&result["months"], 45.0..=54.0);
    assert_eq!(result["jobs_completed"], 80);
}

#[test]
fn a_backlog_without_time_limits_does_not_start_all_at_once() {
    let keys = "batch_system: {type: simulated}\ndemand: {type: queue}\nbudget: {per_month: 2}";
    // All at once they would cost 10.
    let result = replay(keys, 1.0, (0..600).map(|_| job(0, 60, -1, 1)));
    assert_all_but_the_last_are_within(&result["months"], 1.8..=2.5);
}

#[test]
fn in_a_replay_each_account_has_its_own_cap_and_the_accounts_add_up() {
    let keys = "batch_system: {type: simulated, own_nodes: {count: 1, cores: 4, memory: 8GiB}}
demand: {type: queue, burst_partition: burst, idle_timeout: 1m}
budget: {per_account: {'1': 10, '2': 0, '*': 1000}}";
    let result = replay(keys, 1.0, (0..90).map(|at| job(0, 3600, 3600, at % 3 + 1)));
    assert_eq!(result["jobs_completed"], 90);
    let (accounts, costs) = (&result["accounts"], numbers(&result["accounts"], "cost"));
    assert_eq!(column(accounts, "account")[..2], ["3", "1"], "{accounts}");
    assert!(!column(accounts, "account").contains(&"2".to_owned()), "{accounts}");
    assert!(costs[0] > 29.0 && (9.0..=10.0).contains(&costs[1]), "{accounts}");
    assert!((costs.iter().sum::<f64>() - result["cost"].as_f64().unwrap()).abs() < 1e-4);
}

#[test]
fn a_history_without_the_names_that_the_gate_goes_by_is_refused() {
    for (list, column) in [("users", "add User"), ("accounts", "add Account")] {
        let gate = format!("burst_partition: burst, may_burst: {{deny: {{{list}: [eve]}}}}");
        let project = Project::new(&STEADY.replace("min_cores: 200", &gate));
        project.write("jobs.swf", "1 0 -1 60 4 -1 -1 4 60 -1 1 -1 -1 -1 -1 -1 -1 -1");
        assert!(project.failure(&["simulate", "--trace", "jobs.swf"], 2).contains(column));
    }
}

#[test]
fn a_lost_registry_raises_an_alarm_until_the_months_spending_is_stated() {
    let config = STEADY.replace("200", "8").replace("boot_time", "price_per_hour: 1, boot_time");
    let project = Project::new(&(config + "budget: {per_month: 100000}"));
    let manager = project.start();
    wait_until("it says so", || project.has_alarm("spending_unknown"));
    wait_until("both are available", || project.count("available") == 2);
    assert!(project.failure(&["spent", "--", "-1"], 2).contains("amount"));

    project.stdout(&["spent", "85000"]);
    wait_until("it warns instead", || {
        project.has_alarm("budget_warning") && !project.has_alarm("spending_unknown")
    });
    project.stdout(&["spent", "100000"]);
    wait_until("the drones have gone", || project.drones().is_empty());
    drop(manager);
    assert_eq!(
        project.query("SELECT DISTINCT reason FROM transitions WHERE state = 'ended'"),
        ["the monthly budget pays for no further job"]
    );

    let plan = project.json(&["plan"]);
    assert!(plan["spent_this_month"].as_f64().unwrap() >= 100_000.0, "{plan}");
    assert_eq!(plan["launch"], json!([]));
    let alarms = column(&plan["alarms"], "kind");
    assert!(["budget", "min_cores"].iter().all(|it| alarms.contains(&it.to_string())), "{plan}");
}

#[test]
fn the_bill_adds_up_in_every_form() {
    let project = client::project(
        "name: test
interval: 50ms
batch_system: {type: simulated, jobs: {per_wave: 12, period: 2s, runtime: 40ms, max_cores: 1, users: 3}}
demand: {type: queue, min_cores: 4, max_cores: 4, burst_partition: burst}
budget: {per_account: {account3: 0, '*': 1000}}
sites: {sim: {type: simulated, machine_types: {m: {cores: 4, memory: 8GiB, boot_time: 50ms, price_per_hour: 3600}}}}",
    );
    let (_manager, client) = (project.start(), Client::of(&project));
    let bill = |per| project.json(&["history", "--per", per]);
    wait_until("two waves have run", || bill("job")["usage"].as_array().unwrap().len() > 16);
    let metrics = client.open("/metrics").1;
    for line in ["account_budget{account=\"account1\"} 1000", "account_cost{", "monthly_forecast"] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
    project.stdout(&["wind-down"]);

    let total = project.json(&["history"])["total"]["cost"].as_f64().unwrap();
    let status = project.json(&["status"])["cost"].take();
    assert!(status["forecast"].as_f64() >= status["this_month"].as_f64(), "{status}");
    assert_eq!(client.get("status")["cost"]["this_month"], status["this_month"]);
    for per in ["account", "user", "job"] {
        let bill = bill(per);
        let sum: f64 = numbers(&bill["usage"], "cost").iter().sum();
        assert!((sum - total).abs() < 0.001 && total > 1.0, "{total} against {bill}");
        assert!(bill["total"]["used_core_hours"].as_f64() < bill["total"]["core_hours"].as_f64());
        assert_eq!(client.get(&format!("history?per={per}")), bill);
        let mut names = column(&bill["usage"], per);
        names.retain(|name| name != "null");
        names.sort();
        if per != "job" {
            assert_eq!(names, [format!("{per}1"), format!("{per}2")]);
        }
    }
    let csv = project.stdout(&["history", "--per", "account", "--csv"]);
    assert!(csv.starts_with("period,account,used_core_hours,core_hours,gpu_hours,cost\n"), "{csv}");
    let table = project.stdout(&["history", "--per", "job"]);
    assert!(table.contains("user1") && table.lines().last().unwrap().starts_with("total"));
}

#[test]
fn a_budget_or_gate_that_could_not_hold_is_refused_with_the_cause() {
    let config = |demand: &str, budget: &str, keys: &str| {
        format!(
            "name: test
batch_system: {{type: slurm}}
demand: {{type: queue, {demand}}}
budget: {{{budget}}}
sites:
  sim: {{type: simulated, machine_types: {{m: {{cores: 4, memory: 8GiB, price_per_hour: 1, {keys}}}}}}}\n"
        )
    };
    let cloud = "  cloud: {type: cloudstack, endpoint: 'https://127.0.0.1:1', api_key: a, secret_key: b, \
                 machine_types: {m: {cores: 1, memory: 1GiB, options: {serviceofferingid: a, templateid: b, zoneid: c}}}}";
    for (config, cause) in [
        (config("", "per_account: {bio: 1}", ""), "needs demand.burst_partition"),
        (config("may_burst: {deny: {users: [eve]}}", "", ""), "needs demand.burst_partition"),
        (config("burst_partition: burst", "per_account: {bio: -1}", ""), "bio"),
        (config("burst_partition: 'a,b'", "", ""), "burst_partition"),
        (config("burst_partition: burst", "", "partitions: [main]"), "all drones join burst"),
        (config("", "per_month: 1", "") + cloud, "write 0 if they are"),
        (
            config("burst_partition: b, waiting: {cost_per_hour: 1}", "", "") + cloud,
            "demand.waiting would take these machines for free",
        ),
    ] {
        let error = Project::new(&config).failure(&["check"], 2);
        assert!(error.contains(cause), "{error}");
    }
}
