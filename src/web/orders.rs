//! The POST routes: the body of each order, and the writing of an order to the registry.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Shared;
use super::extract::Problem;
use crate::operations::OperationError;
use crate::operations::drones::Filter;
use crate::operations::orders::{Receipt, Request};

/// The order lane is held this long after each order, so that a flood of orders cannot keep the
/// manager's own commits waiting for the registry.
const PAUSE_AFTER_ORDER: Duration = Duration::from_millis(20);

/// The JSON body of one POST route.
pub(super) trait OrderBody: DeserializeOwned + JsonSchema + Send + 'static {
    /// `id` is the `{id}` in the route's path, or empty if it has none.
    fn into_request(self, id: String) -> Request;
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DrainOne {
    /// End it now, whatever runs on it.
    force: bool,
}

/// Either `drones`, or one or both of `site` and `machine_type`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Drain {
    /// Their ids, or their nodes' names.
    drones: Vec<String>,
    site: Option<String>,
    machine_type: Option<String>,
    /// End them now, whatever runs on them.
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// Without one, all sites.
    site: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Unpause(Pause);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WindDown {
    /// End the drones now, whatever runs on them.
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Spent {
    amount: f64,
    /// Without one, the amount is that of the whole pool.
    account: Option<String>,
}

impl OrderBody for Spent {
    fn into_request(self, _: String) -> Request {
        Request::Spent { amount: self.amount, account: self.account }
    }
}

impl OrderBody for DrainOne {
    fn into_request(self, id: String) -> Request {
        Request::Drain { drones: vec![id], filter: Filter::default(), force: self.force }
    }
}

impl OrderBody for Drain {
    fn into_request(self, _: String) -> Request {
        let Self { drones, site, machine_type, force } = self;
        Request::Drain { drones, filter: Filter { site, machine_type }, force }
    }
}

impl OrderBody for Pause {
    fn into_request(self, _: String) -> Request {
        Request::Pause { site: self.site }
    }
}

impl OrderBody for Unpause {
    fn into_request(self, _: String) -> Request {
        Request::Unpause { site: self.0.site }
    }
}

impl OrderBody for WindDown {
    fn into_request(self, _: String) -> Request {
        Request::WindDown { force: self.force }
    }
}

pub(crate) async fn give(
    shared: &Shared,
    request: Request,
    giver: String,
) -> Result<Receipt, Problem> {
    let given = shared.with_registry(&shared.order_lane, async move |registry, policy| {
        let registry =
            registry.ok_or_else(|| OperationError::Invalid("the registry has gone".to_owned()))?;
        let receipt = request.give(registry, policy, &giver).await;
        tokio::time::sleep(PAUSE_AFTER_ORDER).await;
        receipt
    });
    given.await
}
