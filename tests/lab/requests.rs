//! What jobs ask for and what nodes offer, on real Slurm with real daemons.

use super::command_site::{config, launches, project};
use super::slurm::Slurm;
use super::slurmrestd::{REST, slurmrestd, tokens};
use super::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column, wait_until};

const QUEUE: &str = "{type: queue}";

/// Runs a test on both releases.
macro_rules! on_both {
    ($($test:ident),*) => {
        mod on_22_05 { $(#[test] fn $test() { crate::lab::isolated(super::$test); })* }
        mod on_24_11 { $(#[test] fn $test() { crate::lab::on_newer_slurm(super::$test); })* }
    };
}

on_both!(
    a_job_without_a_number_of_nodes_is_spread_over_drones,
    each_gpu_type_of_a_request_must_be_there,
    a_layout_and_other_resources_reach_slurm,
    what_own_nodes_really_have_left_is_read
);

fn cluster(own_nodes: &[&str], conf: &str) -> Slurm {
    let slurm = Slurm::with_own_nodes(own_nodes, &format!("{}{conf}", tokens()));
    slurmrestd();
    slurm
}

/// Has a manager make its placeholders, and stops it again.
fn offer(slurm: &Slurm, machine_types: &str) -> Project {
    let project = project("", QUEUE, machine_types);
    let manager = project.start();
    slurm.wait_for_cycles(4);
    wait_until("there are placeholders", || {
        slurm.records().iter().any(|it| it.contains("-placeholder-"))
    });
    assert!(manager.stop().success());
    project
}

/// What `plan` would launch, and why each job waits, in the order of their ids. The commands and
/// slurmrestd must agree on both.
fn plan(machine_types: &str) -> (Vec<String>, Vec<String>) {
    let [by_commands, by_rest] = ["", REST].map(|batch| {
        let project = Project::new(&config(batch, QUEUE, machine_types));
        project.script("site", "true");
        let plan = project.json(&["plan"]);
        let pairs = |list: &str, first, second| {
            let both = column(&plan[list], first).into_iter().zip(column(&plan[list], second));
            let mut pairs: Vec<String> = both.map(|(a, b)| format!("{a} {b}")).collect();
            pairs.sort();
            pairs
        };
        (pairs("launch", "count", "machine_type"), pairs("waiting", "first_job", "reason"))
    });
    assert_eq!(by_commands.0, by_rest.0);
    assert_eq!(by_commands.1.len(), by_rest.1.len());
    by_commands
}

#[track_caller]
fn assert_reasons(reasons: &[String], expected: &[&str]) {
    let agree = reasons.iter().zip(expected).all(|(reason, words)| reason.contains(words));
    assert!(agree && reasons.len() == expected.len(), "{reasons:#?}");
}

fn launched_types() -> Vec<String> {
    let mut types: Vec<_> =
        launches().iter().map(|it| it.split(' ').nth(1).unwrap().into()).collect();
    types.sort();
    types
}

/// Slurm's estimate for each of these jobs is one node, as the own node is large enough.
fn a_job_without_a_number_of_nodes_is_spread_over_drones() {
    const TYPES: &str = "cpu: {cores: 4, memory: 4000MiB, placeholders: 4}, \
                         gpu: {cores: 1, memory: 4000MiB, gpus: 4, price_per_hour: 1, placeholders: 3}";
    let slurm = cluster(&["CPUs=64 RealMemory=64000"], "");
    slurm.submit(1, "--exclusive");
    slurm.wait_until_all_run();
    let project = offer(&slurm, TYPES);
    slurm.submit_idle(1, "-N 1 -n 16");
    slurm.submit(1, "-n 16");
    let (launch, reasons) = plan(TYPES);
    assert_eq!(launch, ["4 cpu"]);
    assert_reasons(&reasons, &["too many cores", "launched now"]);

    sh("scancel 2");
    slurm.submit(1, "--gpus 12");
    assert_eq!(plan(TYPES).0, ["3 gpu", "4 cpu"]);
    let _manager = project.start();
    slurm.wait_until_all_run();
    assert_eq!(launched_types(), ["cpu", "cpu", "cpu", "cpu", "gpu", "gpu", "gpu"]);
}

fn each_gpu_type_of_a_request_must_be_there() {
    const OTHER: &str = "other: {cores: 2, memory: 2000MiB, gpus: 2, gpu_type: kc}, \
                         half: {cores: 2, memory: 2000MiB, gpus: 2, gpu_type: ka}";
    const BOTH: &str =
        "both: {cores: 4, memory: 4000MiB, gres: ['gpu:ka:2', 'gpu:kb:1'], price_per_hour: 9}";
    let slurm = cluster(&[], "");
    let project = offer(&slurm, &format!("{OTHER}, {BOTH}"));
    slurm.submit(1, "--gres gpu:ka:1,gpu:kb:1");
    let (launch, reasons) = plan(OTHER);
    assert_eq!(launch, [""; 0]);
    assert_reasons(&reasons, &["none has its GPUs"]);

    let manager = project.start();
    slurm.wait_until_all_run();
    assert!(manager.stop().success());
    assert_eq!(launched_types(), ["both"]);

    // The node has one GPU left, and it is of the type `ka`.
    sh("scontrol update PartitionName=main State=DOWN");
    slurm.submit_idle(1, "--gres gpu:kb:1");
    slurm.submit_idle(1, "--gres gpu:ka:1");
    hide_that_the_partition_is_down(&project);
    assert_eq!(codes(&project), ["2 launching", "3 free_capacity"]);
}

/// Jobs that fit then wait as they would on a slow scheduler.
fn hide_that_the_partition_is_down(project: &Project) {
    project.script("bin/scontrol", "/usr/bin/scontrol \"$@\" | sed s/State=DOWN/State=UP/");
    project.script("bin/squeue", "/usr/bin/squeue \"$@\" | sed s/PartitionDown/Priority/");
}

fn codes(project: &Project) -> Vec<String> {
    let waiting = &project.json(&["plan"])["waiting"];
    let both = column(waiting, "first_job").into_iter().zip(column(waiting, "code"));
    let mut codes: Vec<String> = both.map(|(id, code)| format!("{id} {code}")).collect();
    codes.sort();
    codes
}

fn a_layout_and_other_resources_reach_slurm() {
    const TYPES: &str = "flat: {cores: 8, memory: 8000MiB}, \
                         deep: {cores: 8, sockets: 2, threads_per_core: 2, memory: 8000MiB, \
                                gres: ['nic:2', 'scratch:100G'], tmp_disk: 1GiB, price_per_hour: 1}";
    let slurm = cluster(&[], "GresTypes=gpu,nic,scratch\nLicenses=solver:4");
    let project = offer(&slurm, TYPES);
    assert!(project.stdout(&["slurm", "conf"]).contains("nic,scratch"));
    slurm.submit(1, "--threads-per-core 2 -t 90 --time-min 10 -L solver:2");
    slurm.submit(3, "--gres nic:1,scratch:40G --tmp 500");
    let requests = column(&project.json(&["plan"])["waiting"], "request").join("\n");
    for words in
        ["2 threads per core", "for 10m", "licence solver:2", "nic:1, scratch:40G", "500MiB of"]
    {
        assert!(requests.contains(words), "no `{words}` in {requests}");
    }
    assert_eq!(plan(TYPES).0, ["2 deep"]);

    let _manager = project.start();
    slurm.wait_until_all_run();
    assert_eq!(launched_types(), ["deep", "deep"]);
    assert_eq!(sh("sinfo -h -N -o '%z %d %G' | sort -u"), "2:2:2 1024 nic:2,scratch:100G");
}

fn what_own_nodes_really_have_left_is_read() {
    const TYPES: &str = "any: {cores: 16, threads_per_core: 2, memory: 64GiB, gres: ['nic:8']}";
    let slurm = cluster(
        &["Sockets=1 CoresPerSocket=5 ThreadsPerCore=2 CoreSpecCount=1 RealMemory=9000 \
           MemSpecLimit=1000 Gres=nic:2"],
        "GresTypes=gpu,nic",
    );
    slurm.submit(1, "--gres nic:1 --mem 1000");
    slurm.wait_until_all_run();
    let project = offer(&slurm, TYPES);
    sh("scontrol update PartitionName=main State=DOWN");
    hide_that_the_partition_is_down(&project);

    // Three cores are left, 7000 MiB, and one `nic`.
    for (options, code) in [
        ("-c 6 --mem 7000 --gres nic:1", "free_capacity"),
        ("-c 3 --mem 1 --hint nomultithread", "free_capacity"),
        ("-c 7 --mem 1", "launching"),
        ("-c 4 --mem 1 --hint nomultithread", "launching"),
        ("--mem 7001", "launching"),
        ("--mem-per-cpu 3501", "launching"),
        ("--gres nic:2", "launching"),
        ("--exclusive=user", "launching"),
    ] {
        slurm.submit_idle(1, options);
        assert_reasons(&codes(&project), &[code]);
        sh("scancel --state PENDING");
    }
}

const STUCK_ON_24_11: [&str; 2] = ["-n 4 -c 2 --overcommit", "-n 6 -C 'own*2'"];
const TWO_NODES: [&str; 2] = ["CPUs=8 RealMemory=16000 Features=own"; 2];

#[test]
fn a_request_that_slurm_never_starts_gets_no_drone() {
    on_newer_slurm(|| {
        let slurm = cluster(&TWO_NODES, "");
        for options in STUCK_ON_24_11 {
            slurm.submit_idle(1, options);
            wait_until("the scheduler has failed on idle nodes", || {
                sh("squeue -h -o %r") == "Resources"
            });
            let (launch, reasons) = plan("any: {cores: 8, memory: 16000MiB, features: [own]}");
            assert_eq!((launch.len(), slurm.lines("started")), (0, 0));
            assert_reasons(&reasons, &["Slurm 24.11 hardly ever starts"]);
            sh("scancel --state PENDING");
        }
    });
}

#[test]
fn an_older_slurm_starts_those_requests() {
    isolated(|| {
        let slurm = cluster(&TWO_NODES, "");
        STUCK_ON_24_11.iter().for_each(|options| slurm.submit(1, options));
        slurm.wait_until_all_run();
    });
}

#[test]
fn an_exclusive_job_cannot_overcommit_on_a_newer_slurm() {
    on_newer_slurm(|| {
        let slurm = cluster(&TWO_NODES, "");
        sh("scontrol update NodeName=own[1-2] State=DRAIN Reason=later");
        slurm.submit(1, "-N 1-4 -n 8 -c 2 --overcommit --exclusive");
        slurm.submit_idle(1, "-n 5 -c 2 --overcommit --exclusive");
        let (launch, reasons) = plan("any: {cores: 8, memory: 16000MiB}");
        assert_eq!(launch, ["2 any"]);
        assert_reasons(&reasons, &["to be launched", "too many cores"]);

        sh("scontrol update NodeName=own[1-2] State=UNDRAIN");
        slurm.wait_until_all_run();
        assert_eq!(sh("squeue -h -t RUNNING -o '%i %N'"), "1 own[1-2]");
    });
}
