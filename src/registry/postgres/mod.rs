//! The registry in PostgreSQL, for several managers of which one acts.

mod address;
mod backup;
mod connection;
mod lease;
mod tls;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Row};

pub(crate) use self::address::Address;
use self::connection::in_time;
use self::lease::Term;
use super::bill::{self, CostQuery, CostRow};
use super::store::{
    EventRow, Facts, Lookup, OrderRow, Store, VisitDrone, VisitRun, Writes, events_sql,
};
use super::{Fault, Fence};

/// A released step never changes. A new format adds one.
const MIGRATIONS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];

pub(super) struct Postgres {
    client: Arc<Client>,
    term: Option<Arc<Term>>,
}

impl Postgres {
    pub(super) async fn create(address: &Address) -> Result<Self, Fault> {
        let mut client = address.connect().await?;
        if version(&client).await? < MIGRATIONS.len() {
            let transaction = in_time(client.transaction()).await?;
            // Managers that start together take turns, and the later ones find the work done.
            let lock = "SET LOCAL idle_in_transaction_session_timeout = '5s'; \
                        SELECT pg_advisory_xact_lock(hashtext('dronekeeper'))";
            in_time(transaction.batch_execute(lock)).await?;
            let steps = MIGRATIONS[version(transaction.client()).await?..].concat();
            let all =
                format!("{steps} UPDATE dronekeeper.format SET version = {}", MIGRATIONS.len());
            in_time(transaction.batch_execute(&all)).await?;
            in_time(transaction.commit()).await?;
        }
        Ok(Self { client: Arc::new(client), term: None })
    }

    pub(super) async fn open_existing(address: &Address) -> Result<Option<Self>, Fault> {
        let client = address.connect().await?;
        Ok((version(&client).await? > 0).then(|| Self { client: Arc::new(client), term: None }))
    }

    async fn select_orders(&self, condition: &'static str) -> Result<Vec<OrderRow>, Fault> {
        let select = format!("SELECT * FROM dronekeeper.orders WHERE {condition} ORDER BY number");
        let rows = in_time(self.client.query(&select, &[])).await?;
        rows.iter().map(five_columns).collect()
    }

    fn term(&self) -> Result<&Term, Fault> {
        self.term.as_deref().ok_or(Fault::Deposed)
    }
}

/// The registry's format, 0 if there is none yet.
async fn version(client: &Client) -> Result<usize, Fault> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'dronekeeper' AND tablename = 'format'";
    if in_time(client.query_opt(exists, &[])).await?.is_none() {
        return Ok(0);
    }
    let found: i32 = in_time(client.query_one("SELECT version FROM dronekeeper.format", &[]))
        .await?
        .try_get(0)?;
    match found.unsigned_abs() as usize {
        found if found > MIGRATIONS.len() => Err(Fault::Newer { found, known: MIGRATIONS.len() }),
        found => Ok(found),
    }
}

fn five_columns<A, B, C, D, E>(row: &Row) -> Result<(A, B, C, D, E), Fault>
where
    A: FromSqlOwned,
    B: FromSqlOwned,
    C: FromSqlOwned,
    D: FromSqlOwned,
    E: FromSqlOwned,
{
    Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?, row.try_get(4)?))
}

/// One field of each row, as an array for `unnest`.
fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

#[async_trait]
impl Store for Postgres {
    async fn try_to_lead(&mut self) -> Result<Option<Fence>, Fault> {
        // A newer manager may have migrated the registry while this one stood by.
        version(&self.client).await?;
        self.term = Term::begin(&self.client).await?.map(Arc::new);
        Ok(self.term.clone().map(|term| Fence(Some(term))))
    }

    async fn resign(&mut self) -> Result<(), Fault> {
        self.term()?.expire_in(Duration::ZERO).await.map(drop)
    }

    async fn leader(&mut self) -> Result<Option<String>, Fault> {
        let select = "SELECT holder FROM dronekeeper.lease WHERE expires > clock_timestamp()";
        Ok(in_time(self.client.query_opt(select, &[]))
            .await?
            .map(|row| row.try_get(0))
            .transpose()?)
    }

    async fn load(
        &mut self,
        drone: &mut VisitDrone<'_>,
        mut run: Option<&mut VisitRun<'_>>,
    ) -> Result<Facts, Fault> {
        let mut select = "SELECT 'drone', '', record FROM dronekeeper.drones \
                          UNION ALL SELECT 'fact', name, value FROM dronekeeper.facts"
            .to_owned();
        if run.is_some() && version(&self.client).await? >= bill::FIRST_FORMAT {
            select += " UNION ALL SELECT 'run', drone, record FROM dronekeeper.runs";
        }
        let mut facts = Facts::new();
        for row in in_time(self.client.query(&select, &[])).await? {
            let (key, value): (&str, &str) = (row.try_get(1)?, row.try_get(2)?);
            match (row.try_get(0)?, &mut run) {
                ("drone", _) => drone(value)?,
                ("run", Some(run)) => run(key, value)?,
                _ => drop(facts.insert(key.to_owned(), value.to_owned())),
            }
        }
        Ok(facts)
    }

    async fn write(&mut self, writes: &Writes<'_>) -> Result<(), Fault> {
        let changed = &writes.changed().collect::<Result<Vec<_>, _>>()?;
        let forgotten = &writes.forgotten().collect::<Result<Vec<_>, _>>()?;
        let (transitions, facts) = (&writes.transitions().collect::<Vec<_>>(), &writes.facts);
        let values: [&(dyn ToSql + Sync); 22] = [
            &self.term()?.epoch,
            &writes.now,
            &column(forgotten, |drone| drone.id),
            &column(forgotten, |drone| drone.site),
            &column(forgotten, |drone| drone.machine_type),
            &column(forgotten, |drone| drone.created),
            &column(forgotten, |drone| &drone.record),
            &column(changed, |drone| drone.id),
            &column(changed, |drone| drone.site),
            &column(changed, |drone| drone.machine_type),
            &column(changed, |drone| &drone.state),
            &column(changed, |drone| &drone.record),
            &column(transitions, |step| step.drone),
            &column(transitions, |step| &step.state),
            &column(transitions, |step| &step.reason),
            &column(facts, |(name, _)| *name),
            &column(facts, |(_, value)| value),
            &writes.orders_taken,
            &writes.forget_before,
            &serde_json::to_string(&writes.bill.runs)?,
            &serde_json::to_string(&writes.bill.charges)?,
            &serde_json::to_string(&writes.bill.daily)?,
        ];
        let is_ours = in_time(self.client.query_opt(include_str!("write.sql"), &values)).await?;
        is_ours.map(drop).ok_or(Fault::Deposed)
    }

    async fn copy_to(&mut self, file: &Path) -> Result<(), Fault> {
        backup::copy(&self.client, file).await
    }

    async fn give_order(&mut self, now: i64, giver: &str, body: &str) -> Result<(), Fault> {
        let insert = "INSERT INTO dronekeeper.orders (given, giver, body) VALUES ($1, $2, $3)";
        in_time(self.client.execute(insert, &[&now, &giver, &body])).await.map(drop)
    }

    async fn poll_orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        self.term()?.renew().await?;
        self.select_orders("taken IS NULL").await
    }

    async fn orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        self.select_orders("true").await
    }

    async fn look_up(
        &mut self,
        what: Lookup,
        time: i64,
        texts: &[&str],
    ) -> Result<Vec<(i64, String, String)>, Fault> {
        let texts = texts.iter().map(|text| text as &(dyn ToSql + Sync));
        let values = Vec::from_iter([&time as _].into_iter().chain(texts));
        let rows = in_time(self.client.query(&what.sql("dronekeeper."), &values)).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?))).collect()
    }

    async fn events_after(&mut self, number: i64) -> Result<Vec<EventRow>, Fault> {
        in_time(self.client.query(&events_sql("dronekeeper."), &[&number]))
            .await?
            .iter()
            .map(five_columns)
            .collect()
    }

    async fn freeze_view(&mut self) -> Result<(), Fault> {
        in_time(self.client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")).await
    }

    async fn costs(&mut self, query: CostQuery<'_>) -> Result<Vec<CostRow>, Fault> {
        let (select, day) = (query.sql("dronekeeper."), query.day.as_millis());
        let rows =
            in_time(self.client.query(&select, &[&day, &query.site, &query.machine_type])).await?;
        let row = |row: &Row| {
            let (name, user, account, drone, used) = five_columns(row)?;
            Ok(CostRow::new(
                [name, user, account, drone],
                [used, row.try_get(5)?, row.try_get(6)?, row.try_get(7)?],
            ))
        };
        rows.iter().map(row).collect()
    }
}
