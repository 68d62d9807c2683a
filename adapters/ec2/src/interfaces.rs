//! The network interfaces of a launch. Those that a launch template makes are deleted with their
//! instance, as one that outlived it would hold one of the subnet's addresses for good.

use aws_sdk_ec2::types::{
    ConnectionTrackingSpecificationRequest, EnaSrdSpecificationRequest,
    EnaSrdUdpSpecificationRequest, InstanceNetworkInterfaceSpecification,
    Ipv4PrefixSpecificationRequest, Ipv6PrefixSpecificationRequest,
    LaunchTemplateInstanceNetworkInterfaceSpecification as TemplateInterface,
};

use crate::config::MachineConfig;
use crate::sources::Sources;

const EFA: &str = "efa";

/// The interfaces to name in the launch, or `None` if it need name none.
pub(crate) fn of(
    machine: &MachineConfig,
    subnet: Option<&str>,
    sources: &Sources,
) -> Option<Vec<InstanceNetworkInterfaceSpecification>> {
    let given = sources.template.as_ref().map(|data| data.network_interfaces()).unwrap_or_default();
    let would_stay = |it: &TemplateInterface| is_new(it) && it.delete_on_termination == Some(false);
    // EC2 refuses a subnet or groups on a request whose template has interfaces.
    let must_carry_keys =
        !given.is_empty() && (subnet.is_some() || !machine.security_groups.is_empty());
    if !(machine.efa || must_carry_keys || given.iter().any(would_stay)) {
        return None;
    }
    // They are repeated in full, so that nothing depends on how EC2 merges ours with the template's.
    let mut all: Vec<_> = given.iter().cloned().map(repeated).collect();
    let is_primary = |it: &InstanceNetworkInterfaceSpecification| {
        it.device_index.unwrap_or(0) == 0 && it.network_card_index.unwrap_or(0) == 0
    };
    let is_efa = |it: &InstanceNetworkInterfaceSpecification| {
        it.interface_type().is_some_and(|kind| kind.starts_with(EFA))
    };
    let template_groups =
        sources.template.as_ref().and_then(|data| data.security_group_ids.clone());
    if !all.iter().any(is_primary) {
        let primary = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .delete_on_termination(true);
        all.insert(0, primary.set_groups(template_groups).build());
    }
    let lacks_efa = machine.efa && !all.iter().any(is_efa);
    for interface in all.iter_mut().filter(|it| it.network_interface_id.is_none()) {
        // A further interface that names a subnet of its own is meant to be in another network.
        if is_primary(interface) || is_efa(interface) || interface.subnet_id.is_none() {
            interface.subnet_id = subnet.map(str::to_owned).or(interface.subnet_id.take());
        }
        if !machine.security_groups.is_empty()
            && (is_primary(interface) || interface.groups().is_empty())
        {
            interface.groups = Some(machine.security_groups.clone());
        }
        if lacks_efa && is_primary(interface) {
            interface.interface_type = Some(EFA.to_owned());
        }
    }
    Some(all)
}

fn is_new(interface: &TemplateInterface) -> bool {
    interface.network_interface_id.is_none()
}

fn repeated(given: TemplateInterface) -> InstanceNetworkInterfaceSpecification {
    let goes_along = is_new(&given);
    let ipv4_prefixes = given.ipv4_prefixes.map(|all| {
        let builder = Ipv4PrefixSpecificationRequest::builder;
        all.into_iter().map(|it| builder().set_ipv4_prefix(it.ipv4_prefix).build()).collect()
    });
    let ipv6_prefixes = given.ipv6_prefixes.map(|all| {
        let builder = Ipv6PrefixSpecificationRequest::builder;
        all.into_iter().map(|it| builder().set_ipv6_prefix(it.ipv6_prefix).build()).collect()
    });
    let express = given.ena_srd_specification.map(|express| {
        let udp = express.ena_srd_udp_specification.map(|udp| {
            let builder = EnaSrdUdpSpecificationRequest::builder();
            builder.set_ena_srd_udp_enabled(udp.ena_srd_udp_enabled).build()
        });
        EnaSrdSpecificationRequest::builder()
            .set_ena_srd_enabled(express.ena_srd_enabled)
            .set_ena_srd_udp_specification(udp)
            .build()
    });
    let tracking = given.connection_tracking_specification.map(|tracking| {
        ConnectionTrackingSpecificationRequest::builder()
            .set_tcp_established_timeout(tracking.tcp_established_timeout)
            .set_udp_stream_timeout(tracking.udp_stream_timeout)
            .set_udp_timeout(tracking.udp_timeout)
            .build()
    });
    InstanceNetworkInterfaceSpecification::builder()
        .delete_on_termination(goes_along)
        .set_associate_carrier_ip_address(given.associate_carrier_ip_address)
        .set_associate_public_ip_address(given.associate_public_ip_address)
        .set_connection_tracking_specification(tracking)
        .set_description(given.description)
        .set_device_index(given.device_index)
        .set_ena_queue_count(given.ena_queue_count)
        .set_ena_srd_specification(express)
        .set_groups(given.groups)
        .set_interface_type(given.interface_type)
        .set_ipv4_prefix_count(given.ipv4_prefix_count)
        .set_ipv4_prefixes(ipv4_prefixes)
        .set_ipv6_address_count(given.ipv6_address_count)
        .set_ipv6_addresses(given.ipv6_addresses)
        .set_ipv6_prefix_count(given.ipv6_prefix_count)
        .set_ipv6_prefixes(ipv6_prefixes)
        .set_network_card_index(given.network_card_index)
        .set_network_interface_id(given.network_interface_id)
        .set_primary_ipv6(given.primary_ipv6)
        .set_private_ip_address(given.private_ip_address)
        .set_private_ip_addresses(given.private_ip_addresses)
        .set_secondary_private_ip_address_count(given.secondary_private_ip_address_count)
        .set_subnet_id(given.subnet_id)
        .build()
}
