//! A drone's Deployment and autoscaler.

use std::collections::BTreeMap;

use dronekeeper_api::{MachineRef, Mark};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde_json::{from_value, json};

use super::config::{Autoscaling, DeploymentType};
use crate::marks;
use crate::pods::DO_NOT_DISTURB;

pub(super) fn deployment(
    kind: &DeploymentType,
    mark: &Mark,
    site: &str,
    machine: &MachineRef,
) -> serde_json::Result<Deployment> {
    let mut metadata = Default::default();
    marks::apply(&mut metadata, mark, site, machine);
    let (name, hardware) = (marks::object_name(&machine.drone), &machine.hardware);
    let standard =
        [("cpu", hardware.cores.to_string()), ("memory", format!("{}Mi", hardware.memory.mib()))];
    let requests: BTreeMap<_, _> = standard
        .into_iter()
        .chain(kind.requests.iter().map(|(name, amount)| (name.as_str(), amount.clone())))
        .collect();
    // Kubernetes expands `$(NAME)` in a value, so write each `$` as `$$`, which is a plain `$`.
    let variable =
        |(name, value): (String, String)| json!({"name": name, "value": value.replace('$', "$$")});
    let env: Vec<_> =
        kind.variables.environment(mark, site, machine).into_iter().map(variable).collect();
    let container = json!({"name": name, "image": kind.image, "args": kind.args, "env": env, "resources": {"requests": requests}});
    let mut template = json!({
        "metadata": {"labels": {"app": name}, "annotations": BTreeMap::from(DO_NOT_DISTURB)},
        "spec": {"containers": [container]},
    });
    if !kind.service_account_token {
        template["spec"]["automountServiceAccountToken"] = false.into();
    }
    from_value(
        json!({"metadata": metadata, "spec": {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}}),
    )
}

pub(super) fn autoscaler(
    scaling: &Autoscaling,
    target: &Deployment,
) -> serde_json::Result<HorizontalPodAutoscaler> {
    let (name, uid) = (&target.metadata.name, &target.metadata.uid);
    let goal = json!({"type": "Utilization", "averageUtilization": scaling.cpu_utilisation});
    from_value(json!({
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid}]},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": scaling.min_replicas,
            "maxReplicas": scaling.max_replicas,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": goal}}],
            // The autoscaler must not scale down, as it would remove pods without a drain. The pods
            // go when their drone ends.
            "behavior": {"scaleDown": {"selectPolicy": "Disabled"}},
        },
    }))
}
