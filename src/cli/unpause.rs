//! `unpause`.

use dronekeeper_api::{DroneId, Time};
use serde_json::json;

use super::output::{print, print_json};
use super::{Failure, Format};
use crate::config::Config;
use crate::manager::journal::drones;
use crate::planner::{Freeze, Order};
use crate::registry::Registry;

pub(super) async fn run(config: &Config, format: Format) -> Result<(), Failure> {
    let mut frozen: Vec<DroneId> = Vec::new();
    let mut leader = None;
    if let Some(mut registry) = Registry::visit(&config.settings.registry).await? {
        let all = registry.load().await?.drones.into_iter();
        frozen
            .extend(all.filter(|drone| drone.freeze == Some(Freeze::Frozen)).map(|drone| drone.id));
        if !frozen.is_empty() {
            registry
                .give_order(&Order::ConfirmLost(frozen.clone()), &operator(), Time::now())
                .await?;
        }
        leader = registry.leader().await?;
    }
    if format.json {
        return print_json(&json!({ "confirmed": frozen }));
    }
    if frozen.is_empty() {
        return print("No drone is frozen.");
    }
    let when = match leader {
        Some(_) => "",
        None => " The manager is not running, and will act on this when it starts.",
    };
    let count = drones(frozen.len());
    print(&format!(
        "Confirmed {count} as lost. Each is ended once it has been absent for timeouts.lost.{when}"
    ))
}

fn operator() -> String {
    let named = ["SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok());
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
