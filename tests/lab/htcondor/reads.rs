//! A collector that knows too little, schedds that do not answer, and slots that never come free.

use super::{
    HOME, HOST_ENV, PATIENT, at_host, count_reads, drain_when_busy, finish, lines, master, pid_of,
    project, start, start_with, submit, submit_to, wait_for_reads,
};
use crate::lab::{isolated, sh};
use crate::support::{Project, column, wait_for, wait_until};

const WARM: &str = "collector_warm_up: 0s";

/// For pools with parallel jobs. At the lab's usual pace, the negotiator can match a partitionable
/// slot again before the collector shows the first claim. The scheduler of parallel jobs then
/// forgets that claim, and the job never starts.
const SLOW_NEGOTIATOR: &str = "NEGOTIATOR_CYCLE_DELAY=15";

/// Gives the pool the schedd `second@lab`, and returns its master's process.
fn start_second_schedd() -> u32 {
    let alone = ["USE_SHARED_PORT=false", "SEC_USE_FAMILY_SESSION=false", "MASTER_NAME=second"];
    let pid = master("second", &alone, &["DAEMON_LIST=MASTER SCHEDD", "SCHEDD_NAME=second@lab"]);
    wait_until("it is known", || sh("condor_status -schedd -af Name").contains("second@lab"));
    pid
}

/// Has the collector refuse this drone's updates, so that it shows the last one it took.
fn refuse_updates_of(drone: &str) {
    sh(&format!(
        r#"echo 'COLLECTOR_REQUIREMENTS = TardisDroneUuid =!= "{drone}"' >>{HOME}/config; kill -HUP {}"#,
        pid_of("pool", "collector")
    ));
    wait_until("its ad grows old", || {
        !sh(&format!(
            r#"condor_status -constraint 'TardisDroneUuid == "{drone}" && time() - LastHeardFrom > 5' -af Name"#
        ))
        .is_empty()
    });
}

/// As if its ads had expired.
fn drop_ads_of(drone: &str) {
    sh(&format!(
        r#"printf '%s\n' 'MyType = "Query"' 'TargetType = "Machine"' 'Requirements = TardisDroneUuid == "{drone}"' |
           /run/unpacked/usr/sbin/condor_advertise INVALIDATE_STARTD_ADS"#
    ));
    wait_until("it is gone", || !sh("condor_status -af TardisDroneUuid").contains(drone));
}

fn has_pilot(drone: &str) -> bool {
    at_host("condor_q -constraint 'JobStatus == 2' -af DronekeeperTag").contains(drone)
}

/// Hides a drone that has a job for several times `timeouts.lost`. It must go only after that job.
fn assert_it_stays_for_its_job(project: &Project, drone: &str, resume: impl FnOnce()) {
    let (reads, started) = (count_reads(project), lines("jobs/started"));
    refuse_updates_of(drone);
    drop_ads_of(drone);
    wait_for_reads(reads, 30);
    assert!(has_pilot(drone), "it was ended under its job");
    resume();
    sh(&format!("touch {HOME}/jobs/release"));
    wait_until("the job has finished", || lines("jobs/finished") > 0);
    wait_until("the drone is ended", || !has_pilot(drone));
    assert_eq!(lines("jobs/started"), started);
}

fn with_min_cores(batch_keys: &str, cores: u32) -> Project {
    let project = project(&format!("{WARM}, {batch_keys}"), "");
    project.edit(PATIENT, &format!("{PATIENT}, min_cores: {cores}"));
    project
}

fn only_drone(project: &Project) -> String {
    wait_until("it has joined", || project.count("available") == 1);
    project.drones().remove(0).0
}

#[test]
fn a_job_protects_a_drone_that_the_collector_shows_idle_or_not_at_all() {
    isolated(|| {
        start();
        let project = with_min_cores("", 2);
        let _manager = project.start();
        let drone = only_drone(&project);
        refuse_updates_of(&drone);
        submit(1, "");
        wait_until("the job runs", || lines("jobs/started") == 1);
        assert_eq!(sh("condor_status -af State"), "Unclaimed");
        assert_eq!(column(&project.json(&["nodes"])["nodes"], "busy"), ["true"]);
        assert_it_stays_for_its_job(&project, &drone, || ());
    });
}

#[test]
fn a_parallel_job_protects_its_second_machine() {
    isolated(|| {
        start_with(&[SLOW_NEGOTIATOR], &[]);
        let project = with_min_cores("", 4);
        let _manager = project.start();
        wait_until("both have joined", || project.count("available") == 2);
        submit(1, "universe=parallel\\nmachine_count=2\\nrequest_cpus=2");
        wait_until("it runs on both", || lines("jobs/started") == 2);
        let slot = sh("condor_q -allusers -af RemoteHosts | cut -d, -f2");
        let drone = wait_for("the collector shows that slot", || {
            let query =
                format!(r#"condor_status -constraint 'Name == "{slot}"' -af TardisDroneUuid"#);
            Some(sh(&query)).filter(|drone| !drone.is_empty())
        });
        assert_it_stays_for_its_job(&project, &drone, || ());
    });
}

#[test]
fn a_suspended_job_protects_its_drone_though_no_demand_is_read() {
    isolated(|| {
        start();
        let project = with_min_cores("jobs: 'false'", 2);
        project.script(
            "bin/condor_q",
            "[[ $* != *pool@lab* ]] || echo >>asked; exec /usr/local/bin/condor_q \"$@\"",
        );
        let reads = count_reads(&project);
        let _manager = project.start();
        let drone = only_drone(&project);
        submit(1, "");
        wait_until("the job runs", || lines("jobs/started") == 1);
        sh("condor_suspend 1.0");
        wait_until("it is suspended", || {
            sh("condor_q -allusers -af JobStatus") == "7"
                && sh("condor_status -af Activity").contains("Suspended")
        });
        wait_for_reads(&reads, 2);
        project.write("asked", "");
        wait_for_reads(&reads, 4);
        assert_eq!(project.read("asked"), "", "the schedd is spared while the drone is in sight");
        assert_it_stays_for_its_job(&project, &drone, || drop(sh("condor_continue 1.0")));
    });
}

#[test]
fn a_job_that_is_no_demand_protects_its_drone_even_while_its_schedd_hangs() {
    isolated(|| {
        start();
        start_second_schedd();
        let project = with_min_cores("jobs: RequestCpus > 1, schedds: [second@lab]", 2);
        project.edit("lost: 3s", "lost: 3s, command: 15s");
        let reads = count_reads(&project);
        let _manager = project.start();
        let drone = only_drone(&project);
        submit(1, "");
        wait_until("the job runs", || lines("jobs/started") == 1);
        assert_it_stays_for_its_job(&project, &drone, || {
            let schedd = pid_of("pool", "schedd");
            sh(&format!("kill -STOP {schedd}"));
            wait_until("that is reported", || {
                project.stdout(&["status"]).contains("the schedd pool@lab does not answer")
            });
            wait_for_reads(reads, 20);
            assert!(has_pilot(&drone) && !project.has_alarm("stale"));
            sh(&format!("kill -CONT {schedd}"));
        });
    });
}

#[test]
fn jobs_that_run_in_another_pool_keep_no_drone() {
    isolated(|| {
        start_with(&["FLOCK_TO=127.0.0.1:9619"], &["FLOCK_TO=127.0.0.1:9618"]);
        submit(1, "");
        wait_until("our job has flocked", || lines("jobs/started") == 1);
        wait_until("their schedd shows in our pool", || {
            sh("condor_status -schedd -af Name").contains("host@lab")
        });
        // The pilot never joins. It is itself a job that their schedd runs at home.
        sh(&format!("printf '#!/bin/sh\\nexec sleep 999\\n' >script; install script {HOME}/pilot"));
        let project = with_min_cores("", 2);
        project.edit("lost: 3s", "lost: 3s, join: 10s");
        let _manager = project.start();
        let drone = wait_for("there is a drone", || project.drones().pop()).0;
        wait_until("its pilot runs", || has_pilot(&drone));
        wait_until("it is given up", || !has_pilot(&drone));
    });
}

#[test]
fn a_drain_that_would_evict_is_taken_back_while_the_schedd_hangs() {
    isolated(|| {
        start();
        let project = project(WARM, "");
        // A drain may last until the job has run for 45 seconds.
        sh(&format!("echo 947 >{HOME}/retirement"));
        submit(1, "");
        let manager = project.start();
        wait_until("the job runs", || lines("jobs/started") == 1);
        drain_when_busy(&project);
        let draining = || sh("condor_status -constraint PartitionableSlot -af Draining");
        wait_until("it drains", || draining() == "true");
        let schedd = pid_of("pool", "schedd");
        sh(&format!("kill -STOP {schedd}"));
        assert_eq!(draining(), "true");
        wait_until("the job is spared", || draining() == "undefined" && project.has_alarm("stale"));
        sh(&format!("kill -CONT {schedd}"));
        wait_until("the reads are whole again", || !project.has_alarm("stale"));
        finish(&project, manager, 1);
    });
}

#[test]
fn a_drain_that_the_collector_never_shows_is_taken_back_before_the_ad_is_dropped() {
    isolated(|| {
        start();
        sh(&format!("echo ClassAdLifetime=60 >{HOME}/settings"));
        let project = project(WARM, "");
        submit(1, "");
        let _manager = project.start();
        let drone = only_drone(&project);
        wait_until("the job shows", || sh("condor_status -af Activity").contains("Busy"));
        refuse_updates_of(&drone);
        project.stdout(&["drain", &drone]);
        let startd = sh("condor_status -constraint PartitionableSlot -af MyAddress");
        let draining = || {
            sh(&format!(
                "condor_status -direct '{startd}' -constraint PartitionableSlot -af Draining"
            ))
        };
        wait_until("it drains", || draining() == "true");
        wait_until("the job is spared", || draining() == "undefined");
        // The schedd learns of `NumJobStarts` late, so the job itself is asked.
        wait_until("the job has begun", || lines("jobs/started") > 0);
        assert_eq!((&*sh("condor_q -allusers -af JobStatus"), lines("jobs/started")), ("2", 1));
    });
}

#[test]
fn one_dead_schedd_of_two_makes_a_read_partial_until_its_grace_is_over() {
    isolated(|| {
        start();
        start_second_schedd();
        for schedd in ["pool@lab", "second@lab"] {
            submit_to(schedd, 1, "hold=true");
        }
        // `condor_q -global` exits with 0 unless it is the last that fails.
        let [dead, living]: [String; 2] = wait_for("both are known to have jobs", || {
            let names = sh("condor_q -global -allusers -af GlobalJobId | cut -d'#' -f1");
            names.lines().map(str::to_owned).collect::<Vec<_>>().try_into().ok()
        });
        let name = dead.trim_end_matches("@lab");
        sh(&format!("kill -STOP $(cat {HOME}/{name}/pid); kill -9 {}", pid_of(name, "schedd")));
        submit_to(&living, 1, "");

        let project = project(WARM, "");
        let (reads, manager) = (count_reads(&project), project.start());
        let silence = format!("the schedd {dead} does not answer");
        wait_for_reads(reads, 10);
        assert_eq!(project.drones(), []);
        assert!(project.has_alarm("stale") && project.stdout(&["status"]).contains(&silence));
        assert!(project.failure(&["check", "--connect", "--json"], 1).contains(&silence));
        manager.stop();

        project.edit(WARM, &format!("{WARM}, schedd_grace: 2s"));
        let _manager = project.start();
        wait_until("the other's job gets a drone", || project.count("available") == 1);
        assert!(!project.has_alarm("stale") && project.stdout(&["status"]).contains(&silence));
    });
}

#[test]
fn of_several_collectors_the_first_that_answers_is_asked_for_everything() {
    isolated(|| {
        start();
        wait_until("the host has a node", || !at_host("condor_status -af Name").is_empty());
        // The first is down, and the last knows no node, as one would that has just started.
        let all = "127.0.0.1:9700,127.0.0.1:9619,127.0.0.1:9618";
        let by_setting =
            format!("executor: {{type: local, env: {{_condor_COLLECTOR_HOST: '{all}'}}}}");
        for keys in [by_setting, format!("pool: '{all}'")] {
            let project = project(&keys, "");
            for _ in 0..10 {
                assert_eq!(column(&project.json(&["nodes"])["nodes"], "name"), ["localhost"]);
            }
            let manager = project.start();
            wait_until("the lease is written", || {
                at_host("condor_status -generic -af DronekeeperHolder")
                    .contains(&manager.pid().to_string())
            });
            manager.stop();
        }
    });
}

#[test]
fn pilots_are_looked_for_at_the_schedd_that_took_them() {
    isolated(|| {
        start();
        let options = "submit_options: [-po, '127.0.0.1:9619', -n, pool@lab, -nam, host@lab]";
        let project = project(WARM, options);
        project.edit(HOST_ENV, "{}");
        project.edit(PATIENT, &format!("{PATIENT}, min_cores: 2"));
        let _manager = project.start();
        let drone = only_drone(&project);
        assert!(has_pilot(&drone));
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("its pilot is removed", || !has_pilot(&drone));
    });
}

#[test]
fn a_claim_that_its_schedd_keeps_without_a_job_does_not_keep_the_drone() {
    isolated(|| {
        // The scheduler of parallel jobs then holds on to its claims for ever.
        start_with(&["UNUSED_CLAIM_TIMEOUT=0", SLOW_NEGOTIATOR], &[]);
        sh(&format!("echo CLAIM_WORKLIFE=-1 >{HOME}/settings"));
        let project = project(WARM, "");
        project.edit("lost: 3s", "lost: 3s, held: 15s");
        submit(1, "universe=parallel\\nmachine_count=1");
        let _manager = project.start();
        let drone = only_drone(&project);
        wait_until("the job runs", || lines("jobs/started") == 1);
        sh(&format!("touch {HOME}/jobs/release"));
        wait_until("the claim is left over", || {
            lines("jobs/finished") == 1
                && sh("condor_status -af State Activity").contains("Claimed Idle")
        });
        wait_until("the drone is ended", || !has_pilot(&drone));
        assert_eq!(lines("jobs/started"), 1);
    });
}
