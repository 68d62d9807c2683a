//! Signed requests, their errors, and asynchronous jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dronekeeper_api::{Outcome, ReadError, RefusalKind, Secret, Time, excerpt};
use dronekeeper_http::{Failure, send};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha1::Sha1;

/// How long a signed request is valid. This is generous, as the cloud's clock may differ from ours.
const SIGNATURE_LIFE: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) http: Client,
    pub(crate) url: Url,
    pub(crate) api_key: Secret,
    pub(crate) secret_key: Secret,
    pub(crate) project: Option<String>,
}

/// Why a call or a job did not succeed.
pub(crate) enum Trouble {
    Transport(Failure),
    /// CloudStack answered with one of its own error codes, and this message.
    Answered(u64, String),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Transport(failure)
    }
}

impl From<Trouble> for ReadError {
    fn from(trouble: Trouble) -> Self {
        Self::Unavailable(trouble.words())
    }
}

impl Trouble {
    fn of(body: &Value) -> Option<Self> {
        let (code, text) =
            (body["errorcode"].as_u64()?, body["errortext"].as_str().unwrap_or_default());
        Some(Self::Answered(code, format!("CloudStack: {} (error {code})", excerpt(text))))
    }

    pub(crate) fn words(self) -> String {
        match self {
            Self::Transport(failure) => failure.to_string(),
            Self::Answered(_, words) => words,
        }
    }

    /// Turns a failed query about a job into an unknown outcome. The job goes on whatever happens
    /// to the query, so the failure must not count as a refusal.
    pub(crate) fn lost(self) -> Self {
        Failure::Lost(self.words()).into()
    }

    fn says(&self, words: &str) -> bool {
        matches!(self, Self::Answered(_, said) if said.to_lowercase().contains(words))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Answered(431, _))
            && (self.says("does not exist") || self.says("unable to find"))
    }

    /// Whether the account's role is not allowed to use the command.
    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Answered(401 | 432 | 531, _))
    }

    pub(crate) fn is_about_volumes(&self) -> bool {
        self.says("volume")
    }

    pub(crate) fn outcome<T>(self) -> Outcome<T> {
        // When no host has room, a deployment's job reports an internal error (530). Only its words
        // tell that from other internal errors.
        let is_full = self.says("insufficient") || self.says("unable to create a deployment");
        let kind = match self {
            Self::Transport(failure) => return failure.into(),
            Self::Answered(533 | 534, _) => RefusalKind::NoCapacity,
            Self::Answered(530, _) if is_full => RefusalKind::NoCapacity,
            Self::Answered(532 | 535, _) => RefusalKind::OverQuota,
            Self::Answered(429, _) => RefusalKind::Throttled,
            Self::Answered(401 | 432 | 511 | 531, _) => RefusalKind::NotAuthorised,
            Self::Answered(400 | 405 | 430 | 431 | 536 | 537, _) => RefusalKind::Invalid,
            Self::Answered(_, words) => return Outcome::Unknown(words),
        };
        Outcome::refused(kind, &self.words())
    }
}

/// Encodes as Java's URLEncoder does, except that a space becomes `%20`.
fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Signs the parameters, sorted by name. The values are URL-encoded, and the names are not.
fn signature(parameters: &BTreeMap<&str, &str>, secret_key: &str) -> String {
    let pairs: Vec<_> =
        parameters.iter().map(|(name, value)| format!("{name}={}", encoded(value))).collect();
    let mac = Hmac::<Sha1>::new_from_slice(secret_key.as_bytes());
    let mac =
        mac.map(|mac| mac.chain_update(pairs.join("&").to_lowercase()).finalize().into_bytes());
    mac.map(|bytes| STANDARD.encode(bytes)).unwrap_or_default()
}

impl Api {
    /// Makes one signed call. It uses POST, which takes long user data and keeps the keys out of
    /// access logs.
    pub(crate) async fn call<'a, T: DeserializeOwned>(
        &self,
        command: &str,
        own: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<T, Trouble> {
        let expires = (Time::now() + SIGNATURE_LIFE)
            .timestamp()
            .strftime("%Y-%m-%dT%H:%M:%S+0000")
            .to_string();
        let mut parameters = BTreeMap::from([
            ("apiKey", self.api_key.expose()),
            ("command", command),
            ("expires", &expires),
            ("response", "json"),
            ("signatureVersion", "3"),
        ]);
        own.into_iter().for_each(|(name, value)| _ = parameters.insert(name, value));
        if matches!(command, "deployVirtualMachine" | "listVirtualMachines" | "listVolumes") {
            parameters.extend(self.project.as_deref().map(|id| ("projectid", id)));
        }
        let signature = signature(&parameters, self.secret_key.expose());
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .append_pair("signature", &signature)
            .finish();
        let request = self
            .http
            .post(self.url.clone())
            .header("Content-Type", "application/x-www-form-urlencoded");
        let reply = send(request.body(form)).await?;

        // The reply is an object with a single key, which is named after the command or the error.
        let body =
            reply.json::<BTreeMap<String, Value>>().ok().and_then(|mut body| body.pop_first());
        let body = body
            .filter(|(key, _)| key.ends_with("response"))
            .map(|(_, body)| body)
            .unwrap_or_default();
        match Trouble::of(&body) {
            Some(trouble) => Err(trouble),
            None => {
                T::deserialize(body).ok().filter(|_| reply.status.is_success()).ok_or_else(|| {
                    Failure::Lost(format!(
                        "CloudStack: {}",
                        reply.complaint(None, self.api_key.expose())
                    ))
                    .into()
                })
            }
        }
    }

    /// The result of an asynchronous job, or `None` while the job runs. The outer error means that
    /// the query itself failed.
    pub(crate) async fn job(&self, id: &str) -> Result<Option<Result<(), Trouble>>, Trouble> {
        #[derive(Deserialize)]
        struct Job {
            jobstatus: u8,
            #[serde(default)]
            jobresult: Value,
        }

        let job: Job = self.call("queryAsyncJobResult", [("jobid", id)]).await?;
        let failed = || {
            Trouble::of(&job.jobresult)
                .unwrap_or_else(|| Failure::Lost("CloudStack: the job failed".to_owned()).into())
        };
        Ok((job.jobstatus != 0).then(|| if job.jobstatus == 1 { Ok(()) } else { Err(failed()) }))
    }
}
