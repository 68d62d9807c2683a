//! The `sites` section: the keys that all sites share, and the wiring to each adapter's own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, Generic, Hardware, Invalid, Memory, Name, Names, Offer, Site, SiteConfig, Terms,
    digest, duration, is_plain_name,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::yaml::{Value, keys_of};
use super::{merged, power_save, schema};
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
    /// The machine types for which the site probably charges, and that have no `price_per_hour`.
    pub(super) unpriced_types: Vec<Name>,
    pub(super) resolved: serde_json::Value,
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

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct MachineKeys {
    /// Its node's CPUs, which count each thread.
    cores: u32,
    sockets: Option<u32>,
    threads_per_core: Option<u32>,
    /// What its node offers, which is less than the machine has.
    memory: Memory,
    #[serde(default)]
    gpus: u32,
    gpu_type: Option<Name>,
    /// Its other generic resources, and its GPUs if they have several types.
    #[serde(default)]
    gres: Vec<Generic>,
    /// Its node's `TmpDisk`, for jobs that ask for `--tmp`.
    tmp_disk: Option<Memory>,
    #[serde(default)]
    features: Vec<Name>,
    /// The nodes that it claims for power saving, as host lists.
    #[serde(default)]
    nodes: Vec<String>,
    #[serde(skip)]
    slots: Names,
    #[serde(skip)]
    spec_hash: Name,
    /// Whose jobs it is started for. By default, all.
    #[serde(default)]
    partitions: Vec<Name>,
    #[serde(default)]
    price_per_hour: f64,
    /// How long it is expected to take to join.
    #[serde(default = "default_boot_time", with = "duration")]
    #[schemars(with = "duration::Text")]
    boot_time: Duration,
    /// After this long in service it is drained.
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    lifetime: Option<Duration>,
    /// Whether its script passes on `DRONE_SLURMD_CONF`, or has the node join drained by itself.
    #[serde(default = "default_joins_drained")]
    joins_drained: bool,
    weight: Option<u32>,
    /// How many nodes stand in for it in Slurm. By default, as many as it can have drones.
    placeholders: Option<u16>,
    #[serde(default)]
    quota: Quota,
}

fn default_boot_time() -> Duration {
    Duration::from_mins(2)
}

/// Slurm fills light nodes first: its own, whose default is 1, then those of the preferred sites, then
/// the cheaper machines. So the dear ones are the first to fall idle. A job keeps a whole machine
/// running, so its whole price counts, and not that of a core.
///
/// Each step is about 2% in price, so that the 999 of them cover the prices of any currency.
fn default_weight(priority: i32, price_per_hour: f64) -> u32 {
    (1000 - priority.clamp(-999, 999)).unsigned_abs() * 1000
        + ((price_per_hour * 1000.0).ln_1p() * 45.0).min(999.0).round() as u32
}

fn default_joins_drained() -> bool {
    true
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
        keys.check(&entry.key).map_err(within)?;
        keys.slots = power_save::slots(&keys.nodes).map_err(within)?;
        keys.weight.get_or_insert(default_weight(common.priority, keys.price_per_hour));
        let given = entry.value.over(&defaults);
        let machine: C::Machine = given.read().map_err(within)?;
        let own =
            given.filtered(|key| machine_keys.contains(&key) && !C::ORDERING_KEYS.contains(&key));
        keys.spec_hash = keys.spec_hash_with(&own);
        shared.push((&entry.key, keys));
        machines.insert(entry.key.clone(), machine);
    }
    own.resolve(&mut machines, context)?;

    let resolve = |(name, keys): &(&Name, MachineKeys)| {
        (name.to_string(), merged([json!(keys), json!(machines.get(*name))]))
    };
    let resolved_types: serde_json::Map<_, _> = shared.iter().map(resolve).collect();
    let unpriced = listed
        .entries()
        .iter()
        .filter(|entry| C::CHARGES && *entry.value.get("price_per_hour") == Value::Null);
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
        build: Box::new(move |context| own.build(&machines, context)),
    })
}

impl MachineKeys {
    fn check(&self, name: &str) -> Result<(), Invalid> {
        let plain = "may hold only letters, digits, dots, - and _";
        if !is_plain_name(name) || name.len() > 64 {
            return Err(Invalid {
                path: Vec::new(),
                message: format!("the name {plain}, 64 at most"),
            });
        }
        Invalid::unless(self.memory.mib() > 0, "memory", "must be at least 1MiB")?;
        Invalid::unless(self.price_per_hour <= 1e12, "price_per_hour", "is too large")?;
        let each_plain = format!("is a list, such as [a, b], of names that {plain}");
        Invalid::unless((1..=65_533).contains(&self.cores), "cores", "must be from 1 to 65533")?;
        Invalid::unless(
            self.features.iter().all(|name| is_plain_name(name)),
            "features",
            &each_plain,
        )?;
        Invalid::unless(
            self.partitions.iter().all(|name| is_plain_name(name)),
            "partitions",
            &each_plain,
        )?;
        Invalid::unless(self.gpu_type.iter().all(|name| is_plain_name(name)), "gpu_type", plain)?;
        Invalid::unless(self.gpu_type.is_none() || self.gpus > 0, "gpu_type", "needs `gpus`")?;
        Invalid::unless(self.lifetime != Some(Duration::ZERO), "lifetime", "must be above 0")?;
        self.check_layout()?;
        self.check_gres()
    }

    fn check_layout(&self) -> Result<(), Invalid> {
        let threads = self.threads_per_core.unwrap_or(1);
        let message = "must divide `cores`, which counts each thread";
        Invalid::unless(self.cores.is_multiple_of(threads), "threads_per_core", message)?;
        let is_even = (self.cores / threads).is_multiple_of(self.sockets.unwrap_or(1));
        Invalid::unless(is_even, "sockets", "must each have the same number of whole cores")
    }

    fn check_gres(&self) -> Result<(), Invalid> {
        let distinct: BTreeSet<_> = self.gres.iter().map(|it| &it.resource).collect();
        Invalid::unless(distinct.len() == self.gres.len(), "gres", "names a resource twice")?;
        let gpus: Vec<_> = self.gres.iter().filter(|it| it.resource.is_gpu()).collect();
        let is_typed = |it: &&Generic| it.resource.kind.is_some() && !it.is_lasting;
        Invalid::unless(
            gpus.is_empty() || gpus.len() > 1 && self.gpus == 0 && gpus.iter().all(is_typed),
            "gres",
            "takes GPUs only if they have several types, and then without `gpus`",
        )?;
        Invalid::unless(gpus.iter().all(|it| it.count <= 65_533), "gres", "has too many GPUs")
    }

    /// The digest of all that a machine of this type is made from. A drone whose stored digest
    /// differs is drained and replaced, so **the digest of an unchanged file must never change**.
    ///
    /// That is why the adapter's keys, `own`, count as they were written. With their defaults
    /// filled in, a release that added a key would replace every drone.
    fn spec_hash_with(&self, own: &Value) -> Name {
        let features: BTreeSet<&Name> = self.features.iter().collect();
        let mut all = json!([
            self.cores,
            self.memory.mib(),
            self.gpus,
            self.gpu_type,
            features,
            own.canonical()
        ]);
        // These count only if one of them is set, so that a type without them keeps its digest.
        let gres: BTreeSet<&Generic> = self.gres.iter().collect();
        let further = json!([self.sockets, self.threads_per_core, self.tmp_disk, gres]);
        if further != json!([null, null, null, []]) {
            all = json!([all, further]);
        }
        format!("{:016x}", digest(&all.to_string())).into()
    }

    fn into_type(self, name: &Name, site: SiteId, terms: Terms) -> MachineType {
        let Self { cores, memory, gpu_type, sockets, threads_per_core, tmp_disk, .. } = self;
        let listed_gpus = self.gres.iter().filter(|it| it.resource.is_gpu());
        let gpus = listed_gpus.fold(self.gpus, |sum, it| sum.saturating_add(it.count as u32));
        let weight = self.weight.unwrap_or_default();
        let hardware = Hardware {
            cores,
            memory,
            gpus,
            gpu_type,
            features: self.features.into(),
            weight,
            sockets,
            threads_per_core,
            generic: self.gres,
            tmp_disk,
        };
        MachineType {
            site,
            name: name.clone(),
            offer_key: Offer::key(name, &hardware),
            hardware: Arc::new(hardware),
            spec_hash: self.spec_hash,
            nodes: self.slots,
            partitions: self.partitions.into(),
            price_per_hour: self.price_per_hour,
            boot_time: self.boot_time,
            lifetime: self.lifetime,
            joins_drained: self.joins_drained,
            quota: self.quota,
            placeholders: self.placeholders.map(u32::from),
            terms,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, Overrides};

    /// Registries hold these digests. If one changes, an upgrade replaces every drone of its type.
    #[test]
    fn the_digest_of_a_machine_type_never_changes() {
        let text = "
            name: a
            batch_system: {type: simulated}
            demand: {type: queue}
            sites:
              plain:
                type: simulated
                machine_types:
                  m: {cores: 4, memory: 8GiB, gpus: 1, gpu_type: a100, features: [z, a]}
              pilots:
                type: slurm
                submit_to: long
                variables: {b: 2}
                machine_types:
                  m: {cores: 2, memory: 1GiB, walltime: 1h, start_command: run, variables: {a: x}}
        ";
        let config = Config::parse(text, "a.yaml".as_ref(), &Overrides::default()).unwrap();
        let types = config.policy.machine_types.iter();
        let digests: Vec<&str> =
            types.map(|machine_type| machine_type.spec_hash.as_str()).collect();
        assert_eq!(digests, ["6046a43a8fb447b1", "a27d7768f8bfd67c"]);
    }

    /// The digest of a machine type of eight cores with these further keys, and its keys for Slurm.
    fn read(keys: &str) -> Result<(String, String), String> {
        let text = format!(
            "{{name: a, batch_system: {{type: simulated}}, demand: {{type: queue}}, sites: {{b: {{type: \
             simulated, machine_types: {{m: {{cores: 8, memory: 1GiB, weight: 1, {keys}}}}}}}}}}}"
        );
        let config = Config::parse(&text, "a.yaml".as_ref(), &Overrides::default());
        let config = config.map_err(|error| error.to_string())?;
        let it = config.policy.machine_types.iter().next().unwrap();
        Ok((it.spec_hash.to_string(), it.hardware.slurm_keys()[3..].join(" ")))
    }

    #[test]
    fn a_layout_and_generic_resources_reach_slurm_and_the_digest() {
        let cases = [
            ("", ""),
            ("sockets: 2", "Sockets=2 CoresPerSocket=4 ThreadsPerCore=1"),
            ("threads_per_core: 2", "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2"),
            ("tmp_disk: 2GiB", "TmpDisk=2048"),
            ("gres: 'nic:2'", "Gres=nic:2"),
            ("gpus: 1, gres: ['scratch:9G']", "Gres=gpu:1,scratch:9G"),
            ("gres: ['gpu:a:2', 'gpu:b:1']", "Gres=gpu:a:2,gpu:b:1"),
        ];
        let mut digests = std::collections::BTreeSet::new();
        for (keys, for_slurm) in cases {
            let (digest, found) = read(keys).unwrap();
            assert_eq!(found, for_slurm);
            assert!(digests.insert(digest), "{keys}");
        }
    }

    #[test]
    fn a_layout_or_resource_that_no_node_could_have_is_refused() {
        for keys in [
            "sockets: 0",
            "sockets: 3",
            "sockets: 8, threads_per_core: 2",
            "threads_per_core: 0",
            "threads_per_core: 16",
            "gres: [nic]",
            "gres: ['nic:1 State=DOWN:1']",
            "gres: ['nic:1', 'nic:2']",
            "gres: ['gpu:2']",
            "gres: ['gpu:a:1', 'gpu:b:1'], gpus: 2",
        ] {
            let (key, _) = keys.split_once(':').unwrap();
            assert!(read(keys).unwrap_err().contains(key), "{keys}");
        }
    }
}
