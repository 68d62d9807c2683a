//! Keeps the drones' prices in step with their sites' catalogues.

use dronekeeper_api::Time;

use super::{Fleet, FleetEntry};
use crate::planner::catalogues::Catalogues;
use crate::planner::model::Policy;

impl Fleet {
    /// `policy` must have taken the catalogues.
    pub(crate) fn follow_prices(&mut self, catalogues: &Catalogues, policy: &Policy, now: Time) {
        for entry in self.entries.values_mut().filter(|entry| entry.drone.machine_ended.is_none()) {
            entry.leave_price_to_site(policy);
            let Some(listed) = &entry.drone.listed_price else { continue };
            let written = entry.machine_type_in(policy).zip(entry.place(policy));
            let written = written.filter(|(_, place)| place.price_key.is_none());
            let written = written.map(|(machine_type, place)| machine_type.price_in(Some(place)));
            let price = written.or_else(|| catalogues.price(&entry.drone.site, &listed.key));
            if let Some(price) = price.filter(|&price| Some(price) != entry.drone.known_price()) {
                entry.edit().change_price(price, now);
            }
        }
    }
}

impl FleetEntry {
    /// A drone may have been stored as free, where its machine type now leaves the price to its site.
    fn leave_price_to_site(&mut self, policy: &Policy) {
        if self.drone.listed_price.is_none()
            && self.drone.price_per_hour == 0.0
            && let Some(key) = self.place(policy).and_then(|place| place.price_key.clone())
        {
            self.edit().await_price(key);
        }
    }
}
