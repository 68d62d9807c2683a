//! The keys of `type: ec2`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use dronekeeper_api::{
    Context, Invalid, LeftOut, Memory, Name, Site, SiteConfig, SiteLimits, Terms, is_plain_name,
};
use dronekeeper_cloud::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::catalogue::Lookups;
use crate::pace::Pace;
use crate::{Ec2, instances};

/// The most tags that the operator may give. EC2 allows 50 on a resource, a launch template's among
/// them. We set six, and more for the names of slots.
const MAX_OWN_TAGS: usize = 40;
/// One launch can take no more instances than EC2's bucket of them holds.
const LARGEST_LAUNCH: usize = 1000;
const MAX_USER_DATA: usize = 16 << 10;

/// Where to launch. Credentials come from the usual places of the AWS SDKs, never from here.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ec2Config {
    pub(crate) region: String,
    pub(crate) endpoint: Option<String>,
    pub(crate) profile: Option<String>,
    #[serde(default = "default_launch_rate")]
    launch_rate: f64,
}

/// Instances a second, as EC2 grants to an account that has not asked for more.
fn default_launch_rate() -> f64 {
    2.0
}

/// What to launch.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MachineConfig {
    /// One, or several of one size. By default, the machine type's name.
    #[serde(default, serialize_with = "one_or_list")]
    pub(crate) instance_type: Vec<String>,
    pub(crate) ami: Option<String>,
    pub(crate) launch_template: Option<String>,
    pub(crate) launch_template_version: Option<String>,
    #[serde(default)]
    pub(crate) market: Market,
    pub(crate) max_price: Option<f64>,
    /// Lets a spot type fall back to on-demand instances.
    #[serde(default)]
    on_demand_fallback: bool,
    /// Their price. It implies `on_demand_fallback`.
    pub(crate) on_demand_price: Option<f64>,
    /// A reservation's id, or the ARN of a group of them.
    pub(crate) capacity_reservation: Option<String>,
    /// Its name or id.
    pub(crate) placement_group: Option<String>,
    /// Makes the first network interface an Elastic Fabric Adapter.
    #[serde(default)]
    pub(crate) efa: bool,
    /// By default `always` with `efa` or `placement_group`, and otherwise `for_each_job`.
    one_zone: Option<OneZone>,
    #[serde(default)]
    pub(crate) subnets: Vec<String>,
    #[serde(default)]
    pub(crate) security_groups: Vec<String>,
    pub(crate) key_name: Option<String>,
    pub(crate) instance_profile: Option<String>,
    pub(crate) disk: Option<Memory>,
    pub(crate) root_device: Option<String>,
    /// Lets the AMI and the launch template decide which volumes outlive their instance.
    #[serde(default)]
    pub(crate) keep_volumes: bool,
    #[serde(default)]
    pub(crate) tags: BTreeMap<String, String>,
    pub(crate) user_data: Option<PathBuf>,
    #[serde(default)]
    pub(crate) variables: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) name: Name,
    #[serde(skip)]
    pub(crate) left_out: LeftOut,
}

fn one_or_list<S: Serializer>(names: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    match names {
        [one] => one.serialize(serializer),
        all => all.serialize(serializer),
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Market {
    #[default]
    OnDemand,
    Spot,
}

/// How closely a machine type keeps to one zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OneZone {
    /// All its drones are in one zone at any time.
    Always,
    /// Its drones may be in several, but the nodes of a job are in one.
    ForEachJob,
    /// A job may span zones.
    Never,
}

impl Market {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
        }
    }
}

impl MachineConfig {
    pub(crate) fn falls_back(&self) -> bool {
        self.on_demand_fallback || self.on_demand_price.is_some()
    }

    /// An EFA reaches no other zone, and a cluster placement group lies in one.
    pub(crate) fn one_zone(&self) -> OneZone {
        let is_tight = self.efa || self.placement_group.is_some();
        self.one_zone.unwrap_or(if is_tight { OneZone::Always } else { OneZone::ForEachJob })
    }

    fn check_placement(&self) -> Result<(), Invalid> {
        let is_plain = self.instance_type.iter().all(|name| is_plain_name(name));
        Invalid::unless(
            is_plain,
            "instance_type",
            "is a name such as c6i.4xlarge, or a list such as [c6i.4xlarge, c6a.4xlarge]",
        )?;
        let is_repeated = |(at, name)| self.instance_type[..at].contains(name);
        Invalid::unless(
            !self.instance_type.iter().enumerate().any(is_repeated),
            "instance_type",
            "names a type twice",
        )?;
        Invalid::unless(
            !self.on_demand_fallback || self.market == Market::Spot,
            "on_demand_fallback",
            "needs `market: spot`",
        )?;
        if let Some(reservation) = &self.capacity_reservation {
            let is_named = reservation.starts_with("cr-")
                || reservation.starts_with("arn:") && reservation.contains(":group/");
            Invalid::unless(
                is_named,
                "capacity_reservation",
                "takes an id, which begins with cr-, or the ARN of a resource group",
            )?;
            Invalid::unless(
                self.market != Market::Spot,
                "capacity_reservation",
                "cannot go with `market: spot`",
            )?;
        }
        // Without a subnet EC2 chooses the zone of each launch.
        let has_zones = !self.subnets.is_empty() || self.launch_template.is_some();
        let needs = "needs `subnets`, or a `launch_template` that names one";
        Invalid::unless(has_zones || !self.efa, "efa", needs)?;
        Invalid::unless(has_zones || self.one_zone != Some(OneZone::Always), "one_zone", needs)
    }

    fn resolve(&mut self, name: &str, context: &Context<'_>) -> Result<(), Invalid> {
        self.name = name.into();
        if self.instance_type.is_empty() {
            self.instance_type.push(name.to_owned());
        }
        self.check_placement()?;
        if let Some(file) = &mut self.user_data {
            *file = context.folder.join(&file).components().collect();
        }
        Invalid::unless(
            self.ami.is_some() || self.launch_template.is_some(),
            "ami",
            "is required, unless there is a `launch_template`",
        )?;
        Invalid::unless(
            self.launch_template_version.is_none() || self.launch_template.is_some(),
            "launch_template_version",
            "needs a `launch_template`",
        )?;
        Invalid::unless(
            self.max_price.is_none_or(|price| price > 0.001 && self.market == Market::Spot),
            "max_price",
            "must be above 0.001, and needs `market: spot`",
        )?;
        Invalid::unless(
            self.on_demand_price.is_none_or(|price| price <= 1e12 && self.market == Market::Spot),
            "on_demand_price",
            "needs `market: spot`",
        )?;
        Invalid::unless(
            self.disk.is_none() || self.ami.is_some() || self.root_device.is_some(),
            "disk",
            "needs `ami` or `root_device`, to know which device to resize",
        )?;
        Invalid::unless(
            self.security_groups.iter().all(|group| group.starts_with("sg-")),
            "security_groups",
            "takes ids, which begin with sg-",
        )?;
        Invalid::unless(
            self.disk.is_none_or(|disk| disk.mib() >= 1024),
            "disk",
            "must be at least 1GiB",
        )?;
        Invalid::unless(self.tags.len() <= MAX_OWN_TAGS, "tags", "has more than 40 tags")?;
        let is_reserved =
            |key: &&String| key.starts_with(instances::PREFIX) || key.starts_with("aws:");
        if let Some(key) = self.tags.keys().find(is_reserved) {
            return Err(Invalid::new(key, "this prefix is reserved").within(&["tags"]));
        }
        Template::check_names(&self.variables)
    }
}

impl SiteConfig for Ec2Config {
    type Machine = MachineConfig;

    const ORDERING_KEYS: &[&str] = &[
        "subnets",
        "max_price",
        "on_demand_fallback",
        "on_demand_price",
        "capacity_reservation",
        "one_zone",
    ];
    const CHARGES: bool = true;
    const HAS_CATALOGUE: bool = true;

    fn look_up(machine: &mut MachineConfig, left_out: LeftOut) {
        machine.left_out = left_out;
    }

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        Invalid::unless(is_plain_name(&self.region), "region", "is not a region")?;
        Invalid::unless(
            self.endpoint
                .iter()
                .all(|url| url.starts_with("https://") || url.starts_with("http://")),
            "endpoint",
            "must begin with https:// or http://",
        )?;
        Invalid::unless(self.launch_rate >= 0.01, "launch_rate", "must be at least 0.01")?;
        machines.iter_mut().try_for_each(|(name, machine)| {
            machine.resolve(name, context).map_err(|error| error.within(&["machine_types", name]))
        })
    }

    fn terms(machine: &MachineConfig) -> Terms {
        Terms {
            places: machine.places().map(|(place, ..)| place).collect(),
            largest_launch: Some(LARGEST_LAUNCH),
            keeps_to_one_zone: machine.one_zone() == OneZone::Always,
            ..Terms::default()
        }
    }

    fn whereabouts(&self) -> String {
        self.region.clone()
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 100, terminate_batch: 500, concurrency: 4 }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let with_template = |(name, machine): (&Name, &MachineConfig)| {
            let template = machine
                .user_data
                .as_ref()
                .map(|file| Template::load(file, machine.variables.clone(), MAX_USER_DATA));
            let template = template.transpose().map_err(|error| {
                Invalid::new("user_data", error.to_string()).within(&["machine_types", name])
            })?;
            Ok((name.clone(), (machine.clone(), template)))
        };
        Ok(Arc::new(Ec2 {
            name: context.name.clone(),
            config: self.clone(),
            machine_types: machines.iter().map(with_template).collect::<Result<_, Invalid>>()?,
            timeout: context.timeout,
            clients: Default::default(),
            lookups: Arc::new(Lookups::new(machines.clone(), context)),
            notices: Default::default(),
            pace: Arc::new(Pace::new(self.launch_rate)),
            sources: Default::default(),
            terminator: Default::default(),
        }))
    }
}
