//! `status`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use dronekeeper_api::{Time, printable};
use serde_json::json;
use strum::VariantNames;

use super::output::{age, or_dash, print, print_json, sites_table, table, write_line};
use super::{Failure, Format, stored};
use crate::config::Config;
use crate::operations::drones::{DroneView, Filter, Group, summary};
use crate::planner::{Costs, Drone, Freeze, State};
use crate::registry::Stored;

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    filter: Filter,
    /// Only the drones in these states
    #[arg(long, value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(State::VARIANTS).try_map(|it| it.parse::<State>()))]
    state: Vec<State>,
    /// Count the drones by site, type and state instead of listing them
    #[arg(long)]
    summary: bool,
    /// Show it again every two seconds; with --json, one line each time
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(config: &Config, options: &Options) -> Result<(), Failure> {
    loop {
        let (mut stored, holder) = stored(config).await?;
        options.filter.check(&config.policy, &stored.report, stored.drones.iter())?;
        let costs = stored.saved_state.costs(&stored.drones, Time::now());
        stored.drones.retain(|drone| {
            options.filter.admits(drone)
                && (options.state.is_empty() || options.state.contains(&drone.state))
        });
        let text = || as_text(config, &stored, costs, holder.as_deref(), options.summary);
        let json = || as_json(config, &stored, costs, holder.as_deref(), options.summary);
        let frame = match (options.watch, options.format.json) {
            (false, true) => return print_json(&json()),
            (false, false) => return print(&text()),
            (true, true) => json().to_string(),
            (true, false) if std::io::stdout().is_terminal() => format!("{CLEAR_SCREEN}{}", text()),
            (true, false) => text() + "\n",
        };
        if !write_line(&frame)? {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

fn as_json(
    config: &Config,
    stored: &Stored,
    costs: Costs,
    holder: Option<&str>,
    only_summary: bool,
) -> serde_json::Value {
    let mut status = json!({
        "manager": {"name": config.name, "running": holder.is_some(), "process": holder},
        "summary": summary(&stored.drones),
        "cost": costs,
        "sites": stored.report.sites,
        "pauses": stored.report.pauses,
        "alarms": stored.report.alarms,
    });
    if !only_summary {
        status["drones"] = json!(stored.drones.iter().map(DroneView::from).collect::<Vec<_>>());
    }
    status
}

fn as_text(
    config: &Config,
    stored: &Stored,
    costs: Costs,
    holder: Option<&str>,
    only_summary: bool,
) -> String {
    let Stored { drones, report, .. } = stored;
    let running =
        holder.map_or("is not running".to_owned(), |holder| format!("is running ({holder})"));
    let mut parts = vec![format!("Manager {} {running}. {}", config.name, tally(drones))];
    if costs.this_month > 0.0 || config.policy.budget.caps_anything() {
        let Costs { today, this_month, forecast } = costs;
        let budget =
            config.policy.budget.per_month.map(|it| format!(" of {it:.2}")).unwrap_or_default();
        parts.push(format!("Cost: {today:.2} today, {this_month:.2}{budget} in this month, and {forecast:.2} at this rate by its end."));
    }
    parts.extend(report.pauses.iter().map(|pause| printable(&format!("Note: {pause}."))));
    if only_summary && !drones.is_empty() {
        let header = ["SITE", "TYPE", "STATE", "DRONES", "CORES", "COST/H"];
        parts.push(table(&header, summary(drones).iter().map(group_row)));
    } else if !drones.is_empty() {
        let header = ["DRONE", "SITE", "TYPE", "STATE", "FOR", "AGE", "ADDRESS", "REASON"];
        parts.push(table(&header, drones.iter().map(|drone| row(drone, Time::now()))));
    }
    if !report.sites.is_empty() {
        parts.push(sites_table(&report.sites));
    }
    if !report.alarms.is_empty() {
        let alarms =
            report.alarms.iter().map(|alarm| [alarm.kind.to_string(), alarm.message.clone()]);
        parts.push(table(&["ALARM", "DETAIL"], alarms));
    }
    parts.join("\n\n")
}

pub(super) fn tally(drones: &[Drone]) -> String {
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

fn group_row(group: &Group) -> [String; 6] {
    [
        group.site.to_string(),
        or_dash(group.machine_type.as_ref()),
        group.state.to_string(),
        group.count.to_string(),
        group.cores.to_string(),
        format!("{:.2}", group.cost_per_hour),
    ]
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
