//! Shares a pool out as COBalD does: over the sites, and then over each site's machine types, in
//! proportion to how well their drones are used.

use super::Wish;
use super::supply::{Standing, Supply};
use crate::planner::Policy;

/// So that a type whose drones idle is passed over, and no share is infinite.
const LEAST_WEIGHT: f64 = 0.01;

pub(super) struct Shares<'a> {
    policy: &'a Policy,
    sites: Vec<Share>,
    types: Vec<Share>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Share {
    cores: f64,
    serving_cores: f64,
    used_cores: f64,
}

impl Share {
    /// One without drones counts as fully used, and so gets its first.
    fn fullness(self) -> f64 {
        let weight =
            if self.serving_cores > 0.0 { self.used_cores / self.serving_cores } else { 1.0 };
        self.cores / weight.max(LEAST_WEIGHT)
    }
}

impl<'a> Shares<'a> {
    pub(super) fn of(supply: &Supply<'a>, wish: &Wish) -> Self {
        let policy = supply.policy;
        let none = |count| vec![Share::default(); count];
        let mut shares = Self {
            policy,
            sites: none(policy.sites.len()),
            types: none(policy.machine_types.len()),
        };
        for &(standing, tracked) in &supply.drones {
            let cores = f64::from(tracked.drone.hardware.cores);
            let node = tracked.node(supply.snapshot).filter(|_| standing == Standing::Serving);
            let of_type = tracked.machine_type.map(|kind| &mut shares.types[kind]);
            for share in of_type.into_iter().chain([&mut shares.sites[tracked.site]]) {
                share.cores += cores;
                if let Some(utilisation) = node.and_then(|node| node.utilisation) {
                    share.serving_cores += cores;
                    share.used_cores += cores * utilisation;
                }
            }
        }
        wish.launch.iter().for_each(|&(kind, _)| shares.add(kind));
        shares
    }

    /// The least full gets the next drone.
    pub(super) fn fullness(&self, kind: usize) -> (f64, f64) {
        (self.sites[self.policy.machine_types[kind].site].fullness(), self.types[kind].fullness())
    }

    pub(super) fn add(&mut self, kind: usize) {
        let machine_type = &self.policy.machine_types[kind];
        self.sites[machine_type.site].cores += f64::from(machine_type.hardware.cores);
        self.types[kind].cores += f64::from(machine_type.hardware.cores);
    }
}
