//! Drains drones while the pool is above a quota or `max_cores`.
//!
//! No launch takes it there. But a limit can be lowered, and an adopted fleet can exceed one.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason};

pub(super) struct OverLimit;

impl DrainRule for OverLimit {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        if !headroom.is_overdrawn() {
            return;
        }
        // The quotas are filled afresh, with the most needed drones first. The rest must go.
        let (mut kept, leaving) = (Headroom::unused(pool.policy), proposal.leaving());
        for entry in pool.supply().least_needed_first().rev() {
            if !leaving.contains(&entry.drone().id) && !kept.admits(entry) {
                proposal.drains.push((entry.drone().id.clone(), Reason::AboveLimit));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{TestPool, available, id, policy};

    #[test]
    fn the_least_needed_drones_go_until_the_rest_fit() {
        let (mut pool, demand) = (TestPool::new(policy(), available(4)), DemandReport::default());
        pool.snapshot.nodes[3].busy = true;
        pool.read().policy.budget.per_hour = Some(1.0);
        assert_eq!(pool.drained_by(OverLimit, &demand, &Reason::AboveLimit), [0; 0]);
        pool.policy.pool.max_cores = Some(8);
        assert_eq!(pool.drained_by(OverLimit, &demand, &Reason::AboveLimit), [1, 2]);
    }

    #[test]
    fn drones_that_an_earlier_rule_drains_make_room() {
        let mut pool = TestPool::new(policy(), available(2));
        pool.read().policy.pool.max_cores = Some(4);
        let mut proposal = Proposal::default();
        proposal.drains.push((id(0), Reason::Idle));
        let proposal = pool.propose(OverLimit, &DemandReport::default(), proposal);
        assert_eq!(proposal.drains, [(id(0), Reason::Idle)]);
    }
}
