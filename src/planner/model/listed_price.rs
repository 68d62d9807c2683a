//! The price of a drone whose site sets it, and may change it while the drone lives.

use std::ops::Range;

use dronekeeper_api::{Name, Place, Time};
use serde::{Deserialize, Serialize};

use super::{Drone, MachineType};

/// The present price is the drone's `price_per_hour`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListedPrice {
    /// What the site's catalogue calls it.
    pub(in crate::planner) key: Name,
    is_known: bool,
    /// The prices before the present one, each with the time until which it held. `None` was never known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<(Time, Option<f64>)>,
}

impl Drone {
    /// Gives the drone the price of a launch in `place`.
    pub(in crate::planner) fn set_price(
        &mut self,
        machine_type: &MachineType,
        place: Option<&Place>,
    ) {
        self.price_per_hour = machine_type.price_in(place);
        self.listed_price = place.and_then(|place| {
            let (key, is_known) = (place.price_key.clone()?, !place.is_unpriced());
            Some(ListedPrice { key, is_known, earlier: Vec::new() }.into())
        });
    }

    /// The drone's price is from now on that of `key` in its site's catalogue, and is not known yet.
    pub(in crate::planner) fn await_price(&mut self, key: Name) {
        self.listed_price = Some(ListedPrice { key, is_known: false, earlier: Vec::new() }.into());
    }

    /// A new price holds from `now`. The first that becomes known holds for all that is not billed yet.
    pub(in crate::planner) fn change_price(&mut self, price_per_hour: f64, now: Time) {
        let (old, billed_until) = (self.known_price(), self.billed_until);
        let until = now.max(self.unbilled_since());
        let Some(listed) = &mut self.listed_price else { return };
        let last_change = listed.earlier.last().map_or(until, |(time, _)| *time);
        match old {
            Some(old) => listed.earlier.push((until.max(last_change), Some(old))),
            None => listed.earlier.extend(billed_until.map(|until| (until, None))),
        }
        (listed.is_known, self.price_per_hour) = (true, price_per_hour);
    }

    /// `None` while its site has not told it.
    pub(crate) fn known_price(&self) -> Option<f64> {
        self.listed_price.as_ref().is_none_or(|it| it.is_known).then_some(self.price_per_hour)
    }

    /// What the drone has cost between `from` and `to`, as far as its price is known.
    pub(crate) fn cost(&self, from: Time, to: Time) -> f64 {
        self.hours_by_price(from, to).map(|(hours, price)| hours * price.unwrap_or(0.0)).sum()
    }

    /// `period` must lie within the drone's life, and must not be empty.
    pub(in crate::planner) fn mean_price(&self, Range { start, end }: Range<Time>) -> f64 {
        match self.listed_price {
            Some(_) => self.cost(start, end) / end.hours_since(start),
            None => self.price_per_hour,
        }
    }

    /// The hours that [`Self::cost`] leaves out.
    pub(crate) fn unpriced_hours(&self, from: Time, to: Time) -> f64 {
        self.hours_by_price(from, to)
            .filter(|(_, price)| price.is_none())
            .map(|(hours, _)| hours)
            .sum()
    }

    fn hours_by_price(&self, mut from: Time, to: Time) -> impl Iterator<Item = (f64, Option<f64>)> {
        let earlier = self.listed_price.iter().flat_map(|it| it.earlier.iter().copied());
        earlier.chain([(Time::NEVER, self.known_price())]).map(move |(until, price)| {
            let hours = self.hours(from, to.min(until));
            from = from.max(until);
            (hours, price)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::model::State;
    use crate::planner::test_pool::{START, drone, minutes};

    fn hour(count: u64) -> Time {
        START + minutes(60 * count)
    }

    fn unpriced() -> Drone {
        let mut drone = Drone { price_per_hour: 0.0, ..drone(0, State::Available) };
        drone.await_price("spot".into());
        drone
    }

    #[test]
    fn each_hour_costs_the_price_of_its_time_and_the_first_price_reaches_back() {
        let mut drone = unpriced();
        assert_eq!((drone.known_price(), drone.unpriced_hours(START, hour(2))), (None, 2.0));
        drone.change_price(1.0, hour(2));
        drone.change_price(10.0, hour(3));
        assert_eq!([drone.cost(START, hour(5)), drone.cost(hour(2), hour(4))], [23.0, 11.0]);
        assert_eq!(drone.unpriced_hours(START, hour(5)), 0.0);
    }

    #[test]
    fn what_was_billed_without_a_price_stays_unpriced() {
        let mut drone = Drone { billed_until: Some(hour(24)), ..unpriced() };
        drone.change_price(2.0, hour(30));
        assert_eq!(
            [drone.cost(START, hour(30)), drone.unpriced_hours(START, hour(30))],
            [12.0, 24.0]
        );
    }
}
