//! The registry: the drones, their history and their bill, and operators' orders, in SQLite or PostgreSQL.
//!
//! It owns the stored formats, and decides which of the managers that share it leads: by a lock on
//! the file, or by a lease in the database. It takes a [`Commit`], which it writes in one
//! transaction, and returns the [`Stored`] state that a manager carries on from.

mod backup;
mod bill;
mod error;
mod fence;
#[cfg(feature = "postgres")]
mod postgres;
mod record;
mod sqlite;
mod store;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use dronekeeper_api::{DroneId, Mark, Name, Time};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{from_str, to_string};

pub(crate) use self::backup::BackupError;
use self::bill::BillRows;
pub(crate) use self::bill::{CostQuery, CostRow, Payers};
use self::error::Fault;
pub(crate) use self::error::RegistryError;
pub(crate) use self::fence::Fence;
pub(crate) use self::record::{DroneEvent, GivenOrder, Step};
use self::store::{Store, VisitRun, Writes};
use crate::planner::{Alarm, Changes, Drone, Order, Outline, Report, SavedState, UnbilledRuns};

/// Where a registry is. It shows no password.
#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(Box<postgres::Address>),
}

impl Location {
    /// A URL may hold a password, so no message repeats it.
    pub(crate) fn of_url(url: &str) -> Result<Self, &'static str> {
        match url.split_once("://") {
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Box::new(url.parse()?))),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err("this build was made without the feature `postgres`")
            }
            _ => Err("must be a file or a postgres:// URL"),
        }
    }

    /// Whether several managers may wait on it for their turn.
    pub(crate) fn is_shared(&self) -> bool {
        self.file().is_none()
    }

    /// Whether the same words mean another registry on another host.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::File(_) => true,
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.is_local(),
        }
    }

    pub(crate) fn has_password(&self) -> bool {
        match self {
            Self::File(_) => false,
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.has_password(),
        }
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(file) => Some(file),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.display().fmt(out),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.fmt(out),
        }
    }
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(crate) struct Registry {
    name: String,
    store: Box<dyn Store>,
}

/// All that a manager carries on from.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub(crate) mark: Option<Mark>,
    pub(crate) drones: Vec<Drone>,
    pub(crate) runs: UnbilledRuns,
    /// The drones that ended before this time are in the history, and not in the bill. It is `None`
    /// until a release that keeps a bill has led.
    pub(crate) billed_since: Option<Time>,
    pub(crate) saved_state: SavedState,
    pub(crate) report: Report,
    pub(crate) sinks: BTreeMap<Name, Progress>,
    /// The dashboard's record of the recent past, as JSON.
    pub(crate) recent: Option<String>,
}

/// What a sink has been told. It is stored, so that delivery goes on from there after a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The number of the last step that the sink has accepted.
    pub(crate) step: i64,
    /// The alarms that the sink has seen raised, and not yet cleared.
    pub(crate) alarms: Vec<Alarm>,
}

/// What one transaction writes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Commit {
    pub(crate) changes: Changes,
    pub(crate) mark: Option<Mark>,
    pub(crate) billed_since: Option<Time>,
    pub(crate) report: Option<Report>,
    pub(crate) sinks: Option<BTreeMap<Name, Progress>>,
    pub(crate) recent: Option<String>,
    /// The numbers of the orders that `changes` has acted on.
    pub(crate) orders_taken: Vec<i64>,
    /// Deletes the history of drones that ended before this.
    pub(crate) forget_before: Option<Time>,
}

impl Registry {
    /// Opens or creates the registry for a manager. A file is locked against any other.
    pub(crate) async fn create(location: &Location) -> Result<Self, RegistryError> {
        let store: Result<Box<dyn Store>, Fault> = match location {
            Location::File(file) => sqlite::Sqlite::create(file).map(|store| Box::new(store) as _),
            #[cfg(feature = "postgres")]
            Location::Postgres(address) => {
                postgres::Postgres::create(address).await.map(|store| Box::new(store) as _)
            }
        };
        let name = location.to_string();
        Ok(Self { store: store.map_err(|fault| fault.of(&name))?, name })
    }

    /// Opens the registry beside a manager that may be running. `None` if none has ever run.
    pub(crate) async fn open_existing(location: &Location) -> Result<Option<Self>, RegistryError> {
        let store: Result<Option<Box<dyn Store>>, Fault> = match location {
            Location::File(file) => sqlite::Sqlite::open_existing(file)
                .map(|found| found.map(|store| Box::new(store) as _)),
            #[cfg(feature = "postgres")]
            Location::Postgres(address) => postgres::Postgres::open_existing(address)
                .await
                .map(|found| found.map(|store| Box::new(store) as _)),
        };
        let name = location.to_string();
        Ok(store.map_err(|fault| fault.of(&name))?.map(|store| Self { name, store }))
    }

    /// What to tell the operator, if [`Registry::create`] found that commits were missing. Later
    /// starts find the same until a manager has committed something.
    pub(crate) fn loss(&self) -> Option<String> {
        self.store.has_lost_data().then(|| {
            format!(
                "registry {} has lost data: it was emptied, replaced by an older copy, or parted \
                 from its write-ahead log. Running drones are adopted, but pauses, orders, history \
                 and the month's spending may be missing",
                self.name
            )
        })
    }

    /// Whether its disk is full, or has not had room to spare since it was. Commits may go on
    /// meanwhile, out of a reserve of 4 MiB, which this call makes whole again when it can.
    pub(crate) fn is_short_of_space(&mut self) -> bool {
        self.store.is_short_of_space()
    }

    /// Becomes the one manager that acts, unless another is.
    pub(crate) async fn try_to_lead(&mut self) -> Result<Option<Fence>, RegistryError> {
        self.store.try_to_lead().await.map_err(|fault| fault.of(&self.name))
    }

    /// Lets another manager take over at once.
    pub(crate) async fn resign(&mut self) -> Result<(), RegistryError> {
        self.store.resign().await.map_err(|fault| fault.of(&self.name))
    }

    /// The manager that acts, if one does.
    pub(crate) async fn leader(&mut self) -> Result<Option<String>, RegistryError> {
        self.store.leader().await.map_err(|fault| fault.of(&self.name))
    }

    pub(crate) async fn load(&mut self) -> Result<Stored, RegistryError> {
        let mut runs = UnbilledRuns::new();
        let mut add_run = |drone: &str, record: &str| {
            if let Some(drone) = DroneId::parse(drone) {
                runs.entry(drone).or_insert_with(|| Vec::with_capacity(1)).push(from_str(record)?);
            }
            Ok(())
        };
        let stored = self.load_where(|_| Ok(true), Some(&mut add_run)).await?;
        Ok(Stored { runs, ..stored })
    }

    /// Shows `is_wanted` the [`Outline`] of every drone, and loads only those that it picks, without
    /// their runs.
    pub(crate) async fn survey(
        &mut self,
        mut is_wanted: impl FnMut(&Drone) -> bool + Send,
    ) -> Result<Stored, RegistryError> {
        self.load_where(|record| Ok(is_wanted(&from_str::<Outline>(record)?.into_drone())), None)
            .await
    }

    async fn load_where(
        &mut self,
        mut is_wanted: impl FnMut(&str) -> Result<bool, Fault> + Send,
        add_run: Option<&mut VisitRun<'_>>,
    ) -> Result<Stored, RegistryError> {
        let load = async {
            let mut drones = Vec::<Drone>::new();
            let mut add_drone = |record: &str| {
                if is_wanted(record)? {
                    let mut drone: Drone = from_str(record)?;
                    // A copy for each drone would leave the memory full of holes once the planner shares them.
                    if let Some(last) = drones.last().filter(|last| last.hardware == drone.hardware)
                    {
                        drone.hardware = last.hardware.clone();
                    }
                    drones.push(drone);
                }
                Ok(())
            };
            let facts = self.store.load(&mut add_drone, add_run).await?;
            let fact = |name: &str| facts.get(name).map_or("null", String::as_str);
            drones.sort_by_cached_key(|drone| drone.serial);
            Ok::<_, Fault>(Stored {
                drones,
                runs: UnbilledRuns::new(),
                recent: facts.get("recent").cloned(),
                billed_since: from_str(fact("billed_since"))?,
                mark: from_str(fact("mark"))?,
                saved_state: from_str::<Option<_>>(fact("memory"))?.unwrap_or_default(),
                report: from_str::<Option<_>>(fact("report"))?.unwrap_or_default(),
                sinks: from_str::<Option<_>>(fact("sinks"))?.unwrap_or_default(),
            })
        };
        load.await.map_err(|fault| fault.of(&self.name))
    }

    /// Returns once the commit is on disk. An empty one writes nothing.
    pub(crate) async fn commit(&mut self, commit: &Commit, now: Time) -> Result<(), RegistryError> {
        if *commit == Commit::default() {
            return Ok(());
        }
        let write = async { self.store.write(&encode(commit, now)?).await };
        write.await.map_err(|fault| fault.of(&self.name))
    }

    pub(crate) async fn give_order(
        &mut self,
        order: &Order,
        giver: &str,
        now: Time,
    ) -> Result<(), RegistryError> {
        let give =
            async { self.store.give_order(now.as_millis(), giver, &to_string(order)?).await };
        give.await.map_err(|fault| fault.of(&self.name))
    }
}

fn encode(commit: &Commit, now: Time) -> Result<Writes<'_>, serde_json::Error> {
    let facts = [
        ("mark", commit.mark.as_ref().map(to_string)),
        ("billed_since", commit.billed_since.as_ref().map(to_string)),
        ("memory", commit.changes.saved_state.as_ref().map(to_string)),
        ("sinks", commit.sinks.as_ref().map(to_string)),
        ("report", commit.report.as_ref().map(to_string)),
        ("recent", commit.recent.clone().map(Ok)),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(value?.map(|value| (name, value))));
    Ok(Writes {
        now: now.as_millis(),
        changes: &commit.changes,
        bill: BillRows::of(&commit.changes.bill)?,
        facts: facts.collect::<Result<_, _>>()?,
        orders_taken: &commit.orders_taken,
        forget_before: commit.forget_before.map(Time::as_millis),
    })
}

/// This process, for whoever finds the registry taken.
pub(crate) fn this_process() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("pid {} on {host}, since {}", std::process::id(), Time::now())
}
