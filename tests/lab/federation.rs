//! What takes a real slurmdbd: pilots on a federation, the key `cluster`, and `--clusters`.

use std::process::Command;

use serde_json::Value;

use super::accounting::start_database;
use super::command_site::{self, assert_nothing_is_left_nor_started_again};
use super::slurm::Slurm;
use super::{ROOT, isolated, serve, sh, wait_for_port};
use crate::support::{Project, column, repository, wait_for, wait_until};

/// Starts the lab's own cluster, and `origin` and `sibling` with one node each, on one slurmdbd.
fn clusters(are_federated: bool) -> Slurm {
    let slurm = Slurm::start(start_database(""));
    sh("sacctmgr -i add cluster origin sibling");
    for (name, port) in [("origin", 7817), ("sibling", 8817)] {
        sh(&format!(
            "mkdir {name}; grep -v -e ^PartitionName -e enable_configless slurm.conf >{name}.conf
             echo 'ClusterName={name}
                   SlurmctldPort={port}
                   SlurmctldPidFile=/run/{name}.pid
                   StateSaveLocation={ROOT}/{name}
                   PreemptType=preempt/partition_prio
                   PreemptMode=CANCEL
                   NodeName={name} NodeAddr=127.0.0.1 Port=1{port} CPUs=2 RealMemory=4000
                   PartitionName=guests Nodes={name} Default=YES GraceTime=600
                   PartitionName=owners Nodes={name} PriorityTier=2' >>{name}.conf"
        ));
        start_controller(name);
        wait_for_port(port);
        let conf = format!("{ROOT}/{name}.conf");
        serve(name, Command::new("slurmd").args(["-D", "-N", name]).env("SLURM_CONF", conf));
        wait_until("its node is up", || on(name, "sinfo --local -h -o %T") == "idle");
    }
    // Only now, as siblings that are told of each other before both have registered never meet.
    if are_federated {
        sh("sacctmgr -i add federation both clusters=origin,sibling
            sacctmgr -i modify cluster sibling set features=far");
        wait_until("the siblings have met", || {
            let shown = ["origin", "sibling"].map(|name| on(name, "scontrol show federation"));
            shown.iter().all(|it| it.contains("Synced:Yes") && it.contains("Features:far"))
        });
    }
    slurm
}

fn start_controller(name: &str) {
    serve(
        name,
        Command::new("slurmctld").arg("-D").env("SLURM_CONF", format!("{ROOT}/{name}.conf")),
    );
}

fn on(cluster: &str, script: &str) -> String {
    sh(&format!("export SLURM_CONF={ROOT}/{cluster}.conf; {script}"))
}

/// Gives a cluster's node to someone else for days.
fn fill(cluster: &str) {
    on(
        cluster,
        &format!("sbatch -Q -M {cluster} -c 2 -t 5-0 -J theirs -o /dev/null --wrap 'sleep 9999'"),
    );
    wait_until("it is full", || on(cluster, "squeue -h -n theirs -o %T") == "RUNNING");
}

/// The states of the pilots that a cluster has had.
fn pilots(cluster: &str) -> String {
    on(cluster, "squeue -h -a -t all -S i -o '%T %j' | sed -n 's/ dronekeeper.*//p' | xargs")
}

/// A manager of the lab's own cluster, which submits its pilots on `origin`.
fn project(pilot_keys: &str) -> Project {
    let start = format!(
        "exec {} 127.0.4.1 {} 127.0.0.1",
        repository("tests/lab/become").display(),
        repository("site-configs/pilot.sh").display()
    );
    Project::new(&format!(
        "name: test
interval: 300ms
batch_system: {{type: slurm}}
demand: {{type: queue, idle_timeout: 1s, max_cores: 2}}
sites:
  hpc:
    type: slurm
    executor: {{type: local, env: {{SLURM_CONF: {ROOT}/origin.conf}}}}
    machine_types:
      pilot: {{cores: 2, memory: 2000MiB, submit_to: [guests], walltime: 2h, start_command: '{start}', {pilot_keys}}}
"
    ))
}

fn submit_a_job(slurm: &Slurm) {
    wait_until("the placeholder is there", || !slurm.records().is_empty());
    slurm.submit(1, "-t 5");
}

fn minutes_left(project: &Project) -> Option<i64> {
    let expires: Value = project.json(&["status"])["drones"][0]["expires"].take();
    let expires: jiff::Timestamp = expires.as_str()?.parse().unwrap();
    Some(expires.duration_since(jiff::Timestamp::now()).as_mins())
}

fn assert_the_job_ends_well_and_the_pilot_after_it(project: &Project, slurm: &Slurm) {
    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
    wait_until("no drone is left", || project.drones().is_empty());
    wait_until("the one pilot is cancelled", || pilots("sibling") == "CANCELLED");
    assert_eq!(project.json(&["history"])["total"]["drones"], 1);
}

#[test]
fn a_pilot_that_a_sibling_starts_is_tracked_and_cancelled() {
    isolated(|| {
        let (slurm, project) = (clusters(true), project(""));
        fill("origin");
        let _manager = project.start();
        submit_a_job(&slurm);
        slurm.wait_until_all_run();
        wait_until("it serves", || project.count("available") == 1);
        assert_eq!([pilots("origin"), pilots("sibling")], ["REVOKED", "RUNNING"]);
        assert!(wait_for("its end is known", || minutes_left(&project)) > 100);

        // squeue leaves out a sibling that does not answer, and still succeeds.
        let drones = project.drones();
        sh("kill $(cat /run/sibling.pid)");
        wait_until("the sibling is away", || {
            on("sibling", "scontrol ping || true").contains("DOWN")
        });
        slurm.wait_for_cycles(10);
        assert_eq!(project.drones(), drones);
        start_controller("sibling");

        assert_the_job_ends_well_and_the_pilot_after_it(&project, &slurm);
        assert_eq!(pilots("origin"), "REVOKED");
    });
}

#[test]
fn a_pilot_that_several_machine_types_list_is_one_machine() {
    isolated(|| {
        let (slurm, project) = (clusters(true), project(""));
        // These are never launched, but their listings show the same pilot, and its copy.
        let others = ["origin", "sibling"].map(|name| {
            format!("      {name}: {{cores: 4, memory: 1GiB, submit_to: [guests], walltime: 2h, start_command: 'true', cluster: {name}}}\n")
        });
        project.write("dronekeeper.yaml", project.read("dronekeeper.yaml") + &others.concat());
        fill("sibling");
        let _manager = project.start();
        submit_a_job(&slurm);
        slurm.wait_until_all_run();
        slurm.wait_for_cycles(10);
        wait_until("it serves", || project.count("available") == 1);
        assert!(!project.has_alarm("twins") && pilots("origin") == "RUNNING");
    });
}

/// With the constraint, the origin shows the pilot as revoked even while it waits.
#[test]
fn a_pilot_that_waits_in_a_federation_is_withdrawn_everywhere() {
    isolated(|| {
        let slurm = clusters(true);
        ["origin", "sibling"].into_iter().for_each(fill);
        for (round, options) in ["[]", "[--cluster-constraint=far]"].into_iter().enumerate() {
            let project = project(&format!("start_within: 5s, sbatch_options: {options}"));
            project
                .script("bin/sbatch", "[[ $* == *--test-only* ]] || exec /usr/bin/sbatch \"$@\"");
            let manager = project.start();
            submit_a_job(&slurm);
            wait_until("a pilot waits", || pilots("sibling").contains("PENDING"));
            project.stdout(&["pause"]);
            wait_until("it is withdrawn", || project.drones().is_empty());
            assert_eq!(pilots("origin"), vec!["CANCELLED"; round + 1].join(" "));
            wait_until("its copy is gone", || !pilots("sibling").contains("PENDING"));
            let refusals = column(&project.json(&["status"])["sites"], "last_refusal");
            assert!(refusals[0].contains("start_within"), "{refusals:?}");
            assert!(manager.stop().success());
        }
    });
}

#[test]
fn the_key_cluster_sends_pilots_there_and_a_grace_time_brings_their_end_forward() {
    isolated(|| {
        let (slurm, project) = (clusters(false), project("cluster: sibling"));
        let _manager = project.start();
        submit_a_job(&slurm);
        slurm.wait_until_all_run();
        assert_eq!([pilots("origin"), pilots("sibling")], ["", "RUNNING"]);
        assert!(wait_for("its end is known", || minutes_left(&project)) > 100);

        on("sibling", "sbatch -Q -p owners -c 2 -o /dev/null --wrap true");
        let left =
            wait_for("its end is near", || minutes_left(&project).filter(|left| *left < 100));
        assert!((5..=10).contains(&left), "{left}");
        wait_until("it drains under its job", || project.count("draining") == 1);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        // Long before the grace time is over.
        wait_until("the owner's job has run", || on("sibling", "squeue -h").is_empty());
    });
}

#[test]
fn the_option_clusters_manages_a_cluster_from_anothers_login_node() {
    isolated(|| {
        let slurm = clusters(false);
        let project = command_site::project(
            &format!(
                "options: [--clusters=lab], executor: {{type: local, env: {{SLURM_CONF: {ROOT}/origin.conf}}}}"
            ),
            "{type: queue, idle_timeout: 1s}",
            "rack: {cores: 1, memory: 1000MiB}",
        );
        assert!(project.stdout(&["check", "--connect"]).contains("cluster lab"));
        let _manager = project.start();
        submit_a_job(&slurm);
        slurm.wait_until_all_run();
        assert_eq!(
            on("origin", "scontrol -a -F -o show node | cut -d ' ' -f 1"),
            "NodeName=origin"
        );
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_nothing_is_left_nor_started_again(&project, &slurm);
    });
}
