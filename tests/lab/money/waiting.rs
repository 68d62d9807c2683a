//! Which jobs wait for the cluster's own nodes, and which get a drone.

use super::{OWN, PAID, gated, sbatch, shown};
use crate::lab::command_site::{assert_nothing_is_left_nor_started_again, launches, project};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{column, wait_until};

/// A job breaks even after as long as its time limit, and a few seconds.
fn a_dear_job_waits_for_the_own_node_and_a_cheap_one_does_not() {
    let (project, lines) = gated("waiting: {cost_per_hour: 36, max_wait: 1h}");
    let slurm = Slurm::with_own_nodes(&[OWN], &lines);
    slurm.submit(1, "-c 2 -t 30");
    slurm.wait_until_all_run();
    let dear = sbatch("root", "-c 2 -t 600", "true");
    let cheap = sbatch("root", "-c 2 -t 5", "true");

    let mut manager = project.start();
    wait_until("one has run", || shown(&cheap, "%T %P") == "COMPLETED burst");
    manager.kill_and_start(&project);
    assert_nothing_is_left_nor_started_again(&project, &slurm);
    assert_eq!(shown(&dear, "%T %P"), "PENDING main");

    let explained = project.json(&["explain", &dear]);
    assert_eq!(column(&explained["reasons"], "code"), ["worth_waiting"]);
    assert!((360.0..361.0).contains(&explained["wait"]["cost"].as_f64().unwrap()), "{explained}");
    let until: jiff::Timestamp = explained["wait"]["until"].as_str().unwrap().parse().unwrap();
    let submitted = sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {dear} -o %V"));
    assert_eq!(until.as_second() - 3600, submitted.parse::<i64>().unwrap());
    assert!(project.stdout(&["explain", &dear]).contains("would cost up to 360."));

    slurm.release_jobs();
    wait_until("it has run at home", || shown(&dear, "%T %P") == "COMPLETED main");
}

#[test]
fn by_price() {
    isolated(a_dear_job_waits_for_the_own_node_and_a_cheap_one_does_not);
}

#[test]
fn by_price_on_newer_slurm() {
    on_newer_slurm(a_dear_job_waits_for_the_own_node_and_a_cheap_one_does_not);
}

#[test]
fn no_job_waits_for_longer_than_max_wait() {
    isolated(|| {
        let (project, lines) = gated("waiting: {cost_per_hour: 0.01, max_wait: 5s}");
        let slurm = Slurm::with_own_nodes(&[OWN], &lines);
        slurm.submit(1, "-c 2");
        slurm.wait_until_all_run();
        let _manager = project.start();
        let job = sbatch("root", "-c 2", "true");
        wait_until("it has run on a drone", || shown(&job, "%T %P") == "COMPLETED burst");
        let times = sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -t CD -j {job} -o '%V %S'"));
        let times: Vec<u64> = times.split(' ').map(|time| time.parse().unwrap()).collect();
        assert!(times[1] - times[0] >= 5, "{times:?}");
    });
}

fn nothing_is_launched_for_a_job_that_is_due_on_an_own_node() {
    let project = project("", "{type: queue, idle_timeout: 2s, wait_if_starts_within: 1h}", PAID);
    let slurm = Slurm::with_own_nodes(&[OWN], "");
    slurm.submit(1, "-c 2 -t 30");
    slurm.wait_until_all_run();
    let due = sbatch("root", "-c 2 -t 600", "true");
    wait_until("Slurm has planned it", || shown(&due, "%Y") == "own1");

    let manager = project.start();
    slurm.wait_for_cycles(10);
    assert_eq!(column(&project.json(&["explain", &due])["reasons"], "code"), ["starts_soon"]);
    assert_eq!((launches(), shown(&due, "%T")), (vec![], "PENDING".to_owned()));

    project.edit("within: 1h", "within: 10m");
    manager.reload();
    wait_until("it has run on a drone", || shown(&due, "%T") == "COMPLETED");
    assert_eq!(launches().len(), 1);
}

#[test]
fn by_slurms_forecast() {
    isolated(nothing_is_launched_for_a_job_that_is_due_on_an_own_node);
}

#[test]
fn by_slurms_forecast_on_newer_slurm() {
    on_newer_slurm(nothing_is_launched_for_a_job_that_is_due_on_an_own_node);
}
