//! The prices of the sites that set their own, and what each machine really costs.

use std::collections::BTreeMap;

use dronekeeper_api::{Catalogue, DroneId, Name, Place};

use crate::planner::{MachineType, SiteId};

/// Each with its share of the written price.
const ZONES: [(&str, f64); 2] = [("x", 1.0), ("y", 0.9)];

#[derive(Default)]
pub(super) struct Markets {
    /// By site and price key, before any change.
    usual: BTreeMap<(SiteId, Name), f64>,
    pub(super) levels: BTreeMap<SiteId, f64>,
    /// The price key of each machine that was launched in a zone.
    keys: BTreeMap<DroneId, (SiteId, Name)>,
}

impl Markets {
    /// Gives the type a place in each zone, and leaves its price to the site.
    pub(super) fn open(&mut self, machine_type: &mut MachineType) {
        let written = machine_type.price_per_hour;
        for (zone, share) in ZONES {
            let key = Name::from(format!("{} {zone}", machine_type.name));
            self.usual.insert((machine_type.site, key.clone()), written * share);
            let place = Place {
                name: zone.into(),
                zone: Some(zone.into()),
                price_key: Some(key),
                ..Place::default()
            };
            machine_type.terms.places.push(place);
        }
        machine_type.terms.largest_launch = Some(100);
    }

    pub(super) fn catalogue(&self, site: SiteId) -> Catalogue {
        let keys = self.usual.keys().filter(|(of, _)| *of == site);
        Catalogue {
            prices: keys.map(|key| (key.1.clone(), self.price(key))).collect(),
            ..Catalogue::default()
        }
    }

    fn price(&self, key: &(SiteId, Name)) -> f64 {
        self.usual[key] * self.levels.get(&key.0).unwrap_or(&1.0)
    }

    /// Returns the new machine's price.
    pub(super) fn launch(
        &mut self,
        drone: &DroneId,
        machine_type: &MachineType,
        place: Option<&Name>,
    ) -> f64 {
        let place = machine_type.terms.places.iter().find(|it| Some(&it.name) == place);
        self.keys.extend(
            place.and_then(|it| Some((drone.clone(), (machine_type.site, it.price_key.clone()?)))),
        );
        self.price_of(drone).unwrap_or(machine_type.price_per_hour)
    }

    pub(super) fn price_of(&self, drone: &DroneId) -> Option<f64> {
        self.keys.get(drone).map(|key| self.price(key))
    }
}
