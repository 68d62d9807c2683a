//! A YAML file as a tree that remembers its lines, with anchors and merge keys resolved.

use std::fmt;
use std::path::Path;

use dronekeeper_api::Name;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, Tagged, UserMessageFormatter};

use crate::config::ConfigError;

/// The key under which a node's `!Tag` is kept. COBalD takes this key in place of a tag, so both
/// spellings give the same tree.
pub(crate) const TYPE_KEY: &str = "__type__";

/// Aliases may expand to this much. A YAML bomb is refused long before it costs time or memory.
const MAX_NODES: usize = 200_000;
const MAX_TEXT: usize = 16 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    /// Kept as text until a key reads it, so that `1080` can be a number or a feature's name.
    Scalar(String),
    List(Vec<Value>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) key: Name,
    pub(crate) line: u64,
    pub(crate) value: Value,
}

pub(in crate::config) struct SyntaxError {
    line: Option<u64>,
    message: String,
}

impl SyntaxError {
    pub(in crate::config) fn of(self, file: &Path) -> ConfigError {
        ConfigError { origin: file.display().to_string(), line: self.line, message: self.message }
    }
}

impl Value {
    pub(in crate::config) fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::parse_as(text, false)
    }

    pub(in crate::config) fn parse_with_tags(text: &str) -> Result<Self, SyntaxError> {
        Self::parse_as(text, true)
    }

    fn parse_as(text: &str, allows_tags: bool) -> Result<Self, SyntaxError> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            reject_unsupported_tags: !allows_tags,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: MAX_NODES,
                max_total_scalar_bytes: MAX_TEXT,
                max_depth: MAX_DEPTH,
                enforce_alias_anchor_ratio: false,
            },
        };
        serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let rendered = error.render_with_formatter(&UserMessageFormatter);
            let message = match error.budget_breach() {
                Some(_) => "the file is nested too deeply, or its aliases expand too far",
                None => rendered.lines().next().unwrap_or_default(),
            };
            let message = message.split(" at line ").next().unwrap_or_default().to_owned();
            SyntaxError { line: error.location().map(|at| at.line()), message }
        })
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub(crate) fn get(&self, key: &str) -> &Self {
        self.entry(key).map_or(&Self::Null, |entry| &entry.value)
    }

    /// The line of the key at the end of `path`, or of the nearest key that is there.
    pub(crate) fn line_of(&self, path: &[Name]) -> Option<u64> {
        let mut trail: Vec<&Entry> = Vec::new();
        for key in path {
            let here = trail.last().map_or(self, |entry| &entry.value);
            // A machine type inherits from its site, which is two levels up.
            let site = trail.len().checked_sub(3).map(|index| &trail[index].value);
            match here.entry(key).or_else(|| site?.entry(key)) {
                Some(entry) => trail.push(entry),
                None => break,
            }
        }
        trail.last().map(|entry| entry.line)
    }

    /// This mapping, with what it lacks taken from `defaults`.
    pub(in crate::config) fn over(&self, defaults: &Self) -> Self {
        let (Self::Map(own), Self::Map(inherited)) = (self, defaults) else { return self.clone() };
        let merged = own.iter().map(|entry| Entry {
            value: entry.value.over(defaults.get(&entry.key)),
            ..entry.clone()
        });
        let rest = inherited.iter().filter(|entry| self.entry(&entry.key).is_none());
        Self::Map(merged.chain(rest.cloned()).collect())
    }

    /// A text that is the same however the keys are ordered, and whether or not a lone value is in
    /// a list. It goes into a machine type's digest, so changing its form would replace every drone
    /// at an upgrade.
    pub(in crate::config) fn canonical(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::Scalar(text) => serde_json::Value::from(text.as_str()).to_string(),
            Self::List(items) => items.iter().map(Self::canonical).collect::<Vec<_>>().join(","),
            Self::Map(entries) => {
                let given = entries.iter().filter(|entry| entry.value != Self::Null);
                let mut all: Vec<_> = given
                    .map(|entry| format!("{}={};", entry.key, entry.value.canonical()))
                    .collect();
                all.sort();
                format!("{{{}}}", all.concat())
            }
        }
    }

    /// This mapping with only the keys for which `keep` holds.
    pub(in crate::config) fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self::Map(self.entries().iter().filter(|entry| keep(&entry.key)).cloned().collect())
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Tagged(Untagged(value), tag), defined, .. } =
            Spanned::deserialize(deserializer)?;
        let Some(tag) = tag.filter(|tag| tag.starts_with('!') && !tag.starts_with("!!")) else {
            return Ok(value);
        };
        let entry = |key: &str, value| Entry { key: key.into(), line: defined.line(), value };
        let rest = match value {
            Self::Map(entries) => entries,
            Self::Scalar(text) if text.is_empty() => Vec::new(),
            Self::Null => Vec::new(),
            arguments => vec![entry("__args__", arguments)],
        };
        Ok(Self::Map([entry(TYPE_KEY, Self::Scalar(tag))].into_iter().chain(rest).collect()))
    }
}

struct Untagged(Value);

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Scalar(format!("{value:?}")))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Value>()? {
            entries.push(Entry { key: key.value.into(), line: key.defined.line(), value });
        }
        Ok(Value::Map(entries))
    }
}
