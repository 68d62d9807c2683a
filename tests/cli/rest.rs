//! slurmrestd's versions and faults that the lab's real servers do not have, from a stand-in.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::stand_in::{Reply, listen};
use crate::support::{Project, column};

/// Serves one version. Returns a project without Slurm's commands, and the requests that change something.
fn serve(version: u32, release: &'static str, nodes: Value) -> (Project, Arc<Mutex<Vec<String>>>) {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let seen = changes.clone();
    let address = listen(0, move |request| {
        let route = request.url.strip_prefix(&format!("/slurm/v0.0.{version}/"));
        let (status, reply) = match (request.method.as_str(), route) {
            (_, None) => (404, json!("Unable to find requested URL")),
            ("GET", Some("ping")) => {
                (200, json!({"meta": {"slurm": {"release": release, "cluster": "lab"}}}))
            }
            ("GET", Some("nodes")) => (200, nodes.clone()),
            ("GET", Some(list)) => (200, json!({list: [], "errors": []})),
            (method, Some(route)) => {
                seen.lock().unwrap().push(format!("{method} {route} {}", request.body));
                (
                    500,
                    json!({"errors": [{"description": "Failure to update node", "error": "Invalid node name specified"}]}),
                )
            }
        };
        Reply::new(status, &[], reply)
    });
    let project = Project::new(&format!(
        "name: test\ndemand: {{type: queue}}\nbatch_system: {{type: slurm, rest: {{url: 'http://{address}', token_command: [echo, a.b.c]}}}}"
    ));
    ["sinfo", "squeue", "scontrol"]
        .iter()
        .for_each(|program| project.script(&format!("bin/{program}"), "exit 1"));
    (project, changes)
}

fn node(name: &str, state: &[&str], allocated: u32) -> Value {
    json!({"name": name, "state": state, "cpus": 64, "alloc_cpus": allocated, "real_memory": 1000, "alloc_memory": 0,
           "features": [], "partitions": ["normal"], "gres": "", "gres_used": "", "reason": "",
           "last_busy": {"set": true, "infinite": false, "number": 1}})
}

#[test]
fn every_version_is_found_and_its_states_are_read() {
    let nodes = json!({"errors": [], "nodes": [
        node("a", &["MIXED", "DRAIN"], 16), node("b", &["DOWN", "NOT_RESPONDING"], 0), node("c", &["IDLE", "PLANNED"], 0),
        node("d", &["IDLE", "BLOCKED"], 0), node("e", &["ALLOCATED", "POWER_DOWN", "DRAIN", "POWER_DOWN_ASAP"], 64),
        {"name": "f", "state": ["IDLE"]},
    ]});
    for version in 39..=45 {
        let nodes = serve(version, "25.11.0", nodes.clone()).0.json(&["nodes"])["nodes"].take();
        assert_eq!(
            column(&nodes, "status"),
            ["draining", "drained", "available", "not_available", "draining", "available"]
        );
        assert_eq!(column(&nodes, "busy"), ["true", "false", "false", "false", "true", "true"]);
        assert_eq!(nodes[0]["allocation"], 0.25);
    }
    assert!(
        serve(46, "26.11.0", nodes)
            .0
            .failure(&["nodes"], 1)
            .contains("any version from v0.0.38 to v0.0.45")
    );
}

#[test]
fn a_reply_with_errors_or_without_its_list_is_a_failure_whatever_its_status() {
    let errors =
        json!([{"description": "Failure to query node x", "error_number": 0, "error": "No error"}]);
    for (reply, cause) in [
        (json!({"errors": errors}), "Failure to query node x"),
        (json!({"errors": errors, "nodes": [node("a", &["IDLE"], 0)]}), "Failure to query node x"),
        (json!({"errors": []}), "missing field `nodes`"),
        (json!("<html>"), "<html>"),
    ] {
        let message = serve(44, "25.11.0", reply).0.failure(&["nodes"], 1);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_change_takes_the_route_that_the_release_has() {
    for (release, request) in [
        ("23.11.4", r#"POST node/dronekeeper-no-such-node {"state":["UNDRAIN"]}"#),
        ("24.11.0", r#"POST nodes/ {"name":["dronekeeper-no-such-node"],"state":["UNDRAIN"]}"#),
    ] {
        let (project, changes) = serve(40, release, json!({"nodes": []}));
        // This version changes no reservation, and there is no scontrol to keep the lease with.
        project.edit("type: slurm,", "type: slurm, lease: false,");
        project.stdout(&["check", "--connect"]);
        // Once to learn whether the token sees all jobs, and once for `check` itself.
        assert_eq!(*changes.lock().unwrap(), [request; 2]);
    }
}
