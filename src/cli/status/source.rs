//! Where `status` gets its figures: from the registry, or from a running manager.

use dronekeeper_api::{Name, Time};
use serde::Deserialize;

use super::{Options, Status};
use crate::cli::remote::Remote;
use crate::cli::{Failure, Presence};
use crate::config::Config;
use crate::operations::drones::{DroneView, Group, Summary};
use crate::planner::{Alarm, Budget, Costs, Drone, LivingCosts, Pause, Report, SiteHealth};
use crate::registry::{Registry, Stored};
use crate::tardis::takeover;

#[derive(Clone, Copy)]
pub(in crate::cli) enum Source<'a> {
    Registry(&'a Config),
    Manager(&'a Remote),
}

impl Source<'_> {
    /// The summary is that of all drones.
    pub(super) async fn read(self, options: &Options) -> Result<Status, Failure> {
        match self {
            Self::Registry(config) => read_registry(config, options).await,
            Self::Manager(remote) => ask_manager(remote, options).await,
        }
    }
}

async fn read_registry(config: &Config, options: &Options) -> Result<Status, Failure> {
    let (now, location) = (Time::now(), &config.settings.registry);
    let (mut summary, mut living) = (Summary::default(), LivingCosts::until(now));
    let mut is_listed = |drone: &Drone| {
        summary.add(drone);
        living.add(drone);
        !options.summary && options.picks(&drone.site, drone.machine_type.as_deref(), drone.state)
    };
    let mut registry = Registry::open_existing(location).await?;
    let mut stored = match &mut registry {
        Some(registry) => registry.survey(&mut is_listed).await?,
        None => Stored::default(),
    };
    stored.drones.extend(takeover::pending(config, &stored)?.into_iter().filter(is_listed));
    let summary = summary.into_groups();
    if !summary.iter().any(|it| options.filter.admits_kind(&it.site, it.machine_type.as_deref())) {
        options.filter.check(&config.policy, &stored.report, std::iter::empty())?;
    }
    Ok(Status {
        name: config.name.clone(),
        costs: registry.is_some().then(|| stored.saved_state.costs(living)),
        manager: Presence::of(registry.as_mut(), location).await?,
        now,
        budget: config.policy.budget.clone(),
        summary,
        drones: stored.drones.iter().map(DroneView::from).collect(),
        report: stored.report,
    })
}

#[derive(Deserialize)]
struct StatusReply {
    name: Name,
    process: String,
    now: Time,
    summary: Vec<Group>,
    cost: Costs,
    budget: Budget,
    pauses: Vec<Pause>,
    alarms: Vec<Alarm>,
}

#[derive(Deserialize)]
struct SitesReply {
    sites: Vec<SiteHealth>,
}

#[derive(Deserialize)]
struct DronesReply {
    drones: Vec<DroneView>,
    next: Option<String>,
}

async fn ask_manager(remote: &Remote, options: &Options) -> Result<Status, Failure> {
    let StatusReply { name, process, now, summary, cost, budget, pauses, alarms } =
        remote.get(&["status"], &[]).await?;
    let SitesReply { sites } = remote.get(&["sites"], &[]).await?;
    Ok(Status {
        name,
        manager: Presence::Running(process),
        now,
        costs: Some(cost),
        budget,
        summary,
        drones: ask_for_drones(remote, options).await?,
        report: Report { alarms, sites, pauses, ..Report::default() },
    })
}

/// Even a summary asks for one drone, so that the manager refuses a site or a type that it lacks.
async fn ask_for_drones(remote: &Remote, options: &Options) -> Result<Vec<DroneView>, Failure> {
    let state = if let [only] = options.state[..] { Some(only.to_string()) } else { None };
    let (mut drones, mut after) = (Vec::new(), Some(String::new()));
    while after.is_some() {
        let query = [
            ("site", options.filter.site.as_deref()),
            ("machine_type", options.filter.machine_type.as_deref()),
            ("state", state.as_deref()),
            ("limit", Some(if options.summary { "1" } else { "10000" })),
            ("after", after.as_deref()),
        ];
        let query =
            Vec::from_iter(query.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let page: DronesReply = remote.get(&["drones"], &query).await?;
        if options.summary {
            break;
        }
        drones.extend(page.drones);
        after = page.next;
    }
    drones.retain(|it| options.picks(&it.site, it.machine_type.as_deref(), it.state));
    drones.sort_by_key(|drone| drone.created);
    Ok(drones)
}
