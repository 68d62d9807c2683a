//! How reads fail and actions turn out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ExecError, excerpt};

/// A read gave no whole answer. Nothing may be concluded from it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The system could not be asked, or answered with an error.
    #[error("{0}")]
    Unavailable(String),
    /// The answer could not be understood.
    #[error("unreadable answer: {0}")]
    Unreadable(String),
}

impl From<ExecError> for ReadError {
    fn from(error: ExecError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// What became of an action, for one drone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome<T = ()> {
    /// It took effect.
    Done(T),
    /// It certainly had no effect.
    Refused(Refusal),
    /// It may or may not have taken effect: look before trying again.
    Unknown(String),
}

impl<T> Outcome<T> {
    /// A refusal in the provider's words.
    pub fn refused(kind: RefusalKind, message: &str) -> Self {
        Self::Refused(Refusal { kind, message: excerpt(message) })
    }

    /// The same outcome, with `convert` applied to what was done.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Done(value) => Outcome::Done(convert(value)),
            Self::Refused(refusal) => Outcome::Refused(refusal),
            Self::Unknown(message) => Outcome::Unknown(message),
        }
    }

    /// What went wrong, if anything did.
    pub fn problem(&self) -> Option<String> {
        match self {
            Self::Done(_) => None,
            Self::Refused(refusal) => Some(refusal.to_string()),
            Self::Unknown(message) => Some(format!("outcome unknown: {message}")),
        }
    }
}

impl<T> From<ExecError> for Outcome<T> {
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::NotStarted { .. } => Self::refused(RefusalKind::Invalid, &error.to_string()),
            _ => Self::Unknown(error.to_string()),
        }
    }
}

/// Why an action was refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The kind of refusal, which tells the caller what to do next.
    pub kind: RefusalKind,
    /// The provider's own words.
    pub message: String,
}

/// The kinds of refusal, told apart by what the caller must do about them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// Look elsewhere for a while.
    NoCapacity,
    /// Look elsewhere, and have the provider's limit raised.
    OverQuota,
    /// Ask again, more slowly. Nothing is wrong with the machine type.
    Throttled,
    /// Mend the credentials or their rights.
    NotAuthorised,
    /// Mend the request or the system that takes it.
    Invalid,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            RefusalKind::NoCapacity => "no capacity",
            RefusalKind::OverQuota => "over quota",
            RefusalKind::Throttled => "throttled",
            RefusalKind::NotAuthorised => "not authorised",
            RefusalKind::Invalid => "refused",
        };
        write!(out, "{kind}: {}", self.message)
    }
}
