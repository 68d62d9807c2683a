//! Keeps the idle drones of `demand.warm` ready.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dronekeeper_api::DroneId;

use super::growth::may_undrain;
use super::{DemandReport, PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{Proposal, Reason, WarmPolicy};
use crate::planner::packing::{Obstacle, fits_placeholders};

/// The drones that are to be warm now. Entries whose hours overlap share theirs.
#[derive(Default)]
pub(super) struct WarmDrones {
    /// Those that exist.
    pub(super) kept: BTreeSet<DroneId>,
    /// Those of them that must be undrained.
    undrains: Vec<DroneId>,
    /// For each entry that is due, its index and how many drones it has among those.
    found: Vec<(usize, usize)>,
}

impl WarmDrones {
    /// Chooses among the drones that have no job, and that no waiting job counts on.
    pub(super) fn find(
        pool: &PoolView<'_>,
        demand: &DemandReport,
        headroom: &Headroom<'_>,
    ) -> Self {
        let mut warm = Self::default();
        let entries = pool.policy.warm.iter().enumerate();
        let due = entries.filter(|(_, it)| it.is_due(pool.policy, pool.clock));
        for (index, entry) in due.filter(|(_, it)| !is_in_the_way(it, demand, pool)) {
            let is_spare = |(state, it): &&(SupplyState, &FleetEntry)| {
                let drone = it.drone();
                it.machine_type().is_some_and(|id| entry.types.contains(&id))
                    && it.node_in(pool.snapshot()).map_or(
                        *state != SupplyState::Unseen || drone.idle_since.is_some(),
                        |node| !node.busy,
                    )
                    && !demand.claims.needed.contains(&drone.id)
                    && !headroom.is_out_of_zone(it)
                    && (*state != SupplyState::Reusable || may_undrain(it, pool, headroom))
            };
            let mut spare: Vec<_> = pool.supply().drones().iter().filter(is_spare).collect();
            // Those that have been idle the longest are left over, as they can go the soonest.
            spare.sort_by_key(|(state, it)| {
                (*state == SupplyState::Reusable, *state, Reverse(it.drone().idle_since))
            });
            spare.truncate(entry.idle.into());
            warm.found.push((index, spare.len()));
            for (state, it) in spare {
                let id = &it.drone().id;
                if warm.kept.insert(id.clone()) && *state == SupplyState::Reusable {
                    warm.undrains.push(id.clone());
                }
            }
        }
        warm
    }

    pub(super) fn are_in_the_way(&self, demand: &DemandReport, pool: &PoolView<'_>) -> bool {
        self.found.iter().any(|&(index, _)| is_in_the_way(&pool.policy.warm[index], demand, pool))
    }

    pub(super) fn are_too_few(&self, pool: &PoolView<'_>) -> bool {
        self.found.iter().any(|&(index, found)| found < pool.policy.warm[index].idle.into())
    }

    /// Keeps those that exist from the drain rules, and launches the rest.
    pub(super) fn keep(
        self,
        pool: &PoolView<'_>,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
        report: &mut DemandReport,
    ) {
        let mut launched = Vec::new();
        for (index, found) in self.found {
            let entry = &pool.policy.warm[index];
            let shared = launched.iter().filter(|id| entry.types.contains(id)).count();
            for _ in found + shared..entry.idle.into() {
                let Some(id) = headroom.best_of(entry.types.iter().copied()) else { break };
                if let Err(limit) = headroom.allows(id, 1) {
                    report.warm_shortfalls.push((entry.machine_type.clone(), limit));
                    break;
                }
                headroom.take(id, 1);
                proposal.launch(headroom.target(id), Reason::Warm);
                launched.push(id);
            }
        }
        let proposed: BTreeSet<DroneId> = proposal.undrains.iter().cloned().collect();
        proposal.undrains.extend(self.undrains.into_iter().filter(|id| !proposed.contains(id)));
        report.claims.needed.extend(self.kept);
    }
}

/// Jobs wait for room that the entry's drones take up. They come first, unless no pool could ever run them.
fn is_in_the_way(entry: &WarmPolicy, demand: &DemandReport, pool: &PoolView<'_>) -> bool {
    let is_shared = |obstacle: &Obstacle| match obstacle {
        Obstacle::Limit(Limit::MaxCores | Limit::HourlyBudget) => true,
        Obstacle::Limit(Limit::SiteQuota(site)) => {
            entry.types.iter().any(|&id| pool.policy.site_of(id).name == *site)
        }
        _ => false,
    };
    demand.waiting.iter().any(|jobs| {
        jobs.verdict.obstacles().iter().any(|it| is_shared(&it.obstacle))
            && fits_placeholders(&jobs.shape, pool.policy)
    })
}
