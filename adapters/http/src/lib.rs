//! HTTP for adapters and sinks: verified TLS, no redirections, and bounded replies.
//!
//! `client` and `finish` make a client from the configuration. `send` takes a request, and returns
//! a whole `Reply`, or a `Failure` that says whether the request may have had an effect.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use dronekeeper_api::{Invalid, Outcome, ReadError, RefusalKind, excerpt, read_text};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

/// The largest reply that is accepted. A command's output has the same limit.
const MAX_BYTES: usize = 512 << 20;

/// A request got no whole reply. The message never holds the full URL, which may be a secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    /// The request never reached the server.
    #[error("{0}")]
    NotDelivered(String),
    /// The request may or may not have had an effect.
    #[error("{0}")]
    Lost(String),
}

impl<T> From<Failure> for Outcome<T> {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotDelivered(why) => Self::refused(RefusalKind::Invalid, &why),
            Failure::Lost(why) => Self::Unknown(why),
        }
    }
}

impl From<Failure> for ReadError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.to_string())
    }
}

/// A whole reply, of any status.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Vec<u8>,
}

impl Reply {
    /// Its body as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let unreadable = |error| Failure::Lost(excerpt(&format!("unreadable reply: {error}")));
        serde_json::from_slice(&self.body).map_err(unreadable)
    }

    /// An error message: the server's own `words`, or else the body, followed by the status.
    /// `secret` is blanked out, because a proxy's error page may quote the request.
    pub fn complaint(&self, words: Option<&str>, secret: &str) -> String {
        let words = words.map_or_else(|| String::from_utf8_lossy(&self.body), Into::into);
        let words = if secret.is_empty() { words } else { words.replace(secret, "…").into() };
        format!("{} (HTTP {})", excerpt(&words), self.status.as_u16()).trim_start().to_owned()
    }
}

/// Parses `text`, the value of the configuration key `key`, as a URL to which a path can be added.
pub fn base_url(key: &str, text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Invalid::new(key, "must begin with https:// or http://"))?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Invalid::unless(is_bare, key, "must hold no user, password or query").map(|()| url)
}

/// A builder of a client for `url`. The client trusts the certificates in `ca_file`, or else the
/// system's.
pub fn client(
    url: &Url,
    ca_file: Option<&Path>,
    timeout: Duration,
) -> Result<ClientBuilder, Invalid> {
    // Follow no redirection, as it could send our token to any host.
    let builder = Client::builder().redirect(redirect::Policy::none()).timeout(timeout);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_here = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let builder = if is_here { builder.no_proxy() } else { builder };
    let Some(file) = ca_file else {
        // Load no system certificates for plain HTTP, so that a host that has none can still use
        // it.
        return Ok(if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) });
    };
    let bad = |cause: &str| Invalid::new("ca_file", format!("{}: {cause}", file.display()));
    let pem = read_text(file, 4 << 20).map_err(|why| bad(&why))?;
    let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
    Ok(builder.tls_certs_only(roots.ok_or_else(|| bad("holds no PEM certificate"))?))
}

/// Builds the client. A failure is reported as an error in the configuration key `key`.
pub fn finish(builder: ClientBuilder, key: &str) -> Result<Client, Invalid> {
    builder.build().map_err(|error| Invalid::new(key, causes(error)))
}

/// The request with a JSON body.
pub fn with_json(request: RequestBuilder, body: &serde_json::Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

/// Sends the request once.
pub async fn send(request: RequestBuilder) -> Result<Reply, Failure> {
    let broke = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
        true => Failure::NotDelivered(causes(error)),
        false => Failure::Lost(causes(error)),
    };
    let (mut reply, mut body) = (request.send().await.map_err(broke)?, Vec::new());
    while let Some(chunk) = reply.chunk().await.map_err(broke)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err(Failure::Lost("the reply is larger than 512 MiB".to_owned()));
        }
    }
    Ok(Reply { status: reply.status(), headers: std::mem::take(reply.headers_mut()), body })
}

fn causes(error: reqwest::Error) -> String {
    let server =
        error.url().filter(|url| url.has_host()).map(|url| url.origin().ascii_serialization());
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    excerpt(
        &server.into_iter().chain(chain.map(ToString::to_string)).collect::<Vec<_>>().join(": "),
    )
}
