//! HTCondor as the batch system, with pilots in a second real pool.

mod demand;
mod ends;
mod lease;
mod matching;
mod money;
mod reads;

use std::process::Command;

use super::{ROOT, isolated, serve, sh};
use crate::support::{Manager, Project, column, repository, wait_for, wait_until};

const HOME: &str = "/run/lab/condor";
pub(super) const HOST_ENV: &str =
    "{_condor_COLLECTOR_HOST: '127.0.0.1:9619', _condor_LOCAL_DIR: /run/lab/condor/host}";
const AT_HOST: &str =
    "_condor_COLLECTOR_HOST=127.0.0.1:9619 _condor_LOCAL_DIR=/run/lab/condor/host";

/// The collector can show a node idle for some seconds after its job has started.
const PATIENT: &str = "idle_timeout: 1h";

/// A pool without nodes, and a host pool of four cores. `pilot.jdl` starts a node of the first.
pub(super) fn start() {
    start_with(&[], &[]);
}

fn master(name: &str, settings: &[&str], more: &[&str]) -> u32 {
    serve(name, Command::new(format!("{HOME}/start")).arg(name).args(settings).args(more))
}

/// The same, with further settings for each of the two.
fn start_with(pool: &[&str], host: &[&str]) {
    let (unpacked, lab) =
        (std::env::var("HTCONDOR").expect("tests/run sets HTCONDOR"), repository("tests/lab"));
    // The programs find their configuration in the usual place, and come first in PATH.
    sh(&format!(
        "mkdir /run/unpacked; mount --bind {unpacked} /run/unpacked; mkdir -m 1777 {HOME} {HOME}/jobs
         mkdir -p over/{{upper/condor,work}}; cp {lab}/condor_config over/upper/condor; cp {lab}/condor_config {HOME}/config
         mount -t overlay overlay -o lowerdir=/etc,upperdir=over/upper,workdir=over/work /etc; mount --bind hosts /etc/hosts
         mount -t tmpfs tmpfs /usr/local/bin; ln -s /run/unpacked/usr/bin/condor_* /usr/local/bin
         cp {lab}/condor {HOME}/start",
        lab = lab.display()
    ));
    master(
        "pool",
        &[
            "SHARED_PORT_PORT=9618",
            "DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR SCHEDD",
            "SCHEDD_NAME=pool@lab",
        ],
        pool,
    );
    master(
        "host",
        &[
            "SHARED_PORT_PORT=9619",
            "COLLECTOR_HOST=127.0.0.1:9619",
            "DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
            "SCHEDD_NAME=host@lab",
            "NUM_CPUS=4",
            "MEMORY=8000",
        ],
        host,
    );
    let pilot = format!(
        r#"#!/bin/bash
id=${{DRONE_ID:-$TardisDroneUuid}}
echo "$id $* $TardisDroneMemory" >>{HOME}/pilots
exec {HOME}/start $id USE_SHARED_PORT=false SEC_USE_FAMILY_SESSION=false 'DAEMON_LIST=MASTER STARTD' MASTER_NAME=m$$ STARTD_NAME=s$$ NUM_CPUS=2 MEMORY=1000 \
    TardisDroneUuid=\"$id\" MAXJOBRETIREMENTTIME=$(cat {HOME}/retirement) \
    STARTD_ATTRS=TardisDroneUuid,DedicatedScheduler,ClassAdLifetime DedicatedScheduler=\"DedicatedScheduler@pool@lab\" $(cat {HOME}/settings)"#
    );
    std::fs::write(format!("{ROOT}/script"), pilot).unwrap();
    let jdl = format!(
        "executable = {HOME}/pilot\r\ninitialdir = {HOME}\r\nenvironment = ${{Environment}}\r\narguments = ${{Arguments}}\r\n\
         log = $$(Cluster).log\r\nrequest_cpus = ${{Cores}}\r\nrequest_memory = ${{Memory}}\r\nrequest_disk = 10\r\nqueue 1"
    );
    std::fs::write(format!("{ROOT}/pilot.jdl"), jdl).unwrap();
    sh(&format!(
        "install script {HOME}/pilot; echo 3600 >{HOME}/retirement; touch {HOME}/settings"
    ));
    for place in ["", AT_HOST] {
        wait_until("the schedd is known", || {
            !sh(&format!("{place} condor_status -schedd -af Name 2>/dev/null || true")).is_empty()
        });
        wait_until("the schedd answers", || {
            sh(&format!("{place} condor_q -global -allusers >/dev/null 2>&1 && echo yes || true"))
                .contains("yes")
        });
    }
}

fn project(batch_keys: &str, site_keys: &str) -> Project {
    Project::new(&format!(
        "name: test
interval: 500ms
timeouts: {{lost: 3s}}
batch_system: {{type: htcondor, {batch_keys}}}
demand: {{type: queue, {PATIENT}}}
sites:
  Grid:
    type: htcondor
    executor: {{type: local, env: {HOST_ENV}}}
    machine_types: {{two: {{cores: 2, memory: 1000MiB, jdl: {ROOT}/pilot.jdl, boot_time: 5s, {site_keys}}}}}"
    ))
}

/// The process of one of the daemons that the master with this name has started.
fn pid_of(master: &str, daemon: &str) -> String {
    sh(&format!(
        "sed -n 's/.*condor_{daemon}\", pid and pgroup = //p' {HOME}/{master}/log/MasterLog"
    ))
}

fn submit(count: usize, more: &str) {
    submit_to("pool@lab", count, more);
}

fn submit_to(schedd: &str, count: usize, more: &str) {
    // A parallel job does not find `sleep` by its name, and would spin.
    let job = "echo >>started; until [ -e release ]; do /bin/sleep 0.2; done; echo >>finished";
    sh(&format!(
        "cd {HOME}/jobs; [ -e job ] || printf '#!/bin/sh\\n{job}\\n' >job; chmod +x job
         printf 'executable=job\\nshould_transfer_files=no\\nrequest_memory=100\\nrequest_disk=10\\n{more}\\nqueue {count}' | condor_submit -terse -name {schedd}"
    ));
}

fn lines(file: &str) -> usize {
    std::fs::read_to_string(format!("{HOME}/{file}")).unwrap_or_default().lines().count()
}

fn at_host(command: &str) -> String {
    sh(&format!("{AT_HOST} {command}"))
}

/// Lets the jobs end, and their drones idle out.
fn finish(project: &Project, manager: Manager, jobs: usize) {
    let config = project.read("dronekeeper.yaml");
    project.write("dronekeeper.yaml", config.replace(PATIENT, "idle_timeout: 3s"));
    manager.reload();
    sh(&format!("touch {HOME}/jobs/release"));
    wait_until("all jobs have finished", || lines("jobs/finished") == jobs);
    wait_until("no drone is left", || project.drones().is_empty());
    assert_eq!(lines("jobs/started"), jobs, "a job was evicted");
    wait_until("no pilot is left", || at_host("condor_q -af ClusterId").is_empty());
    project.write("dronekeeper.yaml", config);
}

/// Drains the pool's one drone once the manager has seen its job start. Before that, the job would
/// seem to wait, and get a second drone.
fn drain_when_busy(project: &Project) {
    let drone = wait_for("the drone is seen busy", || {
        let drone = project.json(&["status"])["drones"][0].take();
        (drone["state"] == "available" && drone["idle"] == false).then_some(drone)
    });
    project.stdout(&["drain", drone["id"].as_str().unwrap()]);
}

/// The manager's reads of the nodes so far.
fn count_reads(project: &Project) -> impl Fn() -> usize {
    project.script("bin/condor_status", "[[ $1 != -collector ]] || echo >>reads; [[ -e blind && $1 != -collector ]] || exec /usr/local/bin/condor_status \"$@\"");
    || project.read("reads").len()
}

fn wait_for_reads(reads: impl Fn() -> usize, more: usize) {
    let goal = reads() + more;
    wait_until("the manager has gone on reading", || reads() > goal);
}

#[test]
fn idle_jobs_bring_drones_from_zero_and_a_collectors_restart_ends_nothing() {
    isolated(|| {
        start();
        // What the schedd last said must not be what keeps the drones here.
        let project = project("collector_warm_up: 1h, schedd_grace: 0s", "");
        let reads = count_reads(&project);
        project.stdout(&["check", "--connect"]);
        // The reply to the first submission is lost.
        project.script(
            "bin/condor_submit",
            "/usr/local/bin/condor_submit \"$@\" && [ -e lost ] || { touch lost; kill -9 $$; }",
        );
        submit(4, "");
        submit(1, "hold=true");
        submit(1, "request_cpus=64");
        let manager = project.start();
        wait_until("all jobs run", || {
            lines("jobs/started") == 4 && project.count("available") == 2
        });
        assert_eq!(at_host("condor_q -af ClusterId RequestMemory"), "1 1000\n1 1000");
        let why =
            ["2", "3.0"].map(|job| project.json(&["explain", job])["reasons"][0]["reason"].take());
        assert_eq!(why, ["held", "fits no machine type: too many cores"]);
        wait_until("both are full", || {
            column(&project.json(&["nodes"])["nodes"], "allocation") == ["1.0"; 2]
        });

        // The startds are back within seconds here, so they are hidden for longer than timeouts.lost.
        let drones = project.drones();
        project.write("blind", "");
        sh(&format!("kill {}", pid_of("pool", "collector")));
        wait_until("it is back", || {
            sh(&format!("grep -c 'Started.*condor_collector' {HOME}/pool/log/MasterLog")) == "2"
        });
        wait_for_reads(&reads, 30);
        assert_eq!((project.drones(), lines("pilots")), (drones, 2));
        project.remove("blind");
        finish(&project, manager, 4);
    });
}

#[test]
fn a_drain_that_would_evict_a_job_is_put_off_or_taken_back() {
    isolated(|| {
        start();
        let project = project("collector_warm_up: 0s, schedds: [pool@lab]", "");
        // With less than MachineMaxVacateTime, a graceful drain evicts at once.
        sh(&format!("echo 600 >{HOME}/retirement"));
        let reads = count_reads(&project);
        submit(1, "");
        let manager = project.start();
        wait_until("the job runs", || {
            lines("jobs/started") == 1 && project.count("available") == 1
        });
        project.stdout(&["drain", "--site", "Grid"]);
        wait_until("it is reported", || project.has_alarm("undrainable"));
        wait_for_reads(&reads, 6);
        assert_eq!(sh("condor_status -af Draining | sort -u"), "undefined");
        finish(&project, manager, 1);

        // This one may drain until its job has run for some seconds.
        sh(&format!("echo 915 >{HOME}/retirement; rm {HOME}/jobs/*ed {HOME}/jobs/release"));
        let manager = project.start();
        project.stdout(&["unpause"]);
        submit(1, "");
        wait_until("the job runs", || lines("jobs/started") == 1);
        drain_when_busy(&project);
        wait_until("the job is spared", || {
            project.has_alarm("undrainable")
                && sh("condor_status -af Draining | sort -u") == "undefined"
        });
        finish(&project, manager, 1);
    });
}

#[test]
fn a_job_that_starts_while_a_termination_fails_is_spared_too() {
    isolated(|| {
        start();
        let project = project("collector_warm_up: 0s, schedds: [pool@lab]", "");
        project.edit(PATIENT, &format!("{PATIENT}, min_cores: 2"));
        sh(&format!("echo 915 >{HOME}/retirement"));
        project.write("hold", "");
        project.script("bin/condor_rm", "[ ! -e hold ] && exec /usr/local/bin/condor_rm \"$@\"");
        let _manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("its end fails", || project.has_alarm("action"));

        // The job is to start before the manager drains the node again.
        project.script(
            "bin/condor_drain",
            &format!(
                "until [ -e {HOME}/jobs/started ]; do sleep 0.1; done; echo \"$*\" >>drains
                 exec /usr/local/bin/condor_drain \"$@\""
            ),
        );
        submit(1, "");
        sh("condor_drain -cancel $(condor_status -af Name | head -n 1)");
        wait_until("the new drain is taken back", || project.read("drains").contains("-cancel"));
        project.remove("hold");
        sh(&format!("touch {HOME}/jobs/release"));
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!((lines("jobs/started"), lines("jobs/finished")), (1, 1));
    });
}

#[test]
fn a_busy_node_drains_gracefully_and_held_or_waiting_pilots_are_removed() {
    isolated(|| {
        start();
        let project = project("collector_warm_up: 0s", "start_within: 20s");
        submit(6, "");
        let manager = project.start();
        wait_until("the host is full", || {
            lines("jobs/started") == 4 && project.count("available") == 2
        });
        wait_until("the third is withdrawn", || project.read("log").contains("ended: withdrawn"));
        let id = wait_for("one waits again", || {
            project.drones().into_iter().find(|drone| drone.1 == "booting")
        })
        .0;
        at_host("condor_hold -reason 'proxy expired' -constraint 'JobStatus == 1'");
        wait_until("that is noticed", || project.json(&["history", &id])["ended"].is_string());
        assert!(project.read("log").contains("is held: proxy expired"));

        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("both drain", || {
            sh(
                "condor_status -constraint PartitionableSlot -af Activity DrainReason | uniq -c | xargs",
            ) == "2 Retiring dronekeeper test: drained by order"
        });
        finish(&project, manager, 4);
    });
}

#[test]
fn tardis_files_and_an_unchanged_jdl_drive_both_pools() {
    isolated(|| {
        start();
        let project = Project::new(&format!(
            "pipeline:
  - !LinearController {{low_utilisation: 0.1, high_allocation: 1.1}}
  - !Limiter {{minimum: 1}}
  - !TardisPoolFactory
tardis:
  BatchSystem:
    adapter: HTCondor
    max_age: 0.01
    ratios: {{cpu: Real(TotalSlotCpus-Cpus)/TotalSlotCpus, third: 1/3.0, broken: 1/0}}
    options: {{pool: '127.0.0.1:9618'}}
  Sites: [{{name: Grid, adapter: HTCondor, quota: 2, drone_heartbeat_interval: 1}}]
  Grid:
    max_age: 1
    MachineTypes: [two]
    MachineTypeConfiguration: {{two: {{jdl: {ROOT}/pilot.jdl, SubmitOptions: {{pool: '127.0.0.1:9619', name: host@lab}}}}}}
    MachineMetaData: {{two: {{Cores: 2, Memory: 2.5, Disk: 1}}}}"
        ));
        let _manager = project.start();
        wait_until("it has joined", || project.count("available") == 1);
        let id = project.drones().remove(0).0;
        assert_eq!(
            sh(&format!("cat {HOME}/pilots")),
            format!("{id} --cores=2 --memory=2560 --disk=1048576 --uuid={id} 2560")
        );
        let node = project.json(&["nodes"])["nodes"][0].take();
        assert_eq!(
            (node["utilisation"].as_f64(), node["allocation"].as_f64()),
            (Some(0.0), Some(1.0 / 3.0))
        );
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("its pilot is removed", || {
            at_host("condor_q -constraint 'JobStatus != 3' -af ClusterId").is_empty()
        });
    });
}
