//! How many drones the quotas, `max_cores` and the hourly budget admit at once. The monthly budget
//! limits only how long they run.
//!
//! Throughout, `None` is any number.

use super::{MachineType, MachineTypeId, Policy, Quota};

/// Quotients of prices are not exact, and three at 0.1 must fit a budget of 0.3.
const ROUNDING: f64 = 1e-6;

impl Policy {
    pub(crate) fn most_drones(&self) -> Option<u64> {
        self.most_drones_of(&self.machine_types.keys().collect::<Vec<_>>())
    }

    /// Of these machine types together, while the pool has no other drone. For types of different
    /// sizes that share a limit it may be too high, but it is never too low.
    pub(crate) fn most_drones_of(&self, types: &[MachineTypeId]) -> Option<u64> {
        let types = types.iter().map(|&id| &self[id]);
        let types: Vec<&MachineType> = types.filter(|it| it.is_sized()).collect();
        let pool = Quota { cores: self.pool.max_cores, ..Quota::default() };
        let in_pool =
            |types: &[&MachineType]| least([within(pool, types), self.within_budget(types)]);
        let at_site = |site| {
            let mut types = types.clone();
            types.retain(|machine_type| machine_type.site == site);
            let quota = self[site].quota;
            let alone = |&it: &&MachineType| {
                least([within(it.quota, &[it]), within(quota, &[it]), in_pool(&[it])])
            };
            least([sum(types.iter().map(alone)), within(quota, &types)])
        };
        least([sum(self.sites.keys().map(at_site)), in_pool(&types)])
    }

    /// How many of the cheapest of `types` the hourly budget pays for, in their cheapest place.
    fn within_budget(&self, types: &[&MachineType]) -> Option<u64> {
        let lowest_price = |it: &&MachineType| {
            let priced = it.terms.places.iter().filter(|place| !place.is_unpriced());
            let prices = priced.map(|place| it.price_in(Some(place)));
            prices.reduce(f64::min).unwrap_or(it.price_per_hour)
        };
        let price = types.iter().map(lowest_price).reduce(f64::min).filter(|&price| price > 0.0)?;
        Some((self.budget.per_hour? / price + ROUNDING) as u64)
    }
}

/// How many of the smallest of `types` a quota admits.
fn within(quota: Quota, types: &[&MachineType]) -> Option<u64> {
    let times = |limit: Option<u64>, size: fn(&&MachineType) -> u32| {
        limit?.checked_div(types.iter().map(size).min()?.into())
    };
    let by_cores = times(quota.cores, |it| it.hardware.cores);
    least([quota.drones, by_cores, times(quota.gpus, |it| it.hardware.gpus)])
}

fn least<const N: usize>(counts: [Option<u64>; N]) -> Option<u64> {
    counts.into_iter().flatten().min()
}

fn sum(mut counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counts.try_fold(0, |sum: u64, count| Some(sum.saturating_add(count?)))
}
