//! The gate, waiting by price and the bill, with the shipped pilot.

use super::demand::{start_own_node, wait_for_slots};
use super::ends::ship;
use super::{PATIENT, finish, lines, project, start, submit};
use crate::lab::{isolated, sh};
use crate::support::{column, numbers, wait_until};

#[test]
fn only_admitted_jobs_run_on_drones_and_each_is_billed() {
    isolated(|| {
        start();
        ship("");
        let project = project("collector_warm_up: 0s", "disk: 50MiB, price_per_hour: 36");
        let gate = "burst_partition: burst, may_burst: {deny: {accounts: [bio]}}";
        project.edit(PATIENT, &format!("{PATIENT}, {gate}"));
        submit(1, "accounting_group=bio");
        submit(1, "+NoBurst=true");
        submit(1, "accounting_group=physics");
        let mut manager = project.start();
        wait_until("one runs", || lines("jobs/started") == 1 && project.count("available") == 1);
        project.stdout(&["check", "--connect"]);
        assert!(project.stdout(&["explain", "1.0"]).contains("may_burst"));
        assert!(project.stdout(&["explain", "2.0"]).contains("opted out"));

        // The older two would have had the free core first. This one ends between two reads.
        submit(1, "executable=/bin/true\\naccounting_group=short");
        let queue = || sh("condor_q -allusers -af JobStatus DroneBurst | xargs");
        wait_until("it has run", || queue() == "1 undefined 1 undefined 2 burst");
        assert_eq!(project.drones().len(), 1, "the drone had room for it");
        manager.kill_and_start(&project);

        project.stdout(&["pause"]);
        submit(1, "request_cpus=2");
        wait_until("it is admitted", || queue().ends_with("1 burst"));
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("it is taken back", || queue().ends_with("2 burst 1 undefined"));
        finish(&project, manager, 1);

        let bill = project.json(&["history", "--per", "job", "--by", "all"])["usage"].take();
        assert_eq!(column(&bill, "job")[..2], ["3.0", "4.0"], "{bill}");
        assert_eq!(column(&bill, "account")[..2], ["physics", "short"]);
        let ran = sh("condor_history 3.0 -af 'EnteredCurrentStatus - JobCurrentStartDate'");
        let billed = numbers(&bill, "used_core_hours")[0] * 3600.0;
        assert!((billed - ran.parse::<f64>().unwrap()).abs() <= 1.0, "{ran} s against {bill}");
    });
}

/// A job breaks even after its time limit and the hour of `idle_timeout`.
#[test]
fn a_dear_job_waits_for_the_own_node_and_a_cheap_one_does_not() {
    isolated(|| {
        start();
        ship("");
        start_own_node("own", &[]);
        wait_for_slots(1);
        let project = project("collector_warm_up: 0s", "disk: 50MiB, price_per_hour: 36");
        let gate = "burst_partition: burst, waiting: {cost_per_hour: 36}";
        project.edit(PATIENT, &format!("{PATIENT}, {gate}"));
        submit(1, "request_cpus=4\\nallowed_execute_duration=10800");
        wait_until("the own node is full", || {
            lines("jobs/started") == 1
                && sh("condor_status -constraint PartitionableSlot -af Cpus") == "0"
        });
        submit(1, "request_cpus=2\\nallowed_execute_duration=36000");
        submit(1, "request_cpus=2\\nallowed_execute_duration=300");

        let manager = project.start();
        let queue = || sh("condor_q -allusers -af JobStatus DroneBurst | xargs");
        wait_until("the cheap one runs", || queue() == "2 undefined 1 undefined 2 burst");
        let explained = project.json(&["explain", "2.0"]);
        assert_eq!(column(&explained["reasons"], "code"), ["worth_waiting"]);
        assert!((396.0..397.0).contains(&explained["wait"]["cost"].as_f64().unwrap()));
        finish(&project, manager, 3);
        assert!(sh("condor_history 2.0 -af LastRemoteHost").contains("own@"));
    });
}
