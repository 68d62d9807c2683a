//! Replaces each busy drone whose site has given notice.
//!
//! Its jobs show in the queue only once they have been requeued, and their new drone should be up by then.

use super::{DemandReport, PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{MachineTypeId, Policy, Proposal, State};

/// Launches the replacements, and keeps them from the drain rules while those jobs cannot have come back yet.
pub(super) fn replace_drones_under_notice(
    pool: &PoolView<'_>,
    headroom: &mut Headroom<'_>,
    proposal: &mut Proposal,
    report: &mut DemandReport,
) {
    for (old, notice) in pool.fleet.under_notice() {
        let drone = old.drone();
        let has_jobs = drone.joined.is_some()
            && drone.idle_since.is_none()
            && drone.state < State::Terminating;
        if !has_jobs || notice.was_requeued || !pool.fleet.lacks_replacement(notice) {
            continue;
        }
        let types =
            pool.policy.machine_types.keys().filter(|&id| can_stand_in(id, old, pool.policy));
        if let Some(id) = headroom.best_of(types).filter(|&id| headroom.allows_one(id)) {
            headroom.take(id, 1);
            proposal.launch_replacement(headroom.target(id), drone.id.clone());
        }
    }
    let drones = pool.supply().with(SupplyState::Serving).map(FleetEntry::drone);
    let waiting = drones.filter(|drone| drone.awaits_jobs(pool.clock));
    report.claims.needed.extend(waiting.map(|drone| drone.id.clone()));
}

/// Whether a drone of this type could run whatever `old` does, and is not much more than that.
fn can_stand_in(id: MachineTypeId, old: &FleetEntry, policy: &Policy) -> bool {
    let Some(was) = old.machine_type_in(policy) else { return false };
    let (new, had) = (&policy[id], &old.drone().hardware);
    let serves_as_many = new.partitions.is_empty()
        || !was.partitions.is_empty()
            && was.partitions.iter().all(|it| new.partitions.contains(it));
    let lasts_as_long = new.life().is_none_or(|life| was.life().is_some_and(|old| life >= old));
    let has = &new.hardware;
    old.machine_type() == Some(id)
        || serves_as_many
            && lasts_as_long
            && (had.cores..=had.cores * 2).contains(&has.cores)
            && has.memory.mib() >= had.memory.mib()
            && (has.gpus, &has.gpu_type, &has.generic) == (had.gpus, &had.gpu_type, &had.generic)
            && had.features.iter().all(|it| has.features.contains(it))
}
