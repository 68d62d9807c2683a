//! Under a monthly budget: drains the drones whose price is not known, as they would never use it up.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView, SupplyState};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason};

pub(super) struct Unpriced;

impl DrainRule for Unpriced {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        _: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let leaving = proposal.leaving();
        let drones = pool.supply().with(SupplyState::Serving).map(|entry| entry.drone());
        let unpriced =
            drones.filter(|drone| drone.known_price().is_none() && !leaving.contains(&drone.id));
        proposal.drains.extend(unpriced.map(|drone| (drone.id.clone(), Reason::Unpriced)));
    }
}
