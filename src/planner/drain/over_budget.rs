//! Drains paid drones before they can get a job that the monthly budget would not pay for.

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, JobEnds};
use crate::planner::model::{Proposal, Reason, State};

pub(super) struct OverBudget;

impl DrainRule for OverBudget {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let Some(funding) = headroom.funding() else { return };
        let (funds, span, now) = (funding.funds(), funding.least_span(), pool.clock.now);
        if funds.horizon().is_none_or(|horizon| !pool.clock.reached(horizon - span)) {
            return;
        }
        // To drain just enough for this read would mean draining again in the next.
        let until = now + span + pool.policy.interval;
        let (job_ends, mut lacking) = (JobEnds::of(pool.snapshot()), funds.shortfall(0.0, until));
        // Returns whether any money was still lacking.
        let mut close = |entry: &FleetEntry| {
            let busy_until = job_ends.busy_until(entry, pool.policy, now);
            let saving = funds.saving(entry.drone().cost_per_hour(), busy_until, until);
            let was_lacking = lacking.iter().any(|amount| *amount > 0.0);
            lacking = [0, 1].map(|month| lacking[month] - saving[month]);
            was_lacking
        };
        // These count as open only until a read shows their drains.
        let leaving = proposal.leaving();
        for entry in pool.fleet.entries().filter(|entry| job_ends.is_open(entry, pool.snapshot())) {
            let drone = entry.drone();
            let is_leaving = drone.state >= State::Draining || leaving.contains(&drone.id);
            if is_leaving && job_ends.unlimited_on(drone.node_name()).is_none() {
                close(entry);
            }
        }
        let paid = pool.supply().least_needed_first().filter(|it| it.drone().cost_per_hour() > 0.0);
        for entry in paid.filter(|it| !leaving.contains(&it.drone().id)).take_while(|it| close(it))
        {
            proposal.drains.push((entry.drone().id.clone(), Reason::OverBudget));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{TestPool, available, minutes, policy};

    #[test]
    fn paid_drones_go_while_there_is_still_money_to_end_them_whatever_demand_keeps() {
        let mut drones = available(3);
        drones[2].price_per_hour = 0.0;
        let mut pool = TestPool::new(policy(), drones);
        pool.policy.budget.per_month = Some(1.0);
        let demand = DemandReport { keep_cores: 12.0, ..DemandReport::default() };
        let drained = |pool: &TestPool| pool.drained_by(OverBudget, &demand, &Reason::OverBudget);
        assert_eq!(drained(pool.read_for(minutes(28))), [0; 0]);
        assert_eq!(drained(pool.read_for(minutes(1))), [1, 0]);
    }
}
