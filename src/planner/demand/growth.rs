//! Adds enough drones to a proposal to reach a number of cores.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use dronekeeper_api::DroneId;

use super::shares::Shares;
use super::{PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{DemandPolicy, MachineTypeId, Policy, Proposal, Reason};

/// Undrains, and then launches, drones of any machine type until the pool will have `target` cores.
/// An error says what stopped that.
pub(super) fn grow_to(
    target: f64,
    reason: &Reason,
    pool: &PoolView<'_>,
    headroom: &mut Headroom<'_>,
    proposal: &mut Proposal,
) -> Result<(), Limit> {
    let (policy, supply) = (pool.policy, pool.supply());
    let mut cores = supply.cores_after(proposal) as f64;
    let chosen: BTreeSet<DroneId> = proposal.undrains.iter().cloned().collect();
    for entry in supply.with(SupplyState::Reusable) {
        let drone = entry.drone();
        if cores < target && !chosen.contains(&drone.id) && may_undrain(entry, pool, headroom) {
            proposal.undrains.push(drone.id.clone());
            cores += f64::from(drone.hardware.cores);
        }
    }

    let is_spread = matches!(policy.demand, DemandPolicy::Utilisation(it) if it.spread);
    let mut shares = (is_spread && cores < target).then(|| Shares::of(pool, proposal));
    while cores < target {
        let by_rank = |a: &MachineTypeId, b: &MachineTypeId| {
            let rank = |id| rank(id, (target - cores).ceil(), shares.as_ref(), policy, headroom);
            rank(*a).partial_cmp(&rank(*b)).unwrap_or(Ordering::Equal)
        };
        let all = || policy.machine_types.keys();
        let Some(best) = all().filter(|&it| headroom.allows_one(it)).min_by(by_rank) else {
            return all().min_by(by_rank).map_or(Ok(()), |favourite| headroom.allows(favourite, 1));
        };
        headroom.take(best, 1);
        shares.iter_mut().for_each(|shares| shares.add(best));
        proposal.launch(headroom.target(best), reason.clone());
        cores += f64::from(policy[best].hardware.cores);
    }
    Ok(())
}

/// Whether the limits let a reusable drone go back into service without a job to go by.
pub(super) fn may_undrain(
    entry: &FleetEntry,
    pool: &PoolView<'_>,
    headroom: &Headroom<'_>,
) -> bool {
    let is_funded = headroom.funding().is_none_or(|it| {
        it.funds().suffice(0.0, pool.clock.now + it.least_span() + pool.policy.time_to_end())
    });
    (is_funded || entry.drone().price_per_hour == 0.0) && !headroom.is_out_of_zone(entry)
}

/// The machine type that [`grow_to`] would launch first for so many cores, unless it shares them out.
pub(crate) fn best_type_for(
    cores: f64,
    policy: &Policy,
    headroom: &Headroom<'_>,
) -> Option<MachineTypeId> {
    let rank = |id: &MachineTypeId| rank(*id, cores, None, policy, headroom);
    let allowed = policy.machine_types.keys().filter(|&id| headroom.allows_one(id));
    allowed.min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal))
}

/// The preferred site first, and there the cheapest cores. Cores beyond those that are `lacking`
/// are of no use, so a large machine is charged in full for the few that are wanted.
fn rank(
    id: MachineTypeId,
    lacking: f64,
    shares: Option<&Shares<'_>>,
    policy: &Policy,
    headroom: &Headroom<'_>,
) -> impl PartialOrd + use<> {
    let useful = f64::from(policy[id].hardware.cores).min(lacking);
    (Reverse(headroom.preference(id)), shares.map(|it| it.fullness(id)), headroom.cost(id) / useful)
}
