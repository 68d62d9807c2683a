//! Has the network interfaces that a launch template makes be deleted with their instance. An
//! interface that outlived its instance would hold one of the subnet's addresses for good.

use aws_sdk_ec2::types::{
    ConnectionTrackingSpecificationRequest, EnaSrdSpecificationRequest,
    EnaSrdUdpSpecificationRequest, InstanceNetworkInterfaceSpecification,
    Ipv4PrefixSpecificationRequest, Ipv6PrefixSpecificationRequest,
    LaunchTemplateInstanceNetworkInterfaceSpecification as TemplateInterface,
};

use crate::sources::Sources;

/// The interfaces to name in the launch, or `None` if the template's need no change. A launch's
/// interfaces replace the template's, so all of the template's are repeated in full.
pub(crate) fn of(sources: &Sources) -> Option<Vec<InstanceNetworkInterfaceSpecification>> {
    let given = sources.template.as_ref()?.network_interfaces();
    let would_stay = |it: &TemplateInterface| is_new(it) && it.delete_on_termination == Some(false);
    given.iter().any(would_stay).then(|| given.iter().cloned().map(repeated).collect())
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
