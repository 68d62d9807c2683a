//! SIGHUP, and what the manager tells systemd and its log.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use serde_json::Value;

use super::manager::STEADY;
use super::orders::TWO_SITES;
use crate::support::{Project, column, wait_until};

#[test]
fn a_bad_file_is_reported_and_the_old_one_stays() {
    let project = Project::new(TWO_SITES);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 4);
    let before = project.drones();
    let alarms = || column(&project.json(&["status"])["alarms"], "message").concat();

    for (old, new, cause) in [
        (
            "min_cores",
            "min_core",
            "dronekeeper.yaml:4: demand.min_core: unknown key; did you mean `min_cores`?",
        ),
        ("  far:", "  other:", "has drones at site `far`"),
        (
            "far: {type: simulated",
            "far: {type: command, launch: x, list: x, terminate: x",
            "are at `simulated`, and the site now leads elsewhere",
        ),
        ("name: test", "name: other", "`name` takes a restart"),
        ("name: test", "name: test\nlog_format: json", "`log_format` takes a restart"),
        ("name: test", "name: test\napi: {}", "`api.listen` takes a restart"),
    ] {
        project.write("dronekeeper.yaml", TWO_SITES.replace(old, new));
        manager.reload();
        wait_until(cause, || alarms().contains(cause));
        assert_eq!(project.run(&["check"]).status.success(), new.contains('\n'), "{new}");
        project.stdout(&["unpause", "--site", "far"]);
    }

    // None of this changes what a machine is.
    let cheaper = TWO_SITES.replace("price_per_hour: 3600", "price_per_hour: 1, lifetime: 9h");
    project.write("dronekeeper.yaml", cheaper.replace("min_cores: 16", "min_cores: 20"));
    manager.reload();
    wait_until("the pool has grown", || project.count("available") == 5 && alarms().is_empty());
    assert!(before.iter().all(|drone| project.drones().contains(drone)));
    assert!(manager.stop().success());
}

#[test]
fn drones_of_a_changed_type_are_replaced_a_tenth_at_a_time() {
    let project = Project::new(STEADY);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 50);
    let old = project.drones();
    project.write("dronekeeper.yaml", STEADY.replace("4GiB", "8GiB"));
    manager.reload();
    wait_until("all are new", || {
        let now = project.drones();
        now.len() == 50 && now.iter().all(|drone| drone.1 == "available" && !old.contains(drone))
    });

    let (mut serving, mut fewest) = (0, 50);
    for state in project.query("SELECT state FROM transitions ORDER BY number") {
        serving += i32::from(state == "available") - i32::from(state == "draining");
        fewest = if state == "draining" { fewest.min(serving) } else { fewest };
    }
    assert_eq!(fewest, 45);
    assert_eq!(
        project.query("SELECT DISTINCT reason FROM transitions WHERE state = 'ended'"),
        ["its machine type has changed"]
    );
}

#[test]
fn systemd_hears_of_readiness_and_then_of_life_and_every_line_of_the_log_is_json() {
    let project = Project::new(&format!("{STEADY}log_format: json"));
    let systemd = UnixDatagram::bind(project.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
    let manager =
        project.start_with(|command| command.env("NOTIFY_SOCKET", project.path("notify")));
    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..length], expected.as_bytes());
    }
    let refusal = project.failure(&["run"], 1);
    assert!(manager.stop().success());

    let log = project.read("log") + &refusal;
    let lines: Value =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(lines[0]["message"], "manager test starts with 0 drones");
    assert_eq!(column(&lines, "level").last().unwrap(), "ERROR");
}

#[test]
fn a_change_whose_drones_cannot_be_had_costs_a_tenth_at_most() {
    let renamed = STEADY.replace("one:", "two:");
    for (config, kept) in [
        (renamed.replace("100ms", "1h"), 45),
        (renamed.replace("type: simulated, machine", "type: simulated, capacity: 0, machine"), 45),
        (STEADY.replace("4GiB", "8GiB, price_per_hour: 11") + "budget: {per_hour: 10}", 50),
    ] {
        let project = Project::new(STEADY);
        let manager = project.start();
        wait_until("all are available", || project.count("available") == 50);
        project.write("dronekeeper.yaml", &config);
        manager.reload();
        wait_until("it has reloaded", || project.read("log").contains("reloaded the"));
        wait_until("a tenth has left", || {
            project.query("SELECT id FROM history WHERE machine_type = 'one'").len() >= 50 - kept
        });
        // Orders are taken a second apart, which is twenty cycles.
        for _ in 0..2 {
            project.stdout(&["unpause"]);
            wait_until("it is taken", || {
                project.query("SELECT body FROM orders WHERE taken IS NULL").is_empty()
            });
        }
        assert_eq!(project.count("available"), kept, "{config}");
    }
}
