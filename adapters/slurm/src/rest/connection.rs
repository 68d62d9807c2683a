//! One request to slurmrestd, and what its reply means.

use dronekeeper_api::{ReadError, Time, excerpt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::token::{Token, Tokens};

/// Slurm's own status for a token that the controller has rejected, from 24.11 on.
const TOKEN_REJECTED: StatusCode = StatusCode::NETWORK_AUTHENTICATION_REQUIRED;

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Failure {
    /// The request was not sent, or its token was rejected, so it has had no effect.
    #[error("slurmrestd: {0}")]
    NotDelivered(String),
    /// This version, route or method is not served.
    #[error("slurmrestd does not serve {0}")]
    NotServed(String),
    /// The reply has `errors`.
    #[error("slurmrestd: {0}")]
    Answered(String),
    /// No usable reply came, so the request may or may not have had an effect.
    #[error("slurmrestd: {0}")]
    Lost(String),
}

impl From<Failure> for ReadError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.to_string())
    }
}

/// The part that every reply has.
#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    errors: Vec<Complaint>,
}

#[derive(Deserialize)]
struct Complaint {
    description: Option<String>,
    error: Option<String>,
}

pub(super) struct Connection {
    pub(super) http: reqwest::Client,
    /// The URL up to `/slurm/v0.0.N`.
    pub(super) base: String,
    pub(super) tokens: Tokens,
}

impl Connection {
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        version: u32,
        route: &str,
    ) -> Result<T, Failure> {
        self.get_path(&format!("/slurm/v0.0.{version}/{route}")).await
    }

    /// The same from the accounting database, which a server offers only if it has that plug-in.
    pub(super) async fn get_accounting<T: DeserializeOwned>(
        &self,
        version: u32,
        route: &str,
    ) -> Result<T, Failure> {
        self.get_path(&format!("/slurmdb/v0.0.{version}/{route}")).await
    }

    async fn get_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let body = match self.send_to(Method::GET, path, None).await {
            // Before 24.11 a rejected token looks like any other error. So after an error the read is
            // repeated once with a new token, if `token_command` can give one.
            Err(Failure::Answered(_) | Failure::NotDelivered(_)) if self.tokens.discard().await => {
                self.send_to(Method::GET, path, None).await
            }
            body => body,
        };
        serde_json::from_slice(&body?)
            .map_err(|error| Failure::Lost(format!("unreadable reply to {path}: {error}")))
    }

    /// Sends one request, and never repeats it. Returns the reply's body, if it reports no error.
    pub(super) async fn send(
        &self,
        method: Method,
        version: u32,
        route: &str,
        body: Option<serde_json::Value>,
    ) -> Result<Vec<u8>, Failure> {
        self.send_to(method, &format!("/slurm/v0.0.{version}/{route}"), body).await
    }

    async fn send_to(
        &self,
        method: Method,
        path: &str,
        body: Option<serde_json::Value>,
    ) -> Result<Vec<u8>, Failure> {
        let token = self.tokens.get().await.map_err(Failure::NotDelivered)?;
        let secret = HeaderValue::from_str(&token.text);
        let mut secret = secret.map_err(|error| Failure::NotDelivered(error.to_string()))?;
        secret.set_sensitive(true);
        let mut request = (self.http.request(method, format!("{}{path}", self.base)))
            .header(ACCEPT, "application/json")
            .header("X-SLURM-USER-TOKEN", secret);
        if let Some(user) = &token.user {
            request = request.header("X-SLURM-USER-NAME", user);
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }

        let reply = dronekeeper_http::send(request).await.map_err(|failure| match failure {
            dronekeeper_http::Failure::NotDelivered(why) => Failure::NotDelivered(why),
            dronekeeper_http::Failure::Lost(why) => Failure::Lost(why),
        })?;
        check_reply(reply.status, &reply.body, path, &token).map(|()| reply.body)
    }
}

/// A reply with `errors` is a failure whatever its status.
fn check_reply(status: StatusCode, body: &[u8], path: &str, token: &Token) -> Result<(), Failure> {
    let errors = serde_json::from_slice::<Envelope>(body).map(|envelope| envelope.errors);
    let words = match &errors {
        Ok(errors) if errors.is_empty() && status.is_success() => return Ok(()),
        Ok(errors) => {
            let parts = errors.iter().flat_map(|one| [&one.description, &one.error]).flatten();
            parts.cloned().collect::<Vec<_>>().join(": ")
        }
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    };
    let expiry = token.expires.filter(|end| *end <= Time::now());
    let hint = expiry.map(|end| format!("; the token expired at {end}")).unwrap_or_default();
    // A proxy's error page may quote the request, and with it the token.
    let words = excerpt(&words.replace(&token.text, "…"));
    let words = format!("{words} (HTTP {}{hint})", status.as_u16());
    Err(match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | TOKEN_REJECTED => {
            Failure::NotDelivered(words)
        }
        _ if errors.is_ok_and(|errors| !errors.is_empty()) => Failure::Answered(words),
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            Failure::NotServed(path.to_owned())
        }
        _ => Failure::Lost(words),
    })
}
