//! Queue demand on real Slurm.

use std::collections::BTreeMap;

use super::command_site::{assert_nothing_is_left_nor_started_again, config, launches, project};
use super::slurm::Slurm;
use super::{isolated, sh};
use crate::support::{column, wait_until};

const QUEUE: &str = "{type: queue, idle_timeout: 2s}";
const SMALL: &str = "small: {cores: 2, memory: 2000MiB, features: [plain], price_per_hour: 0.1}";
const OTHERS: &str = "large: {cores: 2, memory: 16000MiB, price_per_hour: 0.4, placeholders: 1}, \
                      gpu: {cores: 2, memory: 4000MiB, gpus: 2, price_per_hour: 1, placeholders: 1}";

fn launched_by_type() -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for launch in launches() {
        *counts.entry(launch.split(' ').nth(1).unwrap().to_owned()).or_default() += 1;
    }
    format!("{counts:?}")
}

#[test]
fn a_mix_of_jobs_gets_just_the_right_drones_from_zero_and_back() {
    isolated(|| {
        let slurm = Slurm::start("PartitionName=off Nodes=ALL State=DOWN");
        // Slurm accepts a job of three such nodes only if it knows of three.
        let small = SMALL.replace("cores", "placeholders: 3, cores");
        let project = project("", QUEUE, &format!("{small}, {OTHERS}"));
        let manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 5);
        assert!(manager.stop().success());

        slurm.submit(1, "-c 2 --mem 12000");
        slurm.submit(1, "-c 2 --gres gpu:2");
        slurm.submit(4, "-C plain");
        slurm.submit(1, "-C plain -N 3 --exclusive");
        slurm.submit(1, "-C plain -c 2 --array 1-5%2");
        slurm.expect_more(4);
        for impossible_or_not_due in
            ["--hold", "-c 64", "-p off", "--begin now+1hour", "--dependency afternotok:1"]
        {
            slurm.submit_idle(1, impossible_or_not_due);
        }

        let plan = project.json(&["plan"]);
        assert_eq!(column(&plan["launch"], "machine_type"), ["gpu", "large", "small"], "{plan}");
        assert_eq!(column(&plan["launch"], "count"), ["1", "1", "7"], "{plan}");
        assert_eq!(plan["cost_per_hour"]["added"], 2.1);
        let reasons = column(&plan["waiting"], "reason").join("\n");
        for reason in
            ["held", "too many cores", "partition is down", "not yet due", "dependency", "throttle"]
        {
            assert!(reasons.contains(reason), "{reason} is not in:\n{reasons}");
        }
        assert_eq!((launches().len(), project.drones().len()), (0, 0), "plan changes nothing");

        let _manager = project.start();
        wait_until("all run that may", || slurm.lines("started") == 9);
        assert_eq!(sh("sinfo -h -N -o %w | sort -u"), "1000208\n1000270\n1000311");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_nothing_is_left_nor_started_again(&project, &slurm);
        assert_eq!(launched_by_type(), r#"{"gpu": 1, "large": 1, "small": 7}"#);
    });
}

#[test]
fn placeholders_follow_the_configuration_and_leave_other_records_alone() {
    isolated(|| {
        let slurm = Slurm::start("");
        sh("scontrol create NodeName=theirs-placeholder-a NodeAddr=127.0.0.1 CPUs=1 State=FUTURE");
        let small = SMALL.replace("cores", "placeholders: 1, cores");
        let project = project("", QUEUE, &format!("{small}, {OTHERS}"));
        let manager = project.start();
        wait_until("there is a placeholder for each type", || slurm.records().len() == 4);
        assert!(manager.stop().success());

        project.write("dronekeeper.yaml", config("", QUEUE, &small.replace("2000MiB", "3000MiB")));
        let _manager = project.start();
        wait_until("only the changed type has one", || slurm.records().len() == 2);
        assert!(slurm.records().contains(&"theirs-placeholder-a".to_owned()));
        sh(
            "sbatch --hold -o /dev/null --mem 3000 --wrap true && ! sbatch -o /dev/null --gres gpu:1 --wrap true",
        );
    });
}

#[test]
fn a_job_that_will_not_start_on_its_drone_is_backed_off() {
    isolated(|| {
        // The configuration says that drones serve every partition, but this one takes none.
        let slurm = Slurm::start(
            "NodeName=own NodeAddr=127.0.9.1 CPUs=2 RealMemory=2000 State=DOWN\nPartitionName=own Nodes=own",
        );
        let project = project("", QUEUE, SMALL);
        let _manager = project.start();
        wait_until("a placeholder is there", || slurm.records().concat().contains("placeholder"));
        slurm.submit_idle(4, "-c 2 -p own");
        wait_until("the shape is backed off", || project.has_alarm("backed_off"));
        wait_until("its drone is gone", || project.drones().is_empty());
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 1);
        assert_eq!(column(&project.json(&["plan"])["waiting"], "code"), ["backed_off"]);
    });
}

#[test]
fn the_clusters_own_free_nodes_are_filled_first() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("", QUEUE, SMALL);
        sh("scontrol create NodeName=own NodeAddr=127.0.9.1 CPUs=2 RealMemory=2000 State=FUTURE");
        super::serve(
            "own",
            std::process::Command::new("unshare").args([
                "-u",
                "sh",
                "-c",
                "hostname 127.0.9.1; exec slurmd -D -Z -N own",
            ]),
        );
        wait_until("it is up", || sh("sinfo -h -o %T") == "idle");
        // With the partition down, unknown to the manager, the jobs wait as on a slow scheduler.
        sh("scontrol update PartitionName=main State=DOWN");
        project.script("bin/scontrol", "/usr/bin/scontrol \"$@\" | sed s/State=DOWN/State=UP/");
        project.script("bin/squeue", "/usr/bin/squeue \"$@\" | sed s/PartitionDown/Priority/");
        slurm.submit_idle(3, "");
        let waiting = project.json(&["plan"])["waiting"].clone();
        assert_eq!(column(&waiting, "code"), ["free_capacity", "launching"]);
        assert_eq!(column(&waiting, "count"), ["2", "1"]);
    });
}

/// Plans with a node that `sinfo` saw full and whose job `squeue` then lacks. Returns why jobs wait.
fn plan_as_a_job_ends(slurm_conf: &str) -> Vec<String> {
    let slurm = Slurm::start(slurm_conf);
    let project = project("", QUEUE, SMALL);
    let manager = project.start();
    slurm.submit(1, "-c 2 --array 1-3%1");
    slurm.wait_until_all_run();
    assert!(manager.stop().success());

    project.script("bin/squeue", "/usr/bin/squeue \"$@\" | sed /RUNNING/d");
    assert_eq!(column(&project.json(&["nodes"])["nodes"], "busy"), ["true"]);
    let mut codes = column(&project.json(&["plan"])["waiting"], "code");
    codes.sort();
    codes
}

#[test]
fn a_task_that_ends_between_the_two_reads_leaves_its_room_to_the_next() {
    isolated(|| assert_eq!(plan_as_a_job_ends(""), ["blocked", "free_capacity"]));
}

#[test]
fn so_it_does_where_jobs_are_private_and_the_manager_is_known_to_see_them_all() {
    isolated(|| assert_eq!(plan_as_a_job_ends("PrivateData=jobs"), ["blocked", "free_capacity"]));
}
