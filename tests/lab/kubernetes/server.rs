//! A real control plane: etcd, the API server, the scheduler and the controllers, with the shipped RBAC.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use ureq::http::Request;

use crate::lab::{ROOT, serve, sh, wait_for_port};
use crate::support::{repository, wait_until};

pub(in crate::lab) const PODS: &str = "/api/v1/namespaces/slurm/pods";
pub(super) const KUBELET_PORT: u16 = 10250;

fn program(name: &str) -> String {
    format!("{}/bin/{name}", std::env::var("KUBERNETES").expect("tests/run sets KUBERNETES"))
}

fn start(name: &str, options: &str) {
    serve(name, Command::new(program(name)).args(options.split_whitespace()).current_dir(ROOT));
}

pub(super) fn kubectl(arguments: &str) -> String {
    sh(&format!("HOME={ROOT} {} --kubeconfig admin.conf {arguments}", program("kubectl")))
}

/// A call as the administrator, through `kubectl proxy`. A failure is an answer too.
pub(in crate::lab) fn call(method: &str, path: &str, body: &Value) -> Value {
    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
    });
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder()
        .method(method)
        .uri(format!("http://127.0.0.1:8001{path}"))
        .header("Content-Type", kind);
    if method == "GET" {
        let mut reply = AGENT.run(request.body(()).unwrap()).unwrap();
        return serde_json::from_reader(reply.body_mut().as_reader()).unwrap();
    }
    // The proxy now and then cuts off its reply to a request with a body, so only the status counts.
    let mut reply =
        AGENT.run(request.header("Connection", "close").body(body.to_string()).unwrap()).unwrap();
    let verdict = if reply.status().is_success() { "Success" } else { "Failure" };
    json!({"status": verdict, "reply": reply.body_mut().read_to_string().unwrap_or_default()})
}

pub(in crate::lab) fn get(path: &str) -> Value {
    call("GET", path, &json!({}))
}

#[track_caller]
pub(in crate::lab) fn must(method: &str, path: &str, body: Value) -> Value {
    let reply = call(method, path, &body);
    assert_ne!(reply["status"], "Failure", "{reply}");
    reply
}

pub(super) fn items(path: &str) -> Vec<Value> {
    get(path)["items"].as_array().cloned().unwrap_or_default()
}

/// A kind whose objects may hold anything.
pub(super) fn define(group: &str, version: &str, kind: &str, subresources: Value) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
    });
    let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
    must("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    wait_until("the kind is served", || {
        sh(&format!(
            "curl -s -o /dev/null -w '%{{http_code}}' 127.0.0.1:8001/apis/{group}/{version}/{plural}"
        )) == "200"
    });
}

/// Leaves `dronekeeper.conf`, a kubeconfig of the shipped service account, and its `token`.
pub(super) fn start_control_plane() {
    sh(
        "openssl genrsa -out sa.key 2>/dev/null; echo admin-token,admin,1,system:masters >tokens.csv",
    );
    let kubeconfig = |file: &str, token: &str| {
        let config = json!({
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": "slurm"}}],
        });
        std::fs::write(format!("{ROOT}/{file}"), config.to_string()).unwrap();
    };
    kubeconfig("admin.conf", "admin-token");
    start(
        "etcd",
        "--data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380",
    );
    // Without that gate, an exec reaches the kubelet as the WebSocket that it came as.
    start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
         --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=sa.key
         --service-account-signing-key-file=sa.key --service-account-issuer=https://127.0.0.1:6443 --service-cluster-ip-range=127.2.0.0/24
         --disable-admission-plugins=TaintNodesByCondition --kubelet-preferred-address-types=InternalIP
         --feature-gates=TranslateStreamCloseWebsocketRequests=false",
    );
    wait_for_port(6443);
    wait_until("the API server is ready", || {
        sh("curl -sk -H 'Authorization: Bearer admin-token' https://127.0.0.1:6443/readyz || true")
            == "ok"
    });
    let alone = "--kubeconfig=admin.conf --secure-port=0 --leader-elect=false";
    start("kube-scheduler", alone);
    start(
        "kube-controller-manager",
        &format!(
            "{alone} --controllers=serviceaccount,resourcequota,deployment,replicaset,garbagecollector"
        ),
    );
    start("kubectl", "--kubeconfig admin.conf --cache-dir cache proxy");
    wait_for_port(8001);

    must("POST", "/api/v1/namespaces", json!({"metadata": {"name": "slurm"}}));
    kubectl(&format!("apply -f {}", repository("site-configs/kubernetes/rbac.yaml").display()));
    let token = kubectl("create token dronekeeper");
    kubeconfig("dronekeeper.conf", &token);
    std::fs::write(format!("{ROOT}/token"), token).unwrap();
    let room = json!({"cpu": "8", "memory": "64Gi", "pods": "2000", "nvidia.com/gpu": "2"});
    let status = json!({
        "capacity": room, "allocatable": room, "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
    });
    must("POST", "/api/v1/nodes", json!({"metadata": {"name": "k1"}, "status": status}));
    wait_until("pods can be made", || {
        get("/api/v1/namespaces/slurm/serviceaccounts/default")["kind"] == "ServiceAccount"
    });
}
