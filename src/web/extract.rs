//! Reads a request's parts, and says in JSON what is wrong with it.

use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use dronekeeper_api::excerpt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::operations::OperationError;

/// Enough for the ids of 10,000 drones.
const LONGEST_BODY: usize = 1 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(10);

/// What went wrong.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Problem {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    pub(crate) error: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: excerpt(&error.to_string()) }
    }

    pub(super) fn bad(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(crate) fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<OperationError> for Problem {
    fn from(error: OperationError) -> Self {
        let status = match error {
            OperationError::Unknown { .. } => StatusCode::NOT_FOUND,
            OperationError::Invalid(_) => StatusCode::BAD_REQUEST,
            OperationError::Registry(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

/// For a route that takes no parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// The `{id}` in the route's path, or nothing if it has none.
pub(super) async fn id(request: Request) -> Result<(String, Request), Problem> {
    let (mut parts, body) = request.into_parts();
    let Path(mut values) =
        Path::<Vec<String>>::from_request_parts(&mut parts, &()).await.map_err(Problem::bad)?;
    Ok((values.pop().unwrap_or_default(), Request::from_parts(parts, body)))
}

pub(crate) fn query<T: DeserializeOwned>(request: &Request) -> Result<T, Problem> {
    Query::try_from_uri(request.uri()).map(|Query(query)| query).map_err(Problem::bad)
}

pub(crate) async fn bytes(request: Request) -> Result<axum::body::Bytes, Problem> {
    timeout(BODY_WITHIN, axum::body::to_bytes(request.into_body(), LONGEST_BODY))
        .await
        .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB, or was cut off")
        })
}

/// Reads the body as a JSON object, whatever its `Content-Type`. An empty body counts as `{}`.
pub(super) async fn body<T: DeserializeOwned>(request: Request) -> Result<T, Problem> {
    // A query string is refused rather than ignored: `/pause?site=a` would otherwise pause every
    // site.
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad("an order takes its parameters as a JSON body"));
    }
    let bytes = bytes(request).await?;
    let json = if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes[..] };
    // Insist on an object. Serde would also take a list, as the fields in their order.
    let object: serde_json::Map<_, _> = serde_json::from_slice(json).map_err(Problem::bad)?;
    serde_json::from_value(object.into()).map_err(Problem::bad)
}
