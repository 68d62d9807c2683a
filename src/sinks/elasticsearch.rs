//! A document for each step, as TARDIS writes them, in Elasticsearch or OpenSearch.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use dronekeeper_api::{Context, Invalid, Secret, is_plain_name};
use dronekeeper_http::{base_url, client, finish, send, with_json};
use reqwest::{Client, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tardis_names::{local_time, resource_status, state_name};
use super::{Sink, SinkError};
use crate::registry::DroneEvent;

/// Beyond the revisions that TARDIS may have written of a drone.
const FIRST_INHERITED_REVISION: i64 = 1000;

/// An Elasticsearch or OpenSearch cluster.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ElasticsearchConfig {
    url: String,
    /// Each day's index has this name, a dash and the date.
    index: String,
    /// A field of every document.
    #[serde(default)]
    meta: String,
    /// Another, for those who come from TARDIS.
    #[serde(default)]
    units: BTreeMap<String, u64>,
    user: Option<String>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

pub(super) struct Elasticsearch {
    keys: ElasticsearchConfig,
    password: Option<Secret>,
    http: Client,
}

impl ElasticsearchConfig {
    pub(super) fn build(&self, context: &Context<'_>) -> Result<Elasticsearch, Invalid> {
        let is_index = is_plain_name(&self.index) && !self.index.contains(char::is_uppercase);
        Invalid::unless(is_index, "index", "may hold only small letters, digits, dots, - and _")?;
        Invalid::unless(
            self.user.is_some() == self.password_file.is_some(),
            "password_file",
            "and `user` go together",
        )?;
        let [password, ca_file] = [&self.password_file, &self.ca_file]
            .map(|file| file.as_ref().map(|file| context.folder.join(file)));
        Ok(Elasticsearch {
            keys: self.clone(),
            password: password.map(|file| Secret::read("password_file", &file)).transpose()?,
            http: finish(
                client(&base_url("url", &self.url)?, ca_file.as_deref(), context.timeout)?,
                "url",
            )?,
        })
    }
}

#[async_trait]
impl Sink for Elasticsearch {
    async fn drone_moved(&self, event: &DroneEvent) -> Result<(), SinkError> {
        let (DroneEvent { drone, state, at, .. }, keys) = (event, &self.keys);
        let revision =
            event.earlier + if drone.is_inherited { FIRST_INHERITED_REVISION } else { 0 };
        let [created, updated] = [drone.created, *at].map(local_time);
        let mut document = json!({
            "drone_uuid": drone.id,
            "remote_resource_uuid": drone.remote_id,
            "site_name": drone.site,
            "machine_type": drone.machine_type,
            "created": created,
            "updated": updated,
            "state": state_name(*state),
            "resource_status": format!("ResourceStatus.{}", resource_status(*state, &drone.reason)),
            "meta": keys.meta,
            "timestamp": at.as_millis(),
            "revision": revision,
        });
        if !keys.units.is_empty() {
            document["obs_machine_meta_data_translation_mapping"] = json!(keys.units);
        }
        let day = updated.split('T').next().unwrap_or_default();
        let url = format!(
            "{}/{}-{day}/_create/{}-{revision}",
            keys.url.trim_end_matches('/'),
            keys.index,
            drone.id
        );
        let (request, password) =
            (with_json(self.http.put(url), &document), self.password.as_ref().map(Secret::expose));
        let reply = send(
            keys.user.iter().fold(request, |request, user| request.basic_auth(user, password)),
        )
        .await?;
        let complaint = || reply.complaint(None, password.unwrap_or_default());
        match reply.status {
            // A conflict says that this very step is there already.
            status if status.is_success() || status == StatusCode::CONFLICT => Ok(()),
            // It would never be taken, and must not hold up the rest.
            StatusCode::BAD_REQUEST if complaint().contains("parsing_exception") => {
                tracing::warn!(
                    "a step of {} does not fit the index, and is left out: {}",
                    drone.id,
                    complaint()
                );
                Ok(())
            }
            _ => Err(SinkError::Refused(complaint())),
        }
    }
}
