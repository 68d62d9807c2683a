//! The keys of `type: kubernetes`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, SiteLimits, Terms, duration};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pods;
use super::manifest::main_container;
use crate::cluster::Cluster;
use crate::connection::Connection;

/// Where the pods run.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct PodsConfig(Connection);

/// What each pod is. The first three keys outrank the template.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PodType {
    pub(super) image: Option<String>,
    pub(super) command: Option<Vec<String>>,
    pub(super) args: Option<Vec<String>>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(super) pod_template: PodTemplateSpec,
    #[serde(default = "default_gpu_resource")]
    pub(super) gpu_resource: String,
    #[serde(default = "default_start_within", with = "duration")]
    #[schemars(with = "duration::Text")]
    start_within: Duration,
}

fn default_gpu_resource() -> String {
    "nvidia.com/gpu".to_owned()
}

/// Long enough for a cluster's autoscaler to add a node.
pub(crate) fn default_start_within() -> Duration {
    Duration::from_mins(5)
}

impl PodType {
    fn check(&self) -> Result<(), Invalid> {
        let mut spec = self.pod_template.spec.clone().unwrap_or_default();
        let has_image = self.image.is_some() || main_container(&mut spec).image.is_some();
        Invalid::unless(has_image, "image", "is required, unless the pod_template has one")?;
        Invalid::unless(!self.start_within.is_zero(), "start_within", "must be above 0")?;
        let metadata = self.pod_template.metadata.as_ref();
        let is_nameless =
            metadata.is_none_or(|given| given.name.is_none() && given.namespace.is_none());
        Invalid::unless(is_nameless, "pod_template", "must set neither a name nor a namespace")
    }
}

impl SiteConfig for PodsConfig {
    type Machine = PodType;

    const ORDERING_KEYS: &[&str] = &["start_within"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, PodType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        self.0.resolve(context)?;
        machines.iter().try_for_each(|(name, kind)| {
            kind.check().map_err(|error| error.within(&["machine_types", name]))
        })
    }

    fn whereabouts(&self) -> String {
        self.0.namespace.clone().unwrap_or_default()
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 1, concurrency: 16 }
    }

    fn terms(machine: &PodType) -> Terms {
        Terms { start_within: Some(machine.start_within), ..Terms::default() }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, PodType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        Ok(Arc::new(Pods {
            name: context.name.clone(),
            cluster: Cluster::new(&self.0, context)?,
            types: machines.clone(),
            known: Default::default(),
        }))
    }
}
