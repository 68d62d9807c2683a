//! What can go wrong with a registry, and what to do about it.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("registry {registry}: {fault}")]
pub(crate) struct RegistryError {
    registry: String,
    fault: Fault,
}

impl RegistryError {
    /// Trying again later may help, and will do no harm.
    pub(crate) fn is_passing(&self) -> bool {
        !matches!(self.fault, Fault::Foreign | Fault::Newer { .. } | Fault::Damaged(_))
    }

    /// There was no room for a write. Nothing of it is stored, so it may be repeated.
    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self.fault, Fault::Full(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("another manager is using it ({0})")]
    Taken(String),
    #[cfg(feature = "postgres")]
    #[error("the lease has run out, or gone to another manager")]
    Deposed,
    #[cfg(feature = "postgres")]
    #[error("has been used, so it is left as it is; name an empty database")]
    InUse,
    #[error("cannot be opened: {0}")]
    Open(io::Error),
    #[error("is some other program's database; give `registry` one of its own")]
    Foreign,
    #[error(
        "has format {found}, and this release knows only up to {known}; use a newer dronekeeper"
    )]
    Newer { found: usize, known: usize },
    #[error(
        "is damaged ({0}). The drones are untouched. Restore it, or move it aside: a new \
         registry adopts the running drones"
    )]
    Damaged(String),
    #[error(
        "is a restored backup, but the write-ahead log beside it is that of the file it replaced. \
         Start the manager, which discards that log"
    )]
    StaleLog,
    #[error("cannot be written ({0}). Make room on its disk")]
    Full(String),
    #[error("cannot be used ({0}). The drones are untouched. Check its disk and start again")]
    Disk(String),
    #[error("{0}")]
    Database(String),
}

impl Fault {
    pub(super) fn of(self, registry: &str) -> RegistryError {
        RegistryError { registry: registry.to_owned(), fault: self }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full(error.to_string())
            }
            _ => Self::Open(error),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(dronekeeper_api::excerpt(&error.to_string()))
    }
}
