//! The GET routes that tell the past: their handlers and replies.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::extract::{Nothing, Problem};
use super::queries::{Answer, page_length};
use crate::operations::bill::{Bill, Per};
use crate::operations::csv;
use crate::operations::drones::Filter;
use crate::operations::history::{self, DroneHistory, EndedDrones, OrderView};
use crate::operations::usage::{Period, UsageQuery, UsageReport, parse_time};
use crate::telemetry::{RaisedAlarm, Sample, Span};

/// A bill is put together in the manager's own memory.
const MOST_BILL_ROWS: usize = 100_000;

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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichEnded {
    site: Option<String>,
    /// Part of an id, a node's name, a remote id or an address, in any letter case.
    search: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 10,000; by default 1,000.
    limit: Option<usize>,
}

pub(super) async fn ended(
    shared: Arc<Shared>,
    _: String,
    which: WhichEnded,
) -> Answer<EndedDrones> {
    let WhichEnded { site, search, after, limit } = which;
    let (search, limit) = (search.unwrap_or_default(), page_length(limit)?);
    // The receiver goes with this future, which is dropped when the client has gone.
    let (answer, _awaited) = tokio::sync::oneshot::channel::<()>();
    shared
        .with_registry(&shared.query_lane, async move |registry, _| {
            history::ended_drones(
                registry,
                (site.as_deref(), &search),
                after.as_deref(),
                limit,
                || !answer.is_closed(),
            )
            .await
        })
        .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichSpan {
    /// By default a day.
    span: Option<Span>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    samples: Vec<Sample>,
}

pub(super) async fn timeline(shared: Arc<Shared>, _: String, which: WhichSpan) -> Answer<Timeline> {
    Ok(Timeline {
        samples: shared.cache_if_leading()?.recent.samples(which.span.unwrap_or_default()).to_vec(),
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Alarms {
    /// The one that was raised last comes first.
    alarms: Vec<RaisedAlarm>,
}

pub(super) async fn alarms(shared: Arc<Shared>, _: String, _: Nothing) -> Answer<Alarms> {
    Ok(Alarms { alarms: shared.cache_if_leading()?.recent.alarms.clone().into() })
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
    if let Some(per) = which.per {
        return bill(&shared, which.into_query()?, per).await.map(History::Bill);
    }
    let query = which.into_query()?;
    let usage = shared.with_registry(&shared.query_lane, async move |registry, policy| {
        query.answer(registry, policy).await
    });
    usage.await.map(History::Usage)
}

/// What `history --per … --csv` prints. Without `per` it goes by account.
pub(super) async fn bill_as_csv(shared: Arc<Shared>, which: WhichHistory) -> Answer<Vec<u8>> {
    let (per, mut text) = (which.per.unwrap_or(Per::Account), Vec::new());
    let bill = bill(&shared, which.into_query()?, per).await?;
    csv::write(&mut text, per.header(), bill.rows(|amount| amount.to_string()))
        .map_err(Problem::internal)?;
    Ok(text)
}

async fn bill(shared: &Shared, query: UsageQuery, per: Per) -> Answer<Bill> {
    shared
        .with_registry(&shared.query_lane, async move |registry, policy| {
            query.bill(per, MOST_BILL_ROWS, registry, policy).await
        })
        .await
}

impl WhichHistory {
    fn into_query(self) -> Answer<UsageQuery> {
        let Self { since, until, by, site, machine_type, .. } = self;
        let time = |text: Option<String>| {
            text.as_deref().map(parse_time).transpose().map_err(Problem::bad)
        };
        let (by, filter) = (by.unwrap_or_default(), Filter { site, machine_type });
        Ok(UsageQuery { since: time(since)?, until: time(until)?, by, filter })
    }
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
