//! The reply to `GET reservations`.

use std::time::Duration;

use dronekeeper_api::{Name, Time};
use serde::Deserialize;

use super::values::{Number, Text};
use crate::parse::reservations::{Reservation, Reservations};

#[derive(Deserialize)]
pub(super) struct ReservationsReply {
    reservations: Vec<RestReservation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestReservation {
    name: Text,
    node_list: Text,
    start_time: Number,
    end_time: Number,
}

impl ReservationsReply {
    pub(super) fn into_reservations(self, now: Time) -> Reservations {
        let time = |seconds: Number| Time::default() + Duration::from_secs(seconds.0.unwrap_or(0));
        let convert = |found: RestReservation| {
            let (start, end) = (time(found.start_time), time(found.end_time));
            let (nodes, is_active) = (found.node_list.0, (start..end).contains(&now));
            (Name::new(found.name.0), Reservation { nodes, start, end, is_active })
        };
        self.reservations.into_iter().map(convert).collect()
    }
}
