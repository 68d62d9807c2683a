//! The monthly budget.

use super::{PAID, add_budget, sbatch, shown};
use crate::lab::command_site::{assert_nothing_is_left_nor_started_again, project};
use crate::lab::sinks::Listener;
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column, wait_until};

fn spent(project: &Project) -> f64 {
    project.json(&["status"])["cost"]["this_month"].as_f64().unwrap()
}

/// A manager whose drone costs 0.01 a second, and whose month has 300 seconds of that left.
fn nearly_spent(demand: &str) -> Project {
    let project = project("", demand, PAID);
    add_budget(&project, "per_month: 3.06");
    project
}

fn a_job_that_would_outlast_the_budget_stays_off_a_free_core() {
    let (slurm, project) = (Slurm::start(""), nearly_spent("{type: queue, idle_timeout: 2s}"));
    let mut manager = project.start();
    wait_until("Slurm takes jobs", || !slurm.records().is_empty());
    sh("touch hold-boot");
    slurm.submit(1, "-t 2");
    wait_until("the node is reserved before it joins", || slurm.reserved().len() == 1);
    sh("rm hold-boot");
    slurm.wait_until_all_run();
    wait_until("it is available", || project.count("available") == 1);
    assert_eq!(slurm.reserved(), slurm.drone_records());
    assert!(!project.has_alarm("joined_open"));

    // Not even while the manager is away.
    drop(manager);
    let long = sbatch("root", "-t 600", "true");
    slurm.submit(1, "-t 2");
    slurm.wait_until_all_run();
    manager = project.start();
    let why = project.stdout(&["explain", &long]);
    assert!(why.contains("monthly budget"), "{why}");
    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
    assert_nothing_is_left_nor_started_again(&project, &slurm);
    assert_eq!((shown(&long, "%T"), slurm.reserved()), ("PENDING".to_owned(), vec![]));
    drop(manager);
}

#[test]
fn a_long_job_stays_off() {
    isolated(a_job_that_would_outlast_the_budget_stays_off_a_free_core);
}

#[test]
fn a_long_job_stays_off_on_newer_slurm() {
    on_newer_slurm(a_job_that_would_outlast_the_budget_stays_off_a_free_core);
}

#[test]
fn a_backlog_stops_at_the_budget_and_a_job_without_a_limit_is_named_and_left_to_finish() {
    isolated(|| {
        let (slurm, listener) = (Slurm::start(""), Listener::start());
        let project = project("", "{type: queue, max_cores: 2}", PAID);
        add_budget(&project, "per_month: 0.3");
        project
            .edit("sites:", "sinks: {it: {type: webhook, url: 'http://127.0.0.1:8000'}}\nsites:");
        let _manager = project.start();
        wait_until("Slurm takes jobs", || !slurm.records().is_empty());
        slurm.submit(1, "");
        sbatch("root", "--array 1-200", "sleep 1");
        wait_until("the webhook has heard it all", || {
            let told = listener.alarm_kinds();
            ["budget_warning", "budget", "budget_overrun"]
                .iter()
                .all(|kind| told.contains(&kind.to_string()))
        });
        wait_until("only that job runs", || {
            project.count("draining") == 1 && sh("squeue -h -t R,CG -o %i") == "1"
        });
        assert!(spent(&project) >= 0.27);
        wait_until("the alarm names it", || {
            let alarms = column(&project.json(&["status"])["alarms"], "message");
            alarms.iter().any(|message| message.contains("long enough: 1. "))
        });
        let waiting = sh("squeue -h -r -t PD | wc -l");
        slurm.release_jobs();
        assert_nothing_is_left_nor_started_again(&project, &slurm);
        assert_eq!(
            (shown("1", "%T"), sh("squeue -h -r -t PD | wc -l")),
            ("COMPLETED".into(), waiting)
        );
    });
}

#[test]
fn a_machine_that_has_ended_is_not_billed_while_a_reservation_keeps_its_record() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", "{type: queue, min_cores: 2}", PAID);
        let _manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        let node = slurm.drone_records().remove(0);
        sh(&format!(
            "scontrol create reservation=course start=now duration=60 users=root nodes={node}"
        ));
        wait_until("it is reserved", || {
            sh(&format!("scontrol show node {node}")).contains("RESERVED")
        });
        project.stdout(&["wind-down", "--no-wait"]);
        wait_until("the machine has ended", || sh("ls machines").is_empty());
        slurm.wait_for_cycles(10);
        let before = spent(&project);
        slurm.wait_for_cycles(10);
        assert_eq!((project.count("terminating"), spent(&project)), (1, before));

        sh("scontrol delete reservation=course");
        wait_until("the record has gone", || project.drones().is_empty());
        let billed = project.json(&["history"])["total"]["cost"].as_f64().unwrap();
        assert!(before > 0.0 && (billed - before).abs() < 1e-4, "{billed} against {before}");
    });
}
