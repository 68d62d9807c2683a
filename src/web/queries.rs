//! The GET routes' handlers and replies. Each handler takes the `{id}` in its path, which is empty
//! if there is none, and its query parameters.

use std::sync::Arc;

use axum::http::StatusCode;
use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::extract::{Nothing, Problem};
use crate::operations::bill::{Bill, Per};
use crate::operations::drones::{DroneView, Filter, Group, summary};
use crate::operations::history::{self, DroneHistory, OrderView};
use crate::operations::usage::{Period, UsageQuery, UsageReport, parse_time};
use crate::planner::{
    Alarm, Budget, Costs, Drone, Explanation, Pause, SiteHealth, State, WaitingJobs,
};
use crate::telemetry::{Decision, Sample};

const PAGE: usize = 1000;
const LONGEST_PAGE: usize = 10_000;
/// A bill is put together in the manager's own memory.
const MOST_BILL_ROWS: usize = 100_000;

type Answer<T> = Result<T, Problem>;

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    name: Name,
    version: &'static str,
    /// On the manager's clock.
    now: Time,
    summary: Vec<Group>,
    cost: Costs,
    pauses: Vec<Pause>,
    alarms: Vec<Alarm>,
}

pub(super) async fn status(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Status> {
    let cache = shared.cache_if_leading()?;
    Ok(Status {
        name: shared.settings().name.clone(),
        version: env!("CARGO_PKG_VERSION"),
        now: Time::now(),
        summary: summary(cache.drones.values()),
        cost: cache.overview.costs,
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
    /// Part of an id, a node's name, a remote id or an address.
    search: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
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
    let WhichDrones { site, machine_type, state, search, after, limit } = which;
    let (filter, limit) = (Filter { site, machine_type }, limit.unwrap_or(PAGE));
    if !(1..=LONGEST_PAGE).contains(&limit) {
        return Err(Problem::bad(format!("limit must be from 1 to {LONGEST_PAGE}")));
    }
    let is_wanted = |drone: &&Drone| {
        let mut names = [&drone.node, &drone.remote_id, &drone.address]
            .into_iter()
            .flatten()
            .chain([drone.id.as_name()]);
        filter.admits(drone)
            && state.is_none_or(|state| drone.state == state)
            && search.as_ref().is_none_or(|part| names.any(|name| name.contains(part)))
    };
    let cache = shared.cache_if_leading()?;
    filter.check(&shared.settings().policy, &cache.report, cache.drones.values())?;
    let all: Vec<&Drone> = cache.drones.values().filter(is_wanted).collect();
    let rest =
        &all[all.partition_point(|drone| Some(drone.id.as_name().as_str()) <= after.as_deref())..];
    Ok(Drones {
        drones: rest.iter().take(limit).copied().map(DroneView::from).collect(),
        total: all.len(),
        next: (rest.len() > limit).then(|| rest[limit - 1].id.clone()),
    })
}

pub(super) async fn drone_history(
    shared: Arc<Shared>,
    id: String,
    _: Nothing,
) -> Answer<DroneHistory> {
    shared
        .with_registry(&shared.query_lane, async move |registry, _| {
            history::drone_history(registry, &id).await
        })
        .await
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sites {
    sites: Vec<SiteHealth>,
}

pub(super) async fn sites(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Sites> {
    Ok(Sites { sites: shared.cache_if_leading()?.report.sites.clone() })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Plan {
    /// What the pool should have.
    demand_cores: u64,
    /// Of the drones that take jobs.
    supply_cores: u64,
    coming_cores: u64,
    allocation: Option<f64>,
    utilisation: Option<f64>,
    cost_per_hour: f64,
    spent_this_month: f64,
    budget: Budget,
    /// The drones on their way in.
    launch: Vec<Group>,
    /// The drones on their way out.
    drain: Vec<Group>,
    waiting: Vec<WaitingJobs>,
    /// The newest first.
    decisions: Vec<Decision>,
}

pub(super) async fn plan(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Plan> {
    let cache = shared.cache_if_leading()?;
    let pool = &cache.overview;
    let moving = summary(cache.drones.values().filter(|drone| drone.state != State::Available));
    let (launch, drain) = moving.into_iter().partition(|group| group.state < State::Available);
    Ok(Plan {
        demand_cores: pool.demand_cores,
        supply_cores: pool.supply_cores,
        coming_cores: pool.coming_cores,
        allocation: pool.allocation,
        utilisation: pool.utilisation,
        cost_per_hour: pool.cost_per_hour,
        spent_this_month: pool.costs.this_month,
        budget: pool.budget.clone(),
        launch,
        drain,
        waiting: pool.waiting.clone(),
        decisions: cache.decisions.iter().cloned().collect(),
    })
}

pub(super) async fn job(shared: Arc<Shared>, id: String, _: Nothing) -> Answer<Explanation> {
    let cache = shared.cache_if_leading()?;
    match cache.why_not_ready() {
        Some(why) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)),
        None => Ok(cache.queue.explain(&id)),
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    samples: Vec<Sample>,
}

pub(super) async fn timeline(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Timeline> {
    Ok(Timeline { samples: shared.cache_if_leading()?.timeline().to_vec() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichHistory {
    /// A date, a time, or a duration ago such as `7d`.
    since: Option<String>,
    until: Option<String>,
    by: Option<Period>,
    /// Split the cost by who caused it, and not by site and machine type. This covers whole days.
    per: Option<Per>,
    site: Option<String>,
    machine_type: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum History {
    Usage(UsageReport),
    Bill(Bill),
}

pub(super) async fn history(
    shared: Arc<Shared>,
    _: String,
    which: WhichHistory,
) -> Answer<History> {
    let WhichHistory { since, until, by, per, site, machine_type } = which;
    let time =
        |text: Option<String>| text.as_deref().map(parse_time).transpose().map_err(Problem::bad);
    let (by, filter) = (by.unwrap_or_default(), Filter { site, machine_type });
    let query = UsageQuery { since: time(since)?, until: time(until)?, by, filter };
    shared
        .with_registry(&shared.query_lane, async move |registry, policy| match per {
            Some(per) => query.bill(per, MOST_BILL_ROWS, registry, policy).await.map(History::Bill),
            None => query.answer(registry, policy).await.map(History::Usage),
        })
        .await
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Orders {
    orders: Vec<OrderView>,
}

pub(super) async fn orders(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Orders> {
    let orders = shared
        .with_registry(&shared.query_lane, async |registry, _| history::orders(registry).await);
    Ok(Orders { orders: orders.await? })
}
