//! What we write for slurm.conf and read of it, against the real thing.

use dronekeeper_api::{Name, hostlist};
use proptest::collection::vec;
use proptest::prelude::*;

use super::command_site::project;
use super::slurm::Slurm;
use super::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column};

/// The checks that did not end in a plain `ok`, but for the warning that every pool gets on 22.05.8.
pub(super) fn findings(project: &Project) -> Vec<String> {
    let mut findings = all_findings(project);
    findings.retain(|it| !it.starts_with("warning: SchedulerType"));
    findings
}

pub(super) fn all_findings(project: &Project) -> Vec<String> {
    let output = project.run(&["check", "--connect", "--json"]);
    let checks =
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["checks"].take();
    assert_eq!(output.status.success(), !column(&checks, "ok").contains(&"false".to_owned()));
    let describe = |check: &serde_json::Value| {
        let verdict = if check["ok"] == false { "failed" } else { "warning" };
        format!(
            "{verdict}: {} {}",
            check["what"].as_str().unwrap(),
            check["detail"].as_str().unwrap()
        )
    };
    let checks = checks.as_array().unwrap().iter();
    checks.filter(|check| check["ok"] == false || check["warning"] == true).map(describe).collect()
}

const KINDS: &str = "cpu: {cores: 2, memory: 2GiB, features: [drone, plain], partitions: cheap}, \
                     gpu: {cores: 4, memory: 4GiB, gpus: 1, features: [drone, cuda], partitions: dear, quota: {gpus: 3}}";

#[test]
fn the_printed_lines_are_all_that_dynamic_nodes_need() {
    isolated(|| {
        let project = project("", "{type: queue, max_cores: 400}", KINDS);
        let slurm = Slurm::start(&project.stdout(&["slurm", "conf"]));
        assert_eq!(findings(&project), [""; 0]);
        let _manager = project.start();
        slurm.wait_for_cycles(3);
        slurm.submit(1, "-p dear");
        slurm.wait_until_all_run();
        assert_eq!(sh("sinfo -h -N -o %R | sort | xargs"), "dear main");
    });
}

fn lines_for_power_saving() {
    let project =
        project("", "{type: power_save}", &KINDS.replace("partitions: cheap", "nodes: 'c[08-11]'"));
    let lines = project.stdout(&["slurm", "conf"]);
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_dronekeeper")).parent().unwrap();
    assert!(lines.contains(&format!(
        "ResumeProgram={}/dronekeeper-resume # first: ln -s",
        folder.display()
    )));
    sh("for name in resume suspend resume-fail; do ln -s /bin/true dronekeeper-$name; done");
    let _slurm = Slurm::start(&lines.replace(folder.to_str().unwrap(), "/run/lab"));
    assert_eq!(findings(&project), [""; 0]);
    let nodes = || sh("sinfo -h -p cloud,dear -O NodeList:=,CPUs:=,Memory:=,Gres: | xargs");
    assert_eq!(nodes(), "c[08-11]=2=2048=(null) spare-gpu-[1-3]=4=4096=gpu:1");

    // And back again.
    project.write("dronekeeper.yaml", project.stdout(&["init", "--from", "/run/lab/slurm.conf"]));
    for program in ["launch-node", "list-nodes", "terminate-node"] {
        project.script(program, "");
    }
    let types = project.json(&["check"])["sites"]["machines"]["machine_types"].take();
    assert_eq!(
        (&types["c"]["nodes"][0], &types["spare-gpu"]["gpus"]),
        (&"c[08-11]".into(), &1.into())
    );
}

#[test]
fn the_printed_lines_are_all_that_power_saving_needs() {
    isolated(lines_for_power_saving);
}

#[test]
fn the_same_lines_suit_a_newer_slurm() {
    on_newer_slurm(lines_for_power_saving);
}

#[test]
fn check_names_each_mismatch() {
    isolated(|| {
        let _slurm = Slurm::start(
            "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nPrivateData=cloud
             NodeName=c[1-4] State=CLOUD CPUs=4\nPartitionName=dear Nodes=c4 ResumeTimeout=900 SuspendTime=60",
        );
        assert_eq!(
            findings(&project("", "{type: queue, max_cores: 400}", KINDS)),
            [
                "failed: MaxNodeCount is 100, and must be at least 206 (own nodes: 4, drones: 200, placeholders: 2)",
                "failed: partitions spare/cpu names cheap, which the cluster does not have",
                "failed: partitions no drone of spare/gpu can join dear, whose Nodes take in none of its features; \
                 `dronekeeper slurm conf` prints the lines",
                "failed: partitions main holds own nodes, and takes in drones of spare/cpu, which does not name it, \
                 so one job may span both; `dronekeeper slurm conf` prints the lines",
            ]
        );
        assert_eq!(
            findings(&project("", "{type: queue, max_cores: 100}", KINDS))[0],
            "warning: MaxNodeCount is 100; below 107 (own nodes: 4, drones: 50, placeholders: 53), \
             an empty pool may reject wide jobs"
        );
        let kinds = KINDS.replace("partitions: cheap", "nodes: 'c[2,4,9]'");
        let mut found = findings(&project("", "{type: power_save}", &kinds));
        found.retain(|finding| !finding.contains("Program"));
        assert_eq!(
            found,
            [
                "failed: claims c4: claimed by more than one machine type",
                "failed: claims c[1,3]: cloud nodes that are claimed by no machine type",
                "failed: nodes spare/cpu claims c9, which the cluster does not have",
                "warning: nodes c[2,4]: declared with more CPUs, memory or GPUs than spare/cpu has",
                "failed: SuspendTime is not set for c2, so their machines would run for ever",
                "failed: ResumeTimeout is 1m, below the boot_time of spare/cpu, 2m",
            ]
        );
    });
}

fn bracket() -> impl Strategy<Value = String> {
    let range = (0..120_u32, 0..3_u32, 0..4_usize).prop_map(|(first, more, width)| match more {
        0 => format!("{first:0width$}"),
        _ => format!("{first:0width$}-{}", first + more),
    });
    vec(range, 1..3).prop_map(|ranges| format!("[{}]", ranges.join(",")))
}

#[test]
fn host_lists_expand_and_compress_as_slurms_do() {
    isolated(|| {
        let _slurm = Slurm::start("");
        let part =
            ("[a-c][a-z0-9.-]?[a-z-]?", bracket()).prop_map(|(stem, bracket)| stem + &bracket);
        let pattern =
            prop_oneof![vec(part, 1..5).prop_map(|parts| parts.concat()), "[a-c]-?[0-9]{0,3}"];
        proptest!(|(patterns in vec(pattern, 1..4), names in vec("[ab]0?(|[089]|1[01]|99|100)", 1..9))| {
            let list = patterns.join(",");
            let expanded = hostlist::expand(&list).unwrap();
            prop_assert_eq!(expanded.join("\n"), sh(&format!("scontrol show hostnames '{list}'")));
            let names: Vec<Name> = names.iter().map(Name::new).collect();
            prop_assert_eq!(hostlist::compress(&names), sh(&format!("scontrol show hostlist {}", names.join(","))));
        });
    });
}
