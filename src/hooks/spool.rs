//! A folder with a file for each call, and a named pipe that wakes the manager.
//!
//! Anyone may write here, as neither side can be expected to share a group with the other. A
//! file's owner tells whether it counts.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use serde::Serialize;
use tokio::net::unix::pipe;

use super::call::{Call, MAX_BYTES};

const BELL: &str = "wake";
const EXTENSION: &str = "call";

#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Spool(pub(crate) PathBuf);

/// A file that is waiting in the spool.
pub(crate) struct Waiting {
    pub(crate) owner: u32,
    file: File,
}

/// Follows no link, and waits for no other end of a pipe.
fn open_plainly(path: &Path, write: bool) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    File::options().read(!write).write(write).custom_flags(flags).open(path)
}

impl Spool {
    /// A folder that is there already keeps the mode that someone gave it.
    fn create(&self, mode: u32) -> io::Result<()> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| fs::set_permissions(&self.0, Permissions::from_mode(mode))),
        }
    }

    /// Returns once the call is on disk.
    pub(crate) fn put(&self, call: &Call) -> io::Result<()> {
        // Not sticky, or the manager could not delete from a folder that is not its own.
        self.create(0o777)?;
        let name = format!("{:015}-{}", call.given.as_millis(), std::process::id());
        let (unfinished, finished) =
            (self.0.join(format!("{name}.new")), self.0.join(format!("{name}.{EXTENSION}")));
        let mut file = File::options().write(true).create_new(true).open(&unfinished)?;
        let written = (file.set_permissions(Permissions::from_mode(0o644)))
            .and_then(|()| file.write_all(&serde_json::to_vec(call)?))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&unfinished, finished));
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        File::open(&self.0)?.sync_all()
    }

    /// Wakes the manager, and says whether there is one.
    pub(crate) fn ring(&self) -> bool {
        let bell = open_plainly(&self.0.join(BELL), true).ok();
        let bell = bell.filter(|bell| bell.metadata().is_ok_and(|is| is.file_type().is_fifo()));
        // If the pipe is full, it has been rung enough.
        bell.map(|mut bell| bell.write(b"\n")).is_some()
    }

    /// Makes the bell, which rings for as long as the result is kept.
    pub(crate) fn listen(&self) -> io::Result<pipe::Receiver> {
        self.create(0o1777)?;
        let path = self.0.join(BELL);
        let _not_there = fs::remove_file(&path);
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        // Open for writing too, so that a caller's leaving is not the end of the pipe.
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let bell = pipe::Receiver::from_owned_fd(rustix::fs::open(&path, flags, Mode::empty())?)?;
        rustix::fs::fchmod(&bell, Mode::from_raw_mode(0o622))?;
        Ok(bell)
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

impl Waiting {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = open_plainly(path, false)?;
        match file.metadata()? {
            // A second link would make someone else's file a call of theirs.
            is if is.is_file() && is.nlink() == 1 => Ok(Self { owner: is.uid(), file }),
            _ => Err(io::Error::other("not a plain file")),
        }
    }

    pub(crate) fn read(self) -> io::Result<Call> {
        Ok(serde_json::from_reader(io::BufReader::new(self.file.take(MAX_BYTES)))?)
    }
}
