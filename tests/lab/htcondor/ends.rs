//! Pilots that their host will end, with the shipped script and submit description.

use serde_json::Value;

use super::{HOME, PATIENT, at_host, finish, lines, project, start, submit};
use crate::lab::host::Host;
use crate::lab::slurm::Slurm;
use crate::lab::{ROOT, isolated, sh};
use crate::support::{Project, column, repository, wait_for, wait_until};

/// Puts the shipped files in the place of the lab's own pilot. `settings` go into pool.conf.
pub(super) fn ship(settings: &str) {
    sh(&format!(
        "install {shipped}/start-startd.sh {HOME}; ln -s /run/unpacked/usr/sbin/condor_master /usr/local/bin
         printf '%s\\n' 'SEC_USE_FAMILY_SESSION = false' '{settings}' | cat {HOME}/config - >{HOME}/pool.conf
         sed 's|condor.example.org|127.0.0.1:9618|; s|= start-startd|= {HOME}/start-startd|' {shipped}/pilot.jdl >pilot.jdl
         echo 'initialdir = {HOME}' >>pilot.jdl",
        shipped = repository("site-configs").display()
    ));
}

fn seconds(command: &str) -> i64 {
    sh(command).parse().unwrap()
}

/// How long after `start` the drone's START lets its jobs end.
fn time_for_jobs_after(start: i64) -> i64 {
    seconds("condor_status -constraint PartitionableSlot -af DroneEnd") - start
}

/// What `check --connect` warns of.
fn warnings(project: &Project) -> String {
    let checks = project.json(&["check", "--connect"])["checks"].take();
    let warnings = checks.as_array().unwrap().iter().filter(|check| check["warning"] == true);
    column(&Value::from_iter(warnings.cloned()), "detail").join("\n")
}

#[test]
fn a_pilot_takes_only_jobs_that_end_before_it_does_and_no_drain_evicts_them() {
    isolated(|| {
        start();
        ship("");
        let project = project("collector_warm_up: 0s", "disk: 50MiB, walltime: 1h");
        project.edit("cores: 2", "cores: 3");
        submit(1, "");
        // This one would end within the walltime, but not within the margin.
        submit(1, "allowed_execute_duration=3500");
        let manager = project.start();
        wait_until("both are explained", || {
            ["1.0", "2.0"].iter().all(|job| {
                let said = project.run(&["explain", job]).stdout;
                String::from_utf8_lossy(&said).contains("limit")
            })
        });
        assert_eq!(project.drones(), []);

        submit(1, "allowed_execute_duration=600");
        wait_until("the short job runs", || {
            lines("jobs/started") > 0 && project.count("available") == 1
        });
        let began: i64 = at_host("condor_q -af JobCurrentStartDate").parse().unwrap();
        let most = 3480 + seconds("date +%s") - began;
        assert!((3480..=most).contains(&time_for_jobs_after(began)));
        let expires = wait_for("the manager knows its end", || {
            project.json(&["status"])["drones"][0]["expires"].as_str().map(str::to_owned)
        });
        assert!(
            (seconds(&format!("date -d {expires} +%s")) - began - 3600).abs() < 30,
            "{expires}"
        );
        let warnings = warnings(&project);
        assert!(
            warnings.starts_with("waiting jobs without AllowedExecuteDuration: 1, such as 1.0.")
                && warnings.lines().count() == 1,
            "{warnings}"
        );

        // The older two would have had the free cores first.
        submit(1, "allowed_execute_duration=600");
        wait_until("another short one runs", || lines("jobs/started") == 2);
        assert_eq!(sh("condor_q -allusers -af JobStatus | xargs"), "1 1 2 2");

        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("it drains", || {
            sh("condor_status -constraint DynamicSlot -af Activity | xargs") == "Retiring Retiring"
        });
        finish(&project, manager, 2);
    });
}

#[test]
fn a_pool_of_restartable_jobs_may_opt_out_and_is_drained_ahead_of_the_end() {
    isolated(|| {
        start();
        ship("DRONE_RESTARTABLE_JOBS = true");
        let project = project("collector_warm_up: 0s", "disk: 50MiB, walltime: 1h");
        project.edit(PATIENT, &format!("{PATIENT}, restartable_jobs: true"));
        submit(1, "");
        let manager = project.start();
        wait_until("a job without a limit runs", || {
            lines("jobs/started") == 1 && project.count("available") == 1
        });
        assert_eq!(warnings(&project), "");

        project.edit("walltime: 1h", "walltime: 1h, drain_ahead: 3599s");
        manager.reload();
        wait_until("it drains", || {
            sh("condor_status -constraint DynamicSlot -af Activity") == "Retiring"
        });
        finish(&project, manager, 1);
    });
}

#[test]
fn a_drone_whose_start_ignores_its_end_is_warned_of_and_drained() {
    isolated(|| {
        start();
        let project = project("collector_warm_up: 0s", "walltime: 1h");
        submit(1, "allowed_execute_duration=600");
        let manager = project.start();
        wait_until("it is launched", || project.read("log").contains("booting"));
        manager.stop();
        wait_until("the job runs", || lines("jobs/started") == 1);
        let (drone, warnings) = (project.drones().remove(0).0, warnings(&project));
        assert!(warnings.starts_with(&drone) && warnings.contains("DroneEnd"), "{warnings}");

        let manager = project.start();
        wait_until("it drains", || {
            sh("condor_status -constraint DynamicSlot -af Activity") == "Retiring"
        });
        assert!(project.read("log").contains("it takes any job; have its script"));
        finish(&project, manager, 1);
    });
}

#[test]
fn a_pilot_on_slurm_reckons_its_end_from_its_start_and_heeds_the_pools_own_limit() {
    isolated(|| {
        let _munge = Slurm::start("");
        let host = Host::start();
        start();
        ship("DRONE_TIME_LIMIT = MaxRuntime");
        let project = Project::new(&format!(
            "name: test
interval: 500ms
batch_system: {{type: htcondor, time_limit: MaxRuntime}}
demand: {{type: queue, {PATIENT}}}
sites:
  Hpc:
    type: slurm
    executor: {{type: local, env: {{SLURM_CONF: {ROOT}/host.conf}}}}
    machine_types:
      two:
        {{cores: 2, memory: 1000MiB, submit_to: [first], walltime: 10m, boot_time: 5s, sbatch_options: [--begin=now+15],
         script: [{HOME}/start-startd.sh, '127.0.0.1:9618', {HOME}/pool.conf]}}"
        ));
        submit(1, "allowed_execute_duration=60");
        submit(1, "+MaxRuntime=60");
        let _manager = project.start();
        wait_until("a job runs", || lines("jobs/started") > 0);
        assert_eq!(sh("condor_q -allusers -af JobStatus | xargs"), "1 2");
        let began: i64 = host.sh("SLURM_TIME_FORMAT=%s squeue -h -o %S").parse().unwrap();
        let most = 540 + seconds("date +%s") - began;
        assert!((540..=most).contains(&time_for_jobs_after(began)));
    });
}
