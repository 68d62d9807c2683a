//! The keys of `type: slinky`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, SiteLimits, Terms, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ManagedSet, Slinky};
use crate::cluster::Cluster;
use crate::connection::{Connection, NAME_RULE, is_object_name};
use crate::pods::default_start_within;

/// Where the NodeSets are.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SlinkyConfig(Connection);

/// A machine type is one NodeSet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeSetType {
    pub(super) nodeset: String,
    #[serde(default = "default_start_within", with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(super) start_within: Duration,
}

impl SiteConfig for SlinkyConfig {
    type Machine = NodeSetType;

    const ORDERING_KEYS: &[&str] = &["start_within"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, NodeSetType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        let mut taken = BTreeSet::new();
        for (name, kind) in machines.iter() {
            Invalid::unless(is_object_name(&kind.nodeset), "nodeset", NAME_RULE)
                .and(Invalid::unless(
                    taken.insert(&kind.nodeset),
                    "nodeset",
                    "belongs to another machine type too",
                ))
                .and(Invalid::unless(
                    !kind.start_within.is_zero(),
                    "start_within",
                    "must be above 0",
                ))
                .map_err(|error| error.within(&["machine_types", name]))?;
        }
        self.0.resolve(context)
    }

    fn whereabouts(&self) -> String {
        self.0.namespace.clone().unwrap_or_default()
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1000, terminate_batch: 1000, concurrency: 4 }
    }

    fn terms(machine: &NodeSetType) -> Terms {
        Terms {
            start_within: Some(machine.start_within),
            names_its_nodes: true,
            ..Terms::default()
        }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, NodeSetType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let managed = |(name, kind): (&Name, &NodeSetType)| {
            (name.clone(), ManagedSet::new(context.name, name, kind))
        };
        Ok(Arc::new(Slinky {
            cluster: Cluster::new(&self.0, context)?,
            resource: Default::default(),
            managed_sets: machines.iter().map(managed).collect(),
        }))
    }
}
