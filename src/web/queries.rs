//! The GET routes that tell the present: their handlers and replies. Each handler takes the `{id}` in its path, which is empty
//! if there is none, and its query parameters.

use std::sync::Arc;

use axum::http::StatusCode;
use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::extract::{Nothing, Problem};
use crate::operations::drones::{DroneView, Filter, Group, has_in_a_name, summary};
use crate::planner::{
    Alarm, Budget, Costs, Drone, Explanation, Pause, SiteHealth, State, WaitingJobs,
};
use crate::telemetry::Decision;

const PAGE: usize = 1000;
const LONGEST_PAGE: usize = 10_000;

pub(super) type Answer<T> = Result<T, Problem>;

pub(super) fn page_length(limit: Option<usize>) -> Answer<usize> {
    let limit = Some(limit.unwrap_or(PAGE)).filter(|limit| (1..=LONGEST_PAGE).contains(limit));
    limit.ok_or_else(|| Problem::bad(format!("limit must be from 1 to {LONGEST_PAGE}")))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    name: Name,
    version: &'static str,
    /// Its id, its host and its start.
    process: String,
    /// On the manager's clock.
    now: Time,
    summary: Vec<Group>,
    cost: Costs,
    /// Set if `cost` lacks whatever was spent before this time, when the registry was new or had lost data.
    counted_since: Option<Time>,
    budget: Budget,
    /// Those that `budget.per_account` names, and those under `*` that have cost anything.
    accounts: Vec<CappedAccount>,
    pauses: Vec<Pause>,
    alarms: Vec<Alarm>,
}

#[derive(Serialize, JsonSchema)]
struct CappedAccount {
    account: Name,
    this_month: f64,
    cap: f64,
}

pub(super) async fn status(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Status> {
    let cache = shared.cache_if_leading()?;
    let accounts = cache.overview.accounts.iter().cloned();
    Ok(Status {
        name: shared.settings().name.clone(),
        version: env!("CARGO_PKG_VERSION"),
        process: shared.process.clone(),
        now: Time::now(),
        summary: summary(cache.drones.values()),
        cost: cache.overview.costs,
        counted_since: cache.overview.counted_since,
        budget: cache.overview.budget.clone(),
        accounts: accounts
            .map(|(account, this_month, cap)| CappedAccount { account, this_month, cap })
            .collect(),
        pauses: cache.report.pauses.clone(),
        alarms: cache.report.alarms.clone(),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichDrones {
    site: Option<String>,
    machine_type: Option<String>,
    state: Option<State>,
    /// Part of an id, a node's name, a remote id or an address, in any letter case.
    search: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// How many drones to pass over first.
    skip: Option<usize>,
    /// From 1 to 10,000; by default 1,000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Drones {
    drones: Vec<DroneView>,
    /// On all pages together.
    total: usize,
    /// Null on the last page.
    next: Option<DroneId>,
}

pub(super) async fn drones(shared: Arc<Shared>, _: String, which: WhichDrones) -> Answer<Drones> {
    let WhichDrones { site, machine_type, state, search, after, skip, limit } = which;
    let (filter, limit) = (Filter { site, machine_type }, page_length(limit)?);
    let is_wanted = |drone: &&Drone| {
        filter.admits(drone)
            && state.is_none_or(|state| drone.state == state)
            && search.as_ref().is_none_or(|part| has_in_a_name(drone, part))
    };
    let cache = shared.cache_if_leading()?;
    filter.check(&shared.settings().policy, &cache.report, cache.drones.values())?;
    let all: Vec<&Drone> = cache.drones.values().filter(is_wanted).collect();
    let rest =
        &all[all.partition_point(|drone| Some(drone.id.as_name().as_str()) <= after.as_deref())..];
    let rest = rest.get(skip.unwrap_or(0)..).unwrap_or_default();
    Ok(Drones {
        drones: rest.iter().take(limit).copied().map(DroneView::from).collect(),
        total: all.len(),
        next: (rest.len() > limit).then(|| rest[limit - 1].id.clone()),
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sites {
    sites: Vec<SiteHealth>,
}

pub(super) async fn sites(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Sites> {
    Ok(Sites { sites: shared.cache_if_leading()?.report.sites.clone() })
}

/// The cores and the waiting jobs are null while there is no fresh read of the batch system.
#[derive(Serialize, JsonSchema)]
pub(super) struct Plan {
    /// What the pool should have.
    demand_cores: Option<u64>,
    /// Of the drones that take jobs.
    supply_cores: Option<u64>,
    coming_cores: Option<u64>,
    allocation: Option<f64>,
    utilisation: Option<f64>,
    cost_per_hour: f64,
    spent_this_month: f64,
    budget: Budget,
    /// The drones on their way in.
    launch: Vec<Group>,
    /// The drones on their way out.
    drain: Vec<Group>,
    /// All of the queue.
    waiting_jobs: Option<u64>,
    /// Only queue demand lists every job here.
    waiting: Option<Vec<WaitingJobs>>,
    /// The newest first.
    decisions: Vec<Decision>,
}

pub(super) async fn plan(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Plan> {
    let cache = shared.cache_if_leading()?;
    let (pool, load) = (&cache.overview, cache.load());
    let moving = summary(cache.drones.values().filter(|drone| drone.state != State::Available));
    let (launch, drain) = moving.into_iter().partition(|group| group.state < State::Available);
    Ok(Plan {
        demand_cores: load.map(|load| load.demand_cores),
        supply_cores: load.map(|load| load.supply_cores),
        coming_cores: load.map(|load| load.coming_cores),
        allocation: load.and_then(|load| load.allocation),
        utilisation: load.and_then(|load| load.utilisation),
        cost_per_hour: pool.cost_per_hour,
        spent_this_month: pool.costs.this_month,
        budget: pool.budget.clone(),
        launch,
        drain,
        waiting_jobs: load.map(|load| load.waiting_jobs),
        waiting: load.map(|load| load.waiting.clone()),
        decisions: cache.recent.decisions.iter().cloned().collect(),
    })
}

pub(super) async fn job(shared: Arc<Shared>, id: String, _: Nothing) -> Answer<Explanation> {
    let cache = shared.cache_if_leading()?;
    let unknown = || {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "there is no fresh view of the batch system")
    };
    Ok(cache.load().ok_or_else(unknown)?.queue.explain(&id))
}
