//! How an instance says whose it is, and which drone.
//!
//! One launch tags all its instances alike. The launch index tells them apart.

use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName};
use dronekeeper_api::{DroneId, Launch, Listing, Machine, MachineState, Mark, Name};

pub(crate) const PREFIX: &str = "dronekeeper:";
const MANAGER: &str = "dronekeeper:manager";
const CLUSTER: &str = "dronekeeper:cluster";
const SITE: &str = "dronekeeper:site";
const FIRST_DRONE: &str = "dronekeeper:first-drone";
const MACHINE_TYPE: &str = "dronekeeper:machine-type";

fn ownership<'a>(site: &'a str, mark: &'a Mark) -> [(&'static str, &'a str); 3] {
    [(MANAGER, &mark.manager), (CLUSTER, &mark.cluster), (SITE, site)]
}

pub(crate) fn tags<'a>(
    site: &'a str,
    mark: &'a Mark,
    launch: &'a Launch,
) -> Vec<(&'a str, &'a str)> {
    let identity =
        [(FIRST_DRONE, launch.first.as_name().as_str()), (MACHINE_TYPE, &launch.machine_type)];
    ownership(site, mark).into_iter().chain(identity).collect()
}

pub(crate) fn filters(site: &str, mark: &Mark) -> Vec<Filter> {
    let filter = |(key, value)| Filter::builder().name(format!("tag:{key}")).values(value).build();
    ownership(site, mark).map(filter).into()
}

fn tag<'a>(instance: &'a Instance, key: &str) -> Option<&'a str> {
    instance.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

pub(crate) fn add_to(listing: &mut Listing, instance: &Instance, site: &str, mark: &Mark) {
    // A filter takes `*` and `?` for wildcards.
    if ownership(site, mark).iter().any(|&(key, value)| tag(instance, key) != Some(value)) {
        return;
    }
    let first = tag(instance, FIRST_DRONE).and_then(DroneId::parse);
    match first.and_then(|first| machine(instance, &first)) {
        Some(machine) => listing.machines.push(machine),
        None if state(instance) == MachineState::Ended => {}
        None => listing.strangers.extend(instance.instance_id().map(Name::new)),
    }
}

/// The machine that `instance` is, in the launch that began with the drone `first`.
pub(crate) fn machine(instance: &Instance, first: &DroneId) -> Option<Machine> {
    let place = instance.ami_launch_index()?.try_into().ok()?;
    let address = instance.private_ip_address().or(instance.ipv6_address());
    let given = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(Name::new);
    Some(Machine {
        remote_id: Some(instance.instance_id()?.into()),
        address: given(address),
        machine_type: given(tag(instance, MACHINE_TYPE)),
        // Such as "Server.SpotInstanceTermination: Spot instance termination".
        note: given(instance.state_reason().and_then(|reason| reason.message())),
        ..Machine::new(first.offset(place), state(instance))
    })
}

fn state(instance: &Instance) -> MachineState {
    match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Running) => MachineState::Running,
        Some(InstanceStateName::Stopping | InstanceStateName::Stopped) => MachineState::Stopped,
        // Billing stops with the shutdown, and there is no way back from it.
        Some(InstanceStateName::ShuttingDown | InstanceStateName::Terminated) => {
            MachineState::Ended
        }
        _ => MachineState::Booting,
    }
}
