//! What needs no token: probes, metrics, the API's description and the dashboard's files.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};

use super::Shared;
use super::extract::Problem;
use super::openapi::Description;
use crate::telemetry::metrics;

macro_rules! files {
    ($($path:literal $kind:literal $file:literal,)*) => {
        [$(($path, concat!($kind, "; charset=utf-8"), include_str!(concat!("dashboard/", $file)))),*]
    };
}

const FILES: &[(&str, &str, &str)] = &files![
    "/" "text/html" "index.html",
    "/icon.svg" "image/svg+xml" "icon.svg",
    "/style.css" "text/css" "style.css",
    "/chart.js" "text/javascript" "chart.js",
    "/client.js" "text/javascript" "client.js",
    "/dom.js" "text/javascript" "dom.js",
    "/drones.js" "text/javascript" "drones.js",
    "/main.js" "text/javascript" "main.js",
    "/panels.js" "text/javascript" "panels.js",
];

pub(super) fn router(shared: &Arc<Shared>, mut description: Description) -> Router {
    let mut router = Router::new();
    for (path, summary, handler) in [
        ("/healthz", "200 while the manager's loop turns", get(health)),
        (
            "/readyz",
            "200 while this manager acts, and has a fresh view of the batch system",
            get(readiness),
        ),
        ("/metrics", "Prometheus metrics", get(scrape)),
    ] {
        description.open(path, summary);
        router = router.route(path, handler);
    }
    for &(path, kind, text) in FILES {
        router =
            router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }));
    }
    let description = Json(description.finish());
    router.route("/openapi.json", get(move || async { description })).with_state(shared.clone())
}

fn verdict(trouble: Option<&str>) -> (StatusCode, String) {
    let status = if trouble.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{}\n", trouble.unwrap_or("ok")))
}

async fn health(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict((!shared.heartbeat.is_beating()).then_some("the manager's loop is not turning"))
}

async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict(shared.cache().why_not_ready())
}

async fn scrape(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Problem> {
    let text = metrics::render(&shared.cache(), &shared.actions).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}
