//! Jobs that start or end between the read of the nodes and that of the queue.

use dronekeeper_api::{Scope, Snapshot};
use serde_json::json;

use super::{Reader, sbatch};
use crate::lab::command_site::{RACK, project};
use crate::lab::slurm::Slurm;
use crate::lab::slurmrestd::{slurmrestd, tokens};
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{column, wait_until};

const NODE: &str = "CPUs=4 RealMemory=4000";

/// Lets a job start between two reads, of which the second has fresh nodes while the cache has a queue.
fn assert_a_started_job_does_not_wait(reader: &Reader, second_scope: Scope) {
    sh("scontrol update NodeName=own1 State=DRAIN Reason=later");
    sbatch("root", "-c 4", "sleep 999");
    let seen = |it: Snapshot| (it.jobs.len(), it.nodes[0].cores.unwrap().allocated);
    assert_eq!(seen(reader.read()), (1, 0));
    sh("scontrol update NodeName=own1 State=RESUME");
    wait_until("the job runs", || sh("squeue -h -o %T") == "RUNNING");
    assert_eq!(seen(reader.read_in(second_scope)), (0, 4));
}

#[test]
fn a_cached_queue_is_not_put_beside_newer_nodes() {
    isolated(|| {
        let _slurm = Slurm::with_own_nodes(&[NODE], "");
        // With a filter, the two scopes run `sinfo` differently, and so do not share its output.
        let reader = Reader::new(json!({"max_age": "1h", "options": ["--partition=main"]}));
        assert_a_started_job_does_not_wait(&reader, Scope::Everything);
    });
}

#[test]
fn nor_beside_nodes_from_slurmrestd() {
    isolated(|| {
        let _slurm = Slurm::with_own_nodes(&[NODE], &format!("PrivateData=jobs\n{}", tokens()));
        slurmrestd();
        // This token cannot see all jobs, so the queue comes from `squeue`.
        let token = ["scontrol", "token", "username=nobody"];
        let rest = json!({"url": "http://127.0.0.1:6820", "token_command": token});
        let reader = Reader::new(json!({"max_age": "1h", "rest": rest}));
        assert_a_started_job_does_not_wait(&reader, Scope::Configured);
    });
}

/// One job `stays` and one `ends` just after `sinfo` has seen the nodes full. A third waits for the second.
fn assert_the_room_of_an_ended_job_is_seen(nodes: &[&str], stays: &str, ends: &str) {
    let _slurm = Slurm::with_own_nodes(nodes, "");
    let ids = [stays, ends].map(|options| sbatch("root", options, "sleep 999"));
    wait_until("both run", || sh("squeue -h -o %T | xargs") == "RUNNING RUNNING");
    // With the partition down, unknown to the manager, the next job waits as on a slow scheduler.
    sh("scontrol update PartitionName=main State=DOWN");
    sbatch("root", "-c 2", "true");
    let project = project("", "{type: queue}", RACK);
    project.script("bin/scontrol", "/usr/bin/scontrol \"$@\" | sed s/State=DOWN/State=UP/");
    let squeue = "/usr/bin/squeue \"$@\" | sed s/PartitionDown/Priority/";
    project.script("bin/squeue", squeue);
    assert_eq!(column(&project.json(&["plan"])["waiting"], "code"), ["launching"]);

    let id = &ids[1];
    let end = format!(
        "scancel {id}; while [[ $(/usr/bin/squeue -h -t R,CG -j {id}) ]]; do sleep 0.1; done"
    );
    project.script("bin/squeue", &format!("if [[ $* == *--Format* ]]; then {end}; fi; {squeue}"));
    assert_eq!(column(&project.json(&["plan"])["waiting"], "code"), ["free_capacity"]);
}

#[test]
fn one_of_a_nodes_jobs_ends_between_the_reads() {
    isolated(|| assert_the_room_of_an_ended_job_is_seen(&[NODE], "-c 2", "-c 2"));
}

#[test]
fn one_ends_beside_a_job_that_spans_nodes() {
    isolated(|| {
        let nodes = [NODE, "CPUs=2 RealMemory=2000"];
        assert_the_room_of_an_ended_job_is_seen(&nodes, "-N 2 -c 2", "-c 2 -w own1");
    });
}

/// The queue's totals must not make a node look freer than it is while no job ends.
fn running_jobs_are_left_what_they_hold() {
    let node = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=32000";
    let _slurm = Slurm::with_own_nodes(&[node; 6], "");
    for options in [
        "-w own1 -c 3",
        "-w own2 -n 2 --hint nomultithread",
        "-w own2 -n 2 --ntasks-per-core 1",
        "-w own3 --exclusive",
        "-w own4 -n 6 --overcommit",
        "-w own[5-6] -N 2 -n 19",
    ] {
        sbatch("root", options, "sleep 999");
    }
    wait_until("all run", || sh("squeue -h -o %T | sort -u") == "RUNNING");
    let reader = Reader::by_commands();
    let usage = |it: Snapshot| {
        it.nodes.iter().map(|node| (node.cores, node.memory_mib)).collect::<Vec<_>>()
    };
    let without_demand = usage(reader.read());
    sbatch("root", "-N 6 --exclusive", "true");
    assert_eq!(usage(reader.read()), without_demand);
}

#[test]
fn no_node_looks_freer_than_it_is() {
    isolated(running_jobs_are_left_what_they_hold);
}

#[test]
fn nor_on_newer_slurm() {
    on_newer_slurm(running_jobs_are_left_what_they_hold);
}
