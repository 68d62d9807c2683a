//! Removals from a NodeSet that overlap, or that only some of their pods are ready for.

use std::sync::Arc;

use dronekeeper_api::{Hardware, MachineRef, Mark, Outcome, RefusalKind, Site};
use serde_json::json;
use tokio::runtime::Runtime;

use super::server::{PODS, call, get, items, kubectl, must};
use super::{KUBECONFIG, Operator, pod_names, start};
use crate::lab::conformance::site;
use crate::lab::{isolated, sh};
use crate::support::{repository, wait_until};

/// A NodeSet of three ready pods, and the adapter that has it.
struct Fleet {
    operator: Operator,
    site: Arc<dyn Site>,
    runtime: Runtime,
    /// By ordinal.
    machines: Vec<MachineRef>,
}

fn mark() -> Mark {
    Mark { manager: "test".into(), cluster: "lab".into() }
}

fn path(ordinal: usize) -> String {
    format!("{PODS}/slurm-worker-hpc-{ordinal}")
}

fn set_ready(ordinal: usize, is: &str) {
    let status = json!({"conditions": [{"type": "Ready", "status": is}]});
    must("PATCH", &format!("{}/status", path(ordinal)), json!({"status": status}));
}

fn is_deferred(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Refused(no) if no.kind == RefusalKind::Throttled)
}

impl Fleet {
    fn start() -> Self {
        Self::of_version("v1beta1")
    }

    fn of_version(version: &'static str) -> Self {
        start();
        let (operator, runtime) = (Operator::start(version), Runtime::new().unwrap());
        operator.add("hpc", 3, "exec sleep 999");
        wait_until("three pods run", || {
            items(PODS).iter().filter(|pod| pod["status"]["phase"] == "Running").count() == 3
        });
        operator.catch_up();
        let site = site::<dronekeeper_kubernetes::SlinkyConfig>(
            json!({"kubeconfig": KUBECONFIG}),
            json!({"nodeset": "slurm-worker-hpc"}),
        );
        let mut listed = runtime.block_on(site.list(&mark())).unwrap().machines;
        listed.sort_by_key(|machine| machine.node.clone());
        let machines = listed.into_iter().map(|machine| MachineRef {
            remote_id: machine.remote_id,
            ..MachineRef::new(machine.drone, machine.machine_type, Hardware::default())
        });
        Self { operator, site, runtime, machines: machines.collect() }
    }

    fn terminate(&self, ordinals: &[usize]) -> Vec<Outcome> {
        let machines: Vec<_> = ordinals.iter().map(|&at| self.machines[at].clone()).collect();
        self.runtime.block_on(self.site.terminate(&mark(), &machines))
    }

    /// The ordinals of the pods that exist. Each must be one of the first three.
    fn left(&self) -> Vec<usize> {
        let ordinal = |pod: &serde_json::Value| {
            let uid = pod["metadata"]["uid"].as_str();
            let known = self.machines.iter().position(|one| one.remote_id.as_deref() == uid);
            known.unwrap_or_else(|| panic!("the operator has made {}", pod["metadata"]["name"]))
        };
        items(PODS).iter().map(ordinal).collect()
    }
}

#[test]
fn a_pod_that_is_marked_while_another_terminates_is_not_taken_early_and_replaced() {
    isolated(|| {
        let fleet = Fleet::start();
        must("PATCH", &path(0), json!({"metadata": {"finalizers": ["lab.test/slow"]}}));
        assert_eq!(fleet.terminate(&[0]), [Outcome::Done(())]);

        // Without the right to lower the count, the moment after the marking lasts.
        let may_scale = || {
            kubectl(
                "auth can-i patch nodesets.slinky.slurm.net/slurm-worker-hpc --subresource scale \
                 --as system:serviceaccount:slurm:dronekeeper || true",
            ) == "yes"
        };
        assert!(may_scale());
        kubectl(
            r#"patch role dronekeeper --type json -p '[{"op": "remove", "path": "/rules/2"}]'"#,
        );
        wait_until("the right is gone", || !may_scale());
        assert!(fleet.terminate(&[2])[0].problem().is_some());
        fleet.operator.catch_up();
        must("PATCH", &path(0), json!({"metadata": {"finalizers": null}}));
        wait_until("the first is gone", || {
            get(&path(0))["metadata"]["deletionTimestamp"].is_null()
        });
        fleet.operator.catch_up();
        assert_eq!(fleet.left(), [1, 2]);

        kubectl(&format!("apply -f {}", repository("site-configs/kubernetes/rbac.yaml").display()));
        wait_until("the right is back", may_scale);
        assert_eq!(fleet.terminate(&[2]), [Outcome::Done(())]);
        wait_until("the second is gone", || fleet.left() == [1]);
    });
}

#[test]
fn a_removal_does_not_queue_behind_one_that_the_operator_is_slow_with() {
    isolated(|| {
        let fleet = Fleet::start();
        sh("touch operator-off");
        let replicas = || get(&fleet.operator.path("hpc"))["spec"]["replicas"].clone();
        std::thread::scope(|scope| {
            let first = scope.spawn(|| fleet.terminate(&[0]));
            wait_until("the count is lowered", || replicas() == 2);
            let second = fleet.terminate(&[1]);
            assert!(is_deferred(&second[0]), "{second:?}");
            sh("rm operator-off");
            assert_eq!(first.join().unwrap(), [Outcome::Done(())]);
        });
        wait_until("the first is gone", || fleet.left() == [1, 2]);
        assert_eq!(replicas(), 2);
    });
}

#[test]
fn a_pod_that_cannot_go_yet_does_not_keep_the_rest_of_its_batch() {
    isolated(|| {
        let fleet = Fleet::start();
        // The operator would take 0 first, but then 1, which is to stay, before 2.
        must("PATCH", &format!("{}/status", path(0)), json!({"status": {"phase": "Failed"}}));
        set_ready(1, "False");
        let outcomes = fleet.terminate(&[0, 2]);
        assert!(outcomes[0] == Outcome::Done(()) && is_deferred(&outcomes[1]), "{outcomes:?}");
        wait_until("one is gone", || pod_names().len() == 2);
        fleet.operator.catch_up();
        assert_eq!(fleet.left(), [1, 2]);
    });
}

#[test]
fn a_starting_pod_waits_while_it_could_get_ready_before_one_that_is_to_stay() {
    isolated(|| {
        let fleet = Fleet::start();
        [0, 1].into_iter().for_each(|ordinal| set_ready(ordinal, "False"));
        let outcomes = fleet.terminate(&[0]);
        assert!(is_deferred(&outcomes[0]), "{outcomes:?}");
        set_ready(1, "True");
        assert_eq!(fleet.terminate(&[0]), [Outcome::Done(())]);
        wait_until("it is gone", || fleet.left() == [1, 2]);
    });
}

#[test]
fn a_removal_is_made_again_if_another_pod_has_gone_in_its_place() {
    isolated(|| {
        let fleet = Fleet::start();
        sh("touch operator-off");
        std::thread::scope(|scope| {
            let removal = scope.spawn(|| fleet.terminate(&[0]));
            wait_until("the count is lowered", || {
                get(&fleet.operator.path("hpc"))["spec"]["replicas"] == 2
            });
            must("DELETE", &path(1), json!({"gracePeriodSeconds": 0}));
            let outcomes = removal.join().unwrap();
            assert!(is_deferred(&outcomes[0]), "{outcomes:?}");
        });
        sh("rm operator-off");
        fleet.operator.catch_up();
        assert_eq!(fleet.terminate(&[0]), [Outcome::Done(())]);
        wait_until("it is gone", || fleet.left() == [2]);
    });
}

/// Applies the shipped policies, and waits until the API server has taken both in.
fn guard(fleet: &Fleet) {
    let policies = repository("site-configs/kubernetes/slinky-guard.yaml");
    kubectl(&format!("apply -f {}", policies.display()));
    let (set, fewer) = (fleet.operator.path("hpc"), json!({"spec": {"replicas": 2}}));
    wait_until("the count is guarded", || {
        call("PATCH", &format!("{set}?dryRun=All"), &fewer).to_string().contains("could end jobs")
    });
}

#[test]
fn with_the_shipped_policies_only_the_manager_can_lower_the_count() {
    isolated(|| {
        let fleet = Fleet::start();
        guard(&fleet);
        let set = fleet.operator.path("hpc");
        for route in ["", "/scale"] {
            let reply = call(
                "PATCH",
                &format!("{set}{route}?fieldManager=helm"),
                &json!({"spec": {"replicas": 0}}),
            );
            assert!(reply.to_string().contains("could end jobs"), "{reply}");
        }
        must("PATCH", &format!("{set}?fieldManager=helm"), json!({"spec": {"image": "newer"}}));
        assert_eq!(fleet.terminate(&[0, 1, 2]), vec![Outcome::Done(()); 3]);
        wait_until("all are gone", || fleet.left().is_empty());
    });
}

#[test]
fn with_the_shipped_policies_a_pod_that_fails_its_probe_does_not_go_in_anothers_place() {
    isolated(|| {
        let fleet = Fleet::start();
        guard(&fleet);
        // This is the moment after the manager has lowered the count, and before it looks again.
        sh("touch operator-off");
        let chosen = json!({"nodeset.slinky.slurm.net/pod-deletion-cost": "-2147483647"});
        must("PATCH", &path(0), json!({"metadata": {"annotations": chosen}}));
        let set = fleet.operator.path("hpc");
        must("PATCH", &format!("{set}?fieldManager=dronekeeper"), json!({"spec": {"replicas": 2}}));
        let may_delete =
            || call("DELETE", &path(1), &json!({"dryRun": ["All"]}))["status"] == "Success";
        wait_until("the policy knows the count", || !may_delete());
        set_ready(1, "False");
        sh("rm operator-off");
        fleet.operator.catch_up();
        assert!(items(PODS).iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
        assert_eq!(fleet.left(), [0, 1, 2]);

        set_ready(1, "True");
        wait_until("the chosen one is gone", || fleet.left() == [1, 2]);
        // An update of the pods, or an administrator, may delete one at any other time.
        wait_until("the others may be deleted again", may_delete);
    });
}

#[test]
fn the_shipped_policies_keep_no_pod_where_their_kind_of_nodeset_is_not_served() {
    isolated(|| {
        let fleet = Fleet::of_version("v1alpha1");
        guard(&fleet);
        assert_eq!(fleet.terminate(&[0]), [Outcome::Done(())]);
        wait_until("it is gone", || fleet.left() == [1, 2]);
    });
}
