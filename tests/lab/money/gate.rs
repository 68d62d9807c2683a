//! Which jobs get the drones' partition, and that they lose nothing by it.

use super::{OWN, PAID, add_budget, gated, sbatch, shown};
use crate::lab::accounting::add_users;
use crate::lab::command_site::{assert_nothing_is_left_nor_started_again, project};
use crate::lab::slurm::Slurm;
use crate::lab::slurm_conf::findings;
use crate::lab::slurmrestd::{REST, slurmrestd, tokens};
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{column, wait_until};

fn jobs_are_admitted_and_taken_back_and_keep_all_else() {
    add_users(&["ann", "eve"], &[]);
    let (project, lines) = gated("may_burst: {deny: {users: [eve]}}");
    let slurm = Slurm::with_own_nodes(&[OWN], &lines);
    assert_eq!(findings(&project), [""; 0]);
    slurm.submit(1, "-c 2");
    slurm.wait_until_all_run();
    sh("touch hold-boot");

    let admitted = [
        sbatch("ann", "--nice=7", "sleep 1000"),
        sbatch("ann", "-p long,main", "true"),
        sbatch("ann", "--array 1-3", "true"),
        sbatch("ann", "--comment 'no hurry'", "true"),
    ];
    let refused = [
        sbatch("eve", "", "true"),
        sbatch("ann", "--comment no-burst", "true"),
        sbatch("ann", "--hold", "true"),
    ];
    let all = [admitted.join(","), refused.join(",")].join(",");
    let before = shown(&all, "%i %P %Q");
    assert_eq!(project.json(&["plan"])["admit"].as_array().unwrap().len(), 4);
    assert_eq!(shown(&all, "%i %P %Q"), before, "plan changes nothing");

    let mut manager = project.start();
    let has_gate = |job: &String| shown(job, "%P").split(' ').all(|it| it.contains("burst"));
    wait_until("they are admitted", || admitted.iter().all(has_gate));
    assert_eq!(shown(&refused.join(","), "%P"), "main main main");
    assert!(project.stdout(&["explain", &refused[0]]).contains("may_burst"));
    assert!(project.stdout(&["explain", &refused[1]]).contains("opted out"));

    // This comment holds the separator of squeue's columns.
    let odd = sbatch("ann", "--comment \"$(printf 'a\\037b\\nc')\"", "true");
    wait_until("it is admitted too", || has_gate(&odd));
    wait_until("an alarm names the job whose comment the read lacks", || {
        let messages = column(&project.json(&["status"])["alarms"], "message");
        messages.iter().any(|it| it.contains("opted out"))
    });
    slurm.wait_for_cycles(10);
    assert_eq!(shown(&refused.join(","), "%P"), "main main main");
    sh(&format!("scontrol update job={odd} comment=plain; scancel {odd}"));

    manager.kill_and_start(&project);
    project.stdout(&["wind-down", "--no-wait"]);
    wait_until("they are as they were", || shown(&all, "%i %P %Q") == before);
    sh("rm hold-boot");
    project.stdout(&["wind-down"]);

    project.stdout(&["unpause"]);
    let (first, others) = (&admitted[0], admitted[1..].join(","));
    wait_until("they have run", || {
        shown(first, "%T") == "RUNNING" && shown(&others, "%T") == ["COMPLETED"; 5].join(" ")
    });
    assert_eq!(shown(&refused.join(","), "%T"), "PENDING PENDING PENDING");

    sh(&format!("scontrol update job={first} comment=no-burst; scontrol requeue {first}"));
    wait_until("it is back in its own partition", || shown(first, "%T %P") == "PENDING main");
    assert_nothing_is_left_nor_started_again(&project, &slurm);
}

#[test]
fn jobs_keep_all_else() {
    isolated(jobs_are_admitted_and_taken_back_and_keep_all_else);
}

#[test]
fn jobs_keep_all_else_on_newer_slurm() {
    on_newer_slurm(jobs_are_admitted_and_taken_back_and_keep_all_else);
}

fn jobs_are_judged_and_billed_by_what_slurmrestd_shows() {
    let (project, lines) = gated("");
    add_budget(&project, "per_account: {'*': 2}");
    project.edit("type: slurm,", &format!("type: slurm, {REST}"));
    let slurm = Slurm::with_own_nodes(&[OWN], &format!("{}{lines}", tokens()));
    slurmrestd();
    slurm.submit(1, "-c 2");
    slurm.wait_until_all_run();
    let opted_out = sbatch("root", "-t 1 --comment no-burst", "true");
    let may_run_long = sbatch("root", "-t 60 --time-min 1", "true");
    let admitted = sbatch("root", "-t 1", "sleep 1");

    let _manager = project.start();
    wait_until("one has run", || shown(&admitted, "%T %P") == "COMPLETED burst");
    assert_nothing_is_left_nor_started_again(&project, &slurm);
    for (job, why) in [(opted_out, "opted out"), (may_run_long, "may cost 36.")] {
        assert_eq!(shown(&job, "%T %P"), "PENDING main");
        assert!(project.stdout(&["explain", &job]).contains(why));
    }
    assert!(
        column(&project.json(&["history", "--per", "job"])["usage"], "job").contains(&admitted)
    );
    assert!(!project.read("log").contains("commands instead"));
}

#[test]
fn through_slurmrestd() {
    isolated(jobs_are_judged_and_billed_by_what_slurmrestd_shows);
}

#[test]
fn through_slurmrestd_on_newer_slurm() {
    on_newer_slurm(jobs_are_judged_and_billed_by_what_slurmrestd_shows);
}

fn a_heterogeneous_job_is_admitted_as_a_whole() {
    let (project, lines) = gated("");
    // Backfill starts no such job in a partition of a lower tier.
    let slurm = Slurm::with_own_nodes(&[OWN], &lines.replace(" PriorityTier=0", ""));
    slurm.submit(1, "-c 2");
    slurm.wait_until_all_run();
    let _manager = project.start();
    sbatch("root", "-c 2 -t 5 : -c 2 -t 5", "true");
    wait_until("both components have run", || sh("squeue -h -t CD -o %P | xargs") == "burst burst");
}

#[test]
fn a_heterogeneous_job() {
    isolated(a_heterogeneous_job_is_admitted_as_a_whole);
}

#[test]
fn a_heterogeneous_job_on_newer_slurm() {
    on_newer_slurm(a_heterogeneous_job_is_admitted_as_a_whole);
}

#[test]
fn a_large_array_is_admitted_only_as_far_as_the_pool_can_use_it() {
    isolated(|| {
        let (project, lines) = gated("max_cores: 4");
        let slurm = Slurm::with_own_nodes(&[OWN], &lines);
        slurm.submit(1, "-c 2");
        slurm.wait_until_all_run();
        let _manager = project.start();
        sh("touch hold-boot");
        let array = sbatch("root", "--array 1-1000", "true");
        let admitted = || sh(&format!("squeue -h -r -j {array} -o %P | grep -c burst || true"));
        wait_until("the pool is full", || project.count("booting") == 2);
        slurm.wait_for_cycles(20);
        assert_eq!(
            (admitted(), shown(&format!("{array}_1000"), "%P")),
            ("500".into(), "main".into())
        );
        project.stdout(&["wind-down", "--force"]);
        assert_eq!((admitted(), sh("squeue -h -r -t PD | wc -l")), ("0".into(), "1000".into()));
    });
}

#[test]
fn check_finds_a_partition_that_leads_round_the_gate() {
    isolated(|| {
        let project = project("", "{type: queue, burst_partition: burst}", PAID);
        let _slurm = Slurm::start(&project.stdout(&["slurm", "conf"]));
        let found = findings(&project).join("\n");
        assert!(found.starts_with("failed: burst_partition main takes in drones of"), "{found}");
        sh("scontrol delete partition=burst");
        assert!(findings(&project).join("\n").contains("has no partition burst"));
    });
}
