//! Keeps a second manager off a registry. The kernel drops the lock however its holder dies.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dronekeeper_api::excerpt;

use crate::registry::{Fault, this_process};

/// `status` holds the lock for an instant, to see whether anyone else does.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Lock {
    _file: File,
}

/// Beside the registry's real file, so that a link to it leads to the same lock.
fn path(registry: &Path) -> PathBuf {
    let mut path = registry.canonicalize().unwrap_or_else(|_| registry.to_owned()).into_os_string();
    path.push(".lock");
    path.into()
}

impl Lock {
    pub(super) fn take(registry: &Path) -> Result<Self, Fault> {
        // A link's target has no real path until it exists. No connection is open yet, so closing
        // this handle cannot drop a lock of SQLite's.
        drop(File::options().create(true).append(true).open(registry)?);
        let mut file = File::options().create(true).append(true).open(path(registry))?;
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0)?;
                    writeln!(file, "{}", this_process())?;
                    return Ok(Self { _file: file });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(Fault::Taken(holder(registry).unwrap_or_default()))
    }
}

/// Who holds the lock, if anyone does.
pub(super) fn holder(registry: &Path) -> Option<String> {
    let path = path(registry);
    let is_held =
        matches!(File::open(&path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
    is_held.then(|| excerpt(&std::fs::read_to_string(path).unwrap_or_default()))
}
