//! Values whose form differs from one version of the API to the next.

use serde::Deserialize;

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

impl Number {
    /// Unless it is 0, or Slurm's 32-bit word for no value, which the oldest version lets through.
    pub(super) fn positive(self) -> Option<u64> {
        self.0.filter(|number| (1..0xffff_fffe).contains(number))
    }

    /// As Slurm's commands print it.
    pub(super) fn text(self) -> String {
        self.0.map_or_else(|| "N/A".to_owned(), |number| number.to_string())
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
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').filter(|word| !word.is_empty())
    }
}
