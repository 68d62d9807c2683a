//! `run`, `status` and the registry, on the simulated cluster.

use std::collections::BTreeSet;

use crate::support::{Project, repository, wait_until};

pub(crate) const STEADY: &str = "\
name: test
interval: 50ms
batch_system: {type: simulated, jobs: {per_wave: 0}}
demand: {type: queue, min_cores: 200}
sites:
  sim: {type: simulated, machine_types: {one: {cores: 4, memory: 4GiB, boot_time: 100ms}}}
";

#[test]
fn the_demo_grows_and_shrinks() {
    let project =
        Project::new(&std::fs::read_to_string(repository("site-configs/demo.yaml")).unwrap());
    let manager = project.start();
    wait_until("the pool has grown", || project.count("available") >= 5);
    wait_until("it has shrunk to nothing", || project.drones().is_empty());
    assert!(manager.stop().success());
    assert!(!project.read("log").contains("WARN"));
}

#[test]
fn a_stop_leaves_the_drones_and_the_log_has_a_line_for_each_batch() {
    let project = Project::new(STEADY);
    assert_eq!(project.json(&["status"])["drones"], serde_json::json!([]));
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 50);
    let before: BTreeSet<_> = project.drones().into_iter().collect();
    assert_eq!(project.json(&["status"])["manager"]["running"], true);
    assert!(manager.stop().success());

    let log = project.read("log");
    assert!(log.contains("50 drones of sim/one requested: the pool is below min_cores"), "{log}");
    assert!(
        log.ends_with("stopped, leaving 50 drones running\n") && log.lines().count() <= 8,
        "{log}"
    );
    assert!(
        project
            .stdout(&["status"])
            .starts_with("Manager test is not running. Drones: 50 available; 200 cores.")
    );
    assert_eq!(
        project.stdout(&["unpause"]),
        "Launches may go on. No drone is frozen. The manager is not running, and will act on this when it starts.\n"
    );
    assert_eq!(project.json(&["plan"])["launch"], serde_json::json!([]));
    assert_eq!(project.drones().into_iter().collect::<BTreeSet<_>>(), before);
}

#[test]
fn a_second_manager_refuses_and_names_the_first() {
    let project = Project::new(STEADY);
    let first = project.start();
    wait_until("the first runs", || project.count("available") == 50);
    std::os::unix::fs::symlink("drones.db", project.path("link.db")).unwrap();
    for registry in ["drones.db", "link.db"] {
        let error = project.failure(&["run", "--registry", registry], 1);
        assert!(
            error.contains(&format!("another manager is using it (pid {} on ", first.pid())),
            "{error}"
        );
    }
    assert_eq!(project.drones().len(), 50);
}

#[test]
fn drones_cannot_be_orphaned_by_renaming() {
    let project = Project::new(STEADY);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 50);
    drop(manager);
    project.write("dronekeeper.yaml", STEADY.replace("name: test", "name: other"));
    assert!(project.failure(&["run"], 2).contains("manager `test`"));

    // The drones of a renamed site are set aside, and still count against the limits.
    project.write("dronekeeper.yaml", STEADY.replace("  sim:", "  other:"));
    project.edit("min_cores: 200", "min_cores: 200, max_cores: 200");
    assert!(project.failure(&["check"], 2).contains("site `sim`"));
    let _manager = project.start();
    wait_until("that is reported", || {
        project.has_alarm("orphaned") && project.has_alarm("min_cores")
    });
    assert!(project.drones().iter().all(|(id, _)| id.starts_with("sim-")));
    project.stdout(&["drain", "--force", "--site", "sim"]);
    wait_until("they are forgotten, and replaced", || {
        project.count("available") == 50 && project.drones()[0].0.starts_with("other-")
    });
}

#[test]
fn a_site_that_hangs_does_not_change_another_sites_pace() {
    // The hanging calls outlast the test's patience, so nothing can have waited for them.
    let stuck = "  stuck: {type: command, priority: 1, quota: {drones: 2}, launch: ./hang, list: ./list, terminate: ./hang, \
                 machine_types: {m: {cores: 4, memory: 4GiB}}}\ntimeouts: {command: 1h}\n";
    let project =
        Project::new(&(STEADY.replace("boot_time", "lifetime: 200ms, boot_time") + stuck));
    project.script("hang", "echo >>hanging; while kill -0 $PPID; do sleep 0.1; done");
    project.script("list", "[ ! -e hanging ] || exec ./hang");
    let _manager = project.start();
    wait_until("both launches and a listing hang", || project.read("hanging").len() == 3);
    wait_until("the other site has gone through its drones twice", || {
        project.query("SELECT id FROM history").len() >= 96
    });
    assert_eq!(project.read("hanging").len(), 3);
}
