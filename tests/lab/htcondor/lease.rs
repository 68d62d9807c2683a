//! One manager for a name and a pool, whatever its registry.

use super::{HOME, lines, pid_of, project, start, submit};
use crate::lab::{isolated, sh};
use crate::support::{Manager, text, wait_until};

fn has_lease(manager: &Manager) -> bool {
    let holders = sh("condor_status -generic -af DronekeeperHolder");
    holders.split(|c: char| !c.is_ascii_digit()).any(|number| number == manager.pid().to_string())
}

#[test]
fn a_second_manager_is_refused_until_the_first_has_died() {
    isolated(|| {
        start();
        let [first, second, other] = [(); 3].map(|()| project("", ""));
        // On a host of another name, so that only its lease can tell whether it lives.
        first.edit("lost: 3s", "command: 15s");
        sh("hostname controller");
        let manager = first.start();
        wait_until("the first has its lease", || has_lease(&manager));
        sh("hostname localhost");
        let refusal = second.failure(&["run"], 1);
        assert!(refusal.contains(&format!("pid {} on controller", manager.pid())), "{refusal}");

        other.edit("name: test", "name: other");
        let neighbour = other.start();
        wait_until("one of another name has its own", || has_lease(&neighbour));
        neighbour.stop();
        wait_until("it has given that back", || {
            sh("condor_status -generic -af DronekeeperManager | sort -u") == "test"
        });

        // Killed, it leaves its ad behind, and the collector goes on showing that.
        drop(manager);
        let _successor = second.start();
        submit(1, "");
        wait_until("a new registry works", || lines("jobs/started") == 1);
        assert!(second.read("log").contains("waiting for the lease"));
    });
}

#[test]
fn a_collector_that_takes_no_lease_stops_launches_until_the_operator_does_without() {
    isolated(|| {
        start();
        sh(&format!(
            "echo 'COLLECTOR.DENY_DAEMON = stranger/*' >>{HOME}/config; kill -HUP {}",
            pid_of("pool", "collector")
        ));
        let project =
            project("executor: {type: local, env: {_condor_SEC_CLAIMTOBE_USER: stranger}}", "");
        let manager = project.start();
        submit(1, "");
        wait_until("it is reported", || project.stdout(&["status"]).contains("condor_advertise"));
        assert!(project.has_alarm("stale") && project.drones().is_empty());
        let check = project.run(&["check", "--connect"]);
        assert!(!check.status.success() && text(&check.stdout).contains("keep a lease"));

        project.edit("type: htcondor, ", "type: htcondor, lease: false, ");
        manager.reload();
        wait_until("the job runs", || lines("jobs/started") == 1);
    });
}
