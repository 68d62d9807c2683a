//! The `deployment` site, after the real TARDIS.

use serde_json::Value;

use super::server::{PODS, items, kubectl};
use super::{pod_names, start};
use crate::cli::tardis::FAKE;
use crate::lab::isolated;
use crate::lab::tardis::Tardis;
use crate::support::{Project, wait_for, wait_until};

const AUTOSCALERS: &str = "/apis/autoscaling/v2/namespaces/slurm/horizontalpodautoscalers";

#[test]
fn those_of_tardis_are_taken_over_and_ours_are_their_like() {
    follows_tardis(|_| {});
}

#[test]
fn one_that_a_launch_of_tardis_has_left_behind_is_found_by_its_name() {
    follows_tardis(Tardis::forget_remote_ids);
}

fn follows_tardis(before_the_takeover: fn(&Project)) {
    isolated(|| {
        start();
        let (head, _) = FAKE.split_once("  Sites").unwrap();
        let project = Project::new(&format!(
            "{}  Plugins: {{SqliteRegistry: {{db_file: theirs.db}}}}
  Sites: [{{name: Kube, adapter: Kubernetes, quota: 9, drone_heartbeat_interval: 1}}]
  Kube:
    host: http://127.0.0.1:8001 # the proxy, as TARDIS 0.9 gives today's client its token in vain
    token: admin-token
    MachineTypes: [half]
    MachineTypeConfiguration:
      half: {{namespace: slurm, image: any, args: [sleep, '999'], hpa: True, min_replicas: 1, max_replicas: 2, cpu_utilization: 50}}
    MachineMetaData: {{half: {{Cores: 1, Memory: 0.5, Disk: 10}}}}",
            head.replace('3', "1")
        ));
        // Its id and its pod, and the autoscalers, without that id.
        let look = || {
            let deployment = items("/apis/apps/v1/namespaces/slurm/deployments").remove(0);
            let name = deployment["metadata"]["name"].as_str().unwrap().to_owned();
            let mut container = deployment["spec"]["template"]["spec"]["containers"][0].clone();
            let env = container["env"].as_array_mut().unwrap();
            env.retain(|variable| variable["name"].as_str().unwrap().starts_with("Tardis"));
            env.sort_by_key(Value::to_string);
            // Only its behaviour is our own, and has its own test.
            let mut scaling = items(AUTOSCALERS).remove(0)["spec"].take();
            scaling.as_object_mut().unwrap().remove("behavior");
            (format!("{container} {scaling}").replace(&name, "ID"), name)
        };
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has a drone", || Tardis::states(&project) == ["AvailableState"]);
        drop(tardis);
        let (theirs, their_id) = look();
        before_the_takeover(&project);

        let _manager = Tardis::replace_its_drone(&project, &their_id);
        assert_eq!(look().0, theirs);
        project.stdout(&["wind-down"]);
        wait_until("nothing is left", || {
            pod_names().is_empty() && kubectl("get deployments,hpa -o name").is_empty()
        });
    });
}

#[test]
fn no_autoscaler_takes_a_pod_from_under_its_jobs_and_they_get_no_token_unless_asked() {
    isolated(|| {
        start();
        let config = "name: test
interval: 300ms
batch_system: {type: simulated}
demand: {type: queue, min_cores: 1, max_cores: 1}
sites:
  Kube:
    type: deployment
    kubeconfig: /run/lab/admin.conf
    image: any
    args: [sleep, '999']
    hpa: {min_replicas: 1, max_replicas: 2, cpu_utilisation: 50}
    machine_types: {one: {cores: 1, memory: 1GiB}}";
        let has_token =
            |pod: &Value| pod["spec"]["volumes"].to_string().contains("serviceAccountToken");
        let project = Project::new(config);
        let manager = project.start();
        let pod = wait_for("there is a pod", || items(PODS).pop());
        let autoscaler = wait_for("there is an autoscaler", || items(AUTOSCALERS).pop());
        let notes = &pod["metadata"]["annotations"];
        assert!(!has_token(&pod), "{pod}");
        assert_eq!(notes["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
        assert_eq!(notes["karpenter.sh/do-not-disrupt"], "true");
        assert_eq!(autoscaler["spec"]["behavior"]["scaleDown"]["selectPolicy"], "Disabled");
        project.stdout(&["wind-down", "--force"]);
        drop(manager);

        let project = Project::new(&format!("{config}\n    service_account_token: true"));
        let _manager = project.start();
        wait_until("a pod has the token", || items(PODS).iter().any(has_token));
    });
}
