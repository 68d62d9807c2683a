//! What a database must do to hold a registry. It sees rows of text, and no drones.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;

use super::bill::{BillRows, CostQuery, CostRow};
use super::{Fault, Fence};
use crate::planner::{Changes, Drone, Transition};

#[async_trait]
pub(super) trait Store: Send {
    /// Whether it lacked commits when it was opened.
    fn has_lost_data(&self) -> bool {
        false
    }
    fn is_short_of_space(&mut self) -> bool {
        false
    }

    async fn try_to_lead(&mut self) -> Result<Option<Fence>, Fault>;
    async fn resign(&mut self) -> Result<(), Fault>;
    async fn leader(&mut self) -> Result<Option<String>, Fault>;

    /// Hands on the records of the living drones, and of their runs if those are wanted. Returns the
    /// facts. All are as of one moment.
    async fn load(
        &mut self,
        drone: &mut VisitDrone<'_>,
        run: Option<&mut VisitRun<'_>>,
    ) -> Result<Facts, Fault>;
    /// All or nothing, and only while this process leads.
    async fn write(&mut self, writes: &Writes<'_>) -> Result<(), Fault>;
    /// Makes an empty file an SQLite registry that holds all of this one, as of one moment.
    async fn copy_to(&mut self, file: &Path) -> Result<(), Fault>;

    async fn give_order(&mut self, now: i64, giver: &str, body: &str) -> Result<(), Fault>;
    async fn poll_orders(&mut self) -> Result<Vec<OrderRow>, Fault>;
    async fn orders(&mut self) -> Result<Vec<OrderRow>, Fault>;
    async fn look_up(
        &mut self,
        what: Lookup,
        time: i64,
        texts: &[&str],
    ) -> Result<Vec<(i64, String, String)>, Fault>;
    /// Runs [`events_sql`].
    async fn events_after(&mut self, number: i64) -> Result<Vec<EventRow>, Fault>;
    /// Begins a transaction that only reads, and lasts as long as the connection.
    async fn freeze_view(&mut self) -> Result<(), Fault>;
    async fn costs(&mut self, query: CostQuery<'_>) -> Result<Vec<CostRow>, Fault>;
}

pub(super) type VisitDrone<'a> = dyn FnMut(&str) -> Result<(), Fault> + Send + 'a;
/// Takes a drone's id, and the record of a run on it.
pub(super) type VisitRun<'a> = dyn FnMut(&str, &str) -> Result<(), Fault> + Send + 'a;
pub(super) type Facts = BTreeMap<String, String>;

/// The columns of `orders`.
pub(super) type OrderRow = (i64, i64, String, String, Option<i64>);

/// A step's number, time and state, how many its drone had made before, and that drone's record.
pub(super) type EventRow = (i64, i64, String, i64, String);

/// One page of the steps after number `$1`. A drone that was adopted again has a record for each
/// of its lives.
pub(super) fn events_sql(schema: &str) -> String {
    format!(
        "SELECT * FROM (
             SELECT number, at, state,
                 (SELECT count(*) FROM {schema}transitions WHERE drone = step.drone AND number < step.number),
                 coalesce(
                     (SELECT min(record) FROM {schema}history WHERE id = step.drone AND ended =
                         (SELECT min(at) FROM {schema}transitions
                          WHERE drone = step.drone AND number >= step.number AND state = 'ended')),
                     (SELECT record FROM {schema}drones WHERE id = step.drone)) AS record
             FROM {schema}transitions AS step WHERE number > $1) AS events
         WHERE record IS NOT NULL ORDER BY number LIMIT 200"
    )
}

/// Queries that both databases understand. `$1` is a time, and the texts begin at `$2` with a drone's id.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    /// Its records, the newest last.
    Drone,
    Steps,
    /// One page.
    EndedAfter,
    /// One page, the newest first. `$3` is a site or empty, and `$4` a pattern for the record in lower case.
    EndedBefore,
    /// Its number, in the place of a time.
    LastStep,
    /// The first day with costs. `$2` is their `per`.
    BilledDay,
}

impl Lookup {
    /// `schema` goes before each table's name.
    pub(super) fn sql(self, schema: &str) -> String {
        match self {
            // The history has an index by time alone.
            Self::Drone => format!(
                "SELECT ended, id, record FROM {schema}history
                 WHERE ended >= $1 AND id = $2 AND ended IN (SELECT at FROM {schema}transitions WHERE drone = $2)
                 UNION ALL SELECT {}, id, record FROM {schema}drones WHERE id = $2 ORDER BY 1",
                i64::MAX
            ),
            Self::Steps => format!(
                "SELECT at, state, reason FROM {schema}transitions WHERE at >= $1 AND drone = $2 ORDER BY number"
            ),
            Self::EndedAfter => format!(
                "SELECT ended, id, record FROM {schema}history
                 WHERE ended >= $1 AND (ended > $1 OR id > $2) ORDER BY ended, id LIMIT 5000"
            ),
            Self::EndedBefore => format!(
                "SELECT ended, id, record FROM {schema}history
                 WHERE ended <= $1 AND (ended < $1 OR id < $2) AND $3 IN ('', site) AND lower(record) LIKE $4
                 ORDER BY ended DESC, id DESC LIMIT 200"
            ),
            Self::LastStep => format!(
                "SELECT number, drone, state FROM {schema}transitions
                 WHERE number >= $1 AND drone <> $2 ORDER BY number DESC LIMIT 1"
            ),
            Self::BilledDay => format!(
                "SELECT day, per, name FROM {schema}daily_costs WHERE day >= $1 AND per = $2 ORDER BY day LIMIT 1"
            ),
        }
    }
}

/// Times are milliseconds since the epoch. A drone that is both forgotten and changed was
/// adopted again, and stays.
pub(super) struct Writes<'a> {
    pub(super) now: i64,
    pub(super) changes: &'a Changes,
    pub(super) bill: BillRows<'a>,
    pub(super) facts: Vec<(&'static str, String)>,
    pub(super) orders_taken: &'a [i64],
    pub(super) forget_before: Option<i64>,
}

impl Writes<'_> {
    /// Made one by one, as all at once they would take more memory than the drones.
    pub(super) fn changed(&self) -> impl Iterator<Item = serde_json::Result<DroneRow<'_>>> {
        self.changes.changed.iter().map(|drone| DroneRow::of(drone))
    }

    pub(super) fn forgotten(&self) -> impl Iterator<Item = serde_json::Result<DroneRow<'_>>> {
        self.changes.forgotten.iter().map(|drone| DroneRow::of(drone))
    }

    pub(super) fn transitions(&self) -> impl Iterator<Item = TransitionRow<'_>> {
        self.changes.transitions.iter().map(TransitionRow::of)
    }
}

pub(super) struct DroneRow<'a> {
    pub(super) id: &'a str,
    pub(super) site: &'a str,
    pub(super) machine_type: Option<&'a str>,
    pub(super) state: String,
    pub(super) created: i64,
    pub(super) record: String,
}

impl<'a> DroneRow<'a> {
    fn of(drone: &'a Drone) -> Result<Self, serde_json::Error> {
        Ok(Self {
            id: drone.id.as_name(),
            site: &drone.site,
            machine_type: drone.machine_type.as_deref(),
            state: drone.state.to_string(),
            created: drone.created.as_millis(),
            record: serde_json::to_string(drone)?,
        })
    }
}

pub(super) struct TransitionRow<'a> {
    pub(super) drone: &'a str,
    pub(super) state: String,
    pub(super) reason: String,
}

impl<'a> TransitionRow<'a> {
    fn of(step: &'a Transition) -> Self {
        Self {
            drone: step.drone.as_name(),
            state: step.state_name(),
            reason: step.reason.to_string(),
        }
    }
}
