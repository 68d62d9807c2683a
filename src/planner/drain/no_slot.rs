//! Under power saving: drains the drones that fill no slot.
//!
//! They are left over from an earlier type of demand. Slurm suspends only the nodes that it powers
//! itself, so nothing else would ever end them.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason, State};

pub(super) struct NoSlot;

impl DrainRule for NoSlot {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        _: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let drones = pool.fleet.entries().map(FleetEntry::drone);
        let left_over = drones.filter(|drone| !drone.is_slot && drone.state == State::Available);
        proposal.drains.extend(left_over.map(|drone| (drone.id.clone(), Reason::NoSlot)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::model::Drone;
    use crate::planner::test_pool::{TestPool, drone, policy};

    #[test]
    fn a_drone_without_a_slot_is_drained_once_it_is_available() {
        let in_slot = Drone { is_slot: true, ..drone(0, State::Available) };
        let others =
            [drone(1, State::Booting), drone(2, State::Available), drone(3, State::Draining)];
        let mut pool = TestPool::new(policy(), [in_slot].into_iter().chain(others).collect());
        assert_eq!(pool.read().drained_by(NoSlot, &DemandReport::default(), &Reason::NoSlot), [2]);
    }
}
