//! Pilots on a second real cluster, and spare servers, all through a real sshd.

use super::host::{Host, START, STOP};
use super::notices::{QUICK_REQUEUE, job};
use super::slurm::{JOBS, Slurm};
use super::{isolated, sh};
use crate::support::{Project, column, wait_until};

/// `spare` says whether there is a static site to fall back on. Its first server is dead.
pub(super) fn project(host: &Host, pilot_keys: &str, spare: bool) -> Project {
    let ssh = host.ssh_keys();
    let mut config = format!(
        "name: test
interval: 300ms
timeouts: {{command: 30s}}
batch_system: {{type: slurm}}
demand: {{type: queue, idle_timeout: 1s}}
sites:
  hpc:
    type: slurm
    priority: 2
    executor: {{type: ssh, host: 127.0.0.1, {ssh}}}
    machine_types:
      pilot: {{<<: {{submit_to: [first, second], walltime: 1h, start_within: 5s}}, cores: 2, memory: 2000MiB, boot_time: 1s,
              start_command: pilot, sbatch_options: [--comment=ours], {pilot_keys}}}
"
    );
    if spare {
        config += &format!(
            "  spare:
    type: static
    ssh: {{{ssh}}}
    machine_types:
      rack: {{cores: 2, memory: 2000MiB, servers: ['127.0.0.1:1', 127.0.0.1], start: '{START}', stop: '{STOP}'}}
"
        );
    }
    Project::new(&config)
}

/// Where each drone has started.
fn places() -> String {
    sh("cut -d ' ' -f 2 pilots | xargs")
}

pub(super) fn wait_for_placeholder(slurm: &Slurm) {
    wait_until("the placeholder is there", || !slurm.records().is_empty());
}

#[test]
fn jobs_run_on_the_first_partition_then_the_second_then_a_spare_server() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, "", true);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        for (full, so_far) in [
            (None, "first"),
            (Some("first"), "first second"),
            (Some("second"), "first second server"),
        ] {
            full.into_iter().for_each(|partition| host.fill(partition));
            slurm.submit(2, "-t 10");
            slurm.wait_until_all_run();
            assert_eq!(places(), so_far);
            slurm.release_jobs();
            slurm.assert_no_job_was_killed();
            wait_until("no drone is left", || project.drones().is_empty());
            sh(&format!("rm {JOBS}/release"));
        }

        wait_until("the host has no job of ours", || {
            host.sh("squeue -h -o %j") == "theirs\ntheirs"
        });
        assert_eq!(
            (slurm.drone_records(), sh("find .dronekeeper -type l")),
            (vec![], String::new())
        );
        for command in ["status", "plan"] {
            let sites = project.json(&[command])["sites"].clone();
            assert_eq!(column(&sites, "name"), ["hpc", "spare"]);
            assert!(
                column(&sites, "last_refusal")[0].contains("wait")
                    || column(&sites, "last_refusal")[0].contains("start_within"),
                "{sites}"
            );
        }
    });
}

#[test]
fn a_pilot_is_submitted_although_the_host_predicts_a_long_wait() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        // A job of two nodes heads the queue, and leaves h2 idle for the days that h1 is busy.
        host.fill("first");
        host.sh("scontrol create PartitionName=both Nodes=h1,h2
                 sbatch -Q -p both -N 2 -t 5-0 -o /dev/null --wrap true");
        let forecast =
            "SLURM_TIME_FORMAT=%s sbatch --test-only -p both -c 2 -t 60 --wrap true 2>&1";
        let wait = host.sh(&format!("echo $(($({forecast} | cut -d ' ' -f 7) - $(date +%s)))"));
        assert!(wait.parse::<u32>().unwrap() > 10 * 3600, "{wait}");

        let project = project(&host, "submit_to: [nowhere, both], start_within: 1m", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 10");
        slurm.wait_until_all_run();
        assert_eq!((places(), host.pilots()), ("both".to_owned(), vec!["RUNNING".to_owned()]));
    });
}

#[test]
fn a_link_cut_between_sbatch_and_its_reply_yields_one_pilot() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        host.script("sbatch", "/usr/bin/sbatch \"$@\" && if [[ $* != *--test-only* ]]; then touch /run/lab/submitted; sleep 20; fi");
        let project = project(&host, "", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 10");
        wait_until("sbatch has run", || sh("ls").contains("submitted"));
        host.sshd.cut_connections();
        wait_until("the pilot is found", || project.count("available") == 1);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert!(project.read("log").contains("found after a launch with an unknown outcome"));
        assert_eq!(host.pilots().len(), 1);
    });
}

#[test]
fn a_pilot_that_waits_is_withdrawn_but_one_that_starts_just_then_keeps_its_job() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        host.fill("first");
        // The second pilot gets its node, and a job, between the manager's decision and its hold.
        let race = format!(
            "[ -e /run/lab/held-once ] && scancel -n theirs && until [ -e {JOBS}/started ]; do sleep 0.1; done"
        );
        host.script("scontrol", &format!("if [ $1 = hold ]; then {race}; touch /run/lab/held-once; fi; exec /usr/bin/scontrol \"$@\""));
        let project = project(&host, "submit_to: [first], quota: {drones: 1}", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 10");
        slurm.wait_until_all_run();
        wait_until("it serves", || project.count("available") == 1);
        slurm.wait_for_cycles(10);
        assert_eq!(host.pilots(), ["CANCELLED", "RUNNING"]);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}

#[test]
fn a_pilot_drains_ahead_of_its_walltime_and_a_preempted_one_has_its_job_requeued() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        let project = project(&host, "walltime: 10m, drain_ahead: 9m40s, start_within: 1m", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit_idle(1, "-t 11 -J long");
        wait_until("the long job is told why", || {
            project.stdout(&["plan"]).contains("time limit exceeds")
        });
        sh("scancel -n long");
        assert_eq!(host.pilots().len(), 0);

        slurm.submit(1, "-t 5");
        slurm.wait_until_all_run();
        let drone = project.drones().remove(0).0;
        wait_until("it drains under its job", || project.count("draining") == 1);
        host.sh("scancel --me");
        wait_until("its record is gone", || !slurm.records().contains(&drone));
        assert_eq!(sh("squeue -h -O State:,RestartCnt:"), "PENDING1");
    });
}

#[test]
fn a_pilot_in_its_grace_time_is_drained_and_replaced_and_its_job_requeued_in_time() {
    isolated(|| {
        let preemption =
            format!("{QUICK_REQUEUE}\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL");
        let (slurm, host) = (Slurm::start(&preemption), Host::start());
        host.sh("scontrol update PartitionName=first GraceTime=40; scontrol create PartitionName=urgent Nodes=h1 PriorityTier=9");
        let project = project(&host, "start_within: 1m", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        slurm.submit(1, "-t 10");
        slurm.wait_until_all_run();

        host.sh("sbatch -Q -p urgent -c 2 -J theirs -o /dev/null --wrap 'sleep 9999'");
        wait_until("it drains, and another has come", || {
            project.count("draining") == 1 && places() == "first second"
        });
        assert!(job(1).starts_with("RUNNING 0"));
        wait_until("the job runs again", || job(1).starts_with("RUNNING 1"));
        assert_eq!(project.json(&["history"])["total"]["interruptions"], 1);
    });
}

#[test]
fn a_job_that_is_reported_dead_before_its_preempted_pilot_is_requeued_too() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        host.script(
            "squeue",
            "while [ -e /run/lab/hold ]; do touch /run/lab/held; sleep 0.1; done; exec /usr/bin/squeue \"$@\"",
        );
        let project = project(&host, "start_within: 1m", false);
        let _manager = project.start();
        wait_for_placeholder(&slurm);
        let job = format!("echo $$ >{JOBS}/pid; exec sleep 999");
        sh(&format!("sbatch -Q -D / -t 10 -o /dev/null --wrap '{job}'"));
        wait_until("the job runs", || slurm.lines("pid") == 1 && project.count("available") == 1);
        let drone = project.drones().remove(0).0;

        // The host's signals reach the job well before the pilot, all between two listings.
        sh("touch hold");
        wait_until("a listing waits", || sh("ls").contains("held"));
        let pilot = sh("grep -las '^slurmd.-D.-Z' /proc/[0-9]*/cmdline | cut -d/ -f3 | head -n 1");
        sh(&format!("nsenter --target {pilot} --pid sh -c \"kill $(cat {JOBS}/pid)\""));
        wait_until("it has failed", || sh("squeue -h -t all -o %T") == "FAILED");
        host.sh("scancel --me; rm hold");

        wait_until("its record is gone", || !slurm.records().contains(&drone));
        assert_eq!(sh("squeue -h -O State:,RestartCnt:"), "PENDING1");
    });
}

#[test]
fn a_pilot_takes_none_of_the_managers_credentials_to_its_host() {
    isolated(|| {
        let (_slurm, _host) = (Slurm::start(""), Host::start());
        let project = Project::new(
            "name: test
interval: 300ms
batch_system: {type: slurm}
demand: {type: queue, min_cores: 1}
sites:
  hpc:
    type: slurm
    executor: {type: local, env: {SLURM_CONF: /run/lab/host.conf, AWS_SESSION_TOKEN: meant}}
    machine_types:
      pilot: {cores: 2, memory: 2000MiB, submit_to: [first], walltime: 1h,
              start_command: 'env >/run/lab/part; mv /run/lab/part /run/lab/environment; sleep 999'}
",
        );
        let variables =
            [("PGPASSWORD", "secret"), ("DRONEKEEPER_REGISTRY", "secret.db"), ("HARMLESS", "kept")];
        let _manager = project.start_with(|run| run.envs(variables));
        wait_until("the pilot runs", || sh("ls").contains("environment"));
        let passed_on =
            sh("grep -e secret -e ^AWS_.*KEY -e TOKEN= -e ^HARMLESS environment | sort");
        assert_eq!(passed_on, "AWS_SESSION_TOKEN=meant\nHARMLESS=kept");
    });
}
