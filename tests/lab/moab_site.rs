//! The `moab` site, with stand-ins for Moab's commands whose jobs start real slurmds.

use super::slurm::Slurm;
use super::tardis::Tardis;
use super::{ROOT, isolated, sh};
use crate::support::{Project, repository, wait_until};

pub(super) fn start() {
    sh(&format!(
        "mkdir moab; mount -t tmpfs tmpfs /usr/local/bin
         for name in msub showq mjobctl canceljob; do ln -s {} /usr/local/bin/$name; done",
        repository("tests/lab/moab").display()
    ));
}

#[test]
fn it_scales_slurm_through_a_lost_reply_and_withdraws_what_does_not_start() {
    isolated(|| {
        let slurm = Slurm::start("");
        start();
        let project = Project::new(&format!(
            "name: test
interval: 300ms
batch_system: {{type: slurm}}
demand: {{type: queue, idle_timeout: 2s}}
sites:
  Hpc:
    type: moab
    machine_types:
      one: {{cores: 1, memory: 1000MiB, features: [a, b], walltime: 2h, start_within: 5s, start_command: {} controller}}",
            repository("site-configs/pilot.sh").display()
        ));
        sh("touch moab/lose-reply");
        let _manager = project.start();
        wait_until("there is a placeholder", || !slurm.records().is_empty());
        slurm.submit(3, "-C b -t 10");
        slurm.wait_until_all_run();
        assert!(project.read("log").contains("client timed out"));
        assert_eq!(sh("cat moab/*/state | xargs"), "Running Running Running");

        slurm.submit(1, "-t 10");
        wait_until("the fourth is withdrawn", || sh("cat moab/4/state || true") == "Removed");
        assert_eq!(sh("cat moab/4/start"), "0");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!(
            (sh("sort -u moab/*/state"), slurm.drone_records()),
            ("Removed".to_owned(), vec![])
        );
    });
}

/// Keeps one pilot, which writes its environment down and never joins a real batch system.
fn one_pilot_with_a_script() -> Project {
    start();
    sh(
        "printf '#!/bin/sh\\nenv >/run/lab/environment; exec sleep 999\\n' >script; chmod +x script",
    );
    Project::new(&format!(
        "name: test
interval: 300ms
batch_system: {{type: fake, allocation: {{mean: 1}}, utilisation: {{mean: 1}}}}
demand: {{type: queue, min_cores: 1}}
sites:
  Hpc:
    type: moab
    machine_types:
      one: {{cores: 1, memory: 1000MiB, features: [a, b], weight: 7, walltime: 2h, script: [{ROOT}/script]}}"
    ))
}

#[test]
fn a_script_gets_its_walltime_and_values_with_spaces_and_commas() {
    isolated(|| {
        let project = one_pilot_with_a_script();
        let _manager = project.start();
        wait_until("it runs", || sh("cat environment || true").contains("DRONE_ID="));
        let value = |name: &str| sh(&format!("sed -n 's/^DRONE_{name}=//p' environment"));
        assert_eq!([value("WALLTIME"), value("FEATURES")], ["7200", "a,b"]);
        let conf = value("SLURMD_CONF");
        assert!(conf.starts_with("CPUs=1 RealMemory=1000 Weight=7 Features=a,b"), "{conf}");
    });
}

#[test]
fn a_pilot_whose_name_the_host_has_cut_is_found_and_ended_even_without_the_registry() {
    isolated(|| {
        let project = one_pilot_with_a_script();
        sh("touch moab/cut-names");
        let manager = project.start();
        wait_until("it has joined", || project.count("available") == 1);
        let drones = project.drones();
        assert_eq!(sh("cat moab/*/name").len(), 15);
        manager.stop();

        sh(&format!("rm {}*", project.path("drones.db").display()));
        let _manager = project.start();
        wait_until("it is adopted", || project.drones().contains(&drones[0]));
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("it is ended", || sh("sort -u moab/*/state") == "Removed");
        wait_until("no drone is left", || project.drones().is_empty());
    });
}

#[test]
fn a_pilot_of_tardis_is_taken_over_and_ours_gets_the_same_variables() {
    isolated(|| {
        start();
        let keys = "Walltime: '00:02:00:00', NodeType: '1:ppn=20', StartupCommand: sleep 999, SubmitOptions: {short: {q: long}}";
        let project =
            Project::new(&crate::cli::tardis::one_drone_at("Moab", "bulk_delay: 0.1", keys));
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has a drone", || Tardis::states(&project) == ["AvailableState"]);
        drop(tardis);
        let _manager =
            Tardis::replace_its_drone(&project, &sh("grep -o 'lab-[0-9a-f]*' moab/1/variables"));

        let variables = |job: u8| {
            sh(&format!(
                "tr , '\\n' <moab/{job}/variables | grep ^Tardis | sed 's/lab-.*//' | sort"
            ))
        };
        assert_eq!(
            (variables(2), sh("cat moab/*/state | xargs")),
            (variables(1), "Removed Running".to_owned())
        );
        let ours = sh("cat moab/2/arguments");
        assert!(
            ours.starts_with("-j oe -m p -l walltime=7200,mem=2048mb,nodes=1:ppn=20 -q long -N")
                && ours.ends_with(" sleep 999"),
            "{ours}"
        );
    });
}
