//! A machine ends only on reads that are whole and fresh, and its record only if no job needs it.

use super::command_site::{RACK, launches, project};
use super::slurm::Slurm;
use super::{isolated, sh};
use crate::support::{Project, column, wait_until};

const QUEUE: &str = "{type: queue, idle_timeout: 1s}";

/// Each names its drone in the file `ending`, and then waits until the file `hold` is removed.
fn hold_terminations(project: &Project) {
    project.edit("[./site, terminate]", "./end");
    project.script(
        "end",
        "echo $DRONE_ID >>ending; while [ -e hold ]; do sleep 0.1; done; exec ./site terminate",
    );
    project.write("hold", "");
}

fn resume_with_a_job(project: &Project, slurm: &Slurm, node: &str) {
    slurm.submit(1, "--no-requeue");
    // The job is to start before the manager drains the node again.
    project.script("bin/scontrol", "[[ $* =~ =DRAIN ]] && until [ -e /run/lab/jobs/started ]; do sleep 0.1; done; exec /usr/bin/scontrol \"$@\"");
    sh(&format!("scontrol update NodeName={node} State=RESUME"));
    slurm.wait_until_all_run();
    slurm.wait_for_cycles(3);
}

#[test]
fn a_node_that_is_resumed_while_its_termination_waits_keeps_its_new_job() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", "{type: queue, min_cores: 4}", RACK);
        project.edit("type: command", "type: command\n    concurrency: 1");
        hold_terminations(&project);
        let _manager = project.start();
        wait_until("both are available", || project.count("available") == 2);
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("one termination waits for the other", || {
            project.count("terminating") == 2 && !project.read("ending").is_empty()
        });

        let mut drones = project.drones().into_iter().map(|(id, _)| id);
        let waiting = drones.find(|id| !project.read("ending").contains(id)).unwrap();
        resume_with_a_job(&project, &slurm, &waiting);
        project.remove("hold");
        wait_until("the first is gone", || project.drones().len() <= 1);
        slurm.wait_for_cycles(5);
        assert_eq!(sh("ls machines"), waiting);

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
    });
}

#[test]
fn a_record_that_a_job_names_outlives_its_machine_until_that_job_is_gone() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", "{type: queue, min_cores: 4}", RACK);
        let _manager = project.start();
        wait_until("both are available", || project.count("available") == 2);
        let ids: Vec<String> = project.drones().into_iter().map(|(id, _)| id).collect();
        slurm.submit_idle(1, &format!("--begin now+1hour -w {}", ids[0]));
        slurm.submit_idle(1, &format!("--begin now+1hour -x {}", ids[1]));
        // A replacement that is ended before it is listed would be waited for until timeouts.join.
        project.stdout(&["pause"]);
        wait_until("the manager has paused", || project.read("log").contains("order of uid 0"));
        // A record that someone else has set down must not be forgotten.
        sh(&format!("scontrol update NodeName={} State=DOWN Reason=broken", ids[1]));
        project.stdout(&["wind-down", "--force"]);
        assert_eq!(sh("ls machines"), "");

        sh("scontrol reconfigure");
        slurm.wait_for_cycles(5);
        assert_eq!(sh("squeue -h -t all -o %T"), "PENDING\nPENDING");
        sh("scancel 1 2");
        wait_until("the records are gone", || slurm.drone_records().is_empty());
    });
}

#[test]
fn a_banner_before_each_commands_output_changes_nothing() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", QUEUE, RACK);
        for program in ["sinfo", "squeue", "scontrol"] {
            let body =
                format!("printf 'Welcome to the cluster\\n\\n'; exec /usr/bin/{program} \"$@\"");
            project.script(&format!("bin/{program}"), &body);
        }
        let _manager = project.start();
        wait_until("the placeholder is there", || !slurm.records().is_empty());
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        let drone = project.drones().remove(0).0;
        assert_eq!(column(&project.json(&["nodes"])["nodes"], "name"), [drone]);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!(launches().len(), 1);
    });
}

#[test]
fn while_only_the_queue_cannot_be_read_a_node_is_drained_but_not_ended() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project =
            project("", "{type: queue, min_cores: 2}", &RACK.replace("}", ", lifetime: 1h}"));
        project.script(
            "bin/squeue",
            "[ ! -e broken ] && exec /usr/bin/squeue \"$@\"; echo >>tries; exit 1",
        );
        let manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        let drone = project.drones().remove(0).0;
        project.write("broken", "");
        wait_until("that is reported", || project.has_alarm("stale"));
        project.edit("lifetime: 1h", "lifetime: 1s");
        project.script("bin/squeue", "[[ ! -e broken || $1 == --version ]] && exec /usr/bin/squeue \"$@\"; echo >>tries; exit 1");
        manager.reload();
        wait_until("Slurm shows it drained", || sh("sinfo -h -o %T") == "drained");
        let goal = project.read("tries").len() + 10;
        wait_until("it has gone on trying", || project.read("tries").len() > goal);
        assert_eq!((sh("ls machines"), launches().len()), (drone.clone(), 1));

        project.remove("broken");
        wait_until("it has ended", || !slurm.records().contains(&drone));
    });
}

#[test]
fn commands_that_cannot_see_all_jobs_end_nothing() {
    isolated(|| {
        let _slurm = Slurm::start("PrivateData=jobs");
        let project = project("", QUEUE, RACK);
        for program in ["squeue", "scontrol"] {
            let as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups";
            project.script(
                &format!("bin/{program}"),
                &format!("exec {as_nobody} /usr/bin/{program} \"$@\""),
            );
        }
        let report = crate::support::text(&project.run(&["check", "--connect"]).stdout);
        assert!(report.contains("squeue's user is not known to see all jobs"), "{report}");
        let _manager = project.start();
        wait_until("the view counts as stale", || project.has_alarm("stale"));
    });
}

#[test]
fn a_termination_that_is_slow_to_get_through_is_cut_off_when_its_node_gets_a_job() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", "{type: queue, min_cores: 2}", RACK);
        project.edit("command: 20s", "command: 10m");
        hold_terminations(&project);
        let _manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        let drone = project.drones().remove(0).0;
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("its termination has begun", || !project.read("ending").is_empty());

        resume_with_a_job(&project, &slurm, &drone);
        project.remove("hold");
        slurm.wait_for_cycles(5);
        assert_eq!(sh("ls machines"), drone);

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!(sh("ls machines"), "");
    });
}
