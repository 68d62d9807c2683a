//! The keys of `type: ec2`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_ec2::Client;
use dronekeeper_api::{Context, Invalid, Memory, Name, Place, Site, SiteConfig, SiteLimits, Terms};
use dronekeeper_cloud::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pace::Pace;
use crate::{Ec2, instances};

/// The most tags that the operator may give. EC2 allows 50 on a resource. We set six, and more for
/// the names of slots.
const MAX_OWN_TAGS: usize = 40;
const MAX_USER_DATA: usize = 16 << 10;

/// Where to launch. Credentials come from the usual places of the AWS SDKs, never from here.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ec2Config {
    region: String,
    endpoint: Option<String>,
    profile: Option<String>,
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
    pub(crate) instance_type: Option<String>,
    pub(crate) ami: Option<String>,
    pub(crate) launch_template: Option<String>,
    pub(crate) launch_template_version: Option<String>,
    #[serde(default)]
    pub(crate) market: Market,
    pub(crate) max_price: Option<f64>,
    /// Lets a spot type fall back to on-demand instances, at this price.
    on_demand_price: Option<f64>,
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
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Market {
    #[default]
    OnDemand,
    Spot,
}

impl MachineConfig {
    /// The places to try, in order: each subnet in the type's own market, and then, if the type has
    /// an `on_demand_price`, each subnet on demand.
    pub(crate) fn places(&self) -> impl Iterator<Item = (Place, Market, Option<&String>)> {
        let fallback = self.on_demand_price.map(|price| (Market::OnDemand, Some(price)));
        [(self.market, None)].into_iter().chain(fallback).flat_map(|(market, price_per_hour)| {
            let default_subnet = self.subnets.is_empty().then_some(None);
            self.subnets.iter().map(Some).chain(default_subnet).map(move |subnet| {
                let word = if market == Market::Spot { "spot" } else { "on-demand" };
                let name = subnet.map_or(word.into(), |subnet| format!("{subnet} {word}").into());
                (Place { name, price_per_hour }, market, subnet)
            })
        })
    }

    fn resolve(&mut self, name: &str, context: &Context<'_>) -> Result<(), Invalid> {
        self.instance_type.get_or_insert_with(|| name.to_owned());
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
            self.max_price.is_none_or(|price| price > 0.0 && self.market == Market::Spot),
            "max_price",
            "must be above 0, and needs `market: spot`",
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

impl Ec2Config {
    pub(crate) async fn connect(&self, timeout: Duration) -> Client {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(self.region.clone()))
            // The SDK must not retry by itself. Its first try might launch instances and its second
            // be refused, and we would take that refusal as proof that nothing was launched.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        // `endpoint` applies to EC2 alone. STS and SSO, which credentials may come from, keep their
        // usual endpoints.
        let mut config = aws_sdk_ec2::config::Builder::from(&loader.load().await);
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Client::from_conf(config.build())
    }
}

impl SiteConfig for Ec2Config {
    type Machine = MachineConfig;

    const ORDERING_KEYS: &[&str] = &["subnets", "max_price", "on_demand_price"];
    const CHARGES: bool = true;

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        Invalid::unless(dronekeeper_api::is_plain_name(&self.region), "region", "is not a region")?;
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
            instance_type: machine.instance_type.as_deref().map(Name::new),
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
            client: Default::default(),
            pace: Arc::new(Pace::new(self.launch_rate)),
            sources: Default::default(),
            terminator: Default::default(),
        }))
    }
}
