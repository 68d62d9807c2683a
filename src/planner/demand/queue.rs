//! Demand from the queue: packs the waiting jobs, and starts the drones that they lack.

use super::growth::grow_to;
use super::notices::replace_drones_under_notice;
use super::placing::{Jobs, Placing};
use super::warm::WarmDrones;
use super::{DemandReport, PoolView};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, QueuePolicy, Reason};

pub(super) fn size<'a>(
    policy: QueuePolicy,
    placing: &mut Placing,
    pool: &PoolView<'a>,
    headroom: &mut Headroom<'a>,
) -> (Proposal, DemandReport) {
    let (mut proposal, mut report) =
        placing.place(Jobs::OlderThan(policy.min_pending_age), pool, headroom);
    replace_drones_under_notice(pool, headroom, &mut proposal, &mut report);
    WarmDrones::find(pool, &report, headroom).keep(pool, headroom, &mut proposal, &mut report);
    let keep_cores = pool.min_cores() as f64;
    let shortfall = grow_to(keep_cores, &Reason::MinCores, pool, headroom, &mut proposal).err();
    (proposal, DemandReport { keep_cores, shortfall, ..report })
}
