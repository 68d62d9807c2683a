//! What the pool has cost in this calendar month (UTC).
//!
//! Only ended drones are added up and stored. Living ones are reckoned from their age, so that a
//! settled pool needs no write.

use dronekeeper_api::Time;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::planner::fleet::Fleet;
use crate::planner::model::{Drone, Policy};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spending {
    /// The first instant of the month that `on_ended_drones` is about.
    month: Time,
    on_ended_drones: f64,
}

impl Spending {
    /// Adds a drone that ends now.
    pub(super) fn add(&mut self, drone: &Drone, now: Time) {
        if drone.price_per_hour > 0.0 {
            let (month, _) = month_around(now);
            *self = Self { month, on_ended_drones: self.in_month(month) + drone.cost(month, now) };
        }
    }

    pub(crate) fn this_month(&self, fleet: &Fleet, now: Time) -> f64 {
        let (month, _) = month_around(now);
        let living: f64 = fleet.drones().map(|drone| drone.cost(month, now)).sum();
        self.in_month(month) + living
    }

    pub(crate) fn exceeds_budget(&self, fleet: &Fleet, policy: &Policy, now: Time) -> bool {
        policy.budget.per_month.is_some_and(|budget| self.this_month(fleet, now) >= budget)
    }

    /// A figure from a later month still counts, so that a clock that is set back cannot wipe it.
    fn in_month(self, month: Time) -> f64 {
        if self.month >= month { self.on_ended_drones } else { 0.0 }
    }
}

/// The first instants of this month and of the next.
pub(super) fn month_around(now: Time) -> (Time, Time) {
    let start = |day: Date| {
        let midnight = TimeZone::UTC.to_timestamp(day.at(0, 0, 0, 0));
        midnight.map_or(now, |stamp| Time::from_millis(stamp.as_millisecond()))
    };
    let today = TimeZone::UTC.to_datetime(now.timestamp()).date();
    (start(today.first_of_month()), today.last_of_month().tomorrow().map_or(now, start))
}

/// A sum of money for display: without the rounding errors of adding up, and never `-0`.
pub(crate) fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6 + 0.0
}
