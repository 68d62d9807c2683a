//! `status`.

mod source;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use dronekeeper_api::{Name, Time, printable};
use serde_json::json;
use strum::VariantNames;

pub(super) use self::source::Source;
use super::output::{age, or_dash, print, print_json, sites_table, table, write_line};
use super::{Failure, Format, Presence, remote};
use crate::operations::drones::{DroneView, Filter, Group};
use crate::planner::{Budget, Costs, Report, State};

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
    #[command(flatten)]
    pub(super) remote: remote::Options,
}

/// What is shown. `summary` and `drones` have only those that the options pick.
struct Status {
    name: Name,
    manager: Presence,
    now: Time,
    /// Of the whole pool. `None` if there is no registry.
    costs: Option<Costs>,
    budget: Budget,
    summary: Vec<Group>,
    /// It is empty with `--summary`.
    drones: Vec<DroneView>,
    report: Report,
}

impl Options {
    fn picks(&self, site: &str, machine_type: Option<&str>, state: State) -> bool {
        self.filter.admits_kind(site, machine_type)
            && (self.state.is_empty() || self.state.contains(&state))
    }
}

pub(super) async fn run(source: Source<'_>, options: &Options) -> Result<(), Failure> {
    let status = read(source, options).await?;
    match (options.watch, options.format.json) {
        (true, _) => watch(source, options, status).await,
        (false, true) => print_json(&status.as_json(options.summary)),
        (false, false) => print(&status.as_text(options.summary)),
    }
}

async fn read(source: Source<'_>, options: &Options) -> Result<Status, Failure> {
    let mut status = source.read(options).await?;
    status.summary.retain(|it| options.picks(&it.site, it.machine_type.as_deref(), it.state));
    if options.format.json {
        status.manager.warn_if_unknown();
    }
    Ok(status)
}

/// It ends once nobody reads. A manager that has given the `first` answer and then gives none is probably
/// being restarted, so it is asked again.
async fn watch(source: Source<'_>, options: &Options, first: Status) -> Result<(), Failure> {
    let show = |text: String| match std::io::stdout().is_terminal() {
        true => write_line(&format!("{CLEAR_SCREEN}{text}")),
        false => write_line(&(text + "\n")),
    };
    let mut latest = Ok(first);
    loop {
        let is_read = match (latest, options.format.json) {
            (Ok(status), true) => write_line(&json!(status.as_json(options.summary)).to_string()),
            (Ok(status), false) => show(status.as_text(options.summary)),
            (Err(why), true) => write_line(&json!({"error": why}).to_string()),
            (Err(why), false) => show(format!("Trying again: {why}")),
        };
        if !is_read? {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
        latest = match read(source, options).await {
            Err(Failure::Remote(error)) if error.may_pass() => Err(printable(&error.to_string())),
            other => Ok(other?),
        };
    }
}

/// The drones are written as they are, as a tree of JSON values would take ten times their memory.
#[derive(serde::Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    rest: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    drones: Option<&'a [DroneView]>,
}

impl Status {
    fn as_json(&self, only_summary: bool) -> Json<'_> {
        let Self { name, manager, report, .. } = self;
        let rest = json!({
            "manager": {"name": name, "running": manager.is_running(), "process": manager.process()},
            "summary": self.summary,
            "cost": self.costs,
            "sites": report.sites,
            "pauses": report.pauses,
            "alarms": report.alarms,
        });
        Json { rest, drones: (!only_summary).then_some(&self.drones) }
    }

    fn as_text(&self, only_summary: bool) -> String {
        let Self { name, summary, drones, report, .. } = self;
        let mut parts = vec![printable(&match &self.manager {
            Presence::Running(process) => {
                format!("Manager {name} is running ({process}). {}", tally(summary))
            }
            Presence::Stopped => format!("Manager {name} is not running. {}", tally(summary)),
            Presence::Unknown(why) if summary.is_empty() => why.clone(),
            Presence::Unknown(why) => {
                format!("{why} These would be taken over from TARDIS. {}", tally(summary))
            }
        })];
        if let Some(Costs { today, this_month, forecast }) =
            self.costs.filter(|it| it.this_month > 0.0 || self.budget.caps_anything())
        {
            let budget = self.budget.per_month.map(|it| format!(" of {it:.2}")).unwrap_or_default();
            parts.push(format!("Cost: {today:.2} today, {this_month:.2}{budget} in this month, and {forecast:.2} at this rate by its end."));
        }
        parts.extend(report.pauses.iter().map(|pause| printable(&format!("Note: {pause}."))));
        if only_summary && !summary.is_empty() {
            let header = ["SITE", "TYPE", "STATE", "DRONES", "CORES", "COST/H"];
            parts.push(table(&header, summary.iter().map(group_row)));
        } else if !drones.is_empty() {
            let header = ["DRONE", "SITE", "TYPE", "STATE", "FOR", "AGE", "ADDRESS", "REASON"];
            parts.push(table(&header, drones.iter().map(|drone| row(drone, self.now))));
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
}

pub(super) fn tally(groups: &[Group]) -> String {
    let mut by_state = BTreeMap::new();
    groups.iter().for_each(|group| *by_state.entry(group.state).or_insert(0) += group.count);
    let counts: Vec<String> =
        by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let cores: u64 = groups.iter().map(|group| group.cores).sum();
    if groups.is_empty() {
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
        if group.unpriced > 0 {
            "unknown".to_owned()
        } else {
            format!("{:.2}", group.cost_per_hour)
        },
    ]
}

fn row(drone: &DroneView, now: Time) -> [String; 8] {
    let frozen = if drone.frozen { " (frozen)" } else { "" };
    [
        drone.id.to_string(),
        drone.site.to_string(),
        or_dash(drone.machine_type.as_ref()),
        format!("{}{frozen}", drone.state),
        age(now.since(drone.since)),
        age(now.since(drone.created)),
        or_dash(drone.address.as_ref()),
        drone.reason.clone(),
    ]
}
