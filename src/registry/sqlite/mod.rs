//! The registry as a file, for one manager.

mod lock;
mod schema;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::excerpt;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, TransactionBehavior, params};

use self::lock::Lock;
use super::store::{EventRow, Lookup, OrderRow, Store, Writes, events_sql};
use super::{Fault, Fence};

/// How long to wait for another process's write, which is one small order.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Sqlite {
    file: PathBuf,
    db: Connection,
    _lock: Option<Lock>,
}

impl Sqlite {
    pub(super) fn create(file: &Path) -> Result<Self, Fault> {
        let lock = Lock::take(file)?;
        let mut db = connect(file)?;
        let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Fault::Damaged(excerpt(&verdict)));
        }
        schema::migrate(&mut db)?;
        Ok(Self { file: file.to_owned(), db, _lock: Some(lock) })
    }

    pub(super) fn visit(file: &Path) -> Result<Option<Self>, Fault> {
        if !file.try_exists()? {
            return Ok(None);
        }
        let db = connect(file)?;
        Ok((schema::version(&db)? > 0).then(|| Self { file: file.to_owned(), db, _lock: None }))
    }

    fn select<T>(&self, sql: &str, values: impl Params) -> Result<Vec<T>, Fault>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        let mut select = self.db.prepare_cached(sql)?;
        Ok(select.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

fn connect(file: &Path) -> Result<Connection, Fault> {
    let db = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // An intent must survive a power cut, or its machine would be launched twice.
    db.pragma_update(None, "synchronous", "FULL")?;
    // In KiB. The drones are read once, and the system has its own cache.
    db.pragma_update(None, "cache_size", -512)?;
    Ok(db)
}

#[async_trait]
impl Store for Sqlite {
    async fn try_to_lead(&mut self) -> Result<Option<Fence>, Fault> {
        Ok(Some(Fence::default()))
    }

    async fn resign(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    async fn leader(&mut self) -> Result<Option<String>, Fault> {
        Ok(lock::holder(&self.file))
    }

    async fn load(&mut self) -> Result<(Vec<String>, BTreeMap<String, String>), Fault> {
        let db = self.db.transaction()?;
        let (mut drones, mut facts) = (
            db.prepare("SELECT record FROM drones")?,
            db.prepare("SELECT name, value FROM facts")?,
        );
        let drones = drones.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let facts = facts.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok((drones, facts))
    }

    async fn write(&mut self, writes: &Writes<'_>) -> Result<(), Fault> {
        let (db, now) =
            (self.db.transaction_with_behavior(TransactionBehavior::Immediate)?, writes.now);
        let execute =
            |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values);
        for drone in writes.forgotten() {
            let drone = drone?;
            execute("DELETE FROM drones WHERE id = ?", params![drone.id])?;
            let values =
                params![drone.id, drone.site, drone.machine_type, drone.created, now, drone.record];
            execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)", values)?;
        }
        for drone in writes.changed() {
            let drone = drone?;
            let values =
                params![drone.id, drone.site, drone.machine_type, drone.state, drone.record];
            execute("INSERT OR REPLACE INTO drones VALUES (?, ?, ?, ?, ?)", values)?;
        }
        for step in writes.transitions() {
            execute(
                "INSERT INTO transitions (drone, at, state, reason) VALUES (?, ?, ?, ?)",
                params![step.drone, now, step.state, step.reason],
            )?;
        }
        for (name, value) in &writes.facts {
            execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", params![name, value])?;
        }
        for number in writes.orders_taken {
            execute("UPDATE orders SET taken = ? WHERE number = ?", params![now, number])?;
        }
        if let Some(limit) = writes.forget_before {
            execute(
                "DELETE FROM transitions WHERE at < ?1 AND drone IN (SELECT id FROM history WHERE ended < ?1)",
                params![limit],
            )?;
            execute("DELETE FROM history WHERE ended < ?", params![limit])?;
            execute("DELETE FROM orders WHERE taken < ?", params![limit])?;
        }
        Ok(db.commit()?)
    }

    async fn give_order(&mut self, now: i64, giver: &str, body: &str) -> Result<(), Fault> {
        self.db.execute(
            "INSERT INTO orders (given, giver, body) VALUES (?, ?, ?)",
            params![now, giver, body],
        )?;
        Ok(())
    }

    async fn poll_orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        self.select("SELECT * FROM orders WHERE taken IS NULL ORDER BY number", [])
    }

    async fn orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        self.select("SELECT * FROM orders ORDER BY number", [])
    }

    async fn look_up(
        &mut self,
        what: Lookup,
        time: i64,
        drone: &str,
    ) -> Result<Vec<(i64, String, String)>, Fault> {
        self.select(&what.sql(""), params![time, drone])
    }

    async fn events_after(&mut self, number: i64) -> Result<Vec<EventRow>, Fault> {
        self.select(&events_sql(""), [number])
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Disk(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}
