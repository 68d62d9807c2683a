//! Shares a pool out as COBalD does: over the sites, and then over each site's machine types, in
//! proportion to how well their drones are used.

use super::{PoolView, SupplyState};
use crate::planner::model::{MachineTypeId, PerMachineType, PerSite, Policy, Proposal};

/// The weight of drones that are all idle. It is not zero, as the fullness would then be infinite.
const LEAST_WEIGHT: f64 = 0.01;

pub(super) struct Shares<'a> {
    policy: &'a Policy,
    sites: PerSite<Share>,
    machine_types: PerMachineType<Share>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Share {
    cores: f64,
    serving_cores: f64,
    used_cores: f64,
}

impl Share {
    /// The cores, weighted up by how ill they are used. A share without serving drones counts as
    /// fully used, so that it gets its first.
    fn fullness(self) -> f64 {
        let weight =
            if self.serving_cores > 0.0 { self.used_cores / self.serving_cores } else { 1.0 };
        self.cores / weight.max(LEAST_WEIGHT)
    }
}

impl<'a> Shares<'a> {
    /// The shares of the supply, and of what `proposal` launches.
    pub(super) fn of(pool: &PoolView<'a>, proposal: &Proposal) -> Self {
        let policy = pool.policy;
        let mut shares = Self {
            policy,
            sites: policy.sites.iter().map(|_| Share::default()).collect(),
            machine_types: policy.machine_types.iter().map(|_| Share::default()).collect(),
        };
        for &(state, entry) in pool.supply().drones() {
            let cores = f64::from(entry.drone().hardware.cores);
            let node = entry.node_in(pool.snapshot()).filter(|_| state == SupplyState::Serving);
            let of_type = entry.machine_type().map(|it| &mut shares.machine_types[it]);
            for share in of_type.into_iter().chain([&mut shares.sites[entry.site()]]) {
                share.cores += cores;
                if let Some(utilisation) = node.and_then(|node| node.utilisation) {
                    share.serving_cores += cores;
                    share.used_cores += cores * utilisation;
                }
            }
        }
        proposal.new_drones().for_each(|machine_type| shares.add(machine_type));
        shares
    }

    /// The fullness of the machine type's site, and then its own. The least full gets the next drone.
    pub(super) fn fullness(&self, machine_type: MachineTypeId) -> (f64, f64) {
        let site = self.policy[machine_type].site;
        (self.sites[site].fullness(), self.machine_types[machine_type].fullness())
    }

    pub(super) fn add(&mut self, machine_type: MachineTypeId) {
        let cores = f64::from(self.policy[machine_type].hardware.cores);
        self.sites[self.policy[machine_type].site].cores += cores;
        self.machine_types[machine_type].cores += cores;
    }
}
