//! The file's top-level keys. Reading, `check --json` and the JSON Schema all go by this one list.
//!
//! The doc comments on [`TopLevel`] are the schema's descriptions. The three sections whose keys
//! depend on a `type` are plain JSON here: their own modules read them from the YAML tree.

use std::collections::BTreeMap;

use dronekeeper_api::{Invalid, Name, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::yaml::{Value, keys_of};
use super::{ApiConfig, FromTardis};
use crate::planner::{Budget, Timeouts};
use crate::sinks::SinkConfig;
use crate::telemetry::LogFile;

/// The configuration of dronekeeper.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct TopLevel {
    /// Marks all that this manager creates.
    pub(super) name: Name,
    pub(super) timeouts: Option<Timeouts>,
    /// The pool that the drones join.
    #[schemars(required)]
    pub(super) batch_system: Option<Json>,
    /// What sizes the pool.
    #[schemars(required)]
    pub(super) demand: Option<Json>,
    pub(super) budget: Option<Budget>,
    /// Where drones come from, by name.
    pub(super) sites: Option<BTreeMap<Name, Json>>,
    /// How long ended drones are kept.
    #[schemars(with = "Option<duration::Text>")]
    pub(super) keep_history: Option<String>,
    pub(super) api: Option<ApiConfig>,
    pub(super) sinks: Option<BTreeMap<Name, SinkConfig>>,
    pub(super) log_file: Option<LogFile>,
    pub(super) from_tardis: Option<FromTardis>,
    /// A file, or a postgres:// URL.
    pub(super) registry: Option<String>,
    /// How often each system is read.
    #[schemars(with = "Option<duration::Text>")]
    pub(super) interval: Option<String>,
    #[schemars(extend("enum" = ["error", "warn", "info", "debug", "trace"]))]
    pub(super) log_level: Option<String>,
    #[schemars(extend("enum" = ["text", "json"]))]
    pub(super) log_format: Option<String>,
}

impl TopLevel {
    pub(super) fn read(tree: &Value) -> Result<Self, Invalid> {
        tree.expect_section()?;
        // As in Compose files, `x-` keys are a place to keep anchors.
        tree.filtered(|key| !key.starts_with("x-")).allow_only(&[keys_of::<Self>()])?;
        tree.read()
    }
}
