//! TARDIS's REST API and Prometheus gauges, for the scripts and dashboards that a site has.

mod gauges;
mod resources;
mod session;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, patch, post};
use axum::{Json, Router};
use dronekeeper_api::Invalid;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

pub(super) use self::gauges::router as gauges_router;
use self::users::Doorman;
use super::Shared;
use super::access::acceptor;
use super::extract::Problem;
use crate::config::{RestConfig, User};

pub(crate) struct RestAccess {
    pub(super) address: SocketAddr,
    users: Vec<User>,
    pub(super) tls: Option<TlsAcceptor>,
}

impl RestAccess {
    pub(crate) fn of(config: &RestConfig, address: SocketAddr) -> Result<Self, Invalid> {
        for user in &config.users {
            let is_a_hash = user.password_hash.expose().parse::<bcrypt::HashParts>().is_ok();
            Invalid::unless(
                is_a_hash,
                "users",
                &format!(
                    "{} has no bcrypt hash; make one with `dronekeeper hash-password`",
                    user.name
                ),
            )?;
        }
        let tls = config
            .tls
            .as_ref()
            .map(acceptor)
            .transpose()
            .map_err(|error| error.within(&["tls"]))?;
        Ok(Self { address, users: config.users.clone(), tls })
    }
}

struct Rest {
    shared: Arc<Shared>,
    doorman: Doorman,
}

impl Rest {
    fn users(&self) -> Vec<User> {
        self.shared.terms().rest.iter().flat_map(|rest| rest.users.clone()).collect()
    }
}

/// A refusal, in FastAPI's shape.
struct Detail(StatusCode, Value);

type Answer<T = Json<Value>> = Result<T, Detail>;

impl Detail {
    fn invalid(place: &[&str], message: &str) -> Self {
        Self(
            StatusCode::UNPROCESSABLE_ENTITY,
            json!([{"loc": place, "msg": message, "type": "value_error"}]),
        )
    }
}

impl From<Problem> for Detail {
    fn from(problem: Problem) -> Self {
        Self(problem.status, problem.error.into())
    }
}

impl IntoResponse for Detail {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"detail": self.1}))).into_response()
    }
}

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/resources", get(async || Redirect::temporary("/resources/")))
        .route("/resources/", get(resources::all))
        .route("/resources/{id}/state", get(resources::state))
        .route("/resources/{id}/drain", patch(resources::drain))
        .route("/types/states", get(resources::states))
        .route("/types/sites", get(resources::sites))
        .route("/types/machine_types", get(resources::machine_types))
        .route("/user/login", post(users::log_in))
        .route("/user/logout", post(users::log_out))
        .route("/user/refresh", post(users::refresh))
        .route("/user/me", get(users::me))
        .route("/user/token_scopes", get(users::token_scopes))
        .fallback(async || Detail(StatusCode::NOT_FOUND, "Not Found".into()))
        .method_not_allowed_fallback(async || {
            Detail(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed".into())
        })
        .with_state(Arc::new(Rest { shared: shared.clone(), doorman: Doorman::default() }))
}
