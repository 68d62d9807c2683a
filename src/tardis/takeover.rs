//! Reads the drones from TARDIS's registry, and never writes to it.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dronekeeper_api::{DroneId, Name, Time, excerpt};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rusqlite::{Connection, Row};

use super::drone::TardisDrone;
use crate::config::Config;
use crate::planner::{Drone, State};
use crate::registry::Stored;

const SELECT: &str = "
    SELECT drone_uuid, CAST(remote_resource_uuid AS TEXT), state, site_name, machine_type, created, updated
    FROM Resources LEFT JOIN ResourceStates USING (state_id) LEFT JOIN Sites ON Sites.site_id = Resources.site_id
        LEFT JOIN MachineTypes USING (machine_type_id)
    WHERE state IS NOT 'DownState' ORDER BY created, id";

#[derive(Debug, thiserror::Error)]
#[error("cannot take over from TARDIS's registry {}: {cause}", file.display())]
pub(crate) struct TakeoverError {
    file: PathBuf,
    cause: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error("`{0}` is not {1}")]
    Value(String, &'static str),
}

/// The drones to take over. There are none once our registry has a mark, as a manager has used it
/// then.
pub(crate) fn pending(config: &Config, stored: &Stored) -> Result<Vec<Drone>, TakeoverError> {
    let Some(file) = config.from_tardis.registry.as_ref().filter(|_| stored.mark.is_none()) else {
        return Ok(Vec::new());
    };
    let rows = read(file).map_err(|cause| TakeoverError { file: file.clone(), cause })?;
    let (found, unknown): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.can_be_found(&config.policy));
    for TardisDrone { id, site, .. } in unknown {
        tracing::warn!(
            "TARDIS had only requested {id}; if site {} has a machine for it, end that by hand",
            excerpt(&site)
        );
    }
    Ok(found
        .into_iter()
        .zip(0..)
        .map(|(row, serial)| row.into_drone(serial, &config.policy))
        .collect())
}

fn read(file: &Path) -> Result<Vec<TardisDrone>, Fault> {
    if !file.try_exists()? {
        tracing::warn!("there is no {}, so no drones of TARDIS are taken over", file.display());
        return Ok(Vec::new());
    }
    query(file, |db| db.prepare(SELECT)?.query_and_then([], read_row)?.collect())
}

/// The files of a database in WAL mode.
pub(super) fn files_of(database: &Path) -> [PathBuf; 2] {
    ["", "-wal"].map(|ending| OsString::from_iter([database.as_os_str(), ending.as_ref()]).into())
}

/// Runs `ask` on a temporary copy of the database. In WAL mode even a reader writes files beside
/// the database, and TARDIS's are to be left as they are.
pub(super) fn query<T>(
    file: &Path,
    ask: impl FnOnce(&Connection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("db");
    for (from, to) in files_of(file).into_iter().zip(files_of(&copy)) {
        match File::open(from) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            opened => drop(std::io::copy(&mut opened?, &mut File::create(to)?)?),
        }
    }
    ask(&Connection::open(copy)?)
}

fn read_row(row: &Row<'_>) -> Result<TardisDrone, Fault> {
    let (id, remote_id, state, site, machine_type, created, updated): (
        String,
        Option<String>,
        String,
        String,
        String,
        String,
        String,
    ) = row.try_into()?;
    let bad = |value: &str, kind| Fault::Value(excerpt(value), kind);
    let id = DroneId::parse(&id).ok_or_else(|| bad(&id, "a drone's id"))?;
    let state = match state.as_str() {
        "RequestState" | "BootingState" => State::Booting,
        "IntegrateState" | "IntegratingState" => State::Integrating,
        "AvailableState" => State::Available,
        "DrainState" | "DrainingState" => State::Draining,
        "DisintegrateState" | "ShutDownState" | "ShuttingDownState" | "CleanupState" => {
            State::Drained
        }
        other => return Err(bad(other, "a state of TARDIS")),
    };
    let time = |text: &str| {
        let stamp =
            text.parse::<DateTime>().and_then(|local| TimeZone::system().to_timestamp(local));
        stamp
            .map(|stamp| Time::from_millis(stamp.as_millisecond()))
            .map_err(|_| bad(text, "a time"))
    };
    Ok(TardisDrone {
        id,
        remote_id: remote_id.map(Name::from),
        state,
        site: site.into(),
        machine_type: machine_type.into(),
        created: time(&created)?,
        since: time(&updated)?,
    })
}
