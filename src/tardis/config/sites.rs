//! TARDIS's `Sites`, and the section of each.

use std::convert::identity;

use serde_json::{Value as Json, json};

use super::batch_system::signal;
use super::machine::{Machine, Units};
use super::section::{Result, Section, seconds};
use super::{clouds, pilots};
use crate::config::merged;

/// How to translate one of TARDIS's site adapters: its site, and each of its machine types.
struct Adapter {
    name: &'static str,
    site: fn(&Section<'_>) -> Result<Json>,
    machine: fn(&Machine<'_>, &Section<'_>) -> Result<Json>,
}

const ADAPTERS: &[Adapter] = &[
    Adapter {
        name: "CloudStack",
        site: clouds::cloudstack_site,
        machine: clouds::cloudstack_machine,
    },
    Adapter { name: "FakeSite", site: fake_site, machine: |_, _| Ok(json!({})) },
    Adapter { name: "HTCondor", site: pilots::htcondor_site, machine: pilots::htcondor_machine },
    Adapter { name: "Kubernetes", site: kubernetes_site, machine: kubernetes_machine },
    Adapter {
        name: "Moab",
        site: |site| pilots::site("moab", site),
        machine: pilots::moab_machine,
    },
    Adapter { name: "OpenStack", site: clouds::openstack_site, machine: clouds::openstack_machine },
    Adapter {
        name: "Slurm",
        site: |site| pilots::site("slurm", site),
        machine: pilots::slurm_machine,
    },
];

/// Fills in `native["sites"]`, and returns the shortest `drone_heartbeat_interval`, in seconds.
pub(super) fn translate(tardis: &Section<'_>, units: Units, native: &mut Json) -> Result<f64> {
    let mut heartbeats = Vec::new();
    for entry in tardis.at("Sites").required()?.items()? {
        let name = entry.at("name").text()?;
        if !native["sites"][&name].is_null() {
            return Err(entry.at("name").error("is there twice"));
        }
        heartbeats
            .push(entry.at("drone_heartbeat_interval").optional_number()?.unwrap_or(60.0).max(1.0));
        native["sites"][&name] = site(&entry, tardis.at(&name), units)?;
    }
    let shortest = heartbeats.iter().copied().reduce(f64::min).unwrap_or(60.0);
    if heartbeats.iter().any(|heartbeat| *heartbeat > shortest) {
        tardis.at("Sites").warn(&format!(
            "all are read every {}, the shortest drone_heartbeat_interval",
            seconds(shortest)
        ));
    }
    Ok(shortest)
}

fn site(entry: &Section<'_>, own: Section<'_>, units: Units) -> Result<Json> {
    let (named, quota) = (entry.at("adapter"), entry.at("quota").optional_number()?);
    let name = named.text()?;
    let adapter = ADAPTERS.iter().find(|adapter| adapter.name == name);
    let adapter = adapter.ok_or_else(|| {
        named.unsupported(&name, "a native `command` site can lend machines from any source")
    })?;
    if quota == Some(0.0) {
        return Err(entry.at("quota").error("must not be 0; `dronekeeper pause` stops launches"));
    }
    let quota = quota
        .filter(|cores| *cores > 0.0 && cores.is_finite())
        .map(|cores| json!({"cores": cores as u64}));
    let lifetime = entry.at("drone_minimum_lifetime").optional_number()?.map(seconds);
    if let Some(unknown) = entry.rest().first() {
        return Err(unknown.error("unknown key; expected name, adapter, quota, drone_heartbeat_interval or drone_minimum_lifetime"));
    }

    let own = &own.required()?;
    let (listed, all_keys) = (own.at("MachineTypes").texts()?, own.at("MachineTypeConfiguration"));
    let Some(sizes) = own.at_or("MachineMetaData", "MachineTypeMetaData").given() else {
        return Err(own
            .at("MachineMetaData")
            .error("is required, beside MachineTypes and as deep as that"));
    };
    let mut types = json!({});
    for name in listed {
        let machine = Machine::read(all_keys.at(&name), &sizes.at(&name).required()?, units)?;
        types[&name] = merged([
            machine.size(),
            json!({"lifetime": lifetime}),
            (adapter.machine)(&machine, own)?,
        ]);
    }
    all_keys.rest().iter().for_each(|unused| unused.dismiss("MachineTypes does not list it"));
    sizes.pass_over();
    Ok(merged([(adapter.site)(own)?, json!({"quota": quota, "machine_types": types})]))
}

fn fake_site(site: &Section<'_>) -> Result<Json> {
    let optional = |key: &str| site.at(key).given().map(|value| signal(&value)).transpose();
    Ok(
        json!({"type": "fake", "response_seconds": optional("api_response_delay")?, "boot_seconds": optional("resource_boot_time")?}),
    )
}

fn kubernetes_site(site: &Section<'_>) -> Result<Json> {
    let ca_file = site.at("ca_file").given().map(|path| path.file()).transpose()?;
    if ca_file.is_none() {
        site.at("host").warn(
            "its certificate is verified; if the system does not trust it, add a `ca_file` here",
        );
    }
    Ok(
        json!({"type": "deployment", "host": site.at("host").text()?, "token": site.at("token").text()?, "ca_file": ca_file}),
    )
}

fn kubernetes_machine(machine: &Machine<'_>, _: &Section<'_>) -> Result<Json> {
    let keys = &machine.keys;
    let scaling = [
        ("min_replicas", "min_replicas"),
        ("max_replicas", "max_replicas"),
        ("cpu_utilisation", "cpu_utilization"),
    ];
    let hpa = match keys.at("hpa").flag()? {
        true => scaling
            .iter()
            .map(|&(ours, theirs)| Ok((ours, keys.at(theirs).text()?)))
            .collect::<Result<Json>>()?,
        false => Json::Null,
    };
    Ok(json!({
        "namespace": keys.at("namespace").text()?,
        "image": keys.at("image").text()?,
        "args": keys.at("args").texts()?,
        "requests": {"cpu": machine.cores.to_string(), "memory": (machine.memory * 1e9).trunc().to_string()},
        "variables": machine.variables(identity),
        "hpa": hpa,
    }))
}
