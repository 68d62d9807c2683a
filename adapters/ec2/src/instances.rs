//! The tags by which an instance says whose it is, and which drone.
//!
//! One launch gives all its instances the same tags, which name the launch's first drone. An
//! instance's own drone id is that id plus the instance's launch index.

use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName};
use dronekeeper_api::{
    DroneId, Launch, Listing, Machine, MachineState, Mark, Name, Time, hostlist, is_plain_name,
};

use crate::filter;

pub(crate) const PREFIX: &str = "dronekeeper:";
pub(crate) const MANAGER: &str = "dronekeeper:manager";
const CLUSTER: &str = "dronekeeper:cluster";
const SITE: &str = "dronekeeper:site";
const FIRST_DRONE: &str = "dronekeeper:first-drone";
const MACHINE_TYPE: &str = "dronekeeper:machine-type";
/// The slots of the whole launch in order, as a host list. A list that is too long for one tag
/// continues in `dronekeeper:nodes-2` and so on.
const SLOTS: &str = "dronekeeper:nodes";
/// This instance's slot. Only people and their tools read it.
pub(crate) const NODE: &str = "dronekeeper:node";
/// The most that EC2 takes in a tag's value.
const VALUE_LENGTH: usize = 256;

fn ownership<'a>(site: &'a str, mark: &'a Mark) -> [(&'static str, &'a str); 3] {
    [(MANAGER, &mark.manager), (CLUSTER, &mark.cluster), (SITE, site)]
}

pub(crate) fn tags(site: &str, mark: &Mark, launch: &Launch) -> Vec<(String, String)> {
    let identity =
        [(FIRST_DRONE, launch.first.as_name().as_str()), (MACHINE_TYPE, &launch.machine_type)];
    let only_slot = launch.slots.first().filter(|_| launch.count == 1);
    let named = ownership(site, mark).into_iter().chain(identity);
    let named = named.chain(only_slot.map(|slot| (NODE, slot.as_str())));
    let slots = hostlist::compress(&launch.slots);
    let pieces =
        slots.as_bytes().chunks(VALUE_LENGTH).map(|piece| String::from_utf8_lossy(piece).into());
    named
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .chain(slot_keys().zip(pieces))
        .collect()
}

fn slot_keys() -> impl Iterator<Item = String> {
    (1..).map(|number| if number == 1 { SLOTS.to_owned() } else { format!("{SLOTS}-{number}") })
}

pub(crate) fn filters(site: &str, mark: &Mark) -> Vec<Filter> {
    ownership(site, mark).map(|(key, value)| filter(&format!("tag:{key}"), &[value])).into()
}

fn tag<'a>(instance: &'a Instance, key: &str) -> Option<&'a str> {
    instance.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

pub(crate) fn add_to(listing: &mut Listing, instance: &Instance, site: &str, mark: &Mark) {
    // Compare the tags exactly. EC2's filters take `*` and `?` for wildcards, and so could match an
    // instance that is not ours.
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
    let place: u32 = instance.ami_launch_index()?.try_into().ok()?;
    let address = instance.private_ip_address().or(instance.ipv6_address());
    let given = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(Name::new);
    let was_taken_back = instance.state_reason().and_then(|reason| reason.code())
        == Some("Server.SpotInstanceTermination");
    Some(Machine {
        remote_id: Some(instance.instance_id()?.into()),
        address: given(address),
        node: slot(instance, place),
        machine_type: given(tag(instance, MACHINE_TYPE)),
        // Such as "Server.SpotInstanceTermination: Spot instance termination".
        note: given(instance.state_reason().and_then(|reason| reason.message())),
        notice: was_taken_back.then(Time::now),
        ..Machine::new(first.offset(place), state(instance))
    })
}

pub(crate) fn is_living_spot(instance: &Instance) -> bool {
    instance.spot_instance_request_id().is_some() && state(instance) < MachineState::Stopped
}

fn slot(instance: &Instance, place: u32) -> Option<Name> {
    let list: String = slot_keys().map_while(|key| tag(instance, &key)).collect();
    let name = hostlist::expand(&list).ok()?.into_iter().nth(place as usize)?;
    is_plain_name(&name).then_some(name)
}

fn state(instance: &Instance) -> MachineState {
    match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Running) => MachineState::Running,
        Some(InstanceStateName::Stopping | InstanceStateName::Stopped) => MachineState::Stopped,
        // An instance that is shutting down counts as ended: it is no longer billed, and cannot
        // come back.
        Some(InstanceStateName::ShuttingDown | InstanceStateName::Terminated) => {
            MachineState::Ended
        }
        _ => MachineState::Booting,
    }
}
