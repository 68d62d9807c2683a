//! Under queue demand: drains the drones that have been idle for long, and that no job counts on.

use std::time::Duration;

use super::{DrainRule, drain_spare};
use crate::planner::demand::{DemandReport, PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason};

pub(super) struct Idle {
    pub(super) timeout: Duration,
}

impl DrainRule for Idle {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        demand: &DemandReport,
        _: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let has_idled = |entry: &&FleetEntry| {
            entry.drone().idle_since.is_some_and(|since| pool.clock.reached(since + self.timeout))
        };
        // Most plans have no such drone, and are spared sorting the pool.
        if pool.supply().with(SupplyState::Serving).any(|entry| has_idled(&entry)) {
            let candidates = pool.supply().least_needed_first().filter(has_idled);
            drain_spare(candidates, &Reason::Idle, pool, demand, proposal);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{TestPool, available, id, minutes, policy};

    fn drained(pool: &TestPool, demand: &DemandReport) -> Vec<u64> {
        pool.drained_by(Idle { timeout: minutes(5) }, demand, &Reason::Idle)
    }

    #[test]
    fn a_drone_goes_after_the_time_out_and_a_job_restarts_that() {
        let (mut pool, demand) = (TestPool::new(policy(), available(2)), DemandReport::default());
        pool.read_for(minutes(1)).node().busy = true;
        pool.read().node().busy = false;
        assert_eq!(drained(pool.read_for(minutes(3)), &demand), [0; 0]);
        assert_eq!(drained(pool.read_for(minutes(1)), &demand), [1]);
        assert_eq!(drained(pool.read_for(minutes(2)), &demand), [1, 0]);
    }

    #[test]
    fn the_drones_that_jobs_count_on_and_the_cores_to_keep_stay() {
        let mut pool = TestPool::new(policy(), available(4));
        let demand = DemandReport { needed: [id(3)].into(), keep_cores: 5.0, ..Default::default() };
        assert_eq!(drained(pool.read_for(minutes(6)), &demand), [2, 1]);
    }

    #[test]
    fn drones_that_an_earlier_rule_drains_count_as_gone() {
        let mut pool = TestPool::new(policy(), available(3));
        let demand = DemandReport { keep_cores: 4.0, ..Default::default() };
        let mut earlier = Proposal::default();
        earlier.drains.push((id(2), Reason::Outdated));
        let proposal =
            pool.read_for(minutes(6)).propose(Idle { timeout: minutes(5) }, &demand, earlier);
        assert_eq!(proposal.drains, [(id(2), Reason::Outdated), (id(1), Reason::Idle)]);
    }
}
