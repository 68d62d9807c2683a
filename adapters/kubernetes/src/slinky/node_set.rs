//! Reads a NodeSet with its pods, and writes its count.

use dronekeeper_api::{Name, is_plain_name};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, discovery};
use serde_json::json;

use super::Slinky;
use super::order::COST;
use crate::errors::Failure;
use crate::pod_state;

pub(super) const GROUP: &str = "slinky.slurm.net";
const HOSTNAME: &str = "nodeset.slinky.slurm.net/pod-hostname";
const FIELD_MANAGER: &str = "dronekeeper";

/// A NodeSet and its pods, oldest first. Terminating pods are included, as the operator counts them too.
pub(super) struct NodeSet {
    pub(super) name: String,
    pub(super) replicas: usize,
    /// How many pods the operator last reported in the NodeSet's status. That lags behind.
    pub(super) counted: usize,
    /// A program other than dronekeeper that has set `replicas`, according to the managed fields.
    pub(super) writer: Option<String>,
    pub(super) pods: Vec<Pod>,
    version: Option<String>,
    /// From v1.0, a pod on the host's network has the host's name.
    names_by_host: bool,
}

impl NodeSet {
    /// The name of the pod's node in Slurm, once that is known.
    pub(super) fn node_name(&self, pod: &Pod) -> Option<Name> {
        let spec = pod.spec.as_ref()?;
        let label = pod.metadata.labels.as_ref().and_then(|labels| labels.get(HOSTNAME));
        let name = match self.names_by_host && spec.host_network == Some(true) {
            true => pod_state::host(pod)?,
            false => [label, spec.hostname.as_ref(), pod.metadata.name.as_ref()]
                .into_iter()
                .flatten()
                .find(|name| !name.is_empty())?,
        };
        is_plain_name(name).then(|| name.into())
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

impl Slinky {
    /// The version that the server prefers: v1alpha1 up to Slinky 0.4, then v1beta1.
    async fn resource(&self) -> Result<ApiResource, Failure> {
        let mut known = self.resource.lock().await;
        if let Some(resource) = &*known {
            return Ok(resource.clone());
        }
        let missing = |cause: &str| {
            Failure::invalid(format!(
                "no NodeSets of {GROUP} are served; is Slinky installed? {cause}"
            ))
        };
        let client = self.cluster.client().await?;
        let group = self.cluster.call(async { Ok(discovery::group(&client, GROUP).await) }).await?;
        let group = group.map_err(|error| match error {
            kube::Error::Discovery(cause) => missing(&cause.to_string()),
            other => other.into(),
        })?;
        let (resource, _) = group.recommended_kind("NodeSet").ok_or_else(|| missing(""))?;
        Ok(known.insert(resource).clone())
    }

    async fn node_sets(&self) -> Result<Api<DynamicObject>, Failure> {
        Ok(Api::default_namespaced_with(self.cluster.client().await?, &self.resource().await?))
    }

    pub(super) async fn read(&self, name: &str) -> Result<NodeSet, Failure> {
        let object = self.cluster.call(self.node_sets().await?.get(name)).await;
        if object.as_ref().is_err_and(Failure::is_not_found) {
            // An upgrade of Slinky may have retired this API version, so discover it again next time.
            *self.resource.lock().await = None;
        }
        let DynamicObject { types, metadata, data } = object?;
        if data["spec"]["scalingMode"] == "DaemonSet" {
            return Err(Failure::invalid(format!(
                "{name} has scalingMode DaemonSet, which takes no count"
            )));
        }
        let usual = format!("app.kubernetes.io/name=slurmd,app.kubernetes.io/instance={name}");
        let selector = data["status"]["selector"].as_str().filter(|given| !given.is_empty());
        let mut pods = self.cluster.list_pods(selector.unwrap_or(&usual)).await?;
        pods.retain(|pod| {
            let mut owners = pod.metadata.owner_references.iter().flatten();
            owners.any(|owner| Some(&owner.uid) == metadata.uid.as_ref())
        });
        pods.sort_by_key(pod_state::created);

        let writers = metadata.managed_fields.iter().flatten().filter(|entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|fields| fields.0["f:spec"].get("f:replicas").is_some())
        });
        let count = |value: &serde_json::Value| value.as_u64().map(|count| count as usize);
        Ok(NodeSet {
            name: name.to_owned(),
            replicas: count(&data["spec"]["replicas"]).unwrap_or(1),
            counted: count(&data["status"]["replicas"]).unwrap_or(0),
            writer: writers
                .filter_map(|entry| entry.manager.clone())
                .find(|name| name != FIELD_MANAGER),
            pods,
            names_by_host: types.is_some_and(|types| !types.api_version.ends_with("v1alpha1")),
            version: metadata.resource_version,
        })
    }

    /// Sets the count, unless the NodeSet has changed since it was read.
    pub(super) async fn write(&self, set: &NodeSet, replicas: usize) -> Result<(), Failure> {
        let change = Patch::Merge(
            json!({"metadata": {"resourceVersion": set.version}, "spec": {"replicas": replicas}}),
        );
        let api = self.node_sets().await.map_err(Failure::before_the_change)?;
        self.cluster.call(api.patch_scale(&set.name, &patch_params(), &change)).await.map(drop)
    }

    /// Sets or clears a pod's deletion cost. The patch names the pod's UID, so that it cannot mark a
    /// new pod that has taken the same name.
    pub(super) async fn set_cost(&self, pod: &Pod, cost: Option<i32>) -> Result<(), Failure> {
        let cost = cost.map(|cost| cost.to_string());
        let change = Patch::Merge(
            json!({"metadata": {"uid": pod.metadata.uid, "annotations": {COST: cost}}}),
        );
        let api = self.cluster.pods().await?;
        match self.cluster.call(api.patch(pod_state::name(pod), &patch_params(), &change)).await {
            Err(failure) if !failure.is_not_found() => Err(failure),
            _ => Ok(()),
        }
    }
}
