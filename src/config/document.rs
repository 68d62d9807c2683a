//! A file that has been read, and the errors that point into it.

use std::fmt;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Invalid, printable, read_text};

use super::tree::Value;

const MAX_BYTES: u64 = 1 << 20;

/// One short message: the file, the line, the key, and what is wrong.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ConfigError {
    pub(super) origin: String,
    pub(super) line: Option<u64>,
    pub(super) message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(out, "{}{line}: {}", self.origin, printable(&self.message))
    }
}

pub(super) struct Document {
    pub(super) file: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) tree: Value,
    /// Its keys and lines are not those of the file.
    pub(super) is_translated: bool,
}

impl Document {
    pub(super) fn locate(&self, invalid: Invalid) -> ConfigError {
        let (origin, line) = (self.file.display().to_string(), self.tree.line_of(&invalid.path));
        let message = if invalid.path.is_empty() { invalid.message } else { invalid.to_string() };
        match self.is_translated {
            true => {
                ConfigError { origin, line: None, message: format!("in native keys, {message}") }
            }
            false => ConfigError { origin, line, message },
        }
    }
}

pub(super) fn text_of(file: &Path) -> Result<String, ConfigError> {
    read_text(file, MAX_BYTES).map_err(|message| ConfigError {
        origin: file.display().to_string(),
        line: None,
        message,
    })
}
