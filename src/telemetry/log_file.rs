//! A log file that rotates by size.
//!
//! The `file-rotate` crate is not used, as it panics once someone has deleted or compressed an old
//! file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use dronekeeper_api::Memory;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A file that gets the manager's log too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LogFile {
    pub(crate) path: PathBuf,
    /// At this size it becomes `path.1`, and that `path.2`.
    max_size: Option<Memory>,
    /// How many of those there may be.
    #[serde(default = "default_keep")]
    keep: u16,
}

fn default_keep() -> u16 {
    3
}

impl LogFile {
    /// The file is opened anew for each line, so that logrotate may move it too.
    pub(crate) fn open(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(&self.path)
    }

    fn rotate(&self) -> io::Result<()> {
        let numbered = |number: u16| {
            if number == 0 {
                self.path.clone()
            } else {
                self.path.with_added_extension(number.to_string())
            }
        };
        let mut present = (0..self.keep.max(1)).rev().filter(|&number| numbered(number).exists());
        present.try_for_each(|number| fs::rename(numbered(number), numbered(number + 1)))
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let size = fs::metadata(&self.path).map_or(0, |file| file.len());
        if self.max_size.is_some_and(|limit| size + line.len() as u64 > limit.mib() << 20) {
            self.rotate()?;
        }
        self.open()?.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile {
            path: folder.path().join("a.log"),
            max_size: Some(Memory::from_mib(1)),
            keep: 2,
        };
        (b'a'..=b'g').for_each(|letter| log.write_all(&vec![letter; 400 << 10]).unwrap());
        let first = |name| fs::read(folder.path().join(name)).map(|bytes| bytes[0]).ok();
        assert_eq!(
            ["a.log", "a.log.1", "a.log.2", "a.log.3"].map(first),
            [Some(b'g'), Some(b'e'), Some(b'c'), None]
        );
    }
}
