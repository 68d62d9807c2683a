//! `/user`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Extension, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use dronekeeper_api::{Name, Time};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::session::{Kind, require};
use super::{Answer, Detail, Rest};
use crate::config::User;
use crate::web::extract::{self, Problem};

const MOST_FAILURES: u32 = 5;
const FAILURES_EXPIRE_AFTER: Duration = Duration::from_secs(60);

/// Limits the failed logins from each address. A limit for each user name would let anyone lock a
/// user out.
#[derive(Default)]
pub(super) struct LoginLimiter {
    failures: Mutex<HashMap<IpAddr, (u32, Time)>>,
    /// Lets one password be verified at a time. bcrypt is slow on purpose, and a flood of logins
    /// must not take all of the manager's cores.
    turn: tokio::sync::Mutex<()>,
}

impl LoginLimiter {
    async fn admit(&self, peer: IpAddr, login: &Login, users: Vec<User>) -> Answer<User> {
        let _turn = self.turn.lock().await;
        {
            let mut failures = self.failures.lock();
            failures.retain(|_, (_, since)| Time::now().since(*since) < FAILURES_EXPIRE_AFTER);
            // The attempt counts as a failure until it has succeeded. Otherwise a client could
            // avoid the count by hanging up early.
            let (count, _) = failures.entry(peer).or_insert((0, Time::now()));
            if *count >= MOST_FAILURES {
                return Err(Detail(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Too many failed logins; wait a minute".into(),
                ));
            }
            *count += 1;
        }
        let user = users.iter().find(|user| user.name == login.user_name).cloned();
        // An unknown name is verified against another user's hash, so that the time taken does not
        // reveal which names exist.
        let (hash, password) = (
            user.as_ref().or(users.first()).map(|user| user.password_hash.clone()),
            login.password.clone(),
        );
        let verify = move || {
            hash.is_some_and(|hash| bcrypt::verify(password, hash.expose()).unwrap_or(false))
        };
        let is_right = tokio::task::spawn_blocking(verify).await.map_err(Problem::internal)?;
        let user = user.filter(|_| is_right).ok_or_else(|| {
            Detail(StatusCode::UNAUTHORIZED, "Incorrect username or password".into())
        })?;
        self.failures.lock().entry(peer).and_modify(|(count, _)| *count -= 1);
        Ok(user)
    }
}

#[derive(Deserialize)]
struct Login {
    user_name: Name,
    password: String,
    scopes: Option<Vec<Name>>,
}

#[derive(Deserialize)]
struct Life {
    expires_delta: Option<i64>,
}

pub(super) async fn log_in(
    State(rest): State<Arc<Rest>>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
) -> Answer<impl IntoResponse> {
    let life: Life = extract::query(&request).map_err(|_| {
        Detail::invalid(&["query", "expires_delta"], "value is not a valid integer")
    })?;
    let login: Login = serde_json::from_slice(&extract::bytes(request).await?)
        .map_err(|_| Detail::invalid(&["body"], "user_name and password are required"))?;
    let user = rest.login_limiter.admit(peer.ip(), &login, rest.users()).await?;
    let scopes = login.scopes.as_ref().unwrap_or(&user.scopes);
    scopes.iter().try_for_each(|scope| require(scope, &user.scopes))?;
    let cookies = [
        Kind::Access.grant(&user.name, scopes, life.expires_delta)?,
        Kind::Refresh.grant(&user.name, scopes, None)?,
    ];
    let mut reply = json!({"msg": "Successfully logged in!"});
    if require("user:get", &user.scopes).is_ok() {
        reply["user"] = json!({"user_name": user.name, "scopes": scopes});
    }
    Ok((AppendHeaders(cookies), Json(reply)))
}

pub(super) async fn log_out(
    State(rest): State<Arc<Rest>>,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    rest.claims(&headers, Kind::Access)?;
    Ok((
        AppendHeaders([Kind::Access, Kind::Refresh].map(Kind::revoke)),
        Json(json!({"msg": "Successfully logged out!"})),
    ))
}

pub(super) async fn refresh(
    State(rest): State<Arc<Rest>>,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    let claims = rest.claims(&headers, Kind::Refresh)?;
    Ok((
        [Kind::Access.grant(&claims.sub, &claims.scopes, None)?],
        Json(json!({"msg": "Token successfully refreshed"})),
    ))
}

pub(super) async fn me(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    let name = rest.allow(&headers, "user:get")?.sub;
    let scopes = rest.users().into_iter().find(|user| user.name == name).map(|user| user.scopes);
    Ok(Json(json!({"user_name": name, "scopes": scopes})))
}

pub(super) async fn token_scopes(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    Ok(Json(json!(rest.claims(&headers, Kind::Access)?.scopes)))
}
