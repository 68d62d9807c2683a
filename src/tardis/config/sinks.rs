//! TARDIS's plug-ins that tell other systems of its drones.

use serde_json::{Value as Json, json};

use super::batch_system::units;
use super::section::{Result, Section, address, seconds};

pub(super) fn telegraf(plugin: &Section<'_>) -> Result<Json> {
    Ok(json!({
        "type": "telegraf",
        "address": address(&plugin.at("host"), &plugin.at("port"))?,
        "measurement": plugin.at("metric").optional_text()?,
        "tags": plugin.at("default_tags").json(),
    }))
}

pub(super) fn elasticsearch(plugin: &Section<'_>, tardis: &Section<'_>) -> Result<Json> {
    let batch = tardis.at("BatchSystem");
    batch.pass_over();
    let units = units(&batch)?;
    Ok(json!({
        "type": "elasticsearch",
        "url": format!("http://{}", address(&plugin.at("host"), &plugin.at("port"))?),
        "index": plugin.at("index").text()?,
        "meta": plugin.at("meta").optional_text()?,
        "units": {"Cores": 1, "Memory": units.memory as u64, "Disk": units.disk as u64},
    }))
}

/// `sites` is the native `sites` section, as it has been translated already.
pub(super) fn auditor(plugin: &Section<'_>, tardis: &Section<'_>, sites: &Json) -> Result<Json> {
    let (scores, mut components) = (plugin.at("components").json(), json!({}));
    for (name, site) in sites.as_object().into_iter().flatten() {
        let own = tardis.at(name);
        let sizes = own.at(if own.has("MachineMetaData") {
            "MachineMetaData"
        } else {
            "MachineTypeMetaData"
        });
        own.pass_over();
        sizes.pass_over();
        for machine_type in
            site["machine_types"].as_object().into_iter().flat_map(|types| types.keys())
        {
            for resource in sizes.at(machine_type).entries()? {
                let amount = resource.number()?;
                if amount.fract() != 0.0 {
                    resource.warn("is rounded for AUDITOR, which counts in whole numbers");
                }
                components[name][machine_type][resource.key()] = json!({"amount": amount.round() as u64, "scores": scores[machine_type][resource.key()]});
            }
        }
    }
    let tls = plugin.at("tls_config");
    let uses_tls = tls.at("use_tls").flag()?;
    let file =
        |key: &str| Some(tls.at(key)).filter(|_| uses_tls).map(|path| path.file()).transpose();
    Ok(json!({
        "type": "auditor",
        "url": format!("http{}://{}", if uses_tls { "s" } else { "" }, address(&plugin.at("host"), &plugin.at("port"))?),
        "user": plugin.at("user").optional_text()?,
        "group": plugin.at("group").optional_text()?,
        "timeout": seconds(plugin.at("timeout").optional_number()?.unwrap_or(30.0)),
        "components": components,
        "ca_file": file("ca_cert_path")?,
        "cert_file": file("client_cert_path")?,
        "key_file": file("client_key_path")?,
    }))
}
