//! A manager takes over from release 0.1.0, which wrote the registry in tests/fixtures/upgrade.

use crate::support::{Project, column, repository, wait_until};

fn left_by_the_release() -> Project {
    let fixture =
        |name| std::fs::read(repository(&format!("tests/fixtures/upgrade/{name}"))).unwrap();
    let project = Project::new(&String::from_utf8(fixture("dronekeeper.yaml")).unwrap());
    project.write("drones.db", fixture("drones.db"));
    project
}

/// What has happened to the four drones, or to any others, since the release stopped.
fn later_steps(project: &Project) -> Vec<String> {
    project
        .query("SELECT state || ': ' || reason FROM transitions WHERE number > 16 ORDER BY number")
}

/// Runs a manager until it has sized the pool with both sites listed, and so has run every drain
/// rule. That shows in an alarm, as it is asked for more cores than the quotas allow.
fn run_until_sized(project: &Project) {
    project.edit("min_cores: 20", "min_cores: 22");
    project.edit("  far:\n", "  far:\n    quota: {drones: 2}\n");
    let manager = project.start();
    wait_until("the pool is sized", || {
        let status = project.json(&["status"]);
        column(&status["alarms"], "kind") == ["min_cores"]
            && column(&status["sites"], "health") == ["ok", "ok"]
    });
    assert!(manager.stop().success());
}

#[test]
fn no_live_drone_is_replaced() {
    let project = left_by_the_release();
    let before = project.drones();
    assert_eq!(project.count("available"), 4);
    run_until_sized(&project);
    assert_eq!((project.drones(), later_steps(&project)), (before, Vec::new()));
}

/// Otherwise the test above could pass because the release's digests are not compared at all.
#[test]
fn a_machine_type_that_changes_with_the_upgrade_is_still_replaced() {
    let project = left_by_the_release();
    project.edit("memory: 4GiB", "memory: 5GiB");
    run_until_sized(&project);
    assert_eq!(later_steps(&project)[0], "draining: its machine type has changed");
}
