//! Notices from a `command` site, and what becomes of the jobs.

use std::time::Duration;

use dronekeeper_api::Time;

use super::command_site::{RACK, launches, project};
use super::slurm::{JOBS, Slurm};
use super::slurmrestd::{REST, slurmrestd, tokens};
use super::{isolated, on_newer_slurm, sh};
use crate::support::wait_until;

/// Slurm lets a requeued job wait until the credentials of its last run have expired.
pub(super) const QUICK_REQUEUE: &str = "AuthInfo=cred_expire=10";

/// Its state, how often it has been requeued, and its nodes.
pub(super) fn job(id: impl std::fmt::Display) -> String {
    sh(&format!("squeue -h -r -t all -j {id} -O State:' ',RestartCnt:' ',NodeList: | xargs"))
}

fn signals_and_requeues_only_the_jobs_that_cannot_finish() {
    let slurm = Slurm::start(QUICK_REQUEUE);
    let project = project(
        "",
        "{type: queue, signal_on_notice: USR1}",
        "rack: {cores: 4, memory: 4000MiB, boot_time: 2s}",
    );
    let _manager = project.start();
    wait_until("the placeholders are there", || !slurm.records().is_empty());
    let script = format!(
        "trap \"echo \\$SLURM_JOB_NAME >>{JOBS}/signalled\" USR1; echo >>{JOBS}/started; until [ -e {JOBS}/release ]; do sleep 0.2; done"
    );
    let sbatch =
        |options: &str| sh(&format!("sbatch -Q -D / -o /dev/null {options} --wrap '{script}'"));
    // The array's last task has the id of the whole array, and its other tasks are on another drone.
    sbatch("-J array -t 60 --array 1-5");
    wait_until("its tasks run", || slurm.lines("started") == 5);
    let drone = job("1_5").replace("RUNNING 0 ", "");
    sbatch(&format!("-J pinned -t 60 --no-requeue -w {drone}"));
    wait_until("that runs too", || slurm.lines("started") == 6);

    let ends = Time::now() + Duration::from_secs(30);
    sh(&format!("echo {ends} >ends-{drone}"));
    wait_until("both are signalled", || slurm.lines("signalled") == 2);
    assert_eq!(sh(&format!("sort {JOBS}/signalled | xargs")), "array pinned");
    assert!(
        project.json(&["status"])["drones"]
            .to_string()
            .contains(&format!("\"taken_back\":\"{ends}\""))
    );
    wait_until("the task runs elsewhere", || job("1_5").starts_with("RUNNING 1"));
    assert_eq!(
        sh("squeue -h -r -O Name:' ',State:' ',RestartCnt: | sort | uniq -c | xargs"),
        "4 array RUNNING 0 1 array RUNNING 1 1 pinned RUNNING 0"
    );
    assert_eq!((slurm.lines("signalled"), launches().len()), (2, 3));
}

#[test]
fn jobs_are_signalled_and_only_those_on_the_drone_are_requeued() {
    isolated(signals_and_requeues_only_the_jobs_that_cannot_finish);
}

#[test]
fn so_they_are_on_a_newer_slurm() {
    on_newer_slurm(signals_and_requeues_only_the_jobs_that_cannot_finish);
}

#[test]
fn a_wide_job_is_signalled_once_although_its_nodes_get_notice_in_turn() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", "{type: queue, signal_on_notice: USR1, max_cores: 4}", RACK);
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 2);
        let script = format!(
            "trap \"echo >>{JOBS}/signalled\" USR1; echo >>{JOBS}/started; while true; do sleep 0.2; done"
        );
        sh(&format!("sbatch -Q -D / -o /dev/null -N 2 --wrap '{script}'"));
        wait_until("it runs", || slurm.lines("started") == 1);
        for (count, (drone, _)) in (1..).zip(project.drones()) {
            sh(&format!("echo {} >ends-{drone}", Time::now() + Duration::from_mins(2)));
            wait_until("it drains", || {
                project.count("draining") == count && slurm.lines("signalled") > 0
            });
            slurm.wait_for_cycles(5);
        }
        assert_eq!(slurm.lines("signalled"), 1);
    });
}

/// The killed job is requeued while another keeps the drone, and is all the work that is lost.
fn a_job_dies_of_the_signal(batch: &str) {
    let slurm = Slurm::start(&format!("{QUICK_REQUEUE}\n{}", tokens()));
    slurmrestd();
    let types = "rack: {cores: 4, memory: 4000MiB, boot_time: 2s}";
    let project = project(batch, "{type: queue, signal_on_notice: USR1}", types);
    let _manager = project.start();
    wait_until("the placeholders are there", || !slurm.records().is_empty());
    let submitted = Time::now();
    for trap in ["", "trap true USR1;", "trap \"exit 1\" USR1;"] {
        let script = format!(
            "{trap} echo >>{JOBS}/started; until [ -e {JOBS}/release ]; do sleep 0.2; done; true"
        );
        sh(&format!("sbatch -Q -D / -o /dev/null -t 60 --wrap '{script}'"));
    }
    wait_until("all run", || slurm.lines("started") == 3);
    let (drone, started) = (project.drones().remove(0).0, Time::now());
    wait_until("they have done some work", || Time::now().since(started).as_secs() >= 5);

    sh(&format!("echo {} >ends-{drone}", Time::now() + Duration::from_secs(170)));
    wait_until("the first is requeued", || job(1).split(' ').nth(1) == Some("1"));
    let longest = Time::now().since(submitted).as_secs_f64();
    wait_until("the third has given up", || job(3) == format!("FAILED 0 {drone}"));
    assert_eq!(job(2), format!("RUNNING 0 {drone}"));
    slurm.release_jobs();
    wait_until("the drone has ended", || project.drones().iter().all(|(id, _)| *id != drone));
    assert_eq!(job(3), format!("FAILED 0 {drone}"));
    let lost = project.json(&["history"])["total"]["lost_core_hours"].as_f64().unwrap() * 3600.0;
    assert!((4.0..longest + 1.0).contains(&lost), "one core for up to {longest} s: {lost}");
}

#[test]
fn a_job_that_dies_of_the_signal_is_requeued_at_once_and_counts_as_lost() {
    isolated(|| a_job_dies_of_the_signal(""));
}

#[test]
fn such_a_job_is_known_through_slurmrestd_too() {
    isolated(|| a_job_dies_of_the_signal(REST));
}

#[test]
fn such_a_job_is_known_through_a_newer_slurmrestd_too() {
    on_newer_slurm(|| a_job_dies_of_the_signal(REST));
}
