//! The `sites` section: the keys that all sites share, and the wiring to each adapter's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, is_plain_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::machine_type::MachineKeys;
use super::yaml::{Value, keys_of};
use super::{merged, schema};
use crate::planner::{MachineType, Quota, SiteId, SitePolicy};

type Reader = fn(&Value, SiteId, &Context<'_>) -> Result<ConfiguredSite, Invalid>;
type Factory = Box<dyn Fn(&Context<'_>) -> Result<Arc<dyn Site>, Invalid> + Send + Sync>;

pub(super) struct SiteType {
    pub(super) name: &'static str,
    read: Reader,
    pub(super) schema: Option<fn() -> serde_json::Value>,
}

/// A new kind of site needs one line here.
pub(super) const TYPES: &[SiteType] = &[
    site::<dronekeeper_cloudstack::CloudStackConfig>("cloudstack"),
    site::<dronekeeper_command::CommandConfig>("command"),
    site::<dronekeeper_fake::FakeSiteConfig>("fake"),
    site::<dronekeeper_htcondor::PilotConfig>("htcondor"),
    #[cfg(feature = "ec2")]
    site::<dronekeeper_ec2::Ec2Config>("ec2"),
    #[cfg(not(feature = "ec2"))]
    SiteType { name: "ec2", read: |_, _, _| left_out("ec2"), schema: None },
    #[cfg(feature = "kubernetes")]
    site::<dronekeeper_kubernetes::DeploymentsConfig>("deployment"),
    #[cfg(not(feature = "kubernetes"))]
    SiteType { name: "deployment", read: |_, _, _| left_out("kubernetes"), schema: None },
    #[cfg(feature = "kubernetes")]
    site::<dronekeeper_kubernetes::PodsConfig>("kubernetes"),
    #[cfg(feature = "kubernetes")]
    site::<dronekeeper_kubernetes::SlinkyConfig>("slinky"),
    #[cfg(not(feature = "kubernetes"))]
    SiteType { name: "kubernetes", read: |_, _, _| left_out("kubernetes"), schema: None },
    #[cfg(not(feature = "kubernetes"))]
    SiteType { name: "slinky", read: |_, _, _| left_out("kubernetes"), schema: None },
    site::<dronekeeper_moab::MoabConfig>("moab"),
    site::<dronekeeper_openstack::OpenStackConfig>("openstack"),
    site::<dronekeeper_simulated::SimulatedSite>("simulated"),
    site::<dronekeeper_slurm::PilotConfig>("slurm"),
    site::<dronekeeper_static::StaticConfig>("static"),
];

const fn site<C: SiteConfig>(name: &'static str) -> SiteType {
    SiteType { name, read: read_as::<C>, schema: Some(schema::of_site::<C>) }
}

#[cfg(not(all(feature = "ec2", feature = "kubernetes")))]
fn left_out(feature: &str) -> Result<ConfiguredSite, Invalid> {
    Err(Invalid::new("type", format!("this build was made without the feature `{feature}`")))
}

/// With a dash and ten digits, a drone's id then fits a host name's 63 characters.
const LONGEST_NAME: usize = 52;

pub(super) struct ConfiguredSite {
    pub(super) policy: SitePolicy,
    pub(super) machine_types: Vec<MachineType>,
    /// The machine types for which the site probably charges, and whose price nothing tells.
    pub(super) unpriced_types: Vec<Name>,
    pub(super) resolved: serde_json::Value,
    /// The adapter's own keys, for the site and for each machine type.
    #[cfg(feature = "ec2")]
    pub(super) own_keys: Arc<dyn std::any::Any + Send + Sync>,
    pub(super) build: Factory,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct SiteKeys {
    #[serde(rename = "type")]
    kind: Name,
    /// Higher is tried first; among equals, the cheaper.
    #[serde(default)]
    priority: i32,
    /// The most drones that may be requested or queued at once.
    max_waiting: Option<u64>,
    #[serde(default)]
    quota: Quota,
}

/// Reads the site that will be `site` in the policy, and has the name `context.name`.
pub(super) fn read(
    section: &Value,
    site: SiteId,
    context: &Context<'_>,
) -> Result<ConfiguredSite, Invalid> {
    let name = context.name;
    if !is_plain_name(name) || name.contains('.') || name.len() > LONGEST_NAME {
        let message =
            "a site's name becomes part of host names: use up to 52 letters, digits, - and _";
        return Err(Invalid { path: Vec::new(), message: message.to_owned() });
    }
    let kind = section.kind(&TYPES.iter().map(|kind| kind.name).collect::<Vec<_>>())?;
    let reader = TYPES.iter().find(|known| known.name == kind).map(|known| known.read);
    reader.ok_or_else(|| Invalid::new("type", "is unknown"))?(section, site, context)
}

fn read_as<C: SiteConfig>(
    section: &Value,
    site: SiteId,
    context: &Context<'_>,
) -> Result<ConfiguredSite, Invalid> {
    let machine_keys = keys_of::<C::Machine>();
    section.allow_only(&[
        keys_of::<SiteKeys>(),
        &["machine_types"],
        keys_of::<C>(),
        machine_keys,
    ])?;
    let (common, mut own): (SiteKeys, C) = (section.read()?, section.read()?);
    let defaults = section.filtered(|key| machine_keys.contains(&key));

    let listed = section.get("machine_types");
    listed.expect_section().map_err(|error| error.within(&["machine_types"]))?;
    Invalid::unless(
        !listed.entries().is_empty(),
        "machine_types",
        "needs at least one machine type",
    )?;
    let (mut shared, mut machines) = (Vec::new(), BTreeMap::new());
    for entry in listed.entries() {
        let within = |error: Invalid| error.within(&["machine_types", &entry.key]);
        entry.value.allow_only(&[keys_of::<MachineKeys>(), machine_keys]).map_err(within)?;
        let mut keys: MachineKeys = entry.value.read().map_err(within)?;
        let given = entry.value.over(&defaults);
        let own =
            given.filtered(|key| machine_keys.contains(&key) && !C::ORDERING_KEYS.contains(&key));
        let left_out =
            keys.resolve(&entry.key, &own, common.priority, C::HAS_CATALOGUE).map_err(within)?;
        let mut machine: C::Machine = given.read().map_err(within)?;
        C::look_up(&mut machine, left_out);
        shared.push((&entry.key, keys));
        machines.insert(entry.key.clone(), machine);
    }
    own.resolve(&mut machines, context)?;
    let own_keys = Arc::new((own, machines));
    let (own, machines) = &*own_keys;

    let resolve = |(name, keys): &(&Name, MachineKeys)| {
        (name.to_string(), merged([json!(keys), json!(machines.get(*name))]))
    };
    let resolved_types: serde_json::Map<_, _> = shared.iter().map(resolve).collect();
    let unpriced = listed.entries().iter().filter(|entry| {
        C::CHARGES && !C::HAS_CATALOGUE && *entry.value.get("price_per_hour") == Value::Null
    });
    let SiteKeys { priority, max_waiting, quota, .. } = common;
    Ok(ConfiguredSite {
        policy: SitePolicy {
            name: context.name.clone(),
            identity: format!("{} {}", common.kind, own.whereabouts()).trim_end().into(),
            priority,
            quota,
            max_waiting,
            limits: own.limits(),
            has_unique_ids: C::HAS_UNIQUE_IDS,
        },
        unpriced_types: unpriced.map(|entry| entry.key.clone()).collect(),
        resolved: merged([json!(common), json!(own), json!({"machine_types": resolved_types})]),
        machine_types: shared
            .into_iter()
            .map(|(name, keys)| {
                keys.into_type(name, site, machines.get(name).map(C::terms).unwrap_or_default())
            })
            .collect(),
        #[cfg(feature = "ec2")]
        own_keys: own_keys.clone(),
        build: Box::new(move |context| own_keys.0.build(&own_keys.1, context)),
    })
}
