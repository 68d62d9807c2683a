//! What a database must do to hold a registry. It sees rows of text, and no drones.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Fault, Fence};
use crate::planner::{Drone, Transition};

#[async_trait]
pub(super) trait Store: Send {
    async fn try_to_lead(&mut self) -> Result<Option<Fence>, Fault>;
    async fn resign(&mut self) -> Result<(), Fault>;
    async fn leader(&mut self) -> Result<Option<String>, Fault>;

    /// The drones' records and the facts by name, as of one moment.
    async fn load(&mut self) -> Result<(Vec<String>, BTreeMap<String, String>), Fault>;
    /// All or nothing, and only while this process leads.
    async fn write(&mut self, writes: &Writes<'_>) -> Result<(), Fault>;

    async fn give_order(&mut self, now: i64, giver: &str, body: &str) -> Result<(), Fault>;
    async fn poll_orders(&mut self) -> Result<Vec<(i64, String)>, Fault>;
}

/// Times are milliseconds since the epoch. A drone that is both forgotten and changed was
/// adopted again, and stays.
pub(super) struct Writes<'a> {
    pub(super) now: i64,
    pub(super) changed: Vec<DroneRow<'a>>,
    pub(super) forgotten: Vec<DroneRow<'a>>,
    pub(super) transitions: Vec<TransitionRow<'a>>,
    pub(super) facts: Vec<(&'static str, String)>,
    pub(super) orders_taken: &'a [i64],
    pub(super) forget_before: Option<i64>,
}

pub(super) struct DroneRow<'a> {
    pub(super) id: &'a str,
    pub(super) site: &'a str,
    pub(super) machine_type: Option<&'a str>,
    pub(super) state: String,
    pub(super) created: i64,
    pub(super) record: String,
}

impl<'a> DroneRow<'a> {
    pub(super) fn of(drone: &'a Drone) -> Result<Self, serde_json::Error> {
        Ok(Self {
            id: drone.id.as_name(),
            site: &drone.site,
            machine_type: drone.machine_type.as_deref(),
            state: drone.state.to_string(),
            created: drone.created.as_millis(),
            record: serde_json::to_string(drone)?,
        })
    }
}

pub(super) struct TransitionRow<'a> {
    pub(super) drone: &'a str,
    pub(super) state: String,
    pub(super) reason: String,
}

impl<'a> TransitionRow<'a> {
    pub(super) fn of(step: &'a Transition) -> Self {
        Self {
            drone: step.drone.as_name(),
            state: step.state_name(),
            reason: step.reason.to_string(),
        }
    }
}
