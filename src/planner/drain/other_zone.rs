//! Keeps jobs off the drones outside the zone that their machine type keeps to, so that the batch system
//! cannot spread a job over both.
//!
//! Those without jobs are drained, and so make room for new ones in the zone. A busy one is left to
//! `spare_room.rs`, which closes it: it remains supply, and nothing is launched in its place.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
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
        // HTCondor, which keeps no records, evicts a job that runs for long under a drain. The life
        // cycle prevents that for a draining drone, but not for a closed one.
        let can_be_closed = |entry: &FleetEntry| {
            let node = entry.node_in(pool.snapshot()).filter(|_| !pool.snapshot().keeps_no_records);
            node.is_some_and(|node| node.busy)
        };
        let leaving = proposal.leaving();
        let drones = in_the_wrong_zone(pool, headroom)
            .filter(|it| !can_be_closed(it))
            .map(|it| &it.drone().id);
        let drones = drones.filter(|id| !leaving.contains(*id));
        proposal.drains.extend(drones.map(|id| (id.clone(), Reason::OtherZone)));
    }
}

/// A drone that is still on its way counts too, as it could give a job its last
/// node the moment that it joins.
pub(super) fn in_the_wrong_zone<'a>(
    pool: &PoolView<'a>,
    headroom: &Headroom<'_>,
) -> impl Iterator<Item = &'a FleetEntry> {
    let policy = pool.policy;
    let mut zones: Vec<_> =
        policy.machine_types.keys().filter_map(|id| headroom.zone(id)).collect();
    // A zone that has no machine yet may refuse its launch, and the drains would be for nothing.
    zones.retain(|&zone| {
        let mut started = pool.fleet.entries().filter(|it| it.drone().state > State::Requested);
        started.any(|it| it.drone().state < State::Terminating && it.zone(policy) == Some(zone))
    });
    let states = (!zones.is_empty()).then_some([SupplyState::Serving, SupplyState::Coming]);
    states.into_iter().flatten().flat_map(|state| pool.supply().with(state)).filter(move |entry| {
        let zone = entry.machine_type().and_then(|it| headroom.zone(it));
        zone.is_some_and(|zone| zones.contains(&zone)) && headroom.is_out_of_zone(entry)
    })
}
