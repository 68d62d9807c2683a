//! Demand from the queue: packs the waiting jobs, and starts the drones that they lack.

use super::admission::Admission;
use super::growth::{grow_to, propose_packed};
use super::stuck_jobs::StuckJobs;
use super::{DemandReport, PoolView, SupplyState, hosts};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, QueuePolicy, Reason};
use crate::planner::packing;

pub(super) fn size<'a>(
    policy: QueuePolicy,
    stuck_jobs: &mut StuckJobs,
    pool: &PoolView<'a>,
    headroom: &mut Headroom<'a>,
) -> (Proposal, DemandReport) {
    // The cluster's own nodes come first, so that no drone is kept for a job that fits on them.
    let (mut hosts, mut drones) = (Vec::new(), Vec::new());
    if pool.has_runnable_jobs() {
        drones.extend(pool.supply().drones().iter().filter(|(it, _)| *it != SupplyState::Unseen));
        hosts.extend(hosts::of_own_nodes(pool));
        hosts.extend(drones.iter().map(|&(state, entry)| hosts::of_drone(entry, state, pool)));
    }
    let own_nodes = hosts.len() - drones.len();

    let mut admission = Admission::new(policy.min_pending_age, stuck_jobs, pool.clock);
    let admit = |group: &_| admission.check(group);
    let packed = packing::pack(pool.policy, &pool.snapshot().jobs, hosts, headroom, admit);
    stuck_jobs.watch_queue(&packed.classes, policy.idle_timeout, pool.policy, pool.clock);

    let claimed =
        || packed.claimed.iter().filter_map(|at| Some(drones[at.checked_sub(own_nodes)?]));
    let mut proposal = propose_packed(claimed(), &packed.launch, headroom);
    let min_cores = pool.policy.pool.min_cores as f64;
    let report = DemandReport {
        keep_cores: min_cores,
        needed: claimed().map(|(_, entry)| entry.drone().id.clone()).collect(),
        shortfall: grow_to(min_cores, &Reason::MinCores, pool, headroom, &mut proposal).err(),
        waiting: packed.waiting,
        verdicts: packed.verdicts.into(),
        ..DemandReport::new(pool)
    };
    (proposal, report)
}
