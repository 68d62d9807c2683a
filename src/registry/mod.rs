//! The registry: an SQLite file with the drones, their history, and operators' orders.

mod error;
mod lock;
mod schema;

use std::path::{Path, PathBuf};
use std::time::Duration;

use dronekeeper_api::{Mark, Time};
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{from_str, to_string};

use self::error::Fault;
pub(crate) use self::error::RegistryError;
use self::lock::Lock;
pub(crate) use self::lock::holder;
use crate::planner::{Changes, Drone, Memory, Order, Report};

/// How long to wait for another process's write, which is one small order.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Registry {
    file: PathBuf,
    db: Connection,
    _lock: Option<Lock>,
}

/// All that a manager carries on from.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub(crate) mark: Option<Mark>,
    pub(crate) drones: Vec<Drone>,
    pub(crate) memory: Memory,
    pub(crate) report: Report,
}

/// What one transaction writes.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Commit {
    pub(crate) changes: Changes,
    pub(crate) mark: Option<Mark>,
    pub(crate) report: Option<Report>,
    /// The numbers of the orders that `changes` has acted on.
    pub(crate) orders_taken: Vec<i64>,
}

impl Registry {
    /// Opens or creates the registry for the one manager that may use it.
    pub(crate) fn acquire(file: &Path) -> Result<Self, RegistryError> {
        let open = || {
            let lock = Lock::take(file)?;
            let mut db = connect(file)?;
            let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
            if verdict != "ok" {
                return Err(Fault::Damaged(dronekeeper_api::excerpt(&verdict)));
            }
            schema::migrate(&mut db)?;
            Ok(Self { file: file.to_owned(), db, _lock: Some(lock) })
        };
        open().map_err(|fault| RegistryError { file: file.to_owned(), fault })
    }

    /// Opens the registry beside a manager that may be running. `None` if none has ever run.
    pub(crate) fn visit(file: &Path) -> Result<Option<Self>, RegistryError> {
        let open = || {
            if !file.try_exists()? {
                return Ok(None);
            }
            let db = connect(file)?;
            Ok((schema::version(&db)? > 0).then(|| Self { file: file.to_owned(), db, _lock: None }))
        };
        open().map_err(|fault| RegistryError { file: file.to_owned(), fault })
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, RegistryError> {
        let attempt = || {
            let transaction = self.db.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        attempt().map_err(|fault| RegistryError { file: self.file.clone(), fault })
    }

    pub(crate) fn load(&mut self) -> Result<Stored, RegistryError> {
        self.transact(TransactionBehavior::Deferred, |db| {
            let mut select = db.prepare("SELECT record FROM drones ORDER BY id")?;
            let records = select.query_map([], |row| row.get::<_, String>(0))?;
            Ok(Stored {
                drones: records
                    .map(|record| Ok(from_str(&record?)?))
                    .collect::<Result<_, Fault>>()?,
                mark: fact(db, "mark")?,
                memory: fact(db, "memory")?.unwrap_or_default(),
                report: fact(db, "report")?.unwrap_or_default(),
            })
        })
    }

    /// Returns once the commit is on disk. An empty one writes nothing.
    pub(crate) fn commit(&mut self, commit: &Commit, now: Time) -> Result<(), RegistryError> {
        if *commit == Commit::default() {
            return Ok(());
        }
        self.transact(TransactionBehavior::Immediate, |db| {
            write_changes(db, &commit.changes, now.as_millis())?;
            set_fact(db, "mark", commit.mark.as_ref())?;
            set_fact(db, "memory", commit.changes.memory.as_ref())?;
            set_fact(db, "report", commit.report.as_ref())?;
            for number in &commit.orders_taken {
                db.execute(
                    "UPDATE orders SET taken = ? WHERE number = ?",
                    [now.as_millis(), *number],
                )?;
            }
            Ok(())
        })
    }

    pub(crate) fn give_order(
        &mut self,
        order: &Order,
        giver: &str,
        now: Time,
    ) -> Result<(), RegistryError> {
        self.transact(TransactionBehavior::Immediate, |db| {
            let insert = "INSERT INTO orders (given, giver, body) VALUES (?, ?, ?)";
            db.execute(insert, params![now.as_millis(), giver, to_string(order)?])?;
            Ok(())
        })
    }

    /// The orders that no manager has acted on, with their numbers.
    pub(crate) fn open_orders(&mut self) -> Result<Vec<(i64, Order)>, RegistryError> {
        self.transact(TransactionBehavior::Deferred, |db| {
            let mut select = db.prepare_cached(
                "SELECT number, body FROM orders WHERE taken IS NULL ORDER BY number",
            )?;
            let rows = select.query_map([], |row| <(i64, String)>::try_from(row))?;
            rows.map(|row| {
                row.map_err(Fault::from).and_then(|(number, body)| Ok((number, from_str(&body)?)))
            })
            .collect()
        })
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
    Ok(db)
}

fn write_changes(db: &Connection, changes: &Changes, now: i64) -> Result<(), Fault> {
    let mut delete = db.prepare_cached("DELETE FROM drones WHERE id = ?")?;
    let mut archive = db.prepare_cached("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)")?;
    for drone in &changes.forgotten {
        let (id, site, kind) =
            (drone.id.as_name().as_str(), drone.site.as_str(), drone.machine_type.as_deref());
        delete.execute([id])?;
        archive.execute(params![
            id,
            site,
            kind,
            drone.created.as_millis(),
            now,
            to_string(drone)?
        ])?;
    }
    let mut store = db.prepare_cached("INSERT OR REPLACE INTO drones VALUES (?, ?, ?, ?, ?)")?;
    for drone in &changes.changed {
        let (id, site, kind) =
            (drone.id.as_name().as_str(), drone.site.as_str(), drone.machine_type.as_deref());
        store.execute(params![id, site, kind, drone.state.to_string(), to_string(drone)?])?;
    }
    let mut record = db.prepare_cached("INSERT INTO transitions VALUES (?, ?, ?, ?)")?;
    for step in &changes.transitions {
        record.execute(params![
            step.drone.as_name().as_str(),
            now,
            step.state_name(),
            step.reason.to_string()
        ])?;
    }
    Ok(())
}

fn fact<T: DeserializeOwned>(db: &Connection, name: &str) -> Result<Option<T>, Fault> {
    let value = db
        .query_row("SELECT value FROM facts WHERE name = ?", [name], |row| row.get::<_, String>(0));
    Ok(value.optional()?.map(|value| from_str(&value)).transpose()?)
}

fn set_fact(db: &Connection, name: &str, value: Option<&impl Serialize>) -> Result<(), Fault> {
    if let Some(value) = value {
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, &to_string(value)?])?;
    }
    Ok(())
}
