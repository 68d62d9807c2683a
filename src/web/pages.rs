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
    ($($file:literal),* $(,)?) => { [$(($file, include_str!(concat!("dashboard/", $file)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "answers.js",
    "chart.js",
    "client.js",
    "costs.js",
    "dom.js",
    "drones.js",
    "events.js",
    "focus.js",
    "format.js",
    "header.js",
    "jobs.js",
    "main.js",
    "money.js",
    "orders.js",
    "pool.js",
    "view.js",
    "widgets.js",
    "uplot/uPlot.esm.js",
    "uplot/uPlot.min.css",
];

fn media_type(file: &str) -> &'static str {
    match file.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    }
}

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
    for &(file, text) in FILES {
        let reply = ([(header::CONTENT_TYPE, media_type(file))], text);
        router = router.route(
            &format!("/{}", file.trim_end_matches("index.html")),
            get(move || async { reply }),
        );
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
