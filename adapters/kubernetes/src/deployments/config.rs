//! The keys of `type: deployment`.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, SiteLimits, Variables};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Deployments;
use crate::cluster::Cluster;
use crate::connection::{Connection, NAME_RULE, is_object_name};

/// Where the Deployments are.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct DeploymentsConfig(Connection);

/// What each Deployment runs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeploymentType {
    pub(super) namespace: Option<String>,
    pub(super) image: String,
    pub(super) args: Option<Vec<String>>,
    #[serde(default)]
    pub(super) variables: Variables,
    /// The CPUs and the memory to request, as Kubernetes writes them. By default, the type's.
    #[serde(default)]
    pub(super) requests: BTreeMap<String, String>,
    pub(super) hpa: Option<Autoscaling>,
    /// Whether its pods, and so the jobs in them, get the token of the namespace's service account.
    #[serde(default)]
    pub(super) service_account_token: bool,
}

/// A HorizontalPodAutoscaler for each.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct Autoscaling {
    pub(super) min_replicas: u16,
    pub(super) max_replicas: u16,
    /// In percent.
    pub(super) cpu_utilisation: u16,
}

impl SiteConfig for DeploymentsConfig {
    type Machine = DeploymentType;

    const HAS_UNIQUE_IDS: bool = true;

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, DeploymentType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        for (name, kind) in machines.iter() {
            let is_ordered =
                kind.hpa.iter().all(|hpa| (1..=hpa.max_replicas).contains(&hpa.min_replicas));
            Invalid::unless(
                kind.namespace.as_deref().is_none_or(is_object_name),
                "namespace",
                NAME_RULE,
            )
            .and(Invalid::unless(is_ordered, "hpa", "needs a min_replicas from 1 to max_replicas"))
            .and(kind.variables.check("variables"))
            .map_err(|error| error.within(&["machine_types", name]))?;
        }
        self.0.resolve(context)
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 100, concurrency: 8 }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, DeploymentType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        Ok(Arc::new(Deployments {
            name: context.name.clone(),
            cluster: Cluster::new(&self.0, context)?,
            types: machines.clone(),
            inheritance: Default::default(),
        }))
    }
}
