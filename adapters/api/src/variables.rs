//! Values of the configuration that are handed to drones, or kept from view.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Invalid, MachineRef, Mark, read_text};

/// Named values for a drone. In each, `$DRONE_ID` stands for its id.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Checks that each name is a valid variable name, and that each value is one line.
    pub fn check(&self, key: &str) -> Result<(), Invalid> {
        for (name, value) in &self.0 {
            Invalid::unless(is_variable(name), name, "is not a variable's name")
                .and(Invalid::unless(!value.contains(char::is_control), name, "must be one line"))
                .map_err(|error| error.within(&[key]))?;
        }
        Ok(())
    }

    /// The values for the drone with this id.
    pub fn of(&self, drone: &str) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(move |(name, value)| (name.clone(), value.replace("$DRONE_ID", drone)))
    }

    /// The `DRONE_*` variables, followed by the operator's own.
    pub fn environment(
        &self,
        mark: &Mark,
        site: &str,
        machine: &MachineRef,
    ) -> Vec<(String, String)> {
        let standard = mark.variables(site).into_iter().chain(machine.variables());
        let standard = standard.map(|(name, value)| (name.to_owned(), value));
        standard.chain(self.of(machine.drone.as_name())).collect()
    }
}

/// Whether a shell would take `name` for that of a variable.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A value that is never shown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Reads a secret from a file that holds one line. `key` is the configuration key that names
    /// the file, for error messages.
    pub fn read(key: &str, file: &Path) -> Result<Self, Invalid> {
        let blame = |why: &str| Invalid::new(key, format!("{}: {why}", file.display()));
        let text = read_text(file, 64 << 10).map_err(|why| blame(&why))?;
        let line =
            Some(text.trim()).filter(|line| !line.is_empty() && !line.contains(char::is_control));
        Ok(Self(line.ok_or_else(|| blame("must hold one line"))?.to_owned()))
    }

    /// The value, for the one place that needs it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("<hidden>")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<hidden>")
    }
}
