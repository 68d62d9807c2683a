//! Logs in at Keystone, keeps the token, and finds Nova's endpoint in the catalogue.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Context, Invalid, RefusalKind, Time};
use dronekeeper_http::{base_url, client, finish, send, with_json};
use jiff::Timestamp;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::account::Account;
use crate::{Trouble, complaint};

/// How many intervals to wait after a refused login. Keystone may lock an account that keeps giving
/// a wrong password.
const INTERVALS_AFTER_REFUSAL: u32 = 30;

pub(crate) struct Keystone {
    pub(crate) http: Client,
    url: String,
    request: Value,
    account: Account,
    interval: Duration,
    /// The result of the last login, and the time until which it is reused.
    last: Mutex<Option<(Login, Time)>>,
}

type Login = Result<Arc<Session>, Trouble>;

pub(crate) struct Session {
    pub(crate) token: String,
    pub(crate) compute: String,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Timestamp,
    expires_at: Timestamp,
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

impl Keystone {
    pub(crate) fn new(account: Account, context: &Context<'_>) -> Result<Self, Invalid> {
        let url = base_url("auth_url", account.auth.auth_url.as_deref().unwrap_or_default())?;
        let root = url.as_str().trim_end_matches('/').trim_end_matches("/v3");
        let client_for = |url: &Url| {
            finish(client(url, account.cacert.as_deref(), context.timeout)?, "auth_url")
        };
        // The same client calls Nova, which may use TLS even if Keystone does not. So try for a
        // client that has root certificates in any case.
        let mut secure = url.clone();
        let with_roots = secure.set_scheme("https").ok().and_then(|()| client_for(&secure).ok());
        Ok(Self {
            http: with_roots.map_or_else(|| client_for(&url), Ok)?,
            url: format!("{root}/v3/auth/tokens"),
            request: account.auth.request()?,
            account,
            interval: context.interval,
            last: Mutex::default(),
        })
    }

    /// Returns a session other than `rejected`, logging in if need be. The lock makes a burst of
    /// calls wait for one login.
    pub(crate) async fn session(&self, rejected: Option<&Session>) -> Login {
        let mut last = self.last.lock().await;
        let is_rejected = |login: &Login| {
            login
                .as_ref()
                .is_ok_and(|session| rejected.is_some_and(|bad| bad.token == session.token))
        };
        if let Some((login, _)) =
            last.as_ref().filter(|(login, until)| Time::now() < *until && !is_rejected(login))
        {
            return login.clone();
        }
        let (login, span) = match self.log_in().await {
            Ok((session, life)) => (Ok(Arc::new(session)), life / 4 * 3),
            Err((kind @ RefusalKind::NotAuthorised, why)) => {
                (Err(Trouble::NotSent(kind, why)), self.interval * INTERVALS_AFTER_REFUSAL)
            }
            Err((kind, why)) => (Err(Trouble::NotSent(kind, why)), self.interval / 2),
        };
        last.insert((login, Time::now() + span)).0.clone()
    }

    /// Returns a new session, and how long its token lasts by Keystone's own clock.
    async fn log_in(&self) -> Result<(Session, Duration), (RefusalKind, String)> {
        let failed = |why: String| (RefusalKind::Invalid, format!("Keystone: {why}"));
        let reply = send(with_json(self.http.post(&self.url), &self.request)).await;
        let reply = reply.map_err(|failure| failed(failure.to_string()))?;
        let token = reply.headers.get("X-Subject-Token").and_then(|token| token.to_str().ok());
        let Some(token) = token.filter(|_| reply.status.is_success()) else {
            let kind = if matches!(reply.status.as_u16(), 401 | 403) {
                RefusalKind::NotAuthorised
            } else {
                RefusalKind::Invalid
            };
            return Err((kind, complaint("Keystone", &reply, self.account.auth.secret())));
        };
        let Issued { token: about } =
            reply.json().map_err(|failure| failed(failure.to_string()))?;
        let life = about.expires_at.duration_since(about.issued_at).try_into().unwrap_or_default();
        Ok((
            Session {
                token: token.to_owned(),
                compute: self.compute(&about.catalog).map_err(failed)?,
            },
            life,
        ))
    }

    fn compute(&self, catalogue: &[Service]) -> Result<String, String> {
        let (interface, region) =
            (self.account.interface.as_deref().unwrap_or("public"), &self.account.region_name);
        let all = catalogue
            .iter()
            .filter(|service| service.kind == "compute")
            .flat_map(|service| &service.endpoints);
        let all: Vec<_> = all
            .filter(|endpoint| endpoint.interface == interface.trim_end_matches("URL"))
            .collect();
        let regions = all
            .iter()
            .filter_map(|endpoint| endpoint.region_id.as_deref())
            .collect::<Vec<_>>()
            .join(", ");
        let mut fitting =
            all.iter().filter(|endpoint| region.is_none() || endpoint.region_id == *region);
        match (fitting.next(), region) {
            _ if all.is_empty() => {
                Err(format!("the catalogue has no {interface} compute endpoint"))
            }
            (Some(first), _) if fitting.all(|other| other.region_id == first.region_id) => {
                Ok(first.url.trim_end_matches('/').to_owned())
            }
            _ => Err(format!("set `region` to one of {regions}")),
        }
    }
}
