//! Tells other systems of drones and alarms. See docs/sinks.md.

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

/// After a failure or a crash an event comes again, which should do no harm.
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

/// The loader picks the variant by `type` itself, and so keeps the line numbers.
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
    /// Reads the files that it names, and contacts nothing. `context.name` is the manager's.
    pub(crate) fn build(&self, context: &Context<'_>) -> Result<Arc<dyn Sink>, Invalid> {
        Ok(match self {
            Self::Auditor(keys) => Arc::new(keys.build(context)?),
            Self::Elasticsearch(keys) => Arc::new(keys.build(context)?),
            Self::Telegraf(keys) => Arc::new(keys.build()?),
            Self::Webhook(keys) => Arc::new(keys.build(context)?),
        })
    }
}
