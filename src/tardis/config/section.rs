//! Reads a part of a COBalD or TARDIS file. A [`Section`] notes which of its keys were asked for,
//! and warns of the others when it is dropped.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use dronekeeper_api::{Invalid, Name, excerpt};

use crate::config::{ConfigError, Document, TYPE_KEY, Value};

pub(super) type Result<T> = std::result::Result<T, ConfigError>;
pub(super) type Warnings = Rc<RefCell<Vec<String>>>;

pub(super) struct Section<'a> {
    document: &'a Document,
    value: &'a Value,
    path: Vec<Name>,
    /// The line on which the section begins.
    line: Option<u64>,
    asked: RefCell<BTreeSet<Name>>,
    warnings: Warnings,
}

impl<'a> Section<'a> {
    pub(super) fn root(document: &'a Document, warnings: &Warnings) -> Self {
        let (value, warnings) = (&document.tree, warnings.clone());
        Self { document, value, path: Vec::new(), line: None, asked: RefCell::default(), warnings }
    }

    fn child(&self, key: &str, value: &'a Value, line: Option<u64>) -> Self {
        let path = self.path.iter().cloned().chain([key.into()]).collect();
        Self {
            document: self.document,
            value,
            path,
            line,
            asked: RefCell::default(),
            warnings: self.warnings.clone(),
        }
    }

    /// The section at `key`, which may be absent. The key now counts as asked for.
    pub(super) fn at(&self, key: &str) -> Self {
        self.asked.borrow_mut().insert(key.into());
        self.child(key, self.value.get(key), self.value.line_of(&[key.into()]).or(self.line))
    }

    /// Like [`Section::at`], but also takes a `misspelling` that TARDIS's manual uses and its code
    /// does not, with a warning.
    pub(super) fn at_or(&self, key: &str, misspelling: &str) -> Self {
        if *self.value.get(key) != Value::Null || *self.value.get(misspelling) == Value::Null {
            return self.at(key);
        }
        let found = self.at(misspelling);
        found.warn(&format!("is taken for `{key}`"));
        found
    }

    pub(super) fn given(self) -> Option<Self> {
        (*self.value != Value::Null).then_some(self)
    }

    pub(super) fn required(self) -> Result<Self> {
        if *self.value == Value::Null { Err(self.error("is required")) } else { Ok(self) }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.value.entries().iter().any(|entry| entry.key == key)
    }

    pub(super) fn is_scalar(&self) -> bool {
        matches!(self.value, Value::Scalar(_))
    }

    pub(super) fn key(&self) -> &str {
        self.path.last().map_or("", Name::as_str)
    }

    pub(super) fn entries(&self) -> Result<Vec<Self>> {
        self.value.expect_section().map_err(|invalid| self.error(&invalid.message))?;
        Ok(self.value.entries().iter().map(|entry| self.at(&entry.key)).collect())
    }

    /// The entries that have not been asked for yet.
    pub(super) fn rest(&self) -> Vec<Self> {
        let asked = self.asked.borrow().clone();
        let rest = self.value.entries().iter().filter(|entry| !asked.contains(&entry.key));
        rest.map(|entry| self.at(&entry.key)).collect()
    }

    pub(super) fn items(&self) -> Result<Vec<Self>> {
        let items = match self.value {
            Value::List(items) => items.as_slice(),
            Value::Scalar(_) => std::slice::from_ref(self.value),
            Value::Null => &[],
            Value::Map(_) => return Err(self.error("must be a list")),
        };
        let line = |item: &Value| item.entries().first().map(|entry| entry.line).or(self.line);
        Ok(items
            .iter()
            .zip(1..)
            .map(|(item, number): (_, u32)| self.child(&number.to_string(), item, line(item)))
            .collect())
    }

    pub(super) fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(Self::text).collect()
    }

    pub(super) fn text(&self) -> Result<String> {
        match self.value {
            Value::Scalar(text) => Ok(text.clone()),
            Value::Null => Err(self.error("is required")),
            _ => Err(self.error("must be a single value")),
        }
    }

    pub(super) fn optional_text(self) -> Result<Option<String>> {
        self.given().map(|it| it.text()).transpose()
    }

    /// The value as a number, which may be infinite or below zero.
    pub(super) fn number(&self) -> Result<f64> {
        let text = self.text()?;
        let parsed = text.to_lowercase().replace(".inf", "inf").replace('_', "").parse::<f64>();
        parsed
            .ok()
            .filter(|number| !number.is_nan())
            .ok_or_else(|| self.error(&format!("`{}` is not a number", excerpt(&text))))
    }

    pub(super) fn optional_number(self) -> Result<Option<f64>> {
        self.given().map(|it| it.number()).transpose()
    }

    /// The value as a boolean, in YAML 1.1's spellings. An absent value is false.
    pub(super) fn flag(self) -> Result<bool> {
        match self.value {
            Value::Null => Ok(false),
            _ if ["true", "yes", "on"].contains(&&*self.text()?.to_lowercase()) => Ok(true),
            _ if ["false", "no", "off"].contains(&&*self.text()?.to_lowercase()) => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    /// The whole section as JSON, with each value as text.
    pub(super) fn json(&self) -> serde_json::Value {
        self.pass_over();
        serde::Deserialize::deserialize(self.value).unwrap_or_default()
    }

    /// The value as a path. As in TARDIS, a relative path starts from the working directory.
    pub(super) fn file(&self) -> Result<PathBuf> {
        Ok(self.folder().join(self.text()?).components().collect())
    }

    pub(super) fn folder(&self) -> &Path {
        &self.document.folder
    }

    /// The class that its tag or `__type__` names, without `Tardis` and without the module if
    /// that is COBalD's or TARDIS's own.
    pub(super) fn class(&self) -> Result<String> {
        let given = self
            .at(TYPE_KEY)
            .optional_text()?
            .ok_or_else(|| self.error("needs a `!Tag` or a `__type__`"))?;
        if let Some(arguments) = self.at("__args__").given() {
            return Err(arguments.error("cannot be honoured; name each argument"));
        }
        let is_standard = given.starts_with("cobald.") || given.starts_with("tardis.");
        let short = given.strip_prefix('!').or(given.rsplit('.').next().filter(|_| is_standard));
        Ok(short
            .map_or(given.as_str(), |class| class.strip_prefix("Tardis").unwrap_or(class))
            .to_owned())
    }

    /// For a Python class or the like that cannot be honoured.
    pub(super) fn unsupported(&self, what: &str, alternative: &str) -> ConfigError {
        self.error(&format!("`{}` cannot be honoured; {alternative}", excerpt(what)))
    }

    /// Warns that each of `keys` has no effect, if it is given.
    pub(super) fn needless(&self, keys: &[&str], why: &str) {
        for found in keys.iter().filter_map(|key| self.at(key).given()) {
            found.dismiss(why);
        }
    }

    /// Warns once that the whole section has no effect, rather than for each of its keys.
    pub(super) fn dismiss(&self, why: &str) {
        self.warn(&format!("has no effect: {why}"));
        self.pass_over();
    }

    /// Counts all keys as asked for, so that none is warned of.
    pub(super) fn pass_over(&self) {
        self.asked.borrow_mut().extend(self.value.entries().iter().map(|entry| entry.key.clone()));
    }

    pub(super) fn warn(&self, message: &str) {
        self.warnings.borrow_mut().push(self.error(message).to_string());
    }

    pub(super) fn error(&self, message: &str) -> ConfigError {
        let invalid = Invalid { path: self.path.clone(), message: message.to_owned() };
        self.document.locate(invalid).at_line(self.line)
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        self.rest().iter().for_each(|unknown| unknown.dismiss("TARDIS does not read it either"));
    }
}

/// Seconds as a duration.
pub(super) fn seconds(count: f64) -> String {
    dronekeeper_api::duration::display(std::time::Duration::from_millis(
        (count * 1000.0).round() as u64
    ))
}

/// `host:port`.
pub(super) fn address(host: &Section<'_>, port: &Section<'_>) -> Result<String> {
    let (host, port) = (host.text()?, port.text()?);
    Ok(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}
