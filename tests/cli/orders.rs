//! Orders, `status`, `history` and `explain`, on the simulated cluster.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, column, text, wait_until};

/// Two drones at `near`, and two at `far`.
pub(super) const TWO_SITES: &str = "\
name: test
interval: 50ms
batch_system: {type: simulated, jobs: {per_wave: 0}}
demand: {type: queue, min_cores: 16}
sites:
  near: {type: simulated, priority: 1, quota: {drones: 2}, machine_types: {a: {cores: 4, memory: 4GiB, boot_time: 100ms}}}
  far: {type: simulated, machine_types: {b: {cores: 4, memory: 4GiB, boot_time: 100ms, price_per_hour: 3600}}}
";

fn ids(project: &Project, filter: &[&str]) -> Vec<String> {
    column(&project.json(&[&["status"], filter].concat())["drones"], "id")
}

#[test]
fn a_drain_is_kept_while_no_manager_runs_and_is_recorded_with_its_giver() {
    let project = Project::new(TWO_SITES);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 4);
    assert!(manager.stop().success());
    let id = &ids(&project, &["--site", "far"])[0];

    for (args, cause) in [
        (&["drain", id, "far-0000000000"][..], "no drone `far-0000000000`"),
        (&["drain", "--site", "fra"], "no site `fra`"),
        (&["drain", "--site", "far", "--type", "a"], "no machine type `a`"),
        (&["drain"], "required"),
        (&["pause", "--site", "fra"], "no site `fra`"),
        (&["history", "--site", "fra"], "no site `fra`"),
        (&["history", "far-0000000000"], "no drone"),
        (&["history", "--since", "yesterday"], "2026-03-01"),
    ] {
        assert!(project.failure(args, 2).contains(cause), "{args:?}");
    }
    let given = project.command(&["drain", id]).env("SUDO_USER", "=cmd|x;@y\x1b").output().unwrap();
    assert!(text(&given.stdout).contains("will act on this when it starts"));
    assert_eq!(column(&project.json(&["plan"])["drain"], "id"), [id.as_str()]);
    let orders = project.stdout(&["history", "--orders", "--csv"]);
    assert!(orders.ends_with(&format!(",\"'=cmd|x,@y \",drain {id},\n")), "{orders}");
    assert_eq!(orders.lines().count(), 2);

    let _manager = project.start();
    wait_until("it is replaced", || {
        !ids(&project, &[]).contains(id) && project.count("available") == 4
    });
    let story = project.json(&["history", id]);
    assert_eq!(
        column(&story["steps"], "state").join(" "),
        "requested booting integrating available draining drained terminating ended"
    );
    assert_eq!(story["steps"][4]["reason"], "drained by order of =cmd|x;@y ");
    assert!(story["orders"][0]["taken"].is_string() && story["ended"].is_string());
    // It costs 1 a second, and has 4 cores.
    let (cost, core_hours) =
        (story["cost"].as_f64().unwrap(), story["core_hours"].as_f64().unwrap());
    assert!(cost > 0.1 && (core_hours - cost * 4.0 / 3600.0).abs() < 1e-5, "{story}");
}

#[test]
fn a_pause_before_the_first_start_holds_until_its_site_is_unpaused() {
    let project = Project::new(TWO_SITES);
    project.stdout(&["pause"]);
    let manager = project.start();
    wait_until("both sites show it", || {
        column(&project.json(&["status"])["sites"], "health") == ["paused"; 2]
    });
    assert!(project.stdout(&["status"]).contains("Note: all launches are paused, by order of "));
    drop(manager);

    let _manager = project.start();
    project.stdout(&["unpause", "--site", "far"]);
    wait_until("all are available", || project.count("available") == 4);
    assert_eq!(ids(&project, &["--site", "near"]), [""; 0]);

    project.stdout(&["unpause"]);
    assert_eq!(project.json(&["drain", "--type", "b"])["drones"].as_array().unwrap().len(), 4);
    wait_until("the preferred site has its share", || {
        ids(&project, &["--site", "near", "--state", "available"]).len() == 2
    });
}

#[test]
fn a_wind_down_waits_for_the_last_drone_and_the_history_adds_up() {
    let project = Project::new(TWO_SITES);
    let _manager = project.start();
    wait_until("all are available", || project.count("available") == 4);
    let summary = project.json(&["status", "--summary"]);
    assert_eq!(
        summary["summary"][0],
        json!({"site": "far", "machine_type": "b", "state": "available", "count": 2, "cores": 8, "cost_per_hour": 7200.0, "unpriced": 0})
    );
    let all = ids(&project, &[]);

    assert_eq!(project.stdout(&["wind-down"]), "No drone is left.\n");
    assert_eq!((project.drones(), &project.json(&["plan"])["launch"]), (vec![], &json!([])));
    assert!(project.failure(&["unpause", "--site", "far"], 2).contains("winding down"));

    let account = project.json(&["history", "--by", "all"]);
    let costs = all.iter().map(|id| project.json(&["history", id])["cost"].as_f64().unwrap());
    assert!((account["total"]["cost"].as_f64().unwrap() - costs.sum::<f64>()).abs() < 1e-4);
    assert_eq!(column(&account["usage"], "drones"), ["2", "2"]);
    let csv =
        project.stdout(&["history", "--by", "all", "--site", "near", "--since", "1d", "--csv"]);
    assert!(
        csv.starts_with(
            "period,site,machine_type,drones,core_hours,gpu_hours,cost,interruptions,lost_core_hours,unpriced_core_hours\nall,near,a,2,0.0"
        ),
        "{csv}"
    );
    assert_eq!(project.json(&["history", "--until", "1d"])["usage"], json!([]));
}

#[test]
fn watching_shows_changes_and_ends_with_its_reader() {
    let project = Project::new(TWO_SITES);
    let mut watch =
        project.command(&["status", "--watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut counts = lines.map(|line| {
        serde_json::from_str::<Value>(&line.unwrap()).unwrap()["drones"].as_array().unwrap().len()
    });
    assert_eq!(counts.next(), Some(0));
    let _manager = project.start();
    assert!(counts.by_ref().take(90).any(|count| count == 4));
    drop(counts);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_pause_calls_off_the_launches_that_wait_for_their_turn() {
    let site = "{type: command, concurrency: 1, launch: ./launch, list: 'true', terminate: 'true', machine_types: {m: {cores: 1, memory: 1GiB}}}";
    let project =
        Project::new(&format!("{}  slow: {site}", TWO_SITES.split("  near").next().unwrap()));
    project.script(
        "launch",
        "echo >>launched; until [ -e go ]; do kill -0 $PPID || exit; sleep 0.1; done",
    );
    let _manager = project.start();
    wait_until("the first launch is under way", || project.read("launched").len() == 1);
    project.stdout(&["pause"]);
    wait_until("it is taken", || project.json(&["status"])["pauses"] != json!([]));
    project.write("go", "");
    wait_until("the others are called off", || project.drones().len() == 1);
    assert_eq!(project.read("launched").len(), 1);
}
