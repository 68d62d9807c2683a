//! The `slinky` site.

use serde_json::json;

use super::server::{PODS, get, must};
use super::{KUBECONFIG, Operator, pod_names, start};
use crate::lab::slurm::{JOBS, Slurm};
use crate::lab::{isolated, sh};
use crate::support::{Project, column, wait_until};

/// As Slinky writes them.
const CONF: &str = "NodeSet=debug Feature=debug\nPartitionName=debug Nodes=debug\nNodeSet=hpc Feature=hpc\nPartitionName=hpc Nodes=hpc";

fn lab(version: &'static str, hpc_replicas: u32) -> (Slurm, Operator, Project) {
    let (slurm, (), operator) = (Slurm::start(CONF), start(), Operator::start(version));
    for (name, replicas) in [("debug", 0), ("hpc", hpc_replicas)] {
        operator.add(
            name,
            replicas,
            &format!("exec slurmd -D -Z -N $0 --conf 'CPUs=2 RealMemory=2000 Features={name}'"),
        );
    }
    let kind = |name| {
        format!(
            "{name}: {{nodeset: slurm-worker-{name}, cores: 2, memory: 2000MiB, placeholders: 1, features: [{name}], partitions: [{name}]}}"
        )
    };
    let site = format!(
        "type: slinky\n    kubeconfig: {KUBECONFIG}\n    machine_types: {{{}, {}}}",
        kind("debug"),
        kind("hpc")
    );
    (slurm, operator, super::project("", &site))
}

fn replicas(operator: &Operator, name: &str) -> u64 {
    get(&operator.path(name))["spec"]["replicas"].as_u64().unwrap()
}

fn uid(pod: &str) -> String {
    get(&format!("{PODS}/slurm-worker-{pod}"))["metadata"]["uid"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn alarms(project: &Project) -> String {
    column(&project.json(&["status"])["alarms"], "message").concat()
}

#[test]
fn jobs_scale_each_nodeset_from_zero_and_back_twice_and_across_a_kill() {
    isolated(|| {
        let (slurm, operator, project) = lab("v1beta1", 0);
        project.stdout(&["check", "--connect"]);
        let mut manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 2);
        for _round in 0..2 {
            slurm.submit(1, "-p debug");
            slurm.submit(3, "-p hpc -c 2");
            wait_until("it has begun", || replicas(&operator, "hpc") > 0);
            drop(manager);
            manager = project.start();
            slurm.wait_until_all_run();
            assert_eq!([replicas(&operator, "debug"), replicas(&operator, "hpc")], [1, 3]);
            slurm.release_jobs();
            slurm.assert_no_job_was_killed();
            wait_until("no drone is left", || project.drones().is_empty());
            assert_eq!(
                (pod_names(), slurm.drone_records(), replicas(&operator, "hpc")),
                (vec![], vec![], 0)
            );
            sh(&format!("rm {JOBS}/release"));
        }
        assert!(!project.read("log").contains("adopted"));
    });
}

#[test]
fn with_the_highest_pod_busy_and_another_booting_only_the_drained_one_goes() {
    isolated(|| {
        let (slurm, operator, project) = lab("v1beta1", 0);
        sh("touch hold-slurm-worker-hpc-1");
        must("PATCH", &operator.path("hpc"), json!({"spec": {"replicas": 3}}));
        wait_until("two have joined", || slurm.records().len() == 2);
        slurm.submit(1, "-p hpc -c 2 -w hpc-2");
        slurm.wait_until_all_run();
        let uids = ["hpc-0", "hpc-1", "hpc-2"].map(uid);

        let _manager = project.start();
        wait_until("the idle one is to go", || project.count("terminating") == 1);
        slurm.wait_for_cycles(15);
        assert_eq!(
            (["hpc-0", "hpc-1", "hpc-2"].map(uid), replicas(&operator, "hpc")),
            (uids.clone(), 3)
        );

        // Once it is ready it is in the way no more, and gets a job so that it stays.
        slurm.submit(1, "-p hpc -c 2");
        sh("rm hold-slurm-worker-hpc-1");
        wait_until("the idle one is gone", || project.drones().len() == 2);
        slurm.wait_until_all_run();
        assert_eq!(
            ([uid("hpc-1"), uid("hpc-2")], replicas(&operator, "hpc")),
            ([uids[1].clone(), uids[2].clone()], 2)
        );
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}

#[test]
fn a_count_that_the_operator_does_not_act_on_is_put_back() {
    isolated(|| {
        let (slurm, operator, project) = lab("v1beta1", 2);
        wait_until("both have joined", || slurm.records().len() == 2);
        slurm.submit(1, "-p hpc -c 2 -w hpc-1");
        slurm.wait_until_all_run();
        sh("touch operator-off");
        let _manager = project.start();
        wait_until("the count is lowered", || replicas(&operator, "hpc") == 1);

        // Now the busy pod would be the first to go.
        let set_ready = |is| {
            must(
                "PATCH",
                &format!("{PODS}/slurm-worker-hpc-1/status"),
                json!({"status": {"conditions": [{"type": "Ready", "status": is}]}}),
            )
        };
        set_ready("False");
        wait_until("the count is back", || replicas(&operator, "hpc") == 2);
        sh("rm operator-off");
        slurm.wait_for_cycles(10);
        assert_eq!(pod_names().len(), 2);
        set_ready("True");
        wait_until("the idle one is gone", || pod_names() == ["slurm-worker-hpc-1"]);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert!(!project.has_alarm("site"));
    });
}

#[test]
fn on_the_old_api_a_replacement_is_adopted_and_a_second_writer_is_named() {
    isolated(|| {
        let (slurm, operator, project) = lab("v1alpha1", 1);
        project.write(
            "dronekeeper.yaml",
            project.read("dronekeeper.yaml").replace("idle_timeout: 1s", "idle_timeout: 1h"),
        );
        let _manager = project.start();
        wait_until("the first is adopted", || project.count("available") == 1);
        let first = uid("hpc-0");
        // At once, as an idle pod that is seen to be leaving would be drained, and not replaced.
        sh("touch operator-off");
        must("DELETE", &format!("{PODS}/slurm-worker-hpc-0"), json!({"gracePeriodSeconds": 0}));
        wait_until("it is known to be gone", || project.read("log").contains("the pod is gone"));
        sh("rm operator-off");
        wait_until("its replacement serves", || {
            let drones = project.json(&["status"])["drones"].take();
            uid("hpc-0") != first
                && column(&drones, "remote_id") == [uid("hpc-0")]
                && drones[0]["state"] == "available"
        });
        // Until then Slurm may show the first pod's node, and a job would get a pod of its own.
        wait_until("its own slurmd has registered", || {
            crate::lab::log("slurm-worker-hpc-0").matches("slurmd started on").count() == 2
                && sh("sinfo -h -p hpc -n hpc-0 -o %T") == "idle"
        });
        slurm.submit(1, "-p hpc");
        slurm.wait_until_all_run();

        must(
            "PATCH",
            &format!("{}?fieldManager=helm", operator.path("hpc")),
            json!({"spec": {"replicas": 2}}),
        );
        wait_until("it is reported", || {
            alarms(&project)
                .contains("helm has changed the replicas of slurm-worker-hpc from 1 to 2")
        });
        wait_until("that pod is adopted too", || project.count("available") == 2);

        must("PATCH", &operator.path("debug"), json!({"spec": {"scalingMode": "DaemonSet"}}));
        wait_until("that is refused", || alarms(&project).contains("scalingMode DaemonSet"));
    });
}

#[test]
fn pods_that_find_no_room_are_withdrawn_and_the_busy_ones_stay() {
    isolated(|| {
        let (slurm, operator, project) = lab("v1beta1", 0);
        project.write(
            "dronekeeper.yaml",
            project
                .read("dronekeeper.yaml")
                .replace("type: slinky", "type: slinky\n    start_within: 8s"),
        );
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 2);
        // The cluster has room for four.
        slurm.submit(6, "-p hpc -c 2");
        wait_until("two are withdrawn", || {
            project.read("log").contains("ended: withdrawn") && replicas(&operator, "hpc") == 4
        });
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty() && pod_names().is_empty());
    });
}
