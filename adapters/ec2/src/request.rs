//! The parameters of RunInstances. They depend only on the launch, its AMI and its launch template,
//! because a retry with the same client token must repeat them exactly.

use std::collections::BTreeMap;

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, HttpTokensState, IamInstanceProfileSpecification,
    InstanceInterruptionBehavior, InstanceMarketOptionsRequest, InstanceMetadataOptionsRequest,
    LaunchTemplateSpecification, MarketType, ResourceType, ShutdownBehavior, SpotInstanceType,
    SpotMarketOptions, Tag, TagSpecification,
};
use dronekeeper_api::{Launch, Mark, Name};

use crate::config::{MachineConfig, Market};
use crate::naming::NAME;
use crate::sources::{Sources, is_template_id};
use crate::{instances, interfaces};

/// All that goes into one launch.
pub(crate) struct Details<'a> {
    pub(crate) site: &'a str,
    pub(crate) mark: &'a Mark,
    pub(crate) launch: &'a Launch,
    pub(crate) machine: &'a MachineConfig,
    pub(crate) sources: &'a Sources,
    pub(crate) volumes: Option<Vec<BlockDeviceMapping>>,
}

impl Details<'_> {
    pub(crate) fn fill(&self, request: RunInstancesFluentBuilder) -> RunInstancesFluentBuilder {
        let (launch, machine) = (self.launch, self.machine);
        let count = launch.count.try_into().unwrap_or(i32::MAX);
        let mut groups = Some(machine.security_groups.clone()).filter(|groups| !groups.is_empty());
        let (mut subnet, mut interfaces) = (self.place().1, interfaces::of(self.sources));
        // If a launch names network interfaces, EC2 wants the subnet and the security groups on the
        // first interface, and not on the request itself.
        let mut all = interfaces.iter_mut().flatten();
        if let Some(first) = all.find(|it| it.device_index.unwrap_or(0) == 0) {
            first.subnet_id = subnet.take().or(first.subnet_id.take());
            first.groups = groups.take().or(first.groups.take());
        }
        let tokens_only =
            InstanceMetadataOptionsRequest::builder().http_tokens(HttpTokensState::Required);
        let protection = self.may_be_protected().then_some(false);
        request
            .client_token(launch.first.to_string())
            .min_count(if launch.accept_fewer { 1 } else { count })
            .max_count(count)
            .set_instance_type(machine.instance_type.as_deref().map(Into::into))
            .set_image_id(machine.ami.clone())
            .set_launch_template(self.launch_template())
            .set_instance_market_options(self.market())
            .set_subnet_id(subnet)
            .set_security_group_ids(groups)
            .set_key_name(machine.key_name.clone())
            .set_iam_instance_profile(self.instance_profile())
            .set_block_device_mappings(self.volumes.clone())
            .set_network_interfaces(interfaces)
            .set_metadata_options(machine.launch_template.is_none().then(|| tokens_only.build()))
            // A machine that gives up powers itself off. If that only stopped the instance, its
            // disks would still be paid for.
            .instance_initiated_shutdown_behavior(ShutdownBehavior::Terminate)
            .set_disable_api_termination(protection)
            .set_disable_api_stop(protection)
            .tag_specifications(self.tags(ResourceType::Instance))
            .tag_specifications(self.tags(ResourceType::Volume))
    }

    /// The market and subnet of the place that the planner chose, or else of the first place.
    fn place(&self) -> (Market, Option<String>) {
        let is_chosen = |name: &Name| self.launch.place.as_ref().is_none_or(|place| place == name);
        let chosen = self.machine.places().find(|(place, ..)| is_chosen(&place.name));
        let chosen = chosen.or(self.machine.places().next());
        chosen.map(|(_, market, subnet)| (market, subnet.cloned())).unwrap_or_default()
    }

    fn launch_template(&self) -> Option<LaunchTemplateSpecification> {
        let template = self.machine.launch_template.as_ref()?;
        let version = self.sources.template_version.map(|number| number.to_string());
        let builder = LaunchTemplateSpecification::builder()
            .set_version(version.or(self.machine.launch_template_version.clone()));
        Some(match is_template_id(template) {
            true => builder.launch_template_id(template).build(),
            false => builder.launch_template_name(template).build(),
        })
    }

    /// Whether the launch template may protect the instance from termination or from stops. The
    /// launch then turns both off, as either would keep us from ending the instance.
    fn may_be_protected(&self) -> bool {
        match &self.sources.template {
            Some(data) => {
                [data.disable_api_termination, data.disable_api_stop].contains(&Some(true))
            }
            // If there is a template whose settings are unknown, assume that it does. A spot
            // instance, though, can have neither protection.
            None => self.machine.launch_template.is_some() && self.place().0 != Market::Spot,
        }
    }

    /// The options of a spot request, if the place or the launch template asks for spot.
    fn market(&self) -> Option<InstanceMarketOptionsRequest> {
        let of_template = (self.sources.template.as_ref())
            .and_then(|data| data.instance_market_options())
            .filter(|options| options.market_type == Some(MarketType::Spot));
        let max_price = (self.machine.max_price.map(|price| price.to_string()))
            .or_else(|| of_template?.spot_options()?.max_price.clone());
        // Always make a one-time request. A persistent one would replace every instance that we
        // end.
        let options = SpotMarketOptions::builder()
            .spot_instance_type(SpotInstanceType::OneTime)
            .instance_interruption_behavior(InstanceInterruptionBehavior::Terminate)
            .set_max_price(max_price);
        let spot = InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot);
        (self.place().0 == Market::Spot || of_template.is_some())
            .then(|| spot.spot_options(options.build()).build())
    }

    fn instance_profile(&self) -> Option<IamInstanceProfileSpecification> {
        let profile = self.machine.instance_profile.as_ref()?;
        let builder = IamInstanceProfileSpecification::builder();
        Some(
            if profile.starts_with("arn:") { builder.arn(profile) } else { builder.name(profile) }
                .build(),
        )
    }

    fn tags(&self, resource: ResourceType) -> TagSpecification {
        let name = match self.launch.slots.as_slice() {
            [slot] => slot.to_string(),
            _ => format!("{} {}", self.mark.manager, self.launch.machine_type),
        };
        let mut tags = BTreeMap::from([(NAME.to_owned(), name)]);
        tags.extend(self.machine.tags.clone());
        tags.extend(instances::tags(self.site, self.mark, self.launch));
        let tags =
            tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
    }
}
