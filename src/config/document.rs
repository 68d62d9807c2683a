//! A file that has been read, and the errors that point into it.

use std::fmt;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Invalid, printable, read_text};

use super::yaml::Value;

const MAX_BYTES: u64 = 1 << 20;

/// One short message: the file, the line, the key, and what is wrong.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ConfigError {
    pub(super) origin: String,
    pub(super) line: Option<u64>,
    pub(super) message: String,
}

impl ConfigError {
    /// An error about the file as a whole.
    pub(crate) fn of_file(file: &Path, message: impl Into<String>) -> Self {
        Self { origin: file.display().to_string(), line: None, message: message.into() }
    }

    pub(crate) fn at_line(self, line: Option<u64>) -> Self {
        Self { line, ..self }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(out, "{}{line}: {}", self.origin, printable(&self.message))
    }
}

pub(crate) struct Document {
    pub(super) file: PathBuf,
    pub(crate) folder: PathBuf,
    pub(crate) tree: Value,
    /// Whether `tree` is a translation, whose keys and lines are not those of `file`.
    pub(super) is_translated: bool,
}

impl Document {
    /// Parses another program's file, which may hold `!Tags`, and whose relative paths start from
    /// `folder`.
    pub(crate) fn with_tags(text: &str, file: &Path, folder: PathBuf) -> Result<Self, ConfigError> {
        let tree = Value::parse_with_tags(text).map_err(|error| error.of(file))?;
        Ok(Self { file: file.to_owned(), folder, tree, is_translated: false })
    }

    pub(crate) fn locate(&self, invalid: Invalid) -> ConfigError {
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

pub(crate) fn text_of(file: &Path) -> Result<String, ConfigError> {
    read_text(file, MAX_BYTES).map_err(|message| ConfigError::of_file(file, message))
}
