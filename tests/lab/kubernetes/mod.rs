//! The Kubernetes adapters, on a real control plane and real Slurm.

mod deployments;
mod kubelet;
mod operator;
mod pods;
mod server;
mod slinky;
mod slinky_removal;

pub(super) use self::operator::Operator;
pub(super) use self::server::must;
use self::server::{PODS, items, kubectl};
use super::isolated;
use crate::support::{Project, repository, wait_until};

pub(super) const KUBECONFIG: &str = "/run/lab/dronekeeper.conf";

pub(super) fn start() {
    server::start_control_plane();
    kubelet::start();
}

fn project(batch: &str, site: &str) -> Project {
    Project::new(&format!(
        "name: test
interval: 300ms
timeouts: {{command: 10s}}
batch_system: {{type: slurm, {batch}}}
demand: {{type: queue, idle_timeout: 1s}}
sites:
  K8s:
    {}",
        site.trim()
    ))
}

fn pod_names() -> Vec<String> {
    items(PODS).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_manifests_pass_a_server_side_dry_run_in_a_restricted_namespace() {
    isolated(|| {
        start();
        server::define("monitoring.coreos.com", "v1", "PodMonitor", serde_json::json!({}));
        kubectl("label namespace slurm pod-security.kubernetes.io/warn=restricted");
        let folder = repository("site-configs/kubernetes");
        let applied = kubectl(&format!(
            "apply --dry-run=server --validate=strict --warnings-as-errors -k {}",
            folder.display()
        ));
        assert_eq!(applied.matches("(server dry run)").count(), 11, "{applied}");
    });
}

#[test]
fn commands_run_in_the_controllers_pod_and_in_no_other() {
    isolated(|| {
        let slurm = super::slurm::Slurm::start("NodeName=own[1-99] NodeAddr=127.0.9.[1-99]");
        start();
        for name in ["slurm-controller-0", "other"] {
            let spec = serde_json::json!({"containers": [{"name": "slurmctld", "image": "slurm", "command": ["sleep", "999"]}]});
            must(
                "POST",
                PODS,
                serde_json::json!({"metadata": {"name": name, "labels": {"is": name}}, "spec": spec}),
            );
        }
        wait_until("they run", || {
            items(PODS).iter().all(|pod| pod["status"]["phase"] == "Running")
        });
        let in_pod = |keys: &str| {
            let project = project(
                &format!(
                    "executor: {{type: pod, connection: {{kubeconfig: {KUBECONFIG}}}, {keys}}}"
                ),
                "type: simulated\n    machine_types: {m: {cores: 1, memory: 1GiB, placeholders: 1}}",
            );
            ["sinfo", "squeue", "scontrol"]
                .iter()
                .for_each(|program| project.script(&format!("bin/{program}"), "exit 1"));
            project
        };
        let project = in_pod("selector: is=slurm-controller-0, container: slurmctld");
        assert_eq!(project.json(&["nodes"])["nodes"].as_array().unwrap().len(), 99);
        let _manager = project.start();
        wait_until("the placeholder is there", || slurm.records().len() == 100);

        assert!(
            in_pod("pod: slurm-controller-0, env: {PATH: /nowhere}")
                .failure(&["nodes"], 1)
                .contains("exited with 127")
        );
        assert!(in_pod("pod: other").failure(&["nodes"], 1).contains("403"));
        assert!(
            in_pod("selector: is=none")
                .failure(&["nodes"], 1)
                .contains("no pod with is=none is ready")
        );
    });
}
