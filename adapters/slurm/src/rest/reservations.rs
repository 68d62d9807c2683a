//! The reply to `GET reservations`.

use std::time::Duration;

use dronekeeper_api::{Name, Time};
use serde::Deserialize;

use super::values::{Number, Text};
use crate::parse::reservations::{Reservation, Reservations, cpus};
use crate::parse::table::{given, items};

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
    flags: Text,
    partition: Text,
    users: Text,
    groups: Text,
    accounts: Text,
    tres: Text,
}

impl ReservationsReply {
    pub(super) fn into_reservations(self, now: Time) -> Reservations {
        let time = |seconds: Number| Time::default() + Duration::from_secs(seconds.0.unwrap_or(0));
        let convert = |found: RestReservation| {
            let (start, end) = (time(found.start_time), time(found.end_time));
            let reservation = Reservation {
                nodes: found.node_list.0,
                start,
                end,
                is_active: (start..end).contains(&now),
                flags: items(&found.flags.0),
                partition: given(&found.partition.0).map(Name::new),
                cpus: cpus(&found.tres.0),
                users: items(&found.users.0),
                groups: items(&found.groups.0),
                accounts: items(&found.accounts.0),
            };
            (Name::new(found.name.0), reservation)
        };
        self.reservations.into_iter().map(convert).collect()
    }
}
