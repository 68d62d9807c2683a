//! Caps by account, and the bill against Slurm's accounting.

use std::collections::BTreeMap;

use super::{OWN, add_budget, gated, sbatch, shown};
use crate::lab::accounting::{add_users, cluster, enrol, sacctmgr};
use crate::lab::command_site::assert_nothing_is_left_nor_started_again;
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column, numbers, wait_until};

/// Each job that has run on a drone must be in the bill, with its owner and its core-seconds.
fn assert_the_bill_agrees_with_sacct(project: &Project, jobs: usize) {
    let read =
        || sh("sacct -anXP -r burst -s CD -S now-1hour -E now -o JobID,User,Account,CPUTimeRaw");
    wait_until("the accounting has them all", || read().lines().count() == jobs);
    let accounted = read();
    let bill = project.json(&["history", "--per", "job", "--by", "all"]);
    let rows = bill["usage"].as_array().unwrap().iter().filter(|row| row["job"].is_string());
    let billed: BTreeMap<String, f64> = rows
        .map(|row| {
            let names = ["job", "user", "account"].map(|name| row[name].as_str().unwrap());
            (names.join("|"), row["used_core_hours"].as_f64().unwrap() * 3600.0)
        })
        .collect();
    assert_eq!(billed.len(), jobs, "{accounted}\n{bill}");
    for (job, seconds) in accounted.lines().map(|line| line.rsplit_once('|').unwrap()) {
        let seconds: f64 = seconds.parse().unwrap();
        // The bill gives hours to six places.
        assert!((billed[job] - seconds).abs() <= seconds * 0.02 + 0.002, "{accounted}\n{bill}");
    }
    let total = project.json(&["history"])["total"]["cost"].as_f64().unwrap();
    assert!((numbers(&bill["usage"], "cost").iter().sum::<f64>() - total).abs() < 1e-4, "{bill}");
}

fn an_account_at_its_cap_stays_at_home_while_another_bursts_past_it() {
    add_users(&["ann", "bob"], &[]);
    let (project, lines) = gated("");
    // A job with a limit of one minute may cost 0.66, with its boot and its idle time.
    add_budget(&project, "per_account: {physics: 0.7, '*': 100}");
    let slurm = cluster(&[OWN], &lines);
    sacctmgr("add account physics,bio");
    enrol("ann", "physics", "");
    enrol("bob", "bio", "");
    slurm.submit(1, "-c 2");
    slurm.wait_until_all_run();

    let physics = sbatch("ann", "-t 1 -c 2 --array 1-3", "sleep 6");
    let mut manager = project.start();
    wait_until("one task bursts", || shown(&format!("{physics}_1"), "%T") != "PENDING");
    manager.kill_and_start(&project);
    let bio = ["sleep 8", "sleep 3", "sleep 1", "true", "true"].map(|it| sbatch("bob", "-t 1", it));
    wait_until("they have run", || shown(&bio.join(","), "%T") == ["COMPLETED"; 5].join(" "));
    wait_until("their drones have gone", || project.drones().is_empty());
    manager.kill_and_start(&project);
    assert_nothing_is_left_nor_started_again(&project, &slurm);
    assert_eq!(shown(&physics, "%T %P"), "COMPLETED burst PENDING main PENDING main");
    let why = project.stdout(&["explain", &format!("{physics}_2")]);
    assert!(why.contains("account physics has spent 0.") && why.contains("of 0.70"), "{why}");

    slurm.release_jobs();
    wait_until("the rest has run at home", || {
        shown(&physics, "%T %P") == "COMPLETED burst COMPLETED main COMPLETED main"
    });
    assert_the_bill_agrees_with_sacct(&project, 6);
    let accounts = project.json(&["history", "--per", "account", "--by", "all"])["usage"].take();
    let place = column(&accounts, "account").iter().position(|it| it == "physics").unwrap();
    assert!((0.06..=0.7).contains(&numbers(&accounts, "cost")[place]), "{accounts}");
}

#[test]
fn a_capped_account_stays_at_home() {
    isolated(an_account_at_its_cap_stays_at_home_while_another_bursts_past_it);
}

#[test]
fn a_capped_account_stays_at_home_on_newer_slurm() {
    on_newer_slurm(an_account_at_its_cap_stays_at_home_while_another_bursts_past_it);
}

#[test]
fn jobs_that_the_controller_forgot_while_the_manager_was_away_are_billed_from_the_accounting() {
    isolated(|| {
        let (project, lines) = gated("min_cores: 2");
        let slurm = cluster(&[OWN], &format!("{lines}\nMinJobAge=2"));
        let manager = project.start();
        wait_until("it is available", || project.count("available") == 1);
        slurm.wait_for_cycles(3);
        drop(manager);
        sbatch("root", "-p burst --array 1-2", "sleep 2");
        wait_until("they are forgotten", || sh("squeue -h -t all").is_empty());

        let _manager = project.start_leading();
        project.stdout(&["wind-down"]);
        assert_the_bill_agrees_with_sacct(&project, 2);
    });
}
