//! Values whose form differs from one version of the API to the next.

use dronekeeper_api::Name;
use serde::Deserialize;
use serde_json::Value;

/// A number, `null`, or `{set, infinite, number}`.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(from = "Option<AnyNumber>")]
pub(super) struct Number(pub(super) Option<u64>);

#[derive(Deserialize)]
#[serde(untagged)]
enum AnyNumber {
    Plain(i64),
    Flagged { set: bool, infinite: bool, number: i64 },
}

impl From<Option<AnyNumber>> for Number {
    fn from(given: Option<AnyNumber>) -> Self {
        let number = match given {
            Some(AnyNumber::Plain(number))
            | Some(AnyNumber::Flagged { set: true, infinite: false, number }) => Some(number),
            _ => None,
        };
        Self(number.and_then(|number| number.try_into().ok()))
    }
}

/// The value at the first of these JSON pointers that leads to one of the right form.
fn find<'a, T: Deserialize<'a> + Default>(within: &'a Value, paths: &[&str]) -> T {
    paths.iter().find_map(|path| T::deserialize(within.pointer(path)?).ok()).unwrap_or_default()
}

impl Number {
    pub(super) fn at(within: &Value, paths: &[&str]) -> Self {
        find(within, paths)
    }

    /// The number, unless it is 0 or Slurm's `NO_VAL` or `INFINITE`, which v0.0.38 gives as they are.
    pub(super) fn positive(self) -> Option<u64> {
        self.0.filter(|number| (1..0xffff_fffe).contains(number))
    }

    /// The number as a count of a job's CPUs, tasks or nodes, which is above 0.
    pub(super) fn count(self) -> Option<u32> {
        self.0?.try_into().ok().filter(|&count| count > 0)
    }

    /// The same for a count that every job must have. The error is the value that stood in its place.
    pub(super) fn required_count(self) -> Result<u32, Name> {
        self.count().ok_or_else(|| self.text().into())
    }

    /// The number as Slurm's commands print it.
    pub(super) fn text(self) -> String {
        self.0.map_or_else(|| "N/A".to_owned(), |number| number.to_string())
    }
}

/// How a job has ended: up to v0.0.39 the status that `wait` gave, and later its two parts.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum ExitCode {
    Status(Number),
    Parts {
        #[serde(default)]
        return_code: Number,
        signal: Option<ExitSignal>,
    },
}

#[derive(Deserialize)]
pub(super) struct ExitSignal {
    #[serde(default)]
    id: Number,
}

impl Default for ExitCode {
    fn default() -> Self {
        Self::Status(Number(None))
    }
}

impl ExitCode {
    /// As `squeue` prints it.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Status(status) => status.text(),
            Self::Parts { return_code, signal } => {
                let signal = signal.as_ref().map(|it| it.id).unwrap_or_default();
                format!("{}:{}", return_code.text(), signal.text())
            }
        }
    }
}

/// A string, `null`, or a list of strings, which is joined by commas.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Option<AnyText>")]
pub(super) struct Text(pub(super) String);

#[derive(Deserialize)]
#[serde(untagged)]
enum AnyText {
    One(String),
    Several(Vec<String>),
}

impl From<Option<AnyText>> for Text {
    fn from(given: Option<AnyText>) -> Self {
        Self(match given {
            Some(AnyText::One(text)) => text,
            Some(AnyText::Several(words)) => words.join(","),
            None => String::new(),
        })
    }
}

impl Text {
    pub(super) fn at(within: &Value, paths: &[&str]) -> Self {
        find(within, paths)
    }

    pub(super) fn trimmed(&self) -> &str {
        self.0.trim_ascii()
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').filter(|word| !word.is_empty())
    }
}
