//! A folder with a file for each call, and a named pipe that wakes the manager.
//!
//! The folder belongs to the manager's user or to Slurm's, and its owner lets the other in and
//! nobody else. It may have been open to more users before, so the manager also checks who owns
//! each file.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use dronekeeper_api::Time;
use rustix::fs::{CWD, Mode, OFlags};
use serde::Serialize;
use tokio::net::unix::pipe;

use super::access::{Access, may_change, share, this_user};
use super::call::{Call, MAX_BYTES};

const WAKE_PIPE: &str = "wake";
const EXTENSION: &str = "call";
const UNFINISHED: &str = "new";

#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Spool(pub(crate) PathBuf);

#[derive(Debug, thiserror::Error)]
pub(crate) enum SpoolError {
    #[error(
        "anyone may write there, and it holds other files too; give `demand.spool` a folder of its own"
    )]
    Shared,
    #[error("it belongs to user {0}, and cannot be replaced ({1}); give it to the manager's user")]
    Foreign(u32, io::Error),
    #[error(
        "Slurm's user cannot be let in ({0}); where there are no ACLs, give the folder mode 0770 \
         and a group of that user's"
    )]
    Share(io::Error),
    #[error(transparent)]
    Open(#[from] io::Error),
}

/// An open file in the spool, which should hold a [`Call`].
pub(crate) struct CallFile {
    pub(crate) owner: u32,
    file: File,
}

/// Opens without following a symbolic link, and without blocking if the path is a named pipe.
fn open_plainly(path: &Path, write: bool) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    File::options().read(!write).write(write).custom_flags(flags).open(path)
}

impl Spool {
    /// Opens the folder, and makes it if need be. A new folder is readable by all, so that a
    /// manager that has not been let in yet can read its calls.
    fn open(&self) -> io::Result<File> {
        let is_new = match DirBuilder::new().mode(0o755).create(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true)?,
        };
        let flags = OFlags::DIRECTORY.bits().cast_signed();
        let folder = File::options().read(true).custom_flags(flags).open(&self.0)?;
        if is_new {
            folder.set_permissions(Permissions::from_mode(0o755))?;
        }
        Ok(folder)
    }

    /// Whether the folder serves only as the spool. A shared folder such as /tmp must never be
    /// closed, as other programs need it. A folder with the default name counts as dedicated,
    /// whatever files others have left there.
    fn is_dedicated(&self) -> io::Result<bool> {
        let is_ours = |path: PathBuf| {
            path.ends_with(WAKE_PIPE)
                || path
                    .extension()
                    .is_some_and(|ending| ending == EXTENSION || ending == UNFINISHED)
        };
        Ok(self.0.extension().or(self.0.file_name()) == Some(OsStr::new("hooks"))
            || fs::read_dir(&self.0)?.flatten().all(|entry| is_ours(entry.path())))
    }

    /// For the manager: lets only its own user and Slurm's write in the folder. A folder of another
    /// user may be replaced, so the calls that wait there must have been read first.
    pub(crate) fn secure(&self, slurm_user: Option<u32>) -> Result<(), SpoolError> {
        let mut folder = self.open()?;
        let (access, owner) = (Access::of(&folder)?, folder.metadata()?.uid());
        let guest = match (slurm_user, &access) {
            (_, Access::Arranged) => return Ok(()),
            (Some(user), _) => user,
            // Until Slurm has named its user, only a folder that anyone may write in is closed.
            (None, Access::Public) if may_change(&folder)? => owner,
            (None, _) => return Ok(()),
        };
        if access == Access::private_to([this_user(), guest]) {
            return Ok(());
        }
        if !self.is_dedicated()? {
            return if access == Access::Public { Err(SpoolError::Shared) } else { Ok(()) };
        }
        if !may_change(&folder)? {
            folder = self.replace().map_err(|error| SpoolError::Foreign(owner, error))?;
        }
        share(&folder, guest).map_err(SpoolError::Share)
    }

    /// Moves another user's folder away, and makes a new one. Only a folder's owner can change its
    /// mode, but whoever may write in its parent can rename it.
    fn replace(&self) -> io::Result<File> {
        if self.0.is_symlink() {
            return Err(io::Error::other("it is a link"));
        }
        let old = self.0.with_added_extension(format!("old-{}", Time::now().as_millis()));
        fs::rename(&self.0, &old)?;
        let folder = self.open()?;
        // If other users' files keep the old folder from being removed, it is moved into the new
        // one, which is about to be closed to them.
        let _is_harmless = fs::remove_dir(&old).or_else(|_| fs::rename(&old, self.0.join("old")));
        Ok(folder)
    }

    /// For Slurm's programs: lets the manager's user into a folder that they have made.
    pub(crate) fn admit(&self, manager: u32) -> io::Result<()> {
        let folder = self.open()?;
        let is_open = matches!(Access::of(&folder)?, Access::Public | Access::Readable);
        if is_open && folder.metadata()?.uid() == this_user() && self.is_dedicated()? {
            share(&folder, manager)?;
        }
        Ok(())
    }

    /// Returns once the call is on disk.
    pub(crate) fn put(&self, call: &Call) -> io::Result<()> {
        let folder = self.open()?;
        let name = format!("{:015}-{}", call.given.as_millis(), std::process::id());
        let (unfinished, finished) = (
            self.0.join(format!("{name}.{UNFINISHED}")),
            self.0.join(format!("{name}.{EXTENSION}")),
        );
        let mut file = File::options().write(true).create_new(true).open(&unfinished)?;
        let written = (file.set_permissions(Permissions::from_mode(0o644)))
            .and_then(|()| file.write_all(&serde_json::to_vec(call)?))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&unfinished, finished));
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        folder.sync_all()
    }

    /// Wakes the manager, and says whether there is one.
    pub(crate) fn wake_manager(&self) -> bool {
        let wake_pipe = open_plainly(&self.0.join(WAKE_PIPE), true).ok();
        let wake_pipe = wake_pipe
            .filter(|wake_pipe| wake_pipe.metadata().is_ok_and(|is| is.file_type().is_fifo()));
        // If the write fails because the pipe is full, the manager will wake anyway.
        wake_pipe.map(|mut wake_pipe| wake_pipe.write(b"\n")).is_some()
    }

    pub(crate) fn has_wake_pipe(&self) -> bool {
        self.0.join(WAKE_PIPE).exists()
    }

    /// Makes the wake pipe. [`Spool::wake_manager`] finds a manager for as long as the result is
    /// kept.
    pub(crate) fn listen(&self) -> io::Result<pipe::Receiver> {
        let path = self.0.join(WAKE_PIPE);
        let _not_there = fs::remove_file(&path);
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        // Open for writing too, or the pipe would report its end whenever a caller closed it.
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let wake_pipe =
            pipe::Receiver::from_owned_fd(rustix::fs::open(&path, flags, Mode::empty())?)?;
        // Anyone may write to the pipe, as the folder's access decides who can reach it.
        rustix::fs::fchmod(&wake_pipe, Mode::from_raw_mode(0o622))?;
        Ok(wake_pipe)
    }

    /// The files that are named like calls, oldest first.
    pub(crate) fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths: Vec<PathBuf> =
            fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        paths.sort();
        Ok(paths)
    }
}

impl CallFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = open_plainly(path, false)?;
        match file.metadata()? {
            // With a hard link, anyone could pass off another user's file as that user's call.
            is if is.is_file() && is.nlink() == 1 => Ok(Self { owner: is.uid(), file }),
            _ => Err(io::Error::other("not a plain file")),
        }
    }

    pub(crate) fn read(self) -> io::Result<Call> {
        Ok(serde_json::from_reader(io::BufReader::new(self.file.take(MAX_BYTES)))?)
    }
}
