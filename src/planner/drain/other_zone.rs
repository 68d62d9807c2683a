//! Drains the drones outside the zone that their machine type keeps to, so that the batch system cannot
//! spread a job over both. An idle one ends, and a busy one can serve again once the job has started.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView, SupplyState};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason, State};

pub(super) struct OtherZone;

impl DrainRule for OtherZone {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let policy = pool.policy;
        let mut zones: Vec<_> =
            policy.machine_types.keys().filter_map(|id| headroom.zone(id)).collect();
        // A zone that has no machine yet may refuse its launch, and the drains would be for nothing.
        zones.retain(|&zone| {
            let mut started = pool.fleet.entries().filter(|it| it.drone().state > State::Requested);
            started.any(|it| it.drone().state < State::Terminating && it.zone(policy) == Some(zone))
        });
        if zones.is_empty() {
            return;
        }
        let leaving = proposal.leaving();
        for entry in
            pool.supply().with(SupplyState::Serving).filter(|it| headroom.is_out_of_zone(it))
        {
            let (id, zone) =
                (&entry.drone().id, entry.machine_type().and_then(|it| headroom.zone(it)));
            if zone.is_some_and(|zone| zones.contains(&zone)) && !leaving.contains(id) {
                proposal.drains.push((id.clone(), Reason::OtherZone));
            }
        }
    }
}
