//! Copies a registry into one file, which is an SQLite registry itself, or into PostgreSQL.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Fault, Location, Registry, RegistryError, sqlite};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackupError {
    #[error("{} is one of the registry's own files; name another", .0.display())]
    OwnFile(PathBuf),
    #[error("{} exists and is no earlier backup, so it is left as it is", .0.display())]
    OtherFile(PathBuf),
    #[error("registry {0} is missing or empty, so there is nothing to back up")]
    NoRegistry(String),
    #[error(transparent)]
    Read(#[from] RegistryError),
    #[error("cannot write the backup {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

impl Registry {
    /// Copies the registry, as of one moment, and returns its size as a file in bytes.
    pub(crate) async fn back_up(
        location: &Location,
        target: &Location,
    ) -> Result<u64, BackupError> {
        match target {
            Location::File(file) => Self::back_up_to_file(location, file).await,
            #[cfg(feature = "postgres")]
            Location::Postgres(address) => {
                let folder = tempfile::tempdir()
                    .map_err(|error| BackupError::Write(std::env::temp_dir(), error))?;
                let file = folder.path().join("registry.db");
                let size = Self::back_up_to_file(location, &file).await?;
                let fill = async {
                    super::postgres::Postgres::create(address).await?.fill_from(&file).await
                };
                fill.await.map_err(|fault| fault.of(&target.to_string()))?;
                Ok(size)
            }
        }
    }

    /// An earlier backup is replaced only once the new one is whole and on disk.
    async fn back_up_to_file(location: &Location, file: &Path) -> Result<u64, BackupError> {
        let failed = |error| BackupError::Write(file.to_owned(), error);
        let target = std::path::absolute(file).map_err(failed)?;
        if location.file().is_some_and(|registry| sqlite::is_part_of(registry, &target)) {
            return Err(BackupError::OwnFile(target));
        }
        let may_go = |found: std::fs::Metadata| {
            found.is_file() && (found.len() == 0 || sqlite::is_backup(&target))
        };
        let Some(folder) = target.parent().filter(|_| target.metadata().map_or(true, may_go))
        else {
            return Err(BackupError::OtherFile(target));
        };
        let Some(mut registry) = Self::open_existing(location).await? else {
            return Err(BackupError::NoRegistry(location.to_string()));
        };
        // Only its owner may read a temporary file.
        let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
        registry.store.copy_to(draft.path()).await.map_err(|fault| match fault {
            Fault::Full(cause) => failed(io::Error::new(ErrorKind::StorageFull, cause)),
            fault => fault.of(&registry.name).into(),
        })?;
        let put_in_place = || {
            draft.as_file().sync_all()?;
            let size = draft.persist(&target)?.metadata()?.len();
            File::open(folder)?.sync_all().map(|()| size)
        };
        put_in_place().map_err(failed)
    }
}
