//! Under utilisation demand: drains the least used drones while the pool is above its target.

use super::{DrainRule, drain_spare};
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason};

pub(super) struct Surplus;

impl DrainRule for Surplus {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        demand: &DemandReport,
        _: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let candidates = pool.supply().least_needed_first();
        drain_spare(candidates, &Reason::LowUtilisation, pool, demand, proposal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{TestPool, available, policy};

    #[test]
    fn idle_drones_go_first_then_the_least_used_and_never_below_the_target() {
        let mut pool = TestPool::new(policy(), available(4));
        for (node, allocation) in pool.snapshot.nodes.iter_mut().zip([0.25, 0.0, 1.0, 0.5]) {
            (node.busy, node.allocation) = (allocation > 0.0, Some(allocation));
        }
        pool.read();
        let drained = |keep_cores| {
            let demand = DemandReport { keep_cores, ..Default::default() };
            pool.drained_by(Surplus, &demand, &Reason::LowUtilisation)
        };
        assert_eq!(drained(12.5), [0; 0]);
        assert_eq!(drained(12.0), [1]);
        assert_eq!(drained(1.0), [1, 0, 3]);
    }
}
