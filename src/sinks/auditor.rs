//! An accounting record in AUDITOR for each drone, from when it first took jobs until its end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Context, Invalid, Name, duration, read_text};
use dronekeeper_http::{Reply, base_url, client, finish, send, with_json};
use reqwest::{Client, Identity, Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Sink, SinkError};
use crate::planner::{Drone, State};
use crate::registry::DroneEvent;

/// The body of its refusal of a second record with one id.
const EXISTS: &[u8] = b"RECORD_EXISTS";

/// An AUDITOR server.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AuditorConfig {
    url: String,
    #[serde(default = "default_credit")]
    user: String,
    #[serde(default = "default_credit")]
    group: String,
    /// By site, machine type and name. By default, Cores, Memory in GiB, and any GPUs.
    #[serde(default)]
    components: BTreeMap<Name, BTreeMap<Name, BTreeMap<Name, Component>>>,
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    timeout: Option<Duration>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Component {
    amount: u64,
    #[serde(default)]
    scores: BTreeMap<Name, f64>,
}

fn default_credit() -> String {
    "tardis".to_owned()
}

pub(super) struct Auditor {
    keys: AuditorConfig,
    http: Client,
}

impl AuditorConfig {
    pub(super) fn build(&self, context: &Context<'_>) -> Result<Auditor, Invalid> {
        let [ca_file, cert_file, key_file] = [&self.ca_file, &self.cert_file, &self.key_file]
            .map(|file| file.as_ref().map(|file| context.folder.join(file)));
        let read = |key: &str, file: Option<PathBuf>| {
            let file = file.ok_or_else(|| {
                Invalid::new(key, "is required: `cert_file` and `key_file` go together")
            })?;
            read_text(&file, 1 << 20)
                .map_err(|why| Invalid::new(key, format!("{}: {why}", file.display())))
        };
        let mut http = client(
            &base_url("url", &self.url)?,
            ca_file.as_deref(),
            self.timeout.unwrap_or(context.timeout),
        )?;
        if cert_file.is_some() || key_file.is_some() {
            let pem = format!("{}\n{}", read("cert_file", cert_file)?, read("key_file", key_file)?);
            let identity = Identity::from_pem(pem.as_bytes());
            http = http.identity(identity.map_err(|_| {
                Invalid::new(
                    "cert_file",
                    "and `key_file` must hold a certificate and its key, as PEM",
                )
            })?);
        }
        Ok(Auditor { keys: self.clone(), http: finish(http, "url")? })
    }
}

impl Auditor {
    fn components(&self, drone: &Drone) -> Vec<Value> {
        let of_site = self.keys.components.get(&drone.site);
        let given = drone.machine_type.as_ref().and_then(|name| of_site?.get(name)).cloned();
        let hardware = &drone.hardware;
        let plain = [
            ("Cores", hardware.cores.into()),
            ("Memory", hardware.memory.mib().div_ceil(1024)),
            ("GPUs", hardware.gpus.into()),
        ];
        let plain = plain.into_iter().filter(|(_, amount)| *amount > 0);
        let all = given.unwrap_or_else(|| {
            plain
                .map(|(name, amount)| (name.into(), Component { amount, scores: BTreeMap::new() }))
                .collect()
        });
        let component = |(name, Component { amount, scores })| {
            let scores: Vec<_> = scores
                .into_iter()
                .map(|(name, value)| json!({"name": name, "value": value}))
                .collect();
            json!({"name": name, "amount": amount, "scores": scores})
        };
        all.into_iter().map(component).collect()
    }

    async fn call(&self, method: Method, record: &Value) -> Result<Reply, SinkError> {
        let url = format!("{}/record", self.keys.url.trim_end_matches('/'));
        Ok(send(with_json(self.http.request(method, url), record)).await?)
    }
}

#[async_trait]
impl Sink for Auditor {
    /// The drone's id is the record's, so nothing that is sent twice counts twice.
    async fn drone_moved(
        &self,
        DroneEvent { drone, state, at, .. }: &DroneEvent,
    ) -> Result<(), SinkError> {
        let Some(joined) = drone.joined.filter(|_| matches!(state, Some(State::Available) | None))
        else {
            return Ok(());
        };
        let record = json!({
            "record_id": drone.id,
            "meta": {"site_id": [drone.site], "user_id": [self.keys.user], "group_id": [self.keys.group]},
            "components": self.components(drone),
            "start_time": joined,
            "stop_time": state.is_none().then_some(joined.max(*at)),
        });
        let reply = match self
            .call(if state.is_none() { Method::PUT } else { Method::POST }, &record)
            .await?
        {
            // It began before this sink was there; unless it is TARDIS's, and so never joined.
            reply if state.is_none() && reply.status == StatusCode::NOT_FOUND => {
                if drone.is_inherited {
                    return Ok(());
                }
                self.call(Method::POST, &record).await?
            }
            reply => reply,
        };
        match reply.status.is_success() || state.is_some() && reply.body == EXISTS {
            true => Ok(()),
            false => Err(SinkError::Refused(reply.complaint(None, ""))),
        }
    }
}
