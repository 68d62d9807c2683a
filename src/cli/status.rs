//! `status`.

use std::collections::BTreeMap;

use dronekeeper_api::Time;
use serde_json::json;

use super::output::{age, or_dash, print, print_json, sites_table, table};
use super::{Failure, Format, stored};
use crate::config::Config;
use crate::planner::{Drone, Freeze};

pub(super) async fn run(config: &Config, format: Format) -> Result<(), Failure> {
    let (stored, holder) = stored(config).await?;
    if format.json {
        return print_json(&json!({
            "manager": {"name": config.name, "running": holder.is_some(), "process": holder},
            "drones": stored.drones.iter().map(as_json).collect::<Vec<_>>(),
            "sites": stored.report.sites,
            "alarms": stored.report.alarms,
        }));
    }

    let running =
        holder.map_or("is not running".to_owned(), |holder| format!("is running ({holder})"));
    let mut parts = vec![format!("Manager {} {running}. {}", config.name, summary(&stored.drones))];
    if !stored.drones.is_empty() {
        let header = ["DRONE", "SITE", "TYPE", "STATE", "FOR", "AGE", "ADDRESS", "REASON"];
        parts.push(table(&header, stored.drones.iter().map(|drone| row(drone, Time::now()))));
    }
    if !stored.report.sites.is_empty() {
        parts.push(sites_table(&stored.report.sites));
    }
    if !stored.report.alarms.is_empty() {
        let alarms = stored
            .report
            .alarms
            .iter()
            .map(|alarm| [alarm.kind.to_string(), alarm.message.clone()]);
        parts.push(table(&["ALARM", "DETAIL"], alarms));
    }
    print(&parts.join("\n\n"))
}

fn summary(drones: &[Drone]) -> String {
    let mut by_state = BTreeMap::new();
    drones.iter().for_each(|drone| *by_state.entry(drone.state).or_insert(0) += 1);
    let counts: Vec<String> =
        by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let cores: u64 = drones.iter().map(|drone| u64::from(drone.hardware.cores)).sum();
    if drones.is_empty() {
        "No drones.".to_owned()
    } else {
        format!("Drones: {}; {cores} cores.", counts.join(", "))
    }
}

fn row(drone: &Drone, now: Time) -> [String; 8] {
    let frozen = if drone.freeze == Some(Freeze::Frozen) { " (frozen)" } else { "" };
    [
        drone.id.to_string(),
        drone.site.to_string(),
        or_dash(drone.machine_type.as_ref()),
        format!("{}{frozen}", drone.state),
        age(now.since(drone.since)),
        age(now.since(drone.created)),
        or_dash(drone.address.as_ref()),
        drone.reason.to_string(),
    ]
}

/// These fields are a contract, and the registry's own form is not.
fn as_json(drone: &Drone) -> serde_json::Value {
    json!({
        "id": drone.id,
        "site": drone.site,
        "machine_type": drone.machine_type,
        "state": drone.state,
        "reason": drone.reason.to_string(),
        "since": drone.since,
        "created": drone.created,
        "node": drone.node_name(),
        "remote_id": drone.remote_id,
        "address": drone.address,
        "place": drone.batch.as_ref().and_then(|batch| batch.place.as_ref()),
        "expires": drone.expires,
        "cores": drone.hardware.cores,
        "price_per_hour": drone.price_per_hour,
        "frozen": drone.freeze == Some(Freeze::Frozen),
    })
}
