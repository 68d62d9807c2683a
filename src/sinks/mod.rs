//! Tells other systems of drones and alarms. See docs/sinks.md.
//!
//! It owns each sink's keys and wire format. A [`SinkWorker`] takes the drones' steps from the
//! registry, or the alarms from the leader, and reports its `Progress`, which the leader stores.

mod auditor;
mod elasticsearch;
pub(crate) mod tardis_names;
mod telegraf;
mod webhook;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{Context, Invalid, Name};
use dronekeeper_http::Failure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::auditor::AuditorConfig;
use self::elasticsearch::ElasticsearchConfig;
use self::telegraf::TelegrafConfig;
use self::webhook::WebhookConfig;
pub(crate) use self::worker::SinkWorker;
use crate::planner::Alarm;
use crate::registry::{DroneEvent, RegistryError};

/// A receiver of events. After a failure or a crash an event is delivered again, so a repeat should
/// do no harm.
#[async_trait]
pub(crate) trait Sink: Send + Sync {
    fn topic(&self) -> Topic {
        Topic::Drones
    }

    async fn drone_moved(&self, _: &DroneEvent) -> Result<(), SinkError> {
        Ok(())
    }

    async fn alarm_changed(&self, _: &Alarm, _is_raised: bool) -> Result<(), SinkError> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Drones,
    Alarms,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SinkError {
    #[error(transparent)]
    Http(#[from] Failure),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

pub(crate) type Sinks = BTreeMap<Name, Arc<dyn Sink>>;

/// Where events go.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", from = "ByType")]
#[schemars(!from)]
pub(crate) enum SinkConfig {
    Auditor(AuditorConfig),
    Elasticsearch(ElasticsearchConfig),
    Telegraf(TelegrafConfig),
    Webhook(WebhookConfig),
}

/// [`SinkConfig`] without serde's tag. The YAML reader picks the variant by `type` itself. Serde's
/// own tagged enums buffer the section, and an error in it would lose its line number.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ByType {
    Auditor(AuditorConfig),
    Elasticsearch(ElasticsearchConfig),
    Telegraf(TelegrafConfig),
    Webhook(WebhookConfig),
}

impl From<ByType> for SinkConfig {
    fn from(config: ByType) -> Self {
        match config {
            ByType::Auditor(keys) => Self::Auditor(keys),
            ByType::Elasticsearch(keys) => Self::Elasticsearch(keys),
            ByType::Telegraf(keys) => Self::Telegraf(keys),
            ByType::Webhook(keys) => Self::Webhook(keys),
        }
    }
}

impl SinkConfig {
    /// Builds the sink. This reads the files that its keys name, and contacts nothing.
    /// `context.name` is the manager's name.
    pub(crate) fn build(&self, context: &Context<'_>) -> Result<Arc<dyn Sink>, Invalid> {
        Ok(match self {
            Self::Auditor(keys) => Arc::new(keys.build(context)?),
            Self::Elasticsearch(keys) => Arc::new(keys.build(context)?),
            Self::Telegraf(keys) => Arc::new(keys.build()?),
            Self::Webhook(keys) => Arc::new(keys.build(context)?),
        })
    }
}
