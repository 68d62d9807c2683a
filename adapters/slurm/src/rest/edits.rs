//! Sends edits of nodes and reservations, where the server's API version has them.

use std::time::Duration;

use dronekeeper_api::{Name, Outcome, RefusalKind, Time};
use reqwest::Method;
use serde_json::{Value, json};

use super::connection::{Connection, Failure};
use super::version::Server;
use crate::edit::{
    FirstFailure, NO_SUCH_NODE, NO_SUCH_TRANSITION, NodeEdit, Purpose, ReservationEdit,
    complains_of,
};

// The first API versions that can change a node, change a reservation, and create a node.
const FIRST_TO_CHANGE: u32 = 39;
const FIRST_TO_RESERVE: u32 = 43;
const FIRST_TO_CREATE: u32 = 44;
/// The first release that updates a list of nodes in one request, which it does in every API version.
const FIRST_WITH_LISTS: (u32, u32) = (24, 11);

/// `None` if the server cannot make this edit.
pub(super) async fn edit_nodes(
    connection: &Connection,
    server: &Server,
    edit: &NodeEdit<'_>,
) -> Option<Outcome> {
    let post = |route: String, body: Value| (Method::POST, route, Some(body));
    let has_lists = server.release() >= Some(FIRST_WITH_LISTS);
    // `body` makes the body of a request for a range of `nodes`: for all at once, or for each alone.
    let update = |nodes: &[&Name], body: &dyn Fn(std::ops::Range<usize>) -> Value| match has_lists {
        true => {
            let mut body = body(0..nodes.len());
            body["name"] = json!(nodes);
            vec![post("nodes/".to_owned(), body)]
        }
        false => (nodes.iter().enumerate())
            .map(|(index, node)| post(format!("node/{node}"), body(index..index + 1)))
            .collect(),
    };
    let requests = match edit {
        _ if server.version < FIRST_TO_CHANGE => return None,
        NodeEdit::State { nodes, state, reason: Some(reason) } => {
            update(nodes, &|_| json!({"state": [state], "reason": reason}))
        }
        NodeEdit::State { nodes, state, reason: None } => {
            update(nodes, &|_| json!({"state": [state]}))
        }
        NodeEdit::Addresses { nodes, addresses } => {
            update(nodes, &|range| json!({"address": addresses.get(range)}))
        }
        NodeEdit::Comment { nodes, comment } => update(nodes, &|_| json!({"comment": comment})),
        NodeEdit::Create(_) if server.version < FIRST_TO_CREATE => return None,
        NodeEdit::Create(keys) => {
            vec![post("new/node/".to_owned(), json!({"node_conf": keys.join(" ")}))]
        }
        // One request for each node: for a list, Slurm merges the errors' numbers into nonsense.
        NodeEdit::Delete(nodes) => {
            nodes.iter().map(|node| (Method::DELETE, format!("node/{node}"), None)).collect()
        }
    };

    let mut first_failure = FirstFailure::default();
    for (index, (method, route, body)) in requests.into_iter().enumerate() {
        let Err(failure) = connection.send(method, server.version, &route, body).await else {
            continue;
        };
        let outcome = outcome_of(&failure, index == 0);
        // These two complaints concern one node, so the other requests are still worth sending.
        if !complains_of(&outcome, NO_SUCH_NODE) && !complains_of(&outcome, NO_SUCH_TRANSITION) {
            connection.tokens.discard().await;
            return Some(outcome);
        }
        first_failure.note(outcome);
    }
    Some(first_failure.outcome())
}

/// `None` if the server cannot edit reservations. If one edit fails, the others are still sent.
pub(super) async fn edit_reservations(
    connection: &Connection,
    server: &Server,
    edits: &[ReservationEdit],
) -> Option<Outcome> {
    if server.version < FIRST_TO_RESERVE {
        return None;
    }
    let mut first_failure = FirstFailure::default();
    for (index, edit) in edits.iter().enumerate() {
        let post = |body| (Method::POST, "reservation".to_owned(), Some(body));
        let (method, route, body) = match edit {
            ReservationEdit::Create(name, purpose) => post(creation(name, purpose)),
            ReservationEdit::Move(name, purpose) => post(times(name, purpose)),
            ReservationEdit::Delete(name) => (Method::DELETE, format!("reservation/{name}"), None),
        };
        if let Err(failure) = connection.send(method, server.version, &route, body).await {
            first_failure.note(outcome_of(&failure, index == 0));
        }
    }
    Some(first_failure.outcome())
}

fn in_seconds_from_now(span: Duration) -> i64 {
    (Time::now() + span).as_millis() / 1000
}

fn times(name: &str, purpose: &Purpose) -> Value {
    let (start, end) = purpose.times();
    let mut body = json!({"name": name, "end_time": in_seconds_from_now(end)});
    start.iter().for_each(|&start| body["start_time"] = in_seconds_from_now(start).into());
    body
}

fn creation(name: &str, purpose: &Purpose) -> Value {
    let mut body = times(name, purpose);
    (body["users"], body["flags"]) = (json!(["root"]), json!(purpose.flags()));
    match purpose.nodes() {
        Some(nodes) => body["node_list"] = json!([nodes]),
        None => {
            body["burst_buffer"] = "0".into();
            body["start_time"] = in_seconds_from_now(Duration::ZERO).into();
        }
    }
    body
}

/// A refusal promises that nothing was changed. So only the first request of a series can end in a
/// refusal: by the time of a later request, the earlier ones may have had their effect.
fn outcome_of(failure: &Failure, is_first: bool) -> Outcome {
    let refusal = match failure {
        Failure::Answered(words) if words.contains("Invalid user id") => {
            Some(RefusalKind::NotAuthorised)
        }
        Failure::NotDelivered(_) | Failure::NotServed(_) => Some(RefusalKind::Invalid),
        Failure::Answered(_) | Failure::Lost(_) => None,
    };
    match refusal.filter(|_| is_first) {
        Some(kind) => Outcome::refused(kind, &failure.to_string()),
        None => Outcome::Unknown(failure.to_string()),
    }
}
