//! One drone's history, the drones that have ended, and the list of the orders that were given.

use dronekeeper_api::{DroneId, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::OperationError;
use super::drones::{DroneView, has_in_a_name};
use crate::planner::rounded;
use crate::registry::{GivenOrder, Registry, Step};

/// All that has happened to one drone.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Story")]
pub(crate) struct DroneHistory {
    /// As it is now, or as it was last.
    drone: DroneView,
    pub(crate) ended: Option<Time>,
    pub(crate) core_hours: f64,
    pub(crate) cost: f64,
    pub(crate) steps: Vec<Step>,
    /// Those that named it.
    pub(crate) orders: Vec<OrderView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Order")]
pub(crate) struct OrderView {
    pub(crate) given: Time,
    pub(crate) by: String,
    pub(crate) order: String,
    drones: Vec<DroneId>,
    /// When a manager acted on it.
    pub(crate) taken: Option<Time>,
}

impl From<GivenOrder> for OrderView {
    fn from(GivenOrder { given, giver, order, taken, .. }: GivenOrder) -> Self {
        Self { given, by: giver, order: order.to_string(), drones: order.drones().to_vec(), taken }
    }
}

/// All orders, the oldest first. `registry` is `None` if no manager has run yet.
pub(crate) async fn orders(
    registry: Option<&mut Registry>,
) -> Result<Vec<OrderView>, OperationError> {
    let Some(registry) = registry else { return Ok(Vec::new()) };
    Ok(registry.orders().await?.into_iter().map(OrderView::from).collect())
}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct EndedDrones {
    /// The newest first.
    drones: Vec<EndedDrone>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct EndedDrone {
    /// As it was last.
    #[serde(flatten)]
    drone: DroneView,
    ended: Time,
    cost: f64,
}

/// Up to `limit` drones with `search` in one of their names. `after` is the `next` of the page before.
/// A search can take long, so it gives up once it is no longer `is_awaited`.
pub(crate) async fn ended_drones(
    registry: Option<&mut Registry>,
    (site, search): (Option<&str>, &str),
    after: Option<&str>,
    limit: usize,
    is_awaited: impl Fn() -> bool,
) -> Result<EndedDrones, OperationError> {
    let Some(registry) = registry else { return Ok(EndedDrones::default()) };
    let read = |cursor: &str| {
        let (millis, id) = cursor.split_once('.')?;
        Some((Time::from_millis(millis.parse().ok()?), id.to_owned()))
    };
    let mut last = after.map_or(Some((Time::NEVER, String::new())), read).ok_or_else(|| {
        OperationError::Invalid("`after` must be the `next` of a page".to_owned())
    })?;
    let mut drones = Vec::new();
    // One more than the limit shows whether there is a next page.
    while drones.len() <= limit && is_awaited() {
        let page = registry.ended_before((last.0, &last.1), site, search).await?;
        let Some((drone, ended)) = page.last() else { break };
        last = (*ended, drone.id.to_string());
        let found = page.iter().filter(|(drone, _)| has_in_a_name(drone, search));
        drones.extend(found.map(|&(ref drone, ended)| EndedDrone {
            drone: drone.into(),
            ended,
            cost: rounded(drone.cost(drone.created, ended)),
        }));
    }
    let has_more = drones.len() > limit;
    drones.truncate(limit);
    let next = drones
        .last()
        .filter(|_| has_more)
        .map(|it| format!("{}.{}", it.ended.as_millis(), it.drone.id));
    Ok(EndedDrones { drones, next })
}

/// `id` is a drone's id, or the name of a living drone's node.
pub(crate) async fn drone_history(
    registry: Option<&mut Registry>,
    id: &str,
) -> Result<DroneHistory, OperationError> {
    let unknown = || OperationError::unknown("drone", id);
    let registry = registry.ok_or_else(unknown)?;
    let id = match DroneId::parse(id) {
        Some(id) => id,
        None => {
            registry
                .load()
                .await?
                .drones
                .into_iter()
                .rfind(|drone| drone.node_name() == id)
                .ok_or_else(unknown)?
                .id
        }
    };
    let (drone, ended) = registry.find(&id).await?.ok_or_else(unknown)?;
    let steps = registry.steps(&id).await?;
    let mut orders = orders(Some(registry)).await?;
    orders.retain(|order| order.drones.contains(&id));
    let end = ended.unwrap_or_else(Time::now);
    Ok(DroneHistory {
        core_hours: rounded(drone.hours(drone.created, end) * f64::from(drone.hardware.cores)),
        cost: rounded(drone.cost(drone.created, end)),
        drone: DroneView::from(&drone),
        ended,
        steps,
        orders,
    })
}
