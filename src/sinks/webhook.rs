//! A JSON message for each alarm that is raised or clears.

use std::path::PathBuf;

use async_trait::async_trait;
use dronekeeper_api::{Context, Invalid, Name, Secret, Time};
use dronekeeper_http::{client, finish, send, with_json};
use reqwest::{Client, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Sink, SinkError, Topic};
use crate::planner::Alarm;

/// A receiver of alarms.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WebhookConfig {
    /// It is never shown, as it often holds a key.
    url: Secret,
    /// Holds a bearer token.
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

pub(super) struct Webhook {
    manager: Name,
    url: Url,
    token: Option<Secret>,
    http: Client,
}

impl WebhookConfig {
    pub(super) fn build(&self, context: &Context<'_>) -> Result<Webhook, Invalid> {
        let url = Url::parse(self.url.expose())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Invalid::new("url", "must begin with https:// or http://"))?;
        let [token, ca_file] = [&self.token_file, &self.ca_file]
            .map(|file| file.as_ref().map(|file| context.folder.join(file)));
        Ok(Webhook {
            manager: context.name.clone(),
            token: token.map(|file| Secret::read("token_file", &file)).transpose()?,
            http: finish(client(&url, ca_file.as_deref(), context.timeout)?, "url")?,
            url,
        })
    }
}

#[async_trait]
impl Sink for Webhook {
    fn topic(&self) -> Topic {
        Topic::Alarms
    }

    async fn alarm_changed(
        &self,
        Alarm { kind, subject, message }: &Alarm,
        is_raised: bool,
    ) -> Result<(), SinkError> {
        let status = if is_raised { "raised" } else { "cleared" };
        let body = json!({"manager": self.manager, "status": status, "kind": kind, "subject": subject, "message": message, "sent": Time::now()});
        let request = with_json(self.http.post(self.url.clone()), &body);
        match send(
            self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose())),
        )
        .await?
        .status
        {
            status if status.is_success() => Ok(()),
            // Its body could quote the URL.
            status => Err(SinkError::Refused(format!("it answers {status}"))),
        }
    }
}
