//! The whole manager launches just the drones on which Slurm's rules let jobs run.

use super::sbatch;
use crate::lab::accounting::{self, add_users, enrol, open_reports_to_all, sacctmgr};
use crate::lab::command_site::{RACK, assert_nothing_is_left_nor_started_again, launches, project};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, sh};
use crate::support::{Manager, Project, column, wait_until};

/// A manager whose drones outlast the test's pauses, and whose placeholders are there.
fn start(slurm: &Slurm) -> (Project, Manager) {
    let project = project("", "{type: queue, idle_timeout: 8s, max_cores: 16}", RACK);
    let manager = project.start();
    wait_until("a placeholder is there", || slurm.records().concat().contains("placeholder"));
    (project, manager)
}

/// Waits until so many jobs have started, and then a while, and finds as many drones.
fn assert_drones_for(jobs: usize, slurm: &Slurm) {
    wait_until("the jobs that may run do", || slurm.lines("started") >= jobs);
    slurm.wait_for_cycles(10);
    assert_eq!((slurm.lines("started"), launches().len()), (jobs, jobs));
}

fn assert_all_run_on(drones: usize, project: &Project, slurm: &Slurm) {
    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
    assert_nothing_is_left_nor_started_again(project, slurm);
    assert_eq!(launches().len(), drones);
}

#[test]
fn eight_jobs_that_need_a_licence_get_a_drone_for_each_that_is_free() {
    isolated(|| {
        let slurm = Slurm::start("Licenses=solver:3");
        sh(
            "scontrol create reservation ReservationName=course StartTime=now Duration=60 Licenses=solver:2 Users=nobody Flags=ANY_NODES",
        );
        let (project, _manager) = start(&slurm);
        slurm.submit(8, "-c 2 -L solver");
        assert_drones_for(1, &slurm);
        sh("scontrol delete ReservationName=course");
        assert_drones_for(3, &slurm);
        assert_all_run_on(3, &project, &slurm);
    });
}

#[test]
fn the_jobs_of_a_reservation_of_licences_get_a_drone_for_each() {
    isolated(|| {
        let slurm = Slurm::start("Licenses=solver:2");
        sh(
            "scontrol create reservation ReservationName=course StartTime=now Duration=60 Licenses=solver:2 Users=root Flags=ANY_NODES",
        );
        let (_project, _manager) = start(&slurm);
        slurm.submit(5, "-c 2 -t 5 -L solver --reservation course");
        assert_drones_for(2, &slurm);
    });
}

#[test]
fn a_job_that_asks_for_the_most_time_of_an_own_partition_gets_a_drone_before_a_far_maintenance() {
    isolated(|| {
        let conf = "NodeSet=drones Feature=drone
                    PartitionName=own Nodes=own1 MaxTime=2-0
                    PartitionName=paid Nodes=drones";
        let slurm = Slurm::with_own_nodes(&["CPUs=1"], conf);
        let (_project, _manager) = start(&slurm);
        sh(
            "scontrol create reservation StartTime=now+30days Duration=60 Nodes=ALL Users=daemon Flags=MAINT",
        );
        slurm.submit(1, "-c 2 -t 2-0 -p own,paid");
        assert_drones_for(1, &slurm);
    });
}

#[test]
fn six_jobs_get_six_drones_although_reads_are_reused_and_the_queue_is_slow() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("max_age: 1s", "{type: queue}", RACK);
        project.edit("interval: 300ms", "interval: 1s");
        // Jobs then start between the two reads of nearly every cycle.
        project.script("bin/squeue", r#"sleep 0.4; /usr/bin/squeue "$@"; sleep 0.4"#);
        let _manager = project.start();
        wait_until("a placeholder is there", || slurm.records().concat().contains("placeholder"));
        slurm.submit(6, "--exclusive");
        assert_drones_for(6, &slurm);
    });
}

#[test]
fn eight_jobs_of_a_user_who_may_run_two_get_two_drones_and_hold_up_nobody_else() {
    isolated(|| {
        add_users(&["ann", "bob"], &[]);
        let slurm = accounting::cluster(&[], "");
        open_reports_to_all();
        sacctmgr("modify qos normal set MaxJobsPerUser=2\nadd account bio");
        ["ann", "bob"].iter().for_each(|user| enrol(user, "bio", ""));
        let (project, _manager) = start(&slurm);
        slurm.submit(8, "-c 2 --uid ann");
        assert_drones_for(2, &slurm);
        slurm.submit(1, "-c 2 --uid bob");
        assert_drones_for(3, &slurm);
        sacctmgr("modify qos normal set MaxJobsPerUser=4");
        assert_drones_for(5, &slurm);
        assert_all_run_on(5, &project, &slurm);
    });
}

#[test]
fn the_users_of_an_account_share_its_parents_cpus() {
    isolated(|| {
        add_users(&["ann", "bob"], &[]);
        let slurm = accounting::cluster(&[], "");
        open_reports_to_all();
        sacctmgr("add account science set GrpTRES=cpu=6\nadd account bio,geo parent=science");
        enrol("ann", "bio", "");
        enrol("bob", "geo", "");
        let (_project, _manager) = start(&slurm);
        slurm.submit(2, "-c 2 --uid ann");
        slurm.submit(4, "-c 2 --uid bob");
        assert_drones_for(3, &slurm);
    });
}

/// Slurm shows the limit as the jobs' reason, although it holds in only one of their partitions.
#[test]
fn jobs_beyond_the_limit_of_one_partition_get_drones_in_another() {
    isolated(|| {
        let conf = "NodeSet=drones Feature=drone
                    PartitionName=own Nodes=own1
                    PartitionName=paid Nodes=drones PriorityTier=2";
        let slurm = accounting::cluster(&["CPUs=8 RealMemory=8000"], conf);
        sacctmgr("add qos fair set MaxJobsPerUser=1");
        wait_until("the controller knows it", || {
            sh("scontrol show assoc_mgr flags=qos").contains("fair")
        });
        sh("scontrol update PartitionName=own QOS=fair");
        let (project, manager) = start(&slurm);
        assert!(manager.stop().success());
        slurm.submit(3, "-c 2 -p paid,own");
        wait_until("two wait for the limit", || {
            sh("squeue -h -o %r").matches("QOSMaxJobs").count() == 2
        });
        let _manager = project.start();
        slurm.wait_until_all_run();
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 2);
    });
}

#[test]
fn an_outsider_to_the_drones_partition_gets_none_and_a_member_gets_one() {
    isolated(|| {
        add_users(&["ann", "bob"], &[("payers", "ann")]);
        let slurm = Slurm::with_own_nodes(
            &["CPUs=2 RealMemory=2000"],
            "NodeSet=drones Feature=drone
             PartitionName=own Nodes=own1
             PartitionName=paid Nodes=drones AllowGroups=payers",
        );
        open_reports_to_all();
        let (project, _manager) = start(&slurm);
        sbatch("root", "-c 2 -p own", "sleep 999");
        slurm.submit_idle(1, "-c 2 -p own,paid --array 1-20 --uid bob");
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 0);
        assert_eq!(column(&project.json(&["plan"])["waiting"], "code"), ["no_fit"]);
        slurm.submit(1, "-c 2 -p own,paid --uid ann");
        assert_drones_for(1, &slurm);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!(launches().len(), 1);
    });
}

#[test]
fn a_heterogeneous_job_gets_a_drone_for_each_component() {
    isolated(|| {
        let slurm = Slurm::start("");
        let (project, _manager) = start(&slurm);
        sh("sbatch -Q -D / -o /dev/null --wrap true -n 1 : -n 1");
        wait_until("both have run", || {
            sh("squeue -h -t all -o %T | xargs") == "COMPLETED COMPLETED"
        });
        assert_nothing_is_left_nor_started_again(&project, &slurm);
        assert_eq!(launches().len(), 2);
    });
}
