//! Keeps the drones of a wide job in one zone.
//!
//! The batch system knows nothing of zones, and starts a job on any nodes that are free. So while a wide
//! job counts on drones, all machine types that it could use keep to one zone. They are launched only
//! there, and their drones elsewhere are no supply, and take no job until it has started.
//!
//! Nothing is remembered. Each plan first packs without regard to zones, to find such jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dronekeeper_api::{JobGroup, Name};

use super::{PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{MachineTypeId, Policy, State};
use crate::planner::packing::{Packing, Placement, Readiness};

/// One round of packing, and the headroom that it has left.
pub(super) struct Round<'a> {
    pub(super) packing: Packing<'a>,
    /// For each host that the round was given: its drone, if it is one.
    pub(super) drones: Vec<Option<(SupplyState, &'a FleetEntry)>>,
    pub(super) headroom: Headroom<'a>,
}

/// Packs until each wide job has a zone, or is kept from the machine types that could give it none.
/// `pack` is given those types. The zones are set in `headroom`, from which nothing is taken.
pub(super) fn pack_by_zones<'a>(
    pool: &PoolView<'a>,
    headroom: &mut Headroom<'a>,
    pack: impl Fn(Headroom<'a>, &[MachineTypeId]) -> Round<'a>,
) -> Round<'a> {
    let (policy, mut without_zone) = (pool.policy, Vec::new());
    let mut round = pack(headroom.clone(), &without_zone);
    while let Some((job, types)) =
        first_without_zone(&round.packing, headroom, &without_zone, policy)
    {
        let in_zone = |zone: &'a Name| {
            let mut kept = headroom.clone();
            for &id in types.iter().filter(|&&id| headroom.zone(id).is_none()) {
                pool.limits.choose_place(
                    id,
                    Some(zone),
                    &mut kept,
                    pool.reads,
                    pool.fleet,
                    pool.clock,
                );
            }
            let trial = pack(kept.clone(), &without_zone);
            placement_of(job, &trial, policy).is_some().then_some((kept, trial))
        };
        match zones_in_order(&types, pool, headroom).into_iter().find_map(in_zone) {
            Some((kept, trial)) if !would_race(job, &trial, pool) => {
                (*headroom, round) = (kept, trial)
            }
            found => {
                // The zone holds all the same, or other jobs would keep drones coming elsewhere.
                if let Some((kept, _)) = found {
                    *headroom = kept;
                }
                without_zone.extend(types);
                round = pack(headroom.clone(), &without_zone);
            }
        }
    }
    round
}

/// The first wide job that could still be spread over zones, and the machine types that it could use.
fn first_without_zone<'a>(
    packing: &Packing<'a>,
    headroom: &Headroom<'_>,
    without_zone: &[MachineTypeId],
    policy: &Policy,
) -> Option<(&'a JobGroup, Vec<MachineTypeId>)> {
    let has_zones =
        |id: MachineTypeId| policy[id].zones().next().is_some() && !without_zone.contains(&id);
    packing.wide_jobs(policy, has_zones).find_map(|placement| {
        let mut types = policy.types_for_any_part(&placement.group.shape);
        types.retain(|&id| has_zones(id));
        let is_open = types.iter().any(|&id| headroom.zone(id).is_none());
        (is_open && policy.lie_in_several_zones(types.iter().copied()))
            .then_some((placement.group, types))
    })
}

/// First comes a zone whose drones were launched for a wide job that has not started yet, so that the
/// choice stays. Then come those with the most cores, so that few drones are drained; and then those in
/// which the types would be launched anyway.
fn zones_in_order<'a>(
    types: &[MachineTypeId],
    pool: &PoolView<'a>,
    headroom: &Headroom<'a>,
) -> Vec<&'a Name> {
    let policy = pool.policy;
    let mut weights: BTreeMap<&Name, (Option<u64>, u64)> = BTreeMap::new();
    for entry in
        pool.fleet.entries().filter(|it| it.machine_type().is_some_and(|id| types.contains(&id)))
    {
        let drone = entry.drone();
        if let Some(zone) = entry.zone(policy).filter(|_| drone.state <= State::Available) {
            let (newest_for_a_job, cores) = weights.entry(zone).or_default();
            let is_for_a_job = drone.launch_group.as_ref().is_some_and(|it| it.is_for_one_job);
            let is_unused = drone.idle_since == drone.joined;
            *newest_for_a_job =
                (*newest_for_a_job).max((is_for_a_job && is_unused).then_some(drone.serial));
            *cores += u64::from(drone.hardware.cores);
        }
    }
    let mut zones = headroom.zones_of(types);
    zones.sort_by_key(|zone| Reverse(weights.get(zone).copied().unwrap_or_default()));
    zones
}

/// Where the round has put the job, if that is on drones of its zone.
fn placement_of<'r, 'a>(
    job: &JobGroup,
    round: &'r Round<'a>,
    policy: &'r Policy,
) -> Option<&'r Placement<'a>> {
    let mut in_zone = round.packing.wide_jobs(policy, |id| round.headroom.zone(id).is_some());
    in_zone.find(|it| std::ptr::eq(it.group, job))
}

/// No launch for the job may race with a drone that is on its way elsewhere, and is not drained yet.
fn would_race(job: &JobGroup, round: &Round<'_>, pool: &PoolView<'_>) -> bool {
    let mut hosts = placement_of(job, round, pool.policy).into_iter().flat_map(|it| &it.hosts);
    hosts.any(|&at| round.packing.hosts[at].readiness == Readiness::New)
        && pool.supply().with(SupplyState::Coming).any(|entry| round.headroom.is_out_of_zone(entry))
}
