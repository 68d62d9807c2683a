//! Asks a running manager over its HTTP API, for those who have neither its configuration nor its
//! registry.

use std::path::PathBuf;
use std::time::Duration;

use dronekeeper_api::{Invalid, excerpt};
use dronekeeper_http as http;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::web::token_in;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "remote")]
#[command(next_help_heading = "To ask a running manager, and read no configuration")]
pub(super) struct Options {
    /// The address of its dashboard, such as https://head:9615
    #[arg(long, env = "DRONEKEEPER_URL")]
    pub(super) url: Option<String>,
    /// Holds its token. The one that only reads will do
    #[arg(long, env = "DRONEKEEPER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The certificates to trust, in the place of the system's
    #[arg(long, env = "DRONEKEEPER_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RemoteError {
    #[error("{0}")]
    Usage(String),
    #[error("cannot reach the manager, so nothing is known of it: {0}")]
    Unreachable(#[from] http::Failure),
    #[error("the manager at {0} cannot answer: {1}")]
    Refused(Url, String),
    #[error("the manager at {0} refuses to answer: {1}")]
    WrongToken(Url, String),
    #[error("{0} does not answer as a manager of this release does (HTTP {1})")]
    Stranger(Url, u16),
}

impl RemoteError {
    /// Whether the same request may yet succeed. A proxy answers as a stranger while the manager is down.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused(..) | Self::Stranger(..))
    }
}

impl From<Invalid> for RemoteError {
    fn from(invalid: Invalid) -> Self {
        Self::Usage(format!("--{} {}", invalid.path.concat().replace('_', "-"), invalid.message))
    }
}

pub(super) struct Remote {
    url: Url,
    client: Client,
    token: String,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Remote {
    /// `None` if no URL is given.
    pub(super) fn of(
        Options { url, token_file, ca_file }: &Options,
    ) -> Result<Option<Self>, RemoteError> {
        let Some(url) = url.as_ref().filter(|url| !url.is_empty()) else { return Ok(None) };
        let mut url = http::base_url("url", url)?;
        // A link to the dashboard can hold a token there, which no message may repeat.
        url.set_fragment(None);
        let lacking = || Invalid::new("url", "needs --token-file, or DRONEKEEPER_TOKEN_FILE");
        let token = token_in("token_file", token_file.as_ref().ok_or_else(lacking)?)?;
        let client = http::finish(http::client(&url, ca_file.as_deref(), TIMEOUT)?, "url")?;
        Ok(Some(Self { url, client, token }))
    }

    /// `route` has the parts of the path after `/api/v1`.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        route: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, RemoteError> {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1"]).extend(route);
        }
        url.query_pairs_mut().extend_pairs(query);
        let reply = http::send(self.client.get(url).bearer_auth(&self.token)).await?;
        let stranger = |_| RemoteError::Stranger(self.url.clone(), reply.status.as_u16());
        if reply.status.is_success() {
            return reply.json().map_err(stranger);
        }
        let why = excerpt(&reply.json::<Refusal>().map_err(stranger)?.error);
        Err(match reply.status {
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => RemoteError::Usage(why),
            StatusCode::UNAUTHORIZED => RemoteError::WrongToken(self.url.clone(), why),
            _ => RemoteError::Refused(self.url.clone(), why),
        })
    }
}
