//! The registry as a file, for one manager.

mod backup;
mod checkpoint;
mod files;
mod lock;
mod reserve;
mod schema;
mod tally;
mod write;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::excerpt;
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Params, Row, ToSql, TransactionBehavior, ffi, params,
    params_from_iter,
};

pub(super) use self::backup::is_backup;
#[cfg(feature = "postgres")]
pub(super) use self::backup::{Draft, Source};
use self::checkpoint::Checkpoints;
pub(super) use self::files::is_part_of;
use self::lock::Lock;
use self::reserve::{FOR_OPERATORS, Reserve};
use self::tally::Tally;
use super::bill::{self, CostQuery, CostRow};
use super::store::{
    EventRow, Facts, Lookup, OrderRow, Store, VisitDrone, VisitRun, Writes, events_sql,
};
use super::{Fault, Fence};

/// How long to wait for another process's write, which is one small order.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);

pub(super) struct Sqlite {
    file: PathBuf,
    db: Connection,
    reserve: Reserve,
    tally: Tally,
    /// Commits were missing when the manager opened it.
    has_lost_data: bool,
    checkpoints: Checkpoints,
    lock: Option<Lock>,
}

impl Sqlite {
    pub(super) fn create(file: &Path) -> Result<Self, Fault> {
        let (reserve, tally) = (Reserve::of(file), Tally::of(file));
        files::prepare(file)?;
        let lock = reserve.spend_on(0, || Lock::take(file))?;
        if has_stale_log(file) {
            std::fs::remove_file(files::beside(file, files::LOG))?;
        }
        // Release 0.1.0 kept no tally, so only its lock tells that there has been a registry.
        let is_uncounted = tally.noted().is_none();
        if is_uncounted {
            tally.note(0);
        }
        let db = reserve.spend_on(0, || {
            let mut db = connect(file)?;
            let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
            if verdict != "ok" {
                return Err(Fault::Damaged(excerpt(&verdict)));
            }
            if is_uncounted && lock.was_used && schema::version(&db)? == 0 {
                tally.note(1);
            }
            schema::migrate(&mut db)?;
            Ok(db)
        })?;
        let has_lost_data = tally.shows_a_loss(&db)?;
        let mut store = Self { has_lost_data, lock: Some(lock), ..Self::on(file, db) };
        store.checkpoints = Checkpoints::owed();
        store.checkpoints.catch_up(&store.db, &store.reserve);
        // Asking is what makes the reserve.
        store.is_short_of_space();
        Ok(store)
    }

    pub(super) fn open_existing(file: &Path) -> Result<Option<Self>, Fault> {
        if !file.try_exists()? {
            return Ok(None);
        }
        if has_stale_log(file) {
            return Err(Fault::StaleLog);
        }
        // Even a reader needs room, for the log's index, unless a manager has that open.
        Reserve::of(file).spend_on(0, || {
            let db = connect(file)?;
            Ok((schema::version(&db)? > 0).then(|| Self::on(file, db)))
        })
    }

    fn on(file: &Path, db: Connection) -> Self {
        Self {
            file: file.to_owned(),
            db,
            reserve: Reserve::of(file),
            tally: Tally::of(file),
            has_lost_data: false,
            checkpoints: Checkpoints::default(),
            lock: None,
        }
    }

    /// Runs `work` as one transaction.
    fn commit(&mut self, work: impl Fn(&Connection) -> Result<(), Fault>) -> Result<(), Fault> {
        let is_manager = self.lock.is_some();
        self.reserve.spend_on(if is_manager { FOR_OPERATORS } else { 0 }, || {
            let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&db)?;
            // To count an order would even out a loss that no manager has reported yet.
            let counts = is_manager || !self.tally.shows_a_loss(&db)?;
            let count = counts.then(|| tally::count(&db)).transpose()?;
            db.commit()?;
            count.into_iter().for_each(|count| self.tally.note(count));
            Ok(())
        })?;
        self.checkpoints.after_commit(&self.db, &self.reserve);
        Ok(())
    }

    /// Runs a query for two texts, and copies neither.
    fn for_each_record(&self, sql: &str, visit: &mut VisitRun<'_>) -> Result<(), Fault> {
        let mut select = self.db.prepare(sql)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
            visit(text(0)?, text(1)?)?;
        }
        Ok(())
    }

    fn select<T>(&self, sql: &str, values: impl Params) -> Result<Vec<T>, Fault>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        let mut select = self.db.prepare_cached(sql)?;
        Ok(select.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

/// SQLite would play any log into a restored backup, and so mix the pages of two databases. The
/// file can be looked at safely only before this process's first connection.
fn has_stale_log(file: &Path) -> bool {
    !HAS_CONNECTED.load(Ordering::SeqCst)
        && files::beside(file, files::LOG).metadata().is_ok_and(|log| log.len() > 0)
        && is_backup(file)
}

fn connect(file: &Path) -> Result<Connection, Fault> {
    HAS_CONNECTED.store(true, Ordering::SeqCst);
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
    fn has_lost_data(&self) -> bool {
        self.has_lost_data
    }

    fn is_short_of_space(&mut self) -> bool {
        self.reserve.is_short()
    }

    async fn try_to_lead(&mut self) -> Result<Option<Fence>, Fault> {
        Ok(Some(Fence::default()))
    }

    async fn resign(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    async fn leader(&mut self) -> Result<Option<String>, Fault> {
        Ok(lock::holder(&self.file))
    }

    async fn load(
        &mut self,
        drone: &mut VisitDrone<'_>,
        run: Option<&mut VisitRun<'_>>,
    ) -> Result<Facts, Fault> {
        // Unlike a transaction, a savepoint may lie within a frozen view.
        self.db.execute_batch("SAVEPOINT load")?;
        let read = || {
            self.for_each_record("SELECT id, record FROM drones", &mut |_, record| drone(record))?;
            if let Some(run) = run
                && schema::version(&self.db)? >= bill::FIRST_FORMAT
            {
                self.for_each_record("SELECT drone, record FROM runs", run)?;
            }
            Ok(self.select("SELECT name, value FROM facts", [])?.into_iter().collect())
        };
        let facts = read();
        self.db.execute_batch("RELEASE load")?;
        facts
    }

    async fn write(&mut self, writes: &Writes<'_>) -> Result<(), Fault> {
        self.commit(|db| write::write(db, writes))
    }

    async fn copy_to(&mut self, file: &Path) -> Result<(), Fault> {
        let name = file.as_os_str().as_encoded_bytes();
        Ok(self.db.execute("VACUUM INTO CAST(? AS TEXT)", [name]).map(drop)?)
    }

    async fn give_order(&mut self, now: i64, giver: &str, body: &str) -> Result<(), Fault> {
        let insert = "INSERT INTO orders (given, giver, body) VALUES (?, ?, ?)";
        self.commit(|db| Ok(db.execute(insert, params![now, giver, body]).map(drop)?))
    }

    async fn poll_orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        // A settled pool has no next commit to catch up with.
        self.checkpoints.catch_up(&self.db, &self.reserve);
        self.select("SELECT * FROM orders WHERE taken IS NULL ORDER BY number", [])
    }

    async fn orders(&mut self) -> Result<Vec<OrderRow>, Fault> {
        self.select("SELECT * FROM orders ORDER BY number", [])
    }

    async fn look_up(
        &mut self,
        what: Lookup,
        time: i64,
        texts: &[&str],
    ) -> Result<Vec<(i64, String, String)>, Fault> {
        let texts = texts.iter().map(|text| text as &dyn ToSql);
        self.select(&what.sql(""), params_from_iter([&time as _].into_iter().chain(texts)))
    }

    async fn events_after(&mut self, number: i64) -> Result<Vec<EventRow>, Fault> {
        self.select(&events_sql(""), [number])
    }

    async fn freeze_view(&mut self) -> Result<(), Fault> {
        Ok(self.db.execute_batch("BEGIN")?)
    }

    async fn costs(&mut self, query: CostQuery<'_>) -> Result<Vec<CostRow>, Fault> {
        let rows = self.select(
            &query.sql(""),
            params![query.day.as_millis(), query.site, query.machine_type],
        )?;
        let row = |(name, user, account, drone, used, cores, gpus, cost)| {
            CostRow::new([name, user, account, drone], [used, cores, gpus, cost])
        };
        Ok(rows.into_iter().map(row).collect())
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        // SQLite reports a spent quota, and no room for the log's index, as failed writes.
        let lacks_room = error.sqlite_error().is_some_and(|error| {
            [ffi::SQLITE_FULL, ffi::SQLITE_IOERR_WRITE, ffi::SQLITE_IOERR_SHMSIZE]
                .contains(&error.extended_code.get())
        });
        match error.sqlite_error_code() {
            _ if lacks_room => Self::Full(error.to_string()),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            Some(ErrorCode::SystemIoFailure) => Self::Disk(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}
