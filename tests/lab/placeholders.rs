//! The records that let an empty pool accept jobs, and the room that they leave to the drones.

use super::command_site::{RACK, project};
use super::slurm::Slurm;
use super::{isolated, log, on_newer_slurm, sh};
use crate::support::{Project, wait_until};

const GPU: &str = "gpu: {cores: 2, memory: 2000MiB, gpus: 1, price_per_hour: 1, quota: {gpus: 3}}";

fn placeholders(slurm: &Slurm) -> usize {
    slurm.records().iter().filter(|name| name.starts_with("test-placeholder-")).count()
}

fn is_accepted(options: &str) -> bool {
    sh(&format!("sbatch -Q -o /dev/null {options} --wrap true 2>/dev/null || echo no")) != "no"
}

fn jobs_on_an_empty_pool() {
    let slurm = Slurm::start("MaxNodeCount=2000");
    let project = project("", "{type: queue, max_cores: 1200}", &format!("{RACK}, {GPU}"));
    project.script("bin/scontrol", "echo $1 $2 >>/run/lab/calls; exec /usr/bin/scontrol \"$@\"");
    let manager = project.start();
    wait_until("the placeholders are there", || placeholders(&slurm) == 600 + 3);
    assert!(manager.stop().success());
    assert_eq!(sh("grep -c '^create NodeName' calls"), "3");
    for options in ["--gpus=2", "-N 3 --gres=gpu:1", "-N 600 -C drone", "-n 1200 -C drone"] {
        assert!(is_accepted(options), "{options}");
    }
    for options in ["--gpus=4", "-N 601 -C drone"] {
        assert!(!is_accepted(options), "{options}");
    }
    assert_eq!(sh("sinfo -h -N"), "");
}

#[test]
fn an_empty_pool_accepts_just_the_jobs_that_its_quota_could_serve() {
    isolated(jobs_on_an_empty_pool);
}

#[test]
fn so_does_one_on_a_newer_slurm() {
    on_newer_slurm(jobs_on_an_empty_pool);
}

#[test]
fn placeholders_take_no_room_that_the_drones_need() {
    isolated(|| {
        // Sleeping cloud nodes are hidden, and count all the same. So three records are to spare.
        let slurm = Slurm::start(
            "MaxNodeCount=9\nResumeProgram=/bin/true\nNodeName=c[1-2] State=CLOUD CPUs=1",
        );
        let project = project("", "{type: queue, max_cores: 8}", RACK);
        let manager = project.start();
        wait_until("the placeholders are there", || placeholders(&slurm) == 3);
        slurm.submit(4, "-c 2 -C drone");
        slurm.wait_until_all_run();

        // The table is full now, so the old records of a changed type must go first.
        let old = slurm.records();
        project.edit("features: [drone]", "features: [drone], weight: 7");
        manager.reload();
        wait_until("all three are new", || {
            let records = slurm.records();
            records.len() == old.len() && records.iter().filter(|it| !old.contains(it)).count() == 3
        });
        wait_until("no alarm is left", || !project.has_alarm("placeholders"));
    });
}

#[test]
fn placeholders_make_way_as_a_pool_without_a_quota_grows() {
    isolated(|| {
        let slurm = Slurm::start("MaxNodeCount=40");
        let project = project("", "{type: queue}", RACK);
        project.script("site", "");
        // Only the pool's growth can be the cause, as the next regular call is minutes away.
        project.edit("interval: 300ms", "interval: 7s");
        let manager = project.start();
        wait_until("32 records are left free", || placeholders(&slurm) == 8);
        slurm.submit_idle(1, "-c 2 --array 1-17");
        wait_until("only one stays", || placeholders(&slurm) == 1);
        assert!(manager.stop().success());
    });
}

/// Submits a job for two drones while two live, and lets it wait until they have idled out. There
/// are own nodes, as the scheduler does not look at a job in a partition without working nodes.
fn outlive_two_drones(machine_type: &str, held_jobs: usize) -> (Slurm, Project) {
    let slurm = Slurm::with_own_nodes(&["CPUs=1 RealMemory=1000"; 2], "");
    let project = project("", "{type: queue, idle_timeout: 1s, max_cores: 4}", machine_type);
    let manager = project.start();
    wait_until("a placeholder is there", || placeholders(&slurm) > 0);
    slurm.submit(2, "-c 2");
    slurm.wait_until_all_run();
    slurm.submit(1, "--hold -N 2 -c 2 -J wide");
    slurm.submit_idle(held_jobs, "--hold -N 2 -c 2");
    slurm.release_jobs();
    wait_until("the drones are gone", || project.drones().is_empty());
    assert!(manager.stop().success());
    sh("scontrol release 3");
    (slurm, project)
}

fn reason(job: u32) -> String {
    sh(&format!("squeue -h -j {job} -o %r"))
}

#[test]
fn a_wide_job_is_not_set_aside_when_its_drones_have_gone() {
    isolated(|| {
        let (slurm, project) = outlive_two_drones(RACK, 0);
        wait_until("the scheduler has tried it", || reason(3) != "None");
        let _manager = project.start();
        slurm.assert_no_job_was_killed();
        assert!(!log("slurmctld").contains("non-runnable"));
    });
}

fn jobs_that_were_set_aside() {
    // The type has no feature, so its new records alone would not make Slurm look at the job again.
    let (slurm, project) = outlive_two_drones("m: {cores: 2, memory: 2000MiB, placeholders: 1}", 2);
    sh("scontrol release 4");
    wait_until("both are set aside", || {
        reason(3) == "BadConstraints" && reason(4) == "BadConstraints"
    });
    // An administrator holds job 4 after the manager has read the queue, as a drone's record is made.
    let hold = "[[ $2 != NodeName=spare* || $1 != create ]] || /usr/bin/scontrol hold 4; exec /usr/bin/scontrol \"$@\"";
    project.script("bin/scontrol", hold);
    let _manager = project.start();
    slurm.assert_no_job_was_killed();
    assert_eq!([reason(4), reason(5)], ["JobHeldAdmin", "JobHeldUser"]);
}

#[test]
fn a_job_that_was_set_aside_runs_and_a_held_one_does_not() {
    isolated(jobs_that_were_set_aside);
}

#[test]
fn a_newer_slurm_takes_such_a_job_up_too() {
    on_newer_slurm(jobs_that_were_set_aside);
}
