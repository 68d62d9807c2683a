//! The few fields of a stored drone that are needed to count it and to add up its cost.

use std::sync::Arc;

use dronekeeper_api::{DroneId, Name, Time};
use serde::Deserialize;

use super::{Drone, ListedPrice, Reason, State};

/// It is read from a drone's record in a fraction of the time that the whole drone takes.
#[derive(Deserialize)]
pub(crate) struct Outline {
    id: DroneId,
    site: Name,
    machine_type: Option<Name>,
    state: State,
    created: Time,
    hardware: Cores,
    price_per_hour: f64,
    listed_price: Option<Box<ListedPrice>>,
    machine_ended: Option<Time>,
}

#[derive(Deserialize)]
struct Cores {
    cores: u32,
}

impl Outline {
    /// A drone that has the outline's fields, and no true value in any other.
    pub(crate) fn into_drone(self) -> Drone {
        let Self {
            id, site, machine_type, state, price_per_hour, listed_price, machine_ended, ..
        } = self;
        let mut blank = Drone::requested(id, site, 0, Reason::JobsWait, self.created);
        Arc::make_mut(&mut blank.hardware).cores = self.hardware.cores;
        Drone { machine_type, state, price_per_hour, listed_price, machine_ended, ..blank }
    }
}
