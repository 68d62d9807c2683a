//! The one table of routes, from which both the router and its description are made.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::Right;
use super::extract::{self, Problem};
use super::openapi::Description;
use super::orders::{self, OrderBody};
use super::{Shared, pages, past, queries};
use crate::operations::orders::Receipt;

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
];

/// Tells a client what its token may do, so that the dashboard offers no order in vain.
const RIGHT: HeaderName = HeaderName::from_static("dronekeeper-right");

struct Table {
    shared: Arc<Shared>,
    router: Router,
    description: Description,
}

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    let Table { router, description, .. } =
        Table { shared: shared.clone(), router: Router::new(), description: Description::new() }
            .read(
                "/status",
                "The manager, its drones in sum, its costs, its pauses and its alarms",
                queries::status,
            )
            .read("/drones", "The drones, in the order of their ids", queries::drones)
            .read("/drones/{id}", "One drone's story, living or ended", past::drone_history)
            .read("/ended", "The drones that have ended, the newest first", past::ended)
            .read("/sites", "How each site is doing", queries::sites)
            .read("/plan", "Demand, supply, cost, waiting jobs and recent decisions", queries::plan)
            .read("/jobs/{id}", "Why a job has no drone yet", queries::job)
            .read("/timeline", "Cores, drones, waiting jobs and cost over time", past::timeline)
            .read("/history", "Core-hours and cost, or the bill", past::history)
            .csv("/bill.csv", "The bill, for a spreadsheet", past::bill_as_csv)
            .read("/orders", "The orders that were given, and by whom", past::orders)
            .read("/alarms", "The alarms that stand, and the last that have cleared", past::alarms)
            .order::<orders::DrainOne>("/drones/{id}/drain", "Drains one drone, and then ends it")
            .order::<orders::Drain>("/drain", "Drains drones, a machine type or a site")
            .order::<orders::Pause>("/pause", "Pauses launches")
            .order::<orders::Unpause>(
                "/unpause",
                "Lets launches go on, and confirms a removal freeze",
            )
            .order::<orders::WindDown>("/wind-down", "Pauses all launches and drains all drones")
            .order::<orders::Spent>("/spent", "States what this month has cost so far");
    router
        .merge(pages::router(shared, description))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json")
        })
        .layer(middleware::from_fn_with_state(shared.clone(), guard))
}

impl Table {
    fn read<Query, Reply, Answer>(
        mut self,
        path: &str,
        summary: &str,
        answer: fn(Arc<Shared>, String, Query) -> Answer,
    ) -> Self
    where
        Query: DeserializeOwned + JsonSchema + Send + 'static,
        Reply: Serialize + JsonSchema,
        Answer: Future<Output = Result<Reply, Problem>> + Send + 'static,
    {
        let (path, shared) = (format!("/api/v1{path}"), self.shared.clone());
        self.description.read::<Query, Reply>(&path, summary);
        let handler = move |request: Request| async move {
            let (id, request) = extract::id(request).await?;
            let query = extract::query(&request)?;
            answer(shared, id, query).await.map(|reply| Json(reply).into_response())
        };
        Self { router: self.router.route(&path, get(handler)), ..self }
    }

    fn csv<Query, Answer>(
        mut self,
        path: &str,
        summary: &str,
        answer: fn(Arc<Shared>, Query) -> Answer,
    ) -> Self
    where
        Query: DeserializeOwned + JsonSchema + Send + 'static,
        Answer: Future<Output = Result<Vec<u8>, Problem>> + Send + 'static,
    {
        let (path, shared) = (format!("/api/v1{path}"), self.shared.clone());
        self.description.csv::<Query>(&path, summary);
        let handler = move |request: Request| async move {
            let query = extract::query(&request)?;
            answer(shared, query)
                .await
                .map(|text| ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text))
        };
        Self { router: self.router.route(&path, get(handler)), ..self }
    }

    fn order<Body: OrderBody>(mut self, path: &str, summary: &str) -> Self {
        let (path, shared) = (format!("/api/v1{path}"), self.shared.clone());
        self.description.order::<Body, Receipt>(&path, summary);
        let handler = move |request: Request| async move {
            let (id, request) = extract::id(request).await?;
            let peer = request
                .extensions()
                .get::<SocketAddr>()
                .map(|peer| format!(" from {}", peer.ip().to_canonical()));
            let giver = format!("the API{}", peer.unwrap_or_default());
            let body: Body = extract::body(request).await?;
            let receipt = orders::give(&shared, body.into_request(id), giver).await?;
            Ok::<_, Problem>((StatusCode::ACCEPTED, Json(receipt)))
        };
        Self { router: self.router.route(&path, post(handler)), ..self }
    }
}

/// Checks the bearer token, and adds [`HEADERS`] to the reply. The right that a request needs
/// depends only on its path and method, so that a new route cannot be left open by mistake.
async fn guard(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let needed = match *request.method() {
        _ if !request.uri().path().starts_with("/api") => None,
        Method::GET | Method::HEAD => Some(Right::Read),
        _ => Some(Right::Order),
    };
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let settings = shared.settings();
    let access = settings.access.as_ref();
    let right = access.zip(given).and_then(|(access, value)| access.right_of(value));
    let mut response = match right {
        _ if right >= needed => next.run(request).await,
        Some(_) => Problem::new(StatusCode::FORBIDDEN, "this token only reads").into_response(),
        None if access.is_some_and(|access| access.demo_token().is_some()) => {
            let why =
                "this demo makes up a new token at each start; open the link that it has printed";
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer realm=\"demo\"")];
            (challenge, Problem::new(StatusCode::UNAUTHORIZED, why)).into_response()
        }
        None => Problem::new(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong")
            .into_response(),
    };
    response
        .headers_mut()
        .extend(right.map(|right| (RIGHT, HeaderValue::from_static(right.into()))));
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
