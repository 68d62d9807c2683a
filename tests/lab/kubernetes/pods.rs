//! The `kubernetes` site.

use serde_json::json;

use super::server::{PODS, get, items, must};
use super::{KUBECONFIG, pod_names, start};
use crate::lab::notices::{QUICK_REQUEUE, job};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, sh};
use crate::support::{Project, column, wait_until};

fn project(machine_keys: &str) -> Project {
    super::project(
        "",
        &format!(
            "type: kubernetes
    host: https://127.0.0.1:6443
    token_file: /run/lab/token
    ca_file: /run/lab/certs/apiserver.crt
    namespace: slurm
    image: slurmd
    args: [slurmd, -D, -Z, -N, $(DRONE_NODE_NAME), --conf, $(DRONE_SLURMD_CONF)]
    machine_types:
      pod: {{<<: {{cores: 2}}, memory: 2000MiB, boot_time: 1s, {machine_keys}}}"
        ),
    )
}

fn refusal(project: &Project) -> String {
    column(&project.json(&["status"])["sites"], "last_refusal").concat()
}

#[test]
fn jobs_scale_pods_from_zero_and_back() {
    isolated(|| {
        let (slurm, ()) = (Slurm::start(""), start());
        let project = project("");
        project.stdout(&["check", "--connect"]);
        let _manager = project.start();
        slurm.wait_for_cycles(3);
        assert_eq!(pod_names().len(), 0);
        slurm.submit(6, "");
        slurm.wait_until_all_run();
        assert_eq!(pod_names().len(), 3);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!((pod_names(), slurm.drone_records()), (vec![], vec![]));
        assert!(!project.read("log").contains("WARN"));
    });
}

#[test]
fn an_evicted_pod_is_a_lost_machine_and_its_job_is_requeued_at_once() {
    isolated(|| {
        let (slurm, ()) = (Slurm::start(""), start());
        let project = project("");
        let _manager = project.start();
        slurm.wait_for_cycles(3);
        for (job, by_kubelet) in [(1, false), (2, true)] {
            slurm.submit(1, "");
            slurm.wait_until_all_run();
            let node = sh(&format!("squeue -h -j {job} -o %N"));
            if by_kubelet {
                must(
                    "PATCH",
                    &format!("{PODS}/{node}/status"),
                    json!({"status": {"phase": "Failed", "reason": "Evicted", "message": "low on memory"}}),
                );
            } else {
                must(
                    "POST",
                    &format!("{PODS}/{node}/eviction"),
                    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": node}}),
                );
            }
            wait_until("it is gone", || {
                !slurm.records().contains(&node) && !pod_names().contains(&node)
            });
            assert_eq!(
                sh(&format!("squeue -h -j {job} -O State:,RestartCnt:; scancel {job}")),
                "PENDING1"
            );
        }
        assert!(project.read("log").contains("Evicted: low on memory"));
    });
}

#[test]
fn a_pod_that_is_being_evicted_is_drained_and_replaced_within_its_grace_period() {
    isolated(|| {
        let (slurm, ()) = (Slurm::start(QUICK_REQUEUE), start());
        let project = project("");
        let _manager = project.start();
        slurm.wait_for_cycles(3);
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        let node = sh("touch use-grace; squeue -h -o %N");
        let options = json!({"gracePeriodSeconds": 40});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": node}, "deleteOptions": options});
        must("POST", &format!("{PODS}/{node}/eviction"), eviction);
        wait_until("it drains, and another serves", || {
            project.count("draining") == 1 && project.count("available") == 1
        });
        assert_eq!(job(1), format!("RUNNING 0 {node}"));
        wait_until("the job runs again", || job(1).starts_with("RUNNING 1"));
        assert_eq!(project.json(&["history"])["total"]["interruptions"], 1);
    });
}

#[test]
fn no_room_a_quota_and_a_missing_image_are_each_told_for_what_they_are() {
    isolated(|| {
        let (slurm, ()) = (Slurm::start(""), start());
        let too_large = project("cores: 64, start_within: 2s");
        let manager = too_large.start();
        slurm.wait_for_cycles(3);
        slurm.submit_idle(1, "");
        wait_until("it is withdrawn", || {
            too_large.read("log").contains("ended: withdrawn from the site's queue")
        });
        assert!(refusal(&too_large).contains("Insufficient cpu"), "{}", refusal(&too_large));
        sh("scancel --me");
        wait_until("nothing is left", || too_large.drones().is_empty() && pod_names().is_empty());
        drop(manager);

        let broken = project("image: missing");
        let manager = broken.start();
        slurm.submit_idle(1, "");
        wait_until("the breaker is open", || {
            let alarms = column(&broken.json(&["status"])["alarms"], "message").concat();
            alarms.contains("keeps failing") && alarms.contains("ImagePullBackOff: no such image")
        });
        drop(manager);

        let quotas = "/api/v1/namespaces/slurm/resourcequotas";
        must("POST", quotas, json!({"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}}));
        wait_until("the quota counts", || {
            get(&format!("{quotas}/few"))["status"]["used"]["pods"].is_string()
        });
        let limited = project("");
        let _manager = limited.start();
        wait_until("it is over quota", || {
            refusal(&limited).starts_with("over quota")
                && refusal(&limited).contains("exceeded quota: few")
        });
    });
}

#[test]
fn the_template_reaches_the_pod_and_a_lost_registry_finds_pods_beyond_the_first_page() {
    isolated(|| {
        let (_slurm, ()) = (Slurm::start(""), start());
        must(
            "POST",
            "/apis/scheduling.k8s.io/v1/priorityclasses",
            json!({"metadata": {"name": "scavenger"}, "value": -10}),
        );
        let template = "{metadata: {labels: {team: '7'}}, spec: {priorityClassName: scavenger, terminationGracePeriodSeconds: 7, \
                        schedulerName: none, tolerations: [{key: batch, operator: Exists}], volumes: [{name: v, emptyDir: {}}], \
                        containers: [{name: helper, image: h}, {name: slurmd, readinessProbe: {tcpSocket: {port: 6818}}}]}}";
        let project = project(&format!("cores: 1, gpus: 1, pod_template: {template}"));
        let config = project
            .read("dronekeeper.yaml")
            .replace("idle_timeout: 1s", "min_cores: 520")
            .replace("300ms", "3s");
        project.write("dronekeeper.yaml", &config);
        let manager = project.start();
        wait_until("all are made", || project.count("booting") == 520);
        let pod = items(&format!("{PODS}?limit=1")).remove(0);
        let (spec, main) = (&pod["spec"], &pod["spec"]["containers"][1]);
        assert_eq!(
            main["resources"]["requests"],
            json!({"cpu": "1", "memory": "2000Mi", "nvidia.com/gpu": "1"})
        );
        assert_eq!(main["env"][3], json!({"name": "DRONE_ID", "value": pod["metadata"]["name"]}));
        assert_eq!(
            [
                &spec["priority"],
                &spec["terminationGracePeriodSeconds"],
                &main["readinessProbe"]["tcpSocket"]["port"]
            ],
            [-10, 7, 6818]
        );
        assert_eq!(
            [
                &spec["tolerations"][0]["key"],
                &spec["volumes"][0]["name"],
                &pod["metadata"]["labels"]["team"]
            ],
            ["batch", "v", "7"]
        );

        drop(manager);
        sh(&format!("rm {}*", project.path("drones.db").display()));
        let _manager = project.start();
        wait_until("all are adopted", || project.count("booting") == 520);
        assert!(
            column(&project.json(&["status"])["drones"], "reason")
                .iter()
                .all(|why| why.starts_with("adopted"))
        );
    });
}

#[test]
fn tls_is_verified_and_missing_rights_are_named() {
    isolated(|| {
        let (_slurm, ()) = (Slurm::start(""), start());
        sh(
            r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout /dev/null -out other.pem 2>/dev/null
              sed 's/"certificate-authority":"[^"]*"/"insecure-skip-tls-verify":true/' dronekeeper.conf >insecure.conf"#,
        );
        let project = project("");
        let config = project.read("dronekeeper.yaml");
        let by_file = |file: &str| {
            let lines = config.lines().filter(|line| {
                !["host:", "token_file:", "ca_file:"].iter().any(|key| line.contains(key))
            });
            format!("{}\n    kubeconfig: {file}", lines.collect::<Vec<_>>().join("\n"))
        };
        let cases = [
            (config.replace("certs/apiserver.crt", "other.pem"), "certificate"),
            (by_file("/run/lab/insecure.conf"), "turns TLS or its verification off"),
            (
                by_file(KUBECONFIG).replace("namespace: slurm", "namespace: default"),
                "cannot list resource",
            ),
        ];
        for (config, cause) in cases {
            project.write("dronekeeper.yaml", config);
            let output = project.run(&["check", "--connect"]);
            let said = crate::support::text(&output.stdout);
            assert!(
                !output.status.success() && said.contains(cause) && !said.contains("eyJ"),
                "{said}"
            );
        }
    });
}
