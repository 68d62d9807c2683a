//! The labels and annotations by which an object says whose it is, and which drone.

use dronekeeper_api::{
    DroneId, Machine, MachineRef, MachineState, Mark, Name, digest, is_plain_name,
};
use kube::api::ObjectMeta;

/// The key of both an annotation and a label. The annotation holds the mark and the site. The
/// label, which listings select by, holds a digest of that, as labels take only short, plain
/// values.
const OWNER: &str = "dronekeeper/owner";
const DRONE: &str = "dronekeeper/drone";
const MACHINE_TYPE: &str = "dronekeeper/machine-type";
const NODE: &str = "dronekeeper/node";

fn owner(mark: &Mark, site: &str) -> String {
    format!("{}/{}/{site}", mark.manager, mark.cluster)
}

fn owner_label(mark: &Mark, site: &str) -> String {
    format!("{:016x}", digest(&owner(mark, site)))
}

pub(crate) fn selector(mark: &Mark, site: &str) -> String {
    format!("{OWNER}={}", owner_label(mark, site))
}

pub(crate) fn object_name(drone: &DroneId) -> String {
    drone.as_name().replace('_', "-")
}

pub(crate) fn is_label(value: &str) -> bool {
    value.len() <= 63 && value.ends_with(|last: char| last.is_ascii_alphanumeric())
}

pub(crate) fn apply(metadata: &mut ObjectMeta, mark: &Mark, site: &str, machine: &MachineRef) {
    metadata.name = Some(object_name(&machine.drone));
    let slot = machine.is_slot.then(|| (NODE, machine.node.to_string()));
    let identity = [
        (DRONE, machine.drone.to_string()),
        (MACHINE_TYPE, machine.machine_type.as_deref().unwrap_or_default().to_owned()),
    ];
    let identity = identity.into_iter().chain(slot).map(|(key, value)| (key.to_owned(), value));

    let labels = metadata.labels.get_or_insert_default();
    labels.entry("app.kubernetes.io/managed-by".to_owned()).or_insert("dronekeeper".to_owned());
    labels.extend(identity.clone().filter(|(_, value)| is_label(value)));
    labels.insert(OWNER.to_owned(), owner_label(mark, site));
    metadata
        .annotations
        .get_or_insert_default()
        .extend(identity.chain([(OWNER.to_owned(), owner(mark, site))]));
}

/// The machine that the object is, if it is ours.
pub(crate) fn read(
    metadata: &ObjectMeta,
    mark: &Mark,
    site: &str,
    state: MachineState,
) -> Option<Machine> {
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key);
    let drone = DroneId::parse(annotation(DRONE)?)?;
    // Check the name too. A copy of our pod, such as `kubectl debug` makes, has all the same
    // annotations, and must not be taken for the drone.
    let is_ours =
        *annotation(OWNER)? == owner(mark, site) && metadata.name == Some(object_name(&drone));
    is_ours.then(|| Machine {
        node: annotation(NODE).filter(|name| is_plain_name(name)).map(Name::new),
        machine_type: annotation(MACHINE_TYPE).map(Name::new),
        ..Machine::new(drone, state)
    })
}
