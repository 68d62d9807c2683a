//! The parameters of RunInstances. They depend only on the launch, its AMI and its launch template,
//! because a retry with the same client token must repeat them exactly.

use std::collections::BTreeMap;

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, CapacityReservationSpecification, CapacityReservationTarget,
    HttpTokensState, IamInstanceProfileSpecification, InstanceInterruptionBehavior,
    InstanceMarketOptionsRequest, InstanceMetadataOptionsRequest, LaunchTemplateSpecification,
    MarketType, Placement, ResourceType, ShutdownBehavior, SpotInstanceType, SpotMarketOptions,
    Tag, TagSpecification,
};
use dronekeeper_api::{Launch, Mark};

use crate::config::{MachineConfig, Market};
use crate::errors::Failure;
use crate::naming::NAME;
use crate::places::Choice;
use crate::sources::{Sources, is_template_id};
use crate::{instances, interfaces};

/// All that goes into one launch.
pub(crate) struct Details<'a> {
    pub(crate) site: &'a str,
    pub(crate) mark: &'a Mark,
    pub(crate) launch: &'a Launch,
    pub(crate) machine: &'a MachineConfig,
    pub(crate) choice: Choice<'a>,
    pub(crate) sources: &'a Sources,
    pub(crate) volumes: Option<Vec<BlockDeviceMapping>>,
}

/// The place that the planner has chosen.
pub(crate) fn choice<'a>(
    machine: &'a MachineConfig,
    sources: &Sources,
    launch: &Launch,
) -> Result<Choice<'a>, Failure> {
    let found = machine
        .places()
        .find(|(place, _)| launch.place.as_ref().is_none_or(|name| *name == place.name));
    let Some((place, choice)) = found else {
        // A client token holds in one zone only, so a repeat anywhere else could launch a second time.
        let message = format!("{} no longer has this place", launch.machine_type);
        return Err(if launch.is_repeat {
            Failure::unknown(message)
        } else {
            Failure::invalid(message)
        });
    };
    match place.is_fallback && sources.spot_options().is_some() {
        true => Err(Failure::invalid(
            "the launch template asks for spot, which a launch cannot undo".to_owned(),
        )),
        false => Ok(choice),
    }
}

/// A group's name may begin as an id does.
pub(crate) fn is_placement_group_id(group: &str) -> bool {
    group
        .strip_prefix("pg-")
        .is_some_and(|rest| rest.len() == 17 && rest.bytes().all(|it| it.is_ascii_hexdigit()))
}

impl Details<'_> {
    pub(crate) fn fill(&self, request: RunInstancesFluentBuilder) -> RunInstancesFluentBuilder {
        let (launch, machine) = (self.launch, self.machine);
        let count = launch.count.try_into().unwrap_or(i32::MAX);
        let interfaces = interfaces::of(machine, self.choice.subnet, self.sources);
        // If a launch names network interfaces, EC2 wants the subnet and the security groups on them,
        // and not on the request itself.
        let subnet = self.choice.subnet.filter(|_| interfaces.is_none()).map(str::to_owned);
        let groups = Some(machine.security_groups.clone())
            .filter(|it| !it.is_empty() && interfaces.is_none());
        let tokens_only =
            InstanceMetadataOptionsRequest::builder().http_tokens(HttpTokensState::Required);
        let protection = self.may_be_protected().then_some(false);
        request
            .client_token(launch.first.to_string())
            .min_count(if launch.accept_fewer { 1 } else { count })
            .max_count(count)
            .instance_type(self.choice.instance_type.into())
            .set_image_id(machine.ami.clone())
            .set_launch_template(self.launch_template())
            .set_instance_market_options(self.market())
            .set_capacity_reservation_specification(self.reservation())
            .set_placement(self.placement())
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

    fn reservation(&self) -> Option<CapacityReservationSpecification> {
        let (name, target) =
            (self.machine.capacity_reservation.as_ref()?, CapacityReservationTarget::builder());
        let target = match name.starts_with("arn:") {
            true => target.capacity_reservation_resource_group_arn(name),
            false => target.capacity_reservation_id(name),
        };
        Some(
            CapacityReservationSpecification::builder()
                .capacity_reservation_target(target.build())
                .build(),
        )
    }

    fn placement(&self) -> Option<Placement> {
        let (group, builder) = (self.machine.placement_group.as_ref()?, Placement::builder());
        Some(
            if is_placement_group_id(group) {
                builder.group_id(group)
            } else {
                builder.group_name(group)
            }
            .build(),
        )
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
            None => self.machine.launch_template.is_some() && self.choice.market != Market::Spot,
        }
    }

    /// The options of a spot request, if the place or the launch template asks for spot.
    fn market(&self) -> Option<InstanceMarketOptionsRequest> {
        let of_template = self.sources.spot_options();
        let max_price = (self.machine.max_price.map(|price| price.to_string()))
            .or_else(|| of_template?.spot_options()?.max_price.clone());
        // Always make a one-time request. A persistent one would replace every instance that we
        // end.
        let options = SpotMarketOptions::builder()
            .spot_instance_type(SpotInstanceType::OneTime)
            .instance_interruption_behavior(InstanceInterruptionBehavior::Terminate)
            .set_max_price(max_price);
        let spot = InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot);
        (self.choice.market == Market::Spot || of_template.is_some())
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
