//! The keys that the machine types of all sites share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Generic, Hardware, Invalid, LeftOut, Memory, Name, Names, Offer, Terms, digest, duration,
    is_plain_name,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::power_save;
use super::yaml::Value;
use crate::planner::{MachineType, OpenKeys, Quota, SiteId, default_weight, typical_price};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct MachineKeys {
    /// Its node's CPUs, which count each thread.
    cores: Option<u32>,
    sockets: Option<u32>,
    threads_per_core: Option<u32>,
    /// What its node offers, which is less than the machine has.
    memory: Option<Memory>,
    gpus: Option<u32>,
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
    price_per_hour: Option<f64>,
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

fn default_joins_drained() -> bool {
    true
}

impl MachineKeys {
    /// Checks the keys and fills in their defaults. `own` are the adapter's keys that decide what its
    /// machines are. Returns what the site must look up, which only one with a catalogue can.
    pub(super) fn resolve(
        &mut self,
        name: &str,
        own: &Value,
        priority: i32,
        has_catalogue: bool,
    ) -> Result<LeftOut, Invalid> {
        if !has_catalogue {
            Invalid::unless(self.cores.is_some(), "cores", "is required")?;
            Invalid::unless(self.memory.is_some(), "memory", "is required")?;
            self.price_per_hour.get_or_insert(0.0);
        }
        let left_out = LeftOut {
            size: self.cores.is_none() || self.memory.is_none(),
            price: self.price_per_hour.is_none(),
        };
        // A type whose size is written out has no GPUs but those that are written too.
        if !left_out.size || self.gres.iter().any(|it| it.resource.is_gpu()) {
            self.gpus.get_or_insert(0);
        }
        self.check(name)?;
        self.slots = power_save::slots(&self.nodes)?;
        self.spec_hash = self.spec_hash_with(own);
        let typical = self
            .cores
            .filter(|_| !left_out.size)
            .map(|cores| typical_price(cores, self.all_gpus()));
        self.weight = self
            .weight
            .or(self.price_per_hour.or(typical).map(|price| default_weight(priority, price)));
        Ok(left_out)
    }

    fn all_gpus(&self) -> u32 {
        let listed = self.gres.iter().filter(|it| it.resource.is_gpu());
        listed.fold(self.gpus.unwrap_or(0), |sum, it| sum.saturating_add(it.count as u32))
    }

    fn check(&self, name: &str) -> Result<(), Invalid> {
        let plain = "may hold only letters, digits, dots, - and _";
        if !is_plain_name(name) || name.len() > 64 {
            return Err(Invalid {
                path: Vec::new(),
                message: format!("the name {plain}, 64 at most"),
            });
        }
        Invalid::unless(
            self.memory.is_none_or(|it| it.mib() > 0),
            "memory",
            "must be at least 1MiB",
        )?;
        Invalid::unless(
            self.price_per_hour.is_none_or(|it| it <= 1e12),
            "price_per_hour",
            "is too large",
        )?;
        let each_plain = format!("is a list, such as [a, b], of names that {plain}");
        Invalid::unless(
            self.cores.is_none_or(|it| (1..=65_533).contains(&it)),
            "cores",
            "must be from 1 to 65533",
        )?;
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
        Invalid::unless(
            self.gpu_type.is_none() || self.gpus != Some(0),
            "gpu_type",
            "needs `gpus`",
        )?;
        Invalid::unless(self.lifetime != Some(Duration::ZERO), "lifetime", "must be above 0")?;
        self.check_layout()?;
        self.check_gres()
    }

    fn check_layout(&self) -> Result<(), Invalid> {
        let Some(cores) = self.cores else {
            Invalid::unless(self.sockets.is_none(), "sockets", "needs `cores`")?;
            return Invalid::unless(
                self.threads_per_core.is_none(),
                "threads_per_core",
                "needs `cores`",
            );
        };
        let threads = self.threads_per_core.unwrap_or(1);
        let message = "must divide `cores`, which counts each thread";
        Invalid::unless(cores.is_multiple_of(threads), "threads_per_core", message)?;
        let is_even = (cores / threads).is_multiple_of(self.sockets.unwrap_or(1));
        Invalid::unless(is_even, "sockets", "must each have the same number of whole cores")
    }

    fn check_gres(&self) -> Result<(), Invalid> {
        let distinct: BTreeSet<_> = self.gres.iter().map(|it| &it.resource).collect();
        Invalid::unless(distinct.len() == self.gres.len(), "gres", "names a resource twice")?;
        let gpus: Vec<_> = self.gres.iter().filter(|it| it.resource.is_gpu()).collect();
        let is_typed = |it: &&Generic| it.resource.kind.is_some() && !it.is_lasting;
        Invalid::unless(
            gpus.is_empty() || gpus.len() > 1 && self.gpus == Some(0) && gpus.iter().all(is_typed),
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
            self.memory.map(Memory::mib),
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

    /// What is left to the site is 0 until the site has told it.
    pub(super) fn into_type(self, name: &Name, site: SiteId, terms: Terms) -> MachineType {
        let open_keys = OpenKeys {
            cores: self.cores.is_none(),
            memory: self.memory.is_none(),
            gpus: self.gpus.is_none(),
            weight: self.weight.is_none(),
        };
        let (gpus, weight) = (self.all_gpus(), self.weight.unwrap_or_default());
        let Self { gpu_type, sockets, threads_per_core, tmp_disk, .. } = self;
        let hardware = Hardware {
            cores: self.cores.unwrap_or_default(),
            memory: self.memory.unwrap_or_default(),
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
            open_keys,
            spec_hash: self.spec_hash,
            nodes: self.slots,
            partitions: self.partitions.into(),
            price_per_hour: self.price_per_hour.unwrap_or_default(),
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
