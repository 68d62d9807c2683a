//! What the pool has cost today, and in this calendar month (UTC).
//!
//! Only ended drones are added up and stored. Living ones are reckoned from their age, so that a
//! settled pool needs no write.

use std::ops::Range;
use std::time::Duration;

use dronekeeper_api::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::planner::model::{Drone, rounded};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spending {
    /// The first instant of the month that `on_ended_drones` is about.
    month: Time,
    on_ended_drones: f64,
    /// The first instant of a day, and what the drones that have ended cost in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<(Time, f64)>,
    /// The registry was new at this time, or had lost data, and nobody has said what its month had
    /// cost until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    unknown_before: Option<Time>,
}

/// What the drones have cost, in the currency of `price_per_hour`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Costs {
    pub(crate) today: f64,
    pub(crate) this_month: f64,
    /// What the month will cost if it goes on at its mean rate so far, and no budget stops that.
    pub(crate) forecast: f64,
}

/// What living drones have cost until `now`, added up one drone at a time.
pub(crate) struct LivingCosts {
    now: Time,
    month: Range<Time>,
    today: f64,
    this_month: f64,
}

impl LivingCosts {
    pub(crate) fn until(now: Time) -> Self {
        Self { now, month: now.month(), today: 0.0, this_month: 0.0 }
    }

    pub(crate) fn add(&mut self, drone: &Drone) {
        if drone.price_per_hour > 0.0 {
            self.today += drone.cost(self.now.day().start, self.now);
            self.this_month += drone.cost(self.month.start, self.now);
        }
    }
}

impl Spending {
    /// Adds a drone that ends now.
    pub(super) fn add(&mut self, drone: &Drone, now: Time) {
        if drone.price_per_hour > 0.0 {
            let (month, day) = (now.month().start, now.day().start);
            (self.month, self.on_ended_drones) =
                (month, self.in_month(month) + drone.cost(month, now));
            self.day = Some((day, self.on_day(day) + drone.cost(day, now)));
        }
    }

    pub(super) fn note_unknown(&mut self, now: Time) {
        self.unknown_before = Some(now);
    }

    /// An operator says that the month has cost `amount` so far.
    pub(super) fn state<'a>(
        &mut self,
        amount: f64,
        drones: impl Iterator<Item = &'a Drone>,
        now: Time,
    ) {
        let month = now.month().start;
        let living: f64 = drones.map(|drone| drone.cost(month, now)).sum();
        (self.month, self.on_ended_drones, self.unknown_before) = (month, amount - living, None);
    }

    /// Set if the month's figure lacks whatever was spent before this time.
    pub(crate) fn unknown_before(&self, now: Time) -> Option<Time> {
        self.unknown_before.filter(|time| *time > now.month().start)
    }

    pub(crate) fn costs<'a>(&self, drones: impl Iterator<Item = &'a Drone>, now: Time) -> Costs {
        let mut living = LivingCosts::until(now);
        drones.for_each(|drone| living.add(drone));
        self.costs_with(living)
    }

    pub(crate) fn costs_with(
        &self,
        LivingCosts { now, month, today, this_month }: LivingCosts,
    ) -> Costs {
        let today = today + self.on_day(now.day().start);
        let this_month = this_month + self.in_month(month.start);
        // A burst in the first hour is no ground to expect one in every hour.
        let known_since = self.unknown_before(now).unwrap_or(month.start);
        let observed = now.since(known_since).max(Duration::from_hours(24));
        let forecast = this_month * (1.0 + month.end.since(now).div_duration_f64(observed));
        let [today, this_month, forecast] = [today, this_month, forecast].map(rounded);
        Costs { today, this_month, forecast }
    }

    /// A figure from a later month still counts, so that a clock that is set back cannot wipe it.
    fn in_month(self, month: Time) -> f64 {
        if self.month >= month { self.on_ended_drones } else { 0.0 }
    }

    fn on_day(self, day: Time) -> f64 {
        self.day.filter(|(start, _)| *start == day).map_or(0.0, |(_, cost)| cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::model::State;
    use crate::planner::test_pool::{START, drone, minutes};

    #[test]
    fn the_forecast_goes_on_at_the_mean_rate_of_the_time_that_is_known() {
        let (mut spending, living) = (Spending::default(), [drone(1, State::Available)]);
        spending.add(&drone(0, State::Terminating), START + minutes(25 * 60));
        let now = START + minutes(26 * 60);
        let costs = spending.costs(living.iter(), now);
        assert_eq!((costs.today, costs.this_month), (3.0, 51.0));
        assert_eq!(costs.forecast, rounded(51.0 * 744.0 / (9.0 * 24.0 + 26.0)));

        spending.note_unknown(START);
        assert_eq!(spending.costs(living.iter(), now).forecast, rounded(51.0 * 528.0 / 26.0));
        assert_eq!(spending.unknown_before(START.month().end), None);
        spending.state(100.0, living.iter(), now);
        assert_eq!(spending.unknown_before(now), None);
        assert_eq!(spending.costs(living.iter(), now + minutes(60)).this_month, 101.0);
    }
}
