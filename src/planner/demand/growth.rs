//! Adds drones to a proposal: those that packing has chosen, or enough to reach a number of cores.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use dronekeeper_api::DroneId;

use super::shares::Shares;
use super::{PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{DemandPolicy, MachineTypeId, Proposal, Reason};

/// Proposes to undrain the reusable ones among the `claimed` drones, and to launch `launch`.
pub(super) fn propose_packed<'a>(
    claimed: impl Iterator<Item = (SupplyState, &'a FleetEntry)>,
    launch: &[MachineTypeId],
    headroom: &Headroom<'_>,
) -> Proposal {
    let mut proposal = Proposal::default();
    let reusable = claimed.filter(|(state, _)| *state == SupplyState::Reusable);
    proposal.undrains.extend(reusable.map(|(_, entry)| entry.drone().id.clone()));
    for &machine_type in launch {
        proposal.launch(headroom.target(machine_type), Reason::JobsWait);
    }
    proposal
}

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
    for drone in supply.with(SupplyState::Reusable).map(FleetEntry::drone) {
        if cores < target && !chosen.contains(&drone.id) {
            proposal.undrains.push(drone.id.clone());
            cores += f64::from(drone.hardware.cores);
        }
    }

    let is_spread = matches!(policy.demand, DemandPolicy::Utilisation(it) if it.spread);
    let mut shares = (is_spread && cores < target).then(|| Shares::of(pool, proposal));
    while cores < target {
        // The preferred site first, and there the cheapest cores. Cores beyond the target are of no
        // use, so a large machine is charged in full for the few that are wanted.
        let lacking = (target - cores).ceil();
        let rank = |&machine_type: &MachineTypeId| {
            let useful = f64::from(policy[machine_type].hardware.cores).min(lacking);
            (
                -i64::from(policy.site_of(machine_type).priority),
                shares.as_ref().map(|shares| shares.fullness(machine_type)),
                headroom.cost(machine_type) / useful,
            )
        };
        let by_rank = |a: &MachineTypeId, b: &MachineTypeId| {
            rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal)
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
