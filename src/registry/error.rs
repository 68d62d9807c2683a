//! What can go wrong with a registry, and what to do about it.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
#[error("registry {}: {fault}", file.display())]
pub(crate) struct RegistryError {
    pub(super) file: PathBuf,
    pub(super) fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("another manager is using it ({0})")]
    Taken(String),
    #[error("cannot be locked: {0}")]
    Lock(#[from] io::Error),
    #[error("is some other program's database; give `registry` a file of its own")]
    Foreign,
    #[error(
        "has format {found}, and this release knows only up to {known}; use a newer dronekeeper"
    )]
    Newer { found: u32, known: usize },
    #[error(
        "is damaged ({0}). The drones are untouched. Restore the file, or move it aside: a new \
         registry adopts the running drones"
    )]
    Damaged(String),
    #[error(
        "cannot be written ({0}). The drones are untouched. Make room on its disk and start again"
    )]
    Disk(String),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Disk(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
