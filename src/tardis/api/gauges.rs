//! The gauges of TARDIS's PrometheusMonitoring.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text::{CONTENT_TYPE, encode};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::sinks::tardis_names::resource_status;
use crate::web::Shared;
use crate::web::extract::Problem;

pub(super) fn router(shared: Arc<Shared>) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state(shared)
}

async fn scrape(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Problem> {
    let (cache, mut registry, mut text) =
        (shared.cache_if_leading()?, Registry::default(), String::new());
    for status in ["Booting", "Running", "Stopped", "Error"] {
        let drones = cache
            .drones
            .values()
            .filter(|drone| resource_status(Some(drone.state), &drone.reason) == status);
        registry.register(
            status.to_lowercase(),
            format!("{status} drones"),
            ConstGauge::new(drones.count() as u64),
        );
    }
    registry.register("deleted", "Deleted drones", ConstGauge::new(cache.ended));
    encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}
