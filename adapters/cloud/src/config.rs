//! The keys of a machine type.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dronekeeper_api::{Context, Invalid, Launch, MachineRef, Mark, Name, digest, normalise_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::{Template, TemplateError};

/// The names that these sites add to a template's built-in names. They can, because they render the
/// template for one machine at a time.
const OWN_NAMES: [&str; 3] = ["drone", "node", "node_kind"];
/// Options that hold, or often hold, a secret. Their values are hidden when serialised.
const HIDDEN: [&str; 5] = ["adminPass", "password", "personality", "sshkeypairs", "userdata"];

/// What to make.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MachineConfig {
    /// Passed to the call that makes a machine.
    pub(crate) options: Options,
    /// A boot script's template.
    user_data: Option<PathBuf>,
    #[serde(default)]
    variables: BTreeMap<String, String>,
    /// Or a file to send as it is.
    raw_user_data: Option<PathBuf>,
    /// The network whose address its node gets. Without one, the node registers itself.
    pub(crate) address_from: Option<String>,
}

/// Parameters in the cloud's own words.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Options(pub BTreeMap<String, Value>);

impl Serialize for Options {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hidden = Value::from("<hidden>");
        let is_hidden = |key: &str| HIDDEN.iter().any(|known| known.eq_ignore_ascii_case(key));
        serializer.collect_map(
            self.0.iter().map(|(key, value)| (key, if is_hidden(key) { &hidden } else { value })),
        )
    }
}

impl Options {
    /// Checks that every `required` option is given, and no `reserved` one. Letter case is ignored.
    pub fn check(&self, required: &[&str], reserved: &[&str]) -> Result<(), Invalid> {
        for key in self.0.keys() {
            let is_free = !reserved.iter().any(|ours| ours.eq_ignore_ascii_case(key));
            Invalid::unless(is_free, key, "is for dronekeeper to set; leave it out")?;
        }
        let has = |key: &str| self.0.keys().any(|given| given.eq_ignore_ascii_case(key));
        required.iter().try_for_each(|key| Invalid::unless(has(key), key, "is required"))
    }
}

pub(crate) enum UserData {
    None,
    Encoded(String),
    Template(Template),
}

impl MachineConfig {
    /// Checks the values of each machine type, its options by `check`, and makes paths absolute.
    pub fn resolve_all(
        machines: &mut BTreeMap<Name, Self>,
        context: &Context<'_>,
        check: impl Fn(&Options) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        machines.iter_mut().try_for_each(|(name, kind)| {
            for file in [&mut kind.user_data, &mut kind.raw_user_data].into_iter().flatten() {
                *file = context.folder.join(&file).components().collect();
            }
            let has_one = kind.user_data.is_none() || kind.raw_user_data.is_none();
            let is_free = OWN_NAMES.iter().all(|name| !kind.variables.contains_key(*name));
            Invalid::unless(has_one, "raw_user_data", "cannot go with `user_data`")
                .and(Invalid::unless(
                    is_free,
                    "variables",
                    "drone, node and node_kind are set by dronekeeper",
                ))
                .and(Template::check_names(&kind.variables))
                .and(check(&kind.options).map_err(|error| error.within(&["options"])))
                .map_err(|error| error.within(&["machine_types", name]))
        })
    }

    pub(crate) fn load(
        &self,
        limit: usize,
        metadata_server: Option<&str>,
    ) -> Result<UserData, Invalid> {
        match (&self.user_data, &self.raw_user_data) {
            (Some(file), _) => {
                let own = OWN_NAMES.map(|name| (name.to_owned(), String::new()));
                let default =
                    metadata_server.map(|host| ("metadata_server".to_owned(), host.to_owned()));
                let variables = default.into_iter().chain(self.variables.clone()).chain(own);
                Template::load(file, variables.collect(), limit)
                    .map(UserData::Template)
                    .map_err(|error| Invalid::new("user_data", error.to_string()))
            }
            (None, Some(file)) => read_raw(file, limit)
                .map(|bytes| UserData::Encoded(STANDARD.encode(bytes)))
                .map_err(|why| Invalid::new("raw_user_data", format!("{}: {why}", file.display()))),
            (None, None) => Ok(UserData::None),
        }
    }
}

/// Raw user data may be compressed, and then every byte must stay. Only a script is normalised, as
/// it would not start with a byte order mark or a CR on its `#!` line.
fn read_raw(file: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    if bytes.len() > limit {
        return Err(format!("is larger than the cloud's limit of {} KiB", limit >> 10));
    }
    let text = str::from_utf8(&bytes).ok().map(normalise_text);
    let script = text.filter(|text| text.starts_with('#')).map(String::from);
    Ok(script.map_or(bytes, String::into_bytes))
}

impl UserData {
    pub(crate) fn digest(&self) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Encoded(text) => Some(digest(text)),
            Self::Template(template) => Some(template.digest()),
        }
    }

    pub(crate) fn of(
        &self,
        mark: &Mark,
        site: &str,
        launch: &Launch,
        machine: &MachineRef,
    ) -> Result<Option<String>, TemplateError> {
        let kind = if machine.is_slot { "declared" } else { "dynamic" };
        let own: Vec<_> =
            OWN_NAMES.into_iter().zip([machine.drone.as_name(), &*machine.node, kind]).collect();
        match self {
            Self::None => Ok(None),
            Self::Encoded(text) => Ok(Some(text.clone())),
            Self::Template(template) => template.render(mark, site, launch, &own).map(Some),
        }
    }
}
