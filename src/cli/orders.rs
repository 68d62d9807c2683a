//! `drain`, `pause`, `unpause`, `wind-down` and `spent`.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use dronekeeper_api::{Name, excerpt};

use super::output::{complain, print, print_json};
use super::status::tally;
use super::{Failure, Format, stored};
use crate::config::Config;
use crate::manager::journal::drones;
use crate::operations::drones::{Filter, summary};
use crate::operations::orders::{Receipt, Request};
use crate::planner::{AlarmKind, Drone, Health, State, examples};
use crate::registry::{Registry, Stored};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Drain {
    /// The drones' ids, or their nodes' names
    #[arg(value_name = "DRONE", required_unless_present_any = ["site", "machine_type"], conflicts_with_all = ["site", "machine_type"])]
    drones: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// End them now, and with them their jobs
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Place {
    /// Only at this site
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct WindDown {
    /// End the drones now, and with them their jobs
    #[arg(long)]
    force: bool,
    /// Give the order, and do not wait for the drones to end
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Spent {
    /// In the currency of the prices
    amount: f64,
    /// The amount is that of this account alone
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn spent(config: &Config, options: Spent) -> Result<(), Failure> {
    let Spent { amount, account, format } = options;
    let receipt = give(config, &Request::Spent { amount, account }).await?;
    acknowledge(&receipt, &format!("The month's spending is counted on from {amount}."), format)
}

pub(super) async fn drain(config: &Config, options: Drain) -> Result<(), Failure> {
    let Drain { drones: names, filter, force, format } = options;
    let receipt = give(config, &Request::Drain { drones: names, filter, force }).await?;
    let words = match (drones(receipt.drones.len()), force) {
        _ if receipt.drones.is_empty() => "There is no such drone.".to_owned(),
        (count, true) => format!("Ending {count} now."),
        (count, false) => format!(
            "Draining {count}. Each ends after its jobs, and is replaced if it is still needed."
        ),
    };
    acknowledge(&receipt, &words, format)
}

pub(super) async fn pause(config: &Config, place: Place) -> Result<(), Failure> {
    let receipt = give(config, &Request::Pause { site: place.site.clone() }).await?;
    acknowledge(
        &receipt,
        &format!("Launches are paused{place}. The drones go on working."),
        place.format,
    )
}

pub(super) async fn unpause(config: &Config, place: Place) -> Result<(), Failure> {
    let receipt = give(config, &Request::Unpause { site: place.site.clone() }).await?;
    let frozen = match receipt.confirmed.len() {
        0 => "No drone is frozen.".to_owned(),
        count => format!(
            "Confirmed {} as lost. Each is ended once it has been absent for timeouts.lost.",
            drones(count)
        ),
    };
    acknowledge(&receipt, &format!("Launches may go on{place}. {frozen}"), place.format)
}

pub(super) async fn wind_down(config: &Config, options: WindDown) -> Result<(), Failure> {
    let receipt = give(config, &Request::WindDown { force: options.force }).await?;
    let words = "Winding down: nothing is launched until `dronekeeper unpause`.";
    if options.no_wait {
        return acknowledge(&receipt, words, options.format);
    }
    complain(&format!("{words} Ctrl-C stops only the waiting."));
    follow_wind_down(config).await?;
    match options.format.json {
        true => print_json(&receipt),
        false => print("No drone is left."),
    }
}

async fn follow_wind_down(config: &Config) -> Result<(), Failure> {
    let mut last = String::new();
    loop {
        let mut registry = open(config).await?;
        let is_taken = registry.orders().await?.iter().all(|order| order.taken.is_some());
        let (stored, manager) = stored(config).await?;
        let leader = manager.process();
        // Until a site has been listed, it may hold machines that the registry knows nothing of.
        let unread = stored.report.sites.iter().filter(|site| site.health == Health::Unreadable);
        let unread: Vec<Name> = unread.map(|site| site.name.clone()).collect();
        let is_all_gone = stored.drones.is_empty()
            && !stored.report.is_removing_placeholders
            && !stored.report.is_taking_jobs_back;
        match () {
            () if leader.is_none() && stored.mark.is_none() => {
                return Err(Failure::NoManager(config.settings.registry.to_string()));
            }
            () if is_taken && is_all_gone && unread.is_empty() => return Ok(()),
            () if leader.is_none() && stored.drones.is_empty() => return Ok(()),
            () if leader.is_none() => {
                return Err(Failure::NoManager(config.settings.registry.to_string()));
            }
            () if is_taken && !stored.report.pauses.iter().any(|pause| pause.winding_down) => {
                return Err(Failure::CalledOff);
            }
            () => {}
        }
        let progress = progress(&stored, &unread);
        if progress != last {
            complain(&progress);
            last = progress;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn progress(Stored { drones: left, report, .. }: &Stored, unread: &[Name]) -> String {
    let note = |holds: fn(&Drone) -> bool, words: &str| match left
        .iter()
        .filter(|drone| holds(drone))
        .count()
    {
        0 => String::new(),
        count => format!(" {count} {words}."),
    };
    let unproven = note(
        Drone::may_be_foreign,
        "from TARDIS never became a node; only `drain --force DRONE` ends those",
    );
    let unlisted = note(
        |drone| !drone.listed && drone.state == State::Terminating,
        "could still turn up at the site until timeouts.join",
    );
    let unread = (!unread.is_empty()).then(|| format!(" Not listed yet: {}.", examples(unread)));
    let orphans = report.alarms.iter().filter(|alarm| alarm.kind == AlarmKind::Orphaned);
    let orphans: String = orphans.map(|alarm| format!(" {}.", alarm.message)).collect();
    let placeholders =
        if report.is_removing_placeholders { " The placeholders are still there." } else { "" };
    let jobs =
        if report.is_taking_jobs_back { " Some waiting jobs are still admitted." } else { "" };
    format!(
        "{}{unproven}{unlisted}{}{orphans}{placeholders}{jobs}",
        tally(&summary(left)),
        unread.unwrap_or_default()
    )
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.site.iter().try_for_each(|site| write!(out, " at {site}"))
    }
}

async fn give(config: &Config, request: &Request) -> Result<Receipt, Failure> {
    Ok(request.give(&mut open(config).await?, &config.policy, &operator()).await?)
}

/// An order may come before the manager's first start.
async fn open(config: &Config) -> Result<Registry, Failure> {
    let location = &config.settings.registry;
    if let Some(registry) = Registry::open_existing(location).await? {
        return Ok(registry);
    }
    // Root's file would be closed to the manager.
    let owner = location.file().and_then(|file| Some(file.parent()?.metadata().ok()?.uid()));
    if owner.is_some_and(|owner| owner != rustix::process::geteuid().as_raw()) {
        return Err(Failure::Usage(format!(
            "{location} does not exist yet; give this order as the manager's user"
        )));
    }
    drop(Registry::create(location).await?);
    Registry::open_existing(location)
        .await?
        .ok_or_else(|| Failure::Usage(format!("{location} has been removed")))
}

fn acknowledge(receipt: &Receipt, words: &str, format: Format) -> Result<(), Failure> {
    match receipt.manager_running {
        _ if format.json => print_json(receipt),
        true => print(words),
        false => print(&format!(
            "{words} The manager is not running, and will act on this when it starts."
        )),
    }
}

fn operator() -> String {
    let named = ["SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok());
    let name = named.map(|name| excerpt(&name)).filter(|name| !name.is_empty());
    name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
