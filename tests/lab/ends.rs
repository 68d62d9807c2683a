//! Slurm is told when a pilot ends, and gives it no job that could outlast it.

use super::host::Host;
use super::pilots::{project, wait_for_placeholder};
use super::slurm::Slurm;
use super::{isolated, on_newer_slurm, sh};
use crate::support::{column, wait_until};

const TEN_MINUTES: &str = "walltime: 10m, start_within: 1m, quota: {drones: 1}";

fn state_of(name: &str) -> String {
    sh(&format!("squeue -h -t all -n {name} -o %T"))
}

fn keeps_off_long_jobs() {
    let (slurm, host) = (Slurm::start(""), Host::start());
    let project = project(&host, TEN_MINUTES, false);
    let manager = project.start();
    wait_for_placeholder(&slurm);
    // These wait already when the node registers, so they would get it at once.
    slurm.submit_idle(1, "-t 60 --no-requeue -J long");
    slurm.submit_idle(1, "--no-requeue -J endless");
    slurm.submit(1, "-t 2 --no-requeue -J short");
    wait_until("the short job runs", || state_of("short") == "RUNNING");
    let drone = project.drones().remove(0).0;
    assert_eq!(slurm.reserved(), std::slice::from_ref(&drone));

    // One that an administrator or the controller has lost is put back.
    sh(&format!("scontrol hold 1,2; scontrol delete ReservationName=dronekeeper:test:end:{drone}"));
    wait_until("it is back", || slurm.reserved().len() == 1);
    sh("scontrol release 1,2");
    slurm.wait_for_cycles(15);
    assert_eq!([state_of("long"), state_of("endless")], ["PENDING"; 2]);
    assert!(!project.has_alarm("joined_open"));

    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
    wait_until("no drone is left", || project.drones().is_empty());
    assert_eq!((slurm.reserved(), slurm.drone_records()), (vec![], vec![]));
    assert!(manager.stop().success());
    assert_eq!(sh("scontrol show reservation"), "No reservations in the system");
}

#[test]
fn a_pilot_gets_no_job_that_could_outlast_it() {
    isolated(keeps_off_long_jobs);
}

#[test]
fn on_newer_slurm_too_a_pilot_gets_no_job_that_could_outlast_it() {
    on_newer_slurm(keeps_off_long_jobs);
}

#[test]
fn a_job_without_a_time_limit_gets_no_pilot_unless_jobs_are_restartable() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, TEN_MINUTES, false);
        let manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "");
        slurm.wait_for_cycles(10);
        assert_eq!(host.pilots().len(), 0);
        assert!(project.stdout(&["explain", "1"]).contains("needs a time limit of at most 8m59s"));
        let advice = "set a DefaultTime, or demand.restartable_jobs";
        assert!(project.stdout(&["check", "--connect"]).contains(advice));
        sh("scontrol update PartitionName=main DefaultTime=5");
        assert!(project.stdout(&["check", "--connect"]).contains("no mismatch found"));

        project.edit("type: queue", "type: queue, restartable_jobs: true");
        manager.reload();
        slurm.wait_until_all_run();
        assert_eq!(slurm.reserved().len(), 0);
    });
}

#[test]
fn check_warns_of_settings_that_let_a_job_run_past_its_time_limit() {
    isolated(|| {
        let _slurm =
            Slurm::start("OverTimeLimit=10\nPreemptMode=GANG\nNodeName=own NodeAddr=127.0.9.1");
        let checked = project(&Host::start(), TEN_MINUTES, false).stdout(&["check", "--connect"]);
        assert!(checked.contains("is 10 min, so a job may still run"), "{checked}");
        assert!(checked.contains("suspends jobs"), "{checked}");
    });
}

#[test]
fn an_end_that_moves_is_moved_in_slurm_and_a_reservation_that_has_begun_goes_before_its_node() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, "start_within: 1m", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 5");
        slurm.wait_until_all_run();
        let left = || {
            let start =
                sh("SLURM_TIME_FORMAT=%s scontrol -o show res | grep :end: | cut -d' ' -f2");
            start["StartTime=".len()..].parse::<i64>().unwrap() - jiff::Timestamp::now().as_second()
        };
        assert!((3300..=3480).contains(&left()), "{}", left());

        host.sh("scontrol update JobId=$(squeue -h -o %i) TimeLimit=30");
        wait_until("the reservation has moved", || (1500..=1680).contains(&left()));
        host.sh("scontrol update JobId=$(squeue -h -o %i) TimeLimit=2");
        wait_until("it has begun", || sh("sinfo -h -O StateComplete:").contains("maintenance"));

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!((slurm.reserved(), slurm.drone_records()), (vec![], vec![]));
    });
}

#[test]
fn a_pilot_whose_end_cannot_be_reserved_takes_no_job() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, TEN_MINUTES, false);
        // The lease is a reservation too, and without it no pilot would be launched.
        project.edit("batch_system: {type: slurm}", "batch_system: {type: slurm, lease: false}");
        project.script(
            "bin/scontrol",
            "[[ -e deny && $* =~ ReservationName ]] || exec /usr/bin/scontrol \"$@\"
             echo 'Invalid user id' >&2; exit 1",
        );
        project.write("deny", "");
        assert!(project.run(&["check", "--connect"]).status.code() == Some(1));
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 2");
        let alarms = || column(&project.json(&["status"])["alarms"], "message").concat();
        wait_until("that is reported", || alarms().contains("could not reserve"));
        slurm.wait_for_cycles(5);
        assert_eq!(slurm.lines("started"), 0);
        project.remove("deny");
        slurm.wait_until_all_run();
    });
}

#[test]
fn a_pilot_keeps_its_reservation_as_an_orphan_and_while_it_cannot_be_cancelled() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, TEN_MINUTES, false);
        project.edit("idle_timeout: 1s", "min_cores: 2");
        let manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        project.stdout(&["pause"]);
        assert!(manager.stop().success());

        project.edit("  hpc:", "  renamed:");
        let manager = project.start();
        wait_until("it is an orphan", || project.has_alarm("orphaned"));
        slurm.wait_for_cycles(5);
        assert_eq!(slurm.reserved().len(), 1);
        assert!(manager.stop().success());

        project.edit("  renamed:", "  hpc:");
        project.edit("start_command:", "scancel_options: [--no-such-option], start_command:");
        let _manager = project.start();
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("its end fails", || project.has_alarm("action"));
        // The upkeep comes every 30 cycles.
        slurm.wait_for_cycles(40);
        assert_eq!((project.count("terminating"), slurm.reserved().len()), (1, 1));
    });
}

/// The long job has `options`, and `fate` is its state once its node has been set down.
fn limits_sleeping_nodes(options: &str, fate: &str) {
    let slurm = Slurm::start(
        "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=3\nSuspendTimeout=3
         ResumeTimeout=170\nPrivateData=cloud\nSlurmctldParameters=enable_configless,cloud_reg_addrs
         NodeName=cloud1 State=CLOUD CPUs=2 RealMemory=2000",
    );
    let host = Host::start();
    let project = project(&host, &format!("{TEN_MINUTES}, nodes: cloud1"), false);
    project.edit("type: queue, idle_timeout: 1s", "type: power_save");
    let manager = project.start();
    // Ten minutes, less the margin, the boot, and the wait for a job's other nodes.
    wait_until("the limit stands", || sh("scontrol show reservation").contains(":limit:478s"));
    slurm.submit_idle(1, &format!("-t 60 -J long {options}"));
    slurm.submit(1, "-t 2 -J short");
    wait_until("the short job runs", || {
        slurm.lines("started") == 1 && project.count("available") == 1
    });
    assert_eq!([state_of("long"), state_of("short")], ["PENDING", "RUNNING"]);
    wait_until("its end is reserved", || slurm.reserved() == ["cloud1"]);

    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
    wait_until("nothing is left", || project.drones().is_empty() && slurm.reserved().is_empty());
    assert_eq!((state_of("long").as_str(), host.pilots().len()), ("PENDING", 1));

    wait_until("the node sleeps", || {
        let node = sh("scontrol show node cloud1");
        node.contains("State=IDLE") && node.contains("POWERED_DOWN") && !node.contains("DRAIN")
    });
    project.stdout(&["wind-down", "--force"]);
    assert!(manager.stop().success());
    assert_eq!(sh("scontrol show reservation"), "No reservations in the system");

    // Now nothing keeps the long job from waking the node. The next manager must not serve it.
    wait_until("the long job has the node", || state_of("long") == "CONFIGURING");
    project.run(&["unpause"]);
    let _manager = project.start();
    wait_until("it has lost the node", || state_of("long") == fate);
    assert_eq!(host.pilots().len(), 1);
}

#[test]
fn a_job_that_could_outlast_a_pilot_does_not_wake_its_node() {
    isolated(|| limits_sleeping_nodes("", "PENDING"));
}

#[test]
fn nor_does_one_that_cannot_be_requeued_get_a_pilot() {
    isolated(|| limits_sleeping_nodes("--no-requeue", "NODE_FAIL"));
}

#[test]
fn on_newer_slurm_too_a_job_that_could_outlast_a_pilot_does_not_wake_its_node() {
    on_newer_slurm(|| limits_sleeping_nodes("", "PENDING"));
}

#[test]
fn a_type_that_has_joined_open_starts_no_more_pilots_while_a_job_could_outlast_them() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, "walltime: 10m, start_within: 5m, submit_to: [first]", false);
        host.script("open", "DRONE_SLURMD_CONF=${DRONE_SLURMD_CONF% State=DRAIN} exec pilot");
        project.edit("start_command: pilot", "start_command: open");
        let mut manager = project.start();
        wait_for_placeholder(&slurm);
        // The host has room for one pilot, so the second waits in its queue.
        slurm.submit(2, "-t 5 -c 2");
        wait_until("it is reported", || project.has_alarm("joined_open"));
        wait_until("one has a job", || slurm.lines("started") == 1 && slurm.reserved().len() == 1);
        assert_eq!(host.pilots(), ["RUNNING", "PENDING"]);

        slurm.submit_idle(1, "-t 60 --no-requeue -J long -d after:1+60");
        wait_until("the second is withdrawn", || host.pilots() == ["RUNNING", "CANCELLED"]);
        sh("scontrol update JobId=3 Dependency=");
        ["pause", "unpause"].into_iter().for_each(|order| drop(project.stdout(&[order])));
        manager.kill_and_start(&project);
        slurm.wait_for_cycles(10);
        assert_eq!(host.pilots(), ["RUNNING", "CANCELLED"]);
        assert!(project.stdout(&["explain", "2"]).contains("while job 3 waits"));
        assert!(!project.has_alarm("failing"));

        host.script("open", "exec pilot");
        project.stdout(&["unpause"]);
        wait_until("another is submitted", || host.pilots().len() == 3);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert!(state_of("long") == "PENDING" && !project.has_alarm("joined_open"));
    });
}

#[test]
fn a_queued_pilot_that_was_not_told_to_join_drained_is_replaced_when_a_longer_job_waits() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        host.fill("first");
        host.script("sbatch", "[[ $* == *--test-only* ]] || exec /usr/bin/sbatch \"$@\"");
        let project = project(&host, "walltime: 10m, start_within: 5m, submit_to: [first]", false);
        project
            .edit("type: queue", "type: queue, restartable_jobs: true, min_cores: 2, max_cores: 2");
        let manager = project.start();
        wait_until("a pilot is queued", || project.count("booting") == 1);
        project.edit("restartable_jobs: true, ", "");
        manager.reload();
        slurm.wait_for_cycles(10);
        assert_eq!(host.pilots(), ["PENDING"]);

        slurm.submit_idle(1, "-t 60 --no-requeue -J long");
        wait_until("it is replaced", || host.pilots() == ["CANCELLED", "PENDING"]);
        host.sh("scancel -n theirs");
        wait_until("that one is available", || project.count("available") == 1);
        slurm.wait_for_cycles(10);
        assert!(state_of("long") == "PENDING" && !project.has_alarm("joined_open"));
    });
}
