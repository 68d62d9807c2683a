//! `/resources` and `/types`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use dronekeeper_api::DroneId;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Answer, Detail, Rest};
use crate::operations::drones::Filter;
use crate::operations::orders::Request;
use crate::planner::Drone;
use crate::sinks::tardis_names::{STATES, local_time, state_name};
use crate::web::give;

const READ: &str = "resources:get";
/// How long a drain's reply waits for the leader to take the order. A script that drains a drone
/// and then asks for its state expects to see the drain.
const TAKEN_WITHIN: Duration = Duration::from_secs(3);

fn checked(id: &str) -> Answer<&str> {
    let is_well_formed = DroneId::parse(&id.to_lowercase()).is_some();
    is_well_formed
        .then_some(id)
        .ok_or_else(|| Detail::invalid(&["path", "drone_uuid"], "string is no drone's id"))
}

pub(super) async fn all(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    rest.allow(&headers, READ)?;
    let resource = |drone: &Drone| {
        json!({
            "remote_resource_uuid": drone.remote_id,
            "state": state_name(Some(drone.state)),
            "drone_uuid": drone.id,
            "site_name": drone.site,
            "machine_type": drone.machine_type,
            "created": local_time(drone.created),
            "updated": local_time(drone.since),
        })
    };
    Ok(Json(rest.shared.cache_if_leading()?.drones.values().map(resource).collect()))
}

pub(super) async fn state(
    State(rest): State<Arc<Rest>>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Answer {
    rest.allow(&headers, READ)?;
    let state = rest.shared.cache_if_leading()?.drones.get(checked(&id)?).map(|drone| drone.state);
    let state = state.ok_or_else(|| Detail(StatusCode::NOT_FOUND, "Drone not found".into()))?;
    Ok(Json(json!({"drone_uuid": id, "state": state_name(Some(state))})))
}

pub(super) async fn drain(
    State(rest): State<Arc<Rest>>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Answer {
    let user = rest.allow(&headers, "resources:patch")?.sub;
    let request = Request::Drain {
        drones: vec![checked(&id)?.to_owned()],
        filter: Filter::default(),
        force: false,
    };
    match give(&rest.shared, request, format!("{user}, over TARDIS's API")).await {
        // An unknown drone is no error, as TARDIS also answers with success then.
        Err(problem) if problem.status != StatusCode::NOT_FOUND => return Err(problem.into()),
        _ => {}
    }
    let is_open =
        || rest.shared.cache().drones.get(id.as_str()).is_some_and(|drone| drone.ordered.is_none());
    let taken = async {
        while is_open() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let _taken_or_kept = timeout(TAKEN_WITHIN, taken).await;
    Ok(Json(json!({"msg": "Drone set to DrainState"})))
}

pub(super) async fn states(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    rest.allow(&headers, READ).map(|_| Json(json!(STATES)))
}

pub(super) async fn sites(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    rest.allow(&headers, READ)?;
    Ok(Json(rest.shared.settings().policy.sites.iter().map(|site| site.name.as_str()).collect()))
}

pub(super) async fn machine_types(State(rest): State<Arc<Rest>>, headers: HeaderMap) -> Answer {
    rest.allow(&headers, READ)?;
    Ok(Json(
        rest.shared.settings().policy.machine_types.iter().map(|it| it.name.as_str()).collect(),
    ))
}
