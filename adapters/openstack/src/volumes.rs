//! Has the volumes that a launch makes be deleted with their server. Nova's default is to keep
//! them.

use serde_json::{Value, json};

const DEVICES: &str = "block_device_mapping_v2";
/// The keys of a volume that Nova records in a snapshot's metadata, and also accepts in a launch.
const REPEATED: [&str; 7] = [
    "source_type",
    "destination_type",
    "device_name",
    "device_type",
    "disk_bus",
    "boot_index",
    "volume_size",
];

/// Sets `delete_on_termination` on each new volume in `server`, unless the operator has given it.
pub(crate) fn delete_with(server: &mut Value) {
    for key in [DEVICES, "block_device_mapping"] {
        let devices = server.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
        for device in devices.filter(|device| is_new(device)).filter_map(Value::as_object_mut) {
            device.entry("delete_on_termination").or_insert(true.into());
        }
    }
}

fn is_new(device: &Value) -> bool {
    let is_made = match device["source_type"].as_str() {
        Some(source) => matches!(source, "image" | "snapshot" | "blank"),
        // The older form has no source type.
        None => device["snapshot_id"].is_string(),
    };
    is_made && device["volume_id"].is_null()
}

/// The image that the server boots from.
pub(crate) fn image_of(server: &Value) -> Option<&str> {
    let mut devices = server[DEVICES].as_array().into_iter().flatten();
    let root = devices.find(|it| it["source_type"] == "image" && is_root(it));
    server["imageRef"].as_str().filter(|id| !id.is_empty()).or_else(|| root?["uuid"].as_str())
}

fn is_root(device: &Value) -> bool {
    device["boot_index"] == 0 || device["boot_index"] == "0"
}

/// Has the volumes that the image itself brings be deleted with the server.
///
/// The snapshot of a volume-backed server is an image whose `metadata` maps volumes of its own.
/// Each has the `delete_on_termination` that it had when the snapshot was taken. A mapping in the
/// launch replaces the image's mapping of the same device name. So each volume that would stay is
/// repeated in `server`, with that flag set.
pub(crate) fn repeat_those_of_image(
    server: &mut Value,
    metadata: &Value,
) -> Result<(), &'static str> {
    // Nova gives every such snapshot this key. If the key is missing, Nova refuses a volume in the
    // root device's place, so nothing is repeated.
    if metadata["root_device_name"].is_null() {
        return Ok(());
    }
    let mut devices = server[DEVICES].as_array().cloned().unwrap_or_default();
    let given = devices.len();
    for device in metadata["block_device_mapping"].as_array().into_iter().flatten() {
        let is_named_alike = |own: &Value| name_of(own) == name_of(device);
        let would_stay =
            device["source_type"] == "snapshot" && device["delete_on_termination"] != true;
        if would_stay && name_of(device).is_some() && !devices.iter().any(is_named_alike) {
            let mut repeated =
                json!({"uuid": device["snapshot_id"], "delete_on_termination": true});
            for key in REPEATED.into_iter().filter(|key| !device[key].is_null()) {
                repeated[key] = device[key].clone();
            }
            devices.push(repeated);
        }
    }
    if devices.len() > given {
        // Nova refuses a launch that has both the older and the newer form of mapping.
        if !server["block_device_mapping"].is_null() {
            return Err(
                "the image's volumes would outlive the server; use block_device_mapping_v2",
            );
        }
        server[DEVICES] = devices.into();
    }
    Ok(())
}

fn name_of(device: &Value) -> Option<&str> {
    device["device_name"].as_str().map(|name| name.trim_start_matches("/dev/"))
}
