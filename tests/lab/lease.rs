//! One live manager for a name and a cluster.

use std::process::{Command, Stdio};

use super::command_site::{RACK, launches, project};
use super::slurm::Slurm;
use super::{isolated, on_newer_slurm, serve, sh};
use crate::support::{Project, wait_until};

const FULL: &str = "{type: queue, min_cores: 4, max_cores: 4}";

fn refuses_a_copy() {
    let _slurm = Slurm::start("");
    let (first, copy) = (project("", FULL, RACK), project("", FULL, RACK));
    let manager = first.start();
    wait_until("both are available", || first.count("available") == 2);
    let name = format!("pid {} on localhost", manager.pid());
    assert!(copy.stdout(&["check", "--connect"]).contains(&name));
    assert!(copy.failure(&["run"], 1).contains(&name));
    assert_eq!((copy.drones().len(), launches().len()), (0, 2));

    // Neither a restart nor a new registry waits for the lease of a manager that was killed.
    drop(manager);
    let manager = first.start();
    wait_until("it has the lease", || {
        sh("scontrol show reservation").contains(&format!(":lease:{}_", manager.pid()))
    });
    drop(manager);
    let _manager = copy.start();
    wait_until("both are adopted", || copy.count("available") == 2);
    assert_eq!((launches().len(), sh("scontrol show res | grep -c :lease:").as_str()), (2, "1"));
}

#[test]
fn a_second_manager_is_refused_and_names_the_first() {
    isolated(refuses_a_copy);
}

#[test]
fn on_newer_slurm_too_a_second_manager_is_refused() {
    on_newer_slurm(refuses_a_copy);
}

/// Starts its manager under another host name, where its process says nothing. Returns its id.
fn start_elsewhere(project: &Project) -> u32 {
    let mut command = Command::new("unshare");
    command.args(["--uts", "sh", "-c", "hostname far; exec \"$0\" run -c dronekeeper.yaml"]);
    command
        .arg(env!("CARGO_BIN_EXE_dronekeeper"))
        .current_dir(project.path(""))
        .stdin(Stdio::null());
    serve("far", &mut command)
}

#[test]
fn a_lease_that_nobody_asks_about_does_not_disturb_the_backfill_scheduler() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", FULL, RACK);
        project.script("bin/scontrol", "echo \"$*\" >>calls; exec /usr/bin/scontrol \"$@\"");
        let _manager = project.start();
        let count = |words: &str| project.read("calls").matches(words).count();
        // It looks every 5 s, which is 17 cycles.
        slurm.wait_for_cycles(50);
        assert_eq!((count("create reservation"), count("update ReservationName")), (1, 0));
    });
}

#[test]
fn a_manager_on_another_host_is_known_to_live_by_its_answer() {
    isolated(|| {
        let _slurm = Slurm::start("");
        sh("echo 127.0.0.1 far >>hosts");
        let (far, near) = (project("", FULL, RACK), project("", FULL, RACK));
        far.edit("command: 20s", "command: 8s");
        let pid = start_elsewhere(&far);
        wait_until("both are available", || far.count("available") == 2);
        assert!(near.failure(&["run"], 1).contains(&format!("pid {pid} on far")));

        sh(&format!("kill -9 {pid}"));
        let _manager = near.start();
        wait_until("it waits", || near.read("log").contains("waiting for the lease"));
        wait_until("both are adopted", || near.count("available") == 2);
        assert_eq!(launches().len(), 2);
    });
}

#[test]
fn a_manager_that_waits_for_the_lease_forces_no_machine_out() {
    isolated(|| {
        let _slurm = Slurm::start("");
        sh("echo 127.0.0.1 far >>hosts");
        let (old, new) = (project("", FULL, RACK), project("", FULL, RACK));
        let manager = old.start();
        wait_until("both are available", || old.count("available") == 2);
        assert!(manager.stop().success());
        old.run(&["wind-down", "--force", "--no-wait"]);
        let machines = sh("ls machines");

        let pid = start_elsewhere(&new);
        wait_until("both are adopted", || new.count("available") == 2);
        assert!(old.failure(&["run"], 1).contains(&format!("pid {pid} on far")));
        assert_eq!((sh("ls machines"), new.count("available")), (machines, 2));
    });
}

#[test]
fn a_rival_is_not_forgotten_when_the_leases_can_no_longer_be_read() {
    isolated(|| {
        let _slurm = Slurm::start("");
        sh("echo 127.0.0.1 far >>hosts");
        let (far, near) = (project("", FULL, RACK), project("", FULL, RACK));
        let manager = near.start();
        wait_until("both are available", || near.count("available") == 2);
        assert!(manager.stop().success());
        far.edit("command: 20s", "command: 10m");
        let (pid, machines) = (start_elsewhere(&far), sh("ls machines"));
        wait_until("both are adopted", || far.count("available") == 2);
        sh(&format!("kill -STOP {pid}"));

        near.run(&["wind-down", "--force", "--no-wait"]);
        near.script(
            "bin/scontrol",
            "[ ! -e broken ] && exec /usr/bin/scontrol \"$@\"; echo >>tries; exit 1",
        );
        let _manager = near.start();
        wait_until("it waits", || near.read("log").contains("waiting for the lease"));
        near.write("broken", "");
        wait_until("it has gone on trying", || near.read("tries").len() >= 3);
        assert_eq!((sh("ls machines"), near.count("available")), (machines, 2));
    });
}

#[test]
fn a_manager_that_cannot_write_its_lease_launches_nothing_until_it_can() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", FULL, RACK);
        project.write("denied", "");
        project.script(
            "bin/scontrol",
            "[ $1 = create -a -e denied ] && { echo 'Access denied' >&2; exit 1; }; exec /usr/bin/scontrol \"$@\"",
        );
        let _manager = project.start();
        slurm.wait_for_cycles(10);
        assert!(project.stdout(&["status"]).contains("no lease can be kept"));
        assert_eq!((project.drones().len(), launches().len()), (0, 0));

        std::fs::remove_file(project.path("denied")).unwrap();
        wait_until("both are available", || project.count("available") == 2);
    });
}
