//! TARDIS's REST API and Prometheus gauges, for the scripts and dashboards that a site already has.
//!
//! It owns the users' sessions and their failed logins. It takes the `from_tardis` section, and
//! returns listeners for the web server, which answer from that server's status cache.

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
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use self::users::LoginLimiter;
use crate::config::{Config, ConfigError, RestConfig, User};
use crate::web::extract::Problem;
use crate::web::{Listener, Shared, acceptor};

/// What the REST API and the gauges take from the `from_tardis` section.
#[derive(Clone)]
pub(crate) struct TardisApiSettings {
    rest: Option<RestAccess>,
    gauges: Option<SocketAddr>,
}

#[derive(Clone)]
struct RestAccess {
    address: SocketAddr,
    users: Vec<User>,
    tls: Option<TlsAcceptor>,
}

impl TardisApiSettings {
    /// Checks the password hashes, and reads the certificate.
    pub(crate) fn of(config: &Config) -> Result<Self, ConfigError> {
        let keys = &config.from_tardis;
        // Both addresses were checked when the file was read.
        let rest = keys.rest.as_ref().zip(keys.rest_address().unwrap_or_default());
        let rest = rest.map(|(rest, address)| RestAccess::of(rest, address)).transpose();
        Ok(Self {
            rest: rest.map_err(|invalid| config.locate(&["from_tardis", "rest"], invalid))?,
            gauges: keys.gauges_address().unwrap_or_default(),
        })
    }

    pub(crate) fn serves_anything(&self) -> bool {
        self.rest.is_some() || self.gauges.is_some()
    }
}

impl RestAccess {
    fn of(config: &RestConfig, address: SocketAddr) -> Result<Self, Invalid> {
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

/// The manager's handle on the two listeners, through which a reload reaches them.
pub(crate) struct TardisApi(watch::Sender<TardisApiSettings>);

impl TardisApi {
    pub(crate) fn new(settings: TardisApiSettings) -> Self {
        Self(watch::Sender::new(settings))
    }

    /// The new users and certificate apply from now on. The addresses stay until a restart.
    pub(crate) fn set_settings(&self, settings: TardisApiSettings) {
        self.0.send_replace(settings);
    }

    /// One listener for each address that is configured.
    pub(crate) fn listeners(&self) -> Vec<Listener> {
        let settings = self.0.borrow();
        let rest = settings.rest.as_ref().map(|rest| {
            let (for_users, for_tls) = (self.0.subscribe(), self.0.subscribe());
            Listener {
                name: "TARDIS's API",
                address: rest.address,
                router: Box::new(|shared| router(shared, for_users)),
                tls: Box::new(move || for_tls.borrow().rest.as_ref()?.tls.clone()),
            }
        });
        let gauges = settings.gauges.map(|address| Listener {
            name: "TARDIS's gauges",
            address,
            router: Box::new(gauges::router),
            tls: Box::new(|| None),
        });
        rest.into_iter().chain(gauges).collect()
    }
}

struct Rest {
    shared: Arc<Shared>,
    settings: watch::Receiver<TardisApiSettings>,
    login_limiter: LoginLimiter,
}

impl Rest {
    fn users(&self) -> Vec<User> {
        self.settings.borrow().rest.iter().flat_map(|rest| rest.users.clone()).collect()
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

fn router(shared: Arc<Shared>, settings: watch::Receiver<TardisApiSettings>) -> Router {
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
        .with_state(Arc::new(Rest { shared, settings, login_limiter: LoginLimiter::default() }))
}
