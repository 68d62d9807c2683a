//! Queue demand on a busy Slurm: backfill, reservations, and causes that cannot be read.

use serde_json::Value;

use super::command_site::{RACK, assert_nothing_is_left_nor_started_again, launches, project};
use super::slurm::{JOBS, Slurm};
use super::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column, repository, wait_for, wait_until};

const QUEUE: &str = "{type: queue, idle_timeout: 2s}";
const OWN: &str = "CPUs=2 RealMemory=2000";

fn launched_types() -> Vec<String> {
    launches().iter().map(|launch| launch.split(' ').nth(1).unwrap().to_owned()).collect()
}

/// Submits a job that never ends, and returns its id.
fn sbatch(options: &str) -> String {
    sh(&format!("sbatch --parsable -D / -o /dev/null {options} --wrap 'sleep 9999'"))
}

fn wait_for_state(job: &str, state: &str) {
    wait_until(&format!("job {job} is {state}"), || {
        sh(&format!("squeue -h -j {job} -o %T")) == state
    });
}

fn why(project: &Project, job: &str) -> Value {
    project.json(&["explain", job])["reasons"][0].clone()
}

fn alarm(project: &Project, kind: &str) -> String {
    wait_for(&format!("there is the alarm {kind}"), || {
        let status = project.json(&["status"]);
        let found = status["alarms"].as_array().unwrap().iter().find(|alarm| alarm["kind"] == kind);
        Some(found?["message"].as_str().unwrap().to_owned())
    })
}

fn planned_own_node() {
    let slurm = Slurm::with_own_nodes(&[OWN, OWN], "PartitionName=own Nodes=own[1-2]");
    let project = project("", QUEUE, &RACK.replace("cores", "partitions: main, cores"));
    wait_for_state(&sbatch("-p own -w own1 -c 2 -t 60"), "RUNNING");
    let wide = sbatch("-p own -N 2 --exclusive -t 10");
    wait_until("own2 is kept for it", || {
        sh("sinfo -h -p own -n own2 -O StateComplete") == "idle+planned"
    });
    slurm.submit(1, "-c 2 -t 120");

    let plan = project.json(&["plan"]);
    assert_eq!(column(&plan["waiting"], "code"), ["no_fit", "launching"], "{plan}");
    let explained = project.json(&["explain", &wide]);
    assert_eq!(explained["batch_system_reason"], "Resources");
    let expected = sh(&format!("TZ=UTC squeue -h -j {wide} -o %SZ"));
    assert_eq!(explained["expected_start"], expected);
    let said = format!("Resources; expected to start at {expected}");
    assert!(project.stdout(&["explain", &wide]).contains(&said));
    assert!(project.stdout(&["plan"]).contains(&said));

    let _manager = project.start();
    slurm.wait_until_all_run();
    assert_eq!(launches().len(), 1);
}

#[test]
fn a_job_too_long_for_a_node_that_backfill_keeps_gets_a_drone() {
    isolated(planned_own_node);
}

#[test]
fn so_it_does_on_newer_slurm() {
    on_newer_slurm(planned_own_node);
}

#[test]
fn a_job_that_would_run_into_an_own_nodes_reservation_gets_a_drone() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&[OWN], "");
        let project = project("", QUEUE, RACK);
        sh("scontrol create reservation StartTime=now+1day Duration=3-0 Nodes=own1 Users=daemon");
        slurm.submit(1, "-t 2-0");
        assert_eq!(column(&project.json(&["plan"])["waiting"], "code"), ["launching"]);
        let _manager = project.start();
        slurm.wait_until_all_run();
        assert_eq!(launches().len(), 1);
    });
}

const MAINTENANCE: &str = "scontrol create reservation ReservationName=works Nodes=ALL Users=daemon Flags=MAINT,IGNORE_JOBS";

#[test]
fn nothing_is_launched_into_a_maintenance_and_the_jobs_run_once_it_is_over() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&[OWN], "");
        let project = project("", "{type: queue, idle_timeout: 2s, max_cores: 24}", RACK);
        sh(&format!("{MAINTENANCE} StartTime=now Duration=60"));
        slurm.submit(3, "-c 2 -t 10");
        let _manager = project.start();
        slurm.wait_for_cycles(30);
        assert_eq!(launches().len(), 0);
        let reason = why(&project, "1")["reason"].to_string();
        assert!(reason.contains("reservation works holds every new node"), "{reason}");

        sh("scontrol delete ReservationName=works");
        slurm.wait_until_all_run();
        assert_eq!(launches().len(), 2, "the own node takes one");
    });
}

#[test]
fn before_a_maintenance_only_short_jobs_get_drones_and_during_it_those_drones_end() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&["CPUs=1"], "");
        let project = project("", QUEUE, RACK);
        sh(&format!("{MAINTENANCE} StartTime=now+1hour Duration=60"));
        slurm.submit_idle(2, "-c 2 -t 90");
        slurm.submit(1, "-c 2 -t 30");
        let _manager = project.start();
        slurm.wait_until_all_run();

        sh("scontrol update ReservationName=works StartTime=now");
        wait_until("the drone is reserved", || {
            sh("sinfo -h -O StateComplete:80").contains("allocated+dynamic_norm+maint")
        });
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("its machine has ended", || sh("ls machines").is_empty());
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 1);
    });
}

#[test]
fn a_maintenance_that_cannot_be_read_costs_one_drone_for_each_job_and_no_more() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&["CPUs=1"], "");
        let project = project("", "{type: queue, idle_timeout: 2s, max_cores: 24}", RACK);
        project.script("bin/scontrol", "set -o pipefail; /usr/bin/scontrol \"$@\" | sed /=works/d");
        sh(&format!("{MAINTENANCE} StartTime=now Duration=60"));
        slurm.submit_idle(3, "-c 2 -t 10");
        let _manager = project.start();
        alarm(&project, "backed_off");
        wait_until("the machines have ended", || sh("ls machines").is_empty());
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 3);
    });
}

#[test]
fn drones_that_backfill_keeps_for_a_job_of_tomorrow_end() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&[OWN], "");
        let project = project("", "{type: queue, idle_timeout: 10s, max_cores: 4}", RACK);
        wait_for_state(&sbatch("-c 2 -t 20:00:00"), "RUNNING");
        let _manager = project.start();
        slurm.submit(2, "-c 2 -t 5");
        slurm.wait_until_all_run();
        sbatch("-N 3 --exclusive -t 10");
        slurm.release_jobs();
        wait_until("both are planned", || {
            sh("sinfo -h -N -O StateComplete:80").matches("idle+dynamic_norm+planned").count() == 2
        });
        // 22.05's controller crashes if a planned node is deleted.
        wait_until("nothing is left of them", || {
            project.drones().is_empty() && slurm.drone_records().is_empty()
        });
        slurm.wait_for_cycles(10);
        assert_eq!((launches().len(), sh("ls machines")), (2, String::new()));
    });
}

#[test]
fn a_record_goes_although_a_restart_has_left_it_planned_for_good() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", QUEUE, RACK);
        let as_planned = "sed -E '/^NodeName=spare/s/ State=[A-Z]+/&+PLANNED/'";
        project.script(
            "bin/scontrol",
            &format!("set -o pipefail; /usr/bin/scontrol \"$@\" | {as_planned}"),
        );
        let _manager = project.start();
        slurm.submit(1, "");
        slurm.release_jobs();
        wait_until("its record is kept", || sh("sinfo -h -o %E").contains("its machine is gone"));
        wait_until("it has gone too", || slurm.drone_records().is_empty());
    });
}

/// The manager does not see that the first user's jobs need a feature that only one type has.
#[test]
fn a_job_gives_up_own_nodes_and_then_a_machine_type_and_holds_up_nobody_else() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&[OWN], "");
        let types = "cheap: {cores: 2, memory: 2000MiB, price_per_hour: 1}, \
                     dear: {cores: 2, memory: 2000MiB, features: [unread], price_per_hour: 2}";
        let project = project("", QUEUE, types);
        project.script(
            "bin/squeue",
            "set -o pipefail; /usr/bin/squeue \"$@\" | sed 's/unread/(null)/'",
        );
        sh(&format!("cd {JOBS}; touch started finished; chmod 666 *"));
        let manager = project.start();
        wait_until("the placeholders are there", || {
            slurm.records().iter().any(|it| it.contains("dear"))
        });
        slurm.submit(1, "-c 2 -C unread");
        assert_eq!(why(&project, "1")["code"], "free_capacity");
        slurm.wait_until_all_run();
        assert_eq!(launched_types(), ["cheap", "dear"]);

        // While the dear type cannot be had, such a job stays backed off.
        project.edit("price_per_hour: 2", "price_per_hour: 2, quota: {drones: 1}");
        manager.reload();
        wait_for_state(&sbatch("-c 2 -t 10"), "RUNNING");
        wait_until("only the dear drone is left", || project.drones().len() == 1);
        let stuck = sbatch("-c 2 -C unread");
        let message = alarm(&project, "backed_off");
        assert!(message.contains("of spare/cheap; root's jobs like it"), "{message}");
        let obstacles = why(&project, &stuck)["obstacles"].clone();
        assert_eq!(column(&obstacles, "machine_type"), ["dear", "cheap"], "{obstacles}");
        wait_until("its drone is gone", || project.drones().len() == 1);
        slurm.submit(1, "-c 2 --uid daemon");
        slurm.wait_until_all_run();
        assert!(project.has_alarm("backed_off"));
        assert_eq!(launched_types(), ["cheap", "dear", "cheap", "cheap"]);
    });
}

#[test]
fn a_type_whose_nodes_lack_memory_is_passed_over_and_named() {
    isolated(|| {
        let slurm = Slurm::start("");
        let types = "small: {cores: 4, memory: 4000MiB, price_per_hour: 1}, \
                     large: {cores: 4, memory: 8000MiB, price_per_hour: 2}";
        let project = project("", QUEUE, types);
        // The machine makes its own record, as `slurmd -Z` does where the site gives no address.
        project.script(
            "site",
            &format!(
                r#"set -o pipefail; export DRONE_SLURMD_CONF=${{DRONE_SLURMD_CONF/=4000/=3700}}
                {} "$@" | sed 's/address=[^ ]*//'
                [[ $1 != launch ]] || scontrol create NodeName=$DRONE_ID State=FUTURE \
                    NodeAddr=$(cut -d ' ' -f 2 /run/lab/machines/$DRONE_ID) $DRONE_SLURMD_CONF"#,
                repository("tests/lab/site").display()
            ),
        );
        let _manager = project.start();
        wait_until("the placeholders are there", || {
            slurm.records().iter().any(|it| it.contains("large"))
        });
        slurm.submit(1, "--mem 3900");
        slurm.wait_until_all_run();
        let message = alarm(&project, "undersized");
        assert!(message.contains("spare/small offer 3700MiB of memory, not 4000"), "{message}");
        slurm.release_jobs();
        assert_nothing_is_left_nor_started_again(&project, &slurm);

        slurm.submit(1, "--mem 3800");
        slurm.assert_no_job_was_killed();
        assert_eq!(launched_types(), ["small", "large", "large"]);
    });
}

#[test]
fn the_cheap_type_comes_back_after_a_dear_one_has_stood_in_for_min_cores() {
    isolated(|| {
        let _slurm = Slurm::start("");
        let types = "cheap: {cores: 2, memory: 2000MiB, price_per_hour: 0.05}, \
                     gpu: {cores: 4, memory: 4000MiB, gpus: 1, price_per_hour: 2}";
        let project = project("", "{type: queue, idle_timeout: 2s, min_cores: 4}", types);
        let site = repository("tests/lab/site");
        let failing = r#"sed "s/^$(cat /run/lab/failed) [a-z]*/$(cat /run/lab/failed) error/""#;
        project.script("site", &format!("set -o pipefail; {} \"$@\" | {failing}", site.display()));
        sh("echo none >failed");
        let _manager = project.start();
        wait_until("two are available", || project.count("available") == 2);

        sh(&format!("echo {} >failed.new; mv failed.new failed", project.drones()[0].0));
        wait_until("the dear type stands in", || launched_types().contains(&"gpu".to_owned()));
        wait_until("only the cheap type is left", || {
            let status = project.json(&["status"]);
            column(&status["drones"], "machine_type") == ["cheap"; 2]
                && column(&status["drones"], "state") == ["available"; 2]
        });
        assert_eq!(launched_types().iter().filter(|it| *it == "gpu").count(), 1);
    });
}

#[test]
fn explain_names_what_stops_the_job_at_each_site() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", QUEUE, RACK);
        let spare = project.read("dronekeeper.yaml");
        let site = |name: &str| spare[spare.find("  spare:").unwrap()..].replace("spare:", name);
        let paid = site("paid:").replace("cores: 2", "price_per_hour: 2, cores: 2");
        let spare = spare
            .replace("type: command", "type: command\n    priority: 1\n    quota: {drones: 0}");
        project.write(
            "dronekeeper.yaml",
            format!("budget: {{per_hour: 1}}\n{spare}{paid}{}", site("far:")),
        );
        let _manager = project.start();
        wait_until("a placeholder is there", || !slurm.records().is_empty());
        project.stdout(&["pause", "--site", "far"]);
        let cause = why(&project, &sbatch(""));
        assert_eq!(
            cause["reason"],
            "the quota of site spare would be exceeded; launches at site far are paused; \
             the hourly budget would be exceeded"
        );
        assert_eq!(column(&cause["obstacles"], "site"), ["spare", "far", "paid"]);
    });
}
