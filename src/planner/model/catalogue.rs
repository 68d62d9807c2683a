//! Fills in what the operator has left to a site's catalogue.

use std::sync::Arc;

use dronekeeper_api::{Catalogue, Name, Offer, Place, Size};

use super::{AlarmKind, MachineType, MachineTypeId, Policy, SiteId};

/// The keys that a machine type leaves to its site.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct OpenKeys {
    /// With them goes the number of threads in a core.
    pub(crate) cores: bool,
    pub(crate) memory: bool,
    pub(crate) gpus: bool,
    /// The weight is the default one, and goes by the size for want of a written price.
    pub(crate) weight: bool,
}

/// Slurm fills light nodes first: its own, whose default is 1, then those of the preferred sites, then
/// the cheaper machines. So the dear ones are the first to fall idle. A job keeps a whole machine
/// running, so its whole price counts, and not that of a core.
///
/// Each step is about 2% in price, so that the 999 of them cover the prices of any currency.
pub(crate) fn default_weight(priority: i32, price_per_hour: f64) -> u32 {
    (1000 - priority.clamp(-999, 999)).unsigned_abs() * 1000
        + ((price_per_hour * 1000.0).ln_1p() * 45.0).min(999.0).round() as u32
}

/// Stands in for a price that the site sets, when a weight is chosen. The real price changes, and each
/// change of a weight would replace the type's placeholders. These are roughly EC2's, in dollars.
pub(crate) fn typical_price(cores: u32, gpus: u32) -> f64 {
    f64::from(cores) * 0.05 + f64::from(gpus)
}

impl Policy {
    /// Takes whatever `catalogue` has for the machine types of `site`. Returns whether a size has changed.
    pub(crate) fn take_catalogue(&mut self, site: SiteId, catalogue: &Catalogue) -> bool {
        let (priority, mut is_resized) = (self[site].priority, false);
        for machine_type in self.machine_types.iter_mut().filter(|it| it.site == site) {
            machine_type.take_prices_and_zones(catalogue);
            is_resized |= machine_type.take_size(catalogue, priority);
        }
        is_resized
    }

    /// What its site has failed to tell of a machine type, and what follows from that.
    pub(crate) fn left_unknown(&self, id: MachineTypeId) -> Option<(AlarmKind, String)> {
        let (kind, what, keys) = match &self[id] {
            it if !it.is_sized() => (AlarmKind::Unsized, "size", "cores and memory"),
            it if it.is_unpriced() => (AlarmKind::Unpriced, "price", "price_per_hour"),
            _ => return None,
        };
        let result = match self.lacks_what_a_launch_needs(id) {
            true => "it is not launched",
            false => "the costs lack its drones",
        };
        let name = self.full_name(id);
        Some((
            kind,
            format!(
                "the {what} of {name} is not known, so {result}; let its site look that up, or write its {keys}"
            ),
        ))
    }

    /// The machine type's size is not known, or its price is not and is needed.
    pub(crate) fn lacks_what_a_launch_needs(&self, id: MachineTypeId) -> bool {
        !self[id].is_sized() || self[id].is_unpriced() && self.needs_prices()
    }

    pub(crate) fn has_several_zones(&self) -> bool {
        self.lie_in_several_zones(self.machine_types.keys())
    }

    pub(crate) fn lie_in_several_zones(
        &self,
        types: impl IntoIterator<Item = MachineTypeId>,
    ) -> bool {
        let mut zones = types.into_iter().flat_map(|id| self[id].zones());
        zones.next().is_some_and(|first| zones.any(|zone| zone != first))
    }

    /// Whether any limit or rule would go wrong if a machine seemed to be free.
    pub(crate) fn needs_prices(&self) -> bool {
        self.budget.caps_anything() || self.waiting().is_some()
    }
}

impl MachineType {
    /// False until its site has told what the operator has left out of its size.
    pub(crate) fn is_sized(&self) -> bool {
        self.hardware.cores > 0 && self.hardware.memory.mib() > 0
    }

    /// Its site has told the price of none of the places in which it is first asked for.
    pub(crate) fn is_unpriced(&self) -> bool {
        let mut first = self.terms.places.iter().filter(|place| !place.is_fallback).peekable();
        first.peek().is_some() && first.all(Place::is_unpriced)
    }

    /// The zone of each of its places that has one.
    pub(crate) fn zones(&self) -> impl Iterator<Item = &Name> {
        self.terms.places.iter().filter_map(|place| place.zone.as_ref())
    }

    fn take_prices_and_zones(&mut self, catalogue: &Catalogue) {
        for place in &mut self.terms.places {
            let listed = place.price_key.as_ref().and_then(|key| catalogue.prices.get(key));
            place.price_per_hour = listed.copied().or(place.price_per_hour);
            if let Some(zone) = place.zone.as_ref().and_then(|part| catalogue.zones.get(part)) {
                place.zone = Some(zone.clone());
            }
        }
        let listed =
            self.terms.places.iter().filter(|it| it.price_key.is_some() && !it.is_fallback);
        let lowest = listed.filter_map(|place| place.price_per_hour).reduce(f64::min);
        self.price_per_hour = lowest.unwrap_or(self.price_per_hour);
    }

    /// A node may promise only what each of the type's instance types has, so all must be known.
    fn take_size(&mut self, catalogue: &Catalogue, priority: i32) -> bool {
        let size_in = |place: &Place| catalogue.sizes.get(place.instance_type.as_ref()?).copied();
        let sizes = self.terms.places.iter().map(size_in).filter(|_| !self.is_sized());
        let Some(size) = sizes.reduce(|a, b| Some(Size::least(a?, b?))).flatten() else {
            return false;
        };
        let (open, hardware) = (self.open_keys, Arc::make_mut(&mut self.hardware));
        if open.cores {
            hardware.cores = size.cores;
            hardware.threads_per_core = Some(size.threads_per_core).filter(|&threads| threads > 1);
        }
        if open.memory {
            hardware.memory = size.memory;
        }
        if open.gpus {
            hardware.gpus = size.gpus;
        }
        if open.weight {
            hardware.weight =
                default_weight(priority, typical_price(hardware.cores, hardware.gpus));
        }
        self.offer_key = Offer::key(&self.name, hardware);
        true
    }
}
