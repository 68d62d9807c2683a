//! What the sites have told of their prices, sizes and zones.
//!
//! [`Catalogues`] owns the last value of each entry, so that it outlasts a site's outage and a restart.
//! It takes the catalogue of each listing. The planner writes what it holds into its policy, where all
//! other parts find it.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Catalogue, Name, Place};
use serde::{Deserialize, Serialize};

use super::model::Policy;

/// By the name of the site.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalogues(BTreeMap<Name, Catalogue>);

impl Catalogues {
    /// Keeps only what the configuration has a use for. Pass a policy that has taken no catalogue yet.
    pub(super) fn recover(mut self, policy: &Policy) -> Self {
        self.0.retain(|name, catalogue| {
            let Some(site) = policy.site_named(name) else { return false };
            let named = |name: fn(&Place) -> &Option<Name>| -> BTreeSet<&Name> {
                policy
                    .machine_types_at(site)
                    .flat_map(|id| &policy[id].terms.places)
                    .flat_map(name)
                    .collect()
            };
            let prices = named(|place| &place.price_key);
            let (sizes, zones) = (named(|place| &place.instance_type), named(|place| &place.zone));
            catalogue.prices.retain(|key, _| prices.contains(key));
            catalogue.sizes.retain(|key, _| sizes.contains(key));
            catalogue.zones.retain(|key, _| zones.contains(key));
            true
        });
        self
    }

    /// Returns whether `told` has anything new.
    pub(super) fn take(&mut self, site: &Name, told: Catalogue) -> bool {
        if told == Catalogue::default() {
            return false;
        }
        let known = self.0.entry(site.clone()).or_default();
        let before = known.clone();
        known
            .prices
            .extend(told.prices.into_iter().filter(|(_, price)| (0.0..1e12).contains(price)));
        known.sizes.extend(told.sizes);
        known.zones.extend(told.zones);
        *known != before
    }

    pub(super) fn price(&self, site: &Name, key: &Name) -> Option<f64> {
        self.0.get(site)?.prices.get(key).copied()
    }

    /// Returns whether the size of any machine type has changed.
    pub(super) fn write_into(&self, policy: &mut Policy) -> bool {
        let mut is_resized = false;
        for (name, catalogue) in &self.0 {
            is_resized |=
                policy.site_named(name).is_some_and(|site| policy.take_catalogue(site, catalogue));
        }
        is_resized
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
