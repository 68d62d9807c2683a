//! Gives up an idle drone that only `min_cores` keeps, once cheaper drones can take its place.
//!
//! While the cheap machine type fails, `min_cores` is filled with whatever can be had. No other rule
//! would ever drain that stand-in.

use std::collections::BTreeSet;
use std::time::Duration;

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView, SupplyState, best_type_for};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{MachineTypeId, Proposal, Reason};

pub(super) struct Dearer {
    /// How long the drone must have been idle.
    pub(super) idle_for: Duration,
}

impl DrainRule for Dearer {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        demand: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        // One drone is replaced at a time, and only while nothing else changes the pool.
        let is_settled = proposal.drains.is_empty()
            && proposal.launches().next().is_none()
            && pool.supply().cores(SupplyState::Coming) == 0
            && pool.supply().cores(SupplyState::Reusable) == 0
            && pool.fleet.drones().all(|drone| drone.reason != Reason::Dearer);
        if !is_settled {
            return;
        }
        // The drones of one machine type and price would all get the same answer.
        let mut asked = BTreeSet::new();
        let mut idle = pool.supply().with(SupplyState::Serving).filter(|entry| {
            let drone = entry.drone();
            drone.idle_since.is_some_and(|since| pool.clock.reached(since + self.idle_for))
                && !demand.claims.needed.contains(&drone.id)
                && asked.insert((entry.machine_type(), drone.price_per_hour.to_bits()))
        });
        let replace = |old| Some((old, cheaper_than(old, pool, headroom)?));
        let Some((old, machine_type)) = idle.find_map(replace) else { return };

        // While the cheap type is failing, it must show that it works before a good drone goes.
        // Where a quota has no room for that, the pool risks it only rarely.
        let target = headroom.target(machine_type);
        if target.has_failed && headroom.allows_one(machine_type) {
            headroom.take(machine_type, 1);
            proposal.launch(target, Reason::MinCores);
        } else if !headroom.awaits_probe(machine_type)
            || pool.clock.reached(old.drone().since + pool.policy.timeouts.held)
        {
            proposal.drains.push((old.drone().id.clone(), Reason::Dearer));
        }
    }
}

/// The machine type that would fill `min_cores` up again without `old`, if that costs less.
fn cheaper_than(
    old: &FleetEntry,
    pool: &PoolView<'_>,
    headroom: &Headroom<'_>,
) -> Option<MachineTypeId> {
    let (policy, drone) = (pool.policy, old.drone());
    let rest = pool.supply().cores(SupplyState::Serving) - u64::from(drone.hardware.cores);
    let lacking = pool.min_cores().checked_sub(rest).filter(|&cores| cores > 0)?;
    let after = headroom.without(old);
    let best = best_type_for(lacking as f64, policy, &after)?;
    let count = lacking.div_ceil(policy[best].hardware.cores.max(1).into());
    let is_better = policy.site_of(best).priority >= policy[old.site()].priority
        && old.machine_type() != Some(best)
        && !after.is_unpriced(best)
        && after.price(best) * (count as f64) < drone.price_per_hour;
    // Otherwise demand would not wait for the room that `old` holds, and take another type.
    let will_be_chosen =
        best_type_for(lacking as f64, policy, headroom).is_none_or(|it| it == best);
    (is_better && will_be_chosen && after.allows(best, count).is_ok()).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::fleet::{Fault, FleetEvent, LaunchRecord};
    use crate::planner::model::SiteId;
    use crate::planner::test_pool::{TestPool, available, machine_type, minutes, policy};

    /// One idle drone of four cores at 1.0 an hour, and a type of two cores at `price`.
    fn pool(price: f64) -> TestPool {
        let mut policy = policy();
        policy.pool.min_cores = 4;
        policy.machine_types.push(machine_type("cheap", 2, 4, price));
        let mut pool = TestPool::new(policy, available(1));
        pool.read_for(minutes(6));
        pool
    }

    fn drains_and_launches(pool: &TestPool) -> (usize, usize) {
        let rule = Dearer { idle_for: minutes(5) };
        let proposal = pool.propose(rule, &DemandReport::default(), Proposal::default());
        (proposal.drains.len(), proposal.new_drones().count())
    }

    #[test]
    fn a_drone_goes_only_if_all_its_replacements_together_cost_less() {
        assert_eq!(drains_and_launches(&pool(0.4)), (1, 0));
        assert_eq!(drains_and_launches(&pool(0.5)), (0, 0));
    }

    #[test]
    fn a_failing_type_is_tried_first_and_in_a_full_pool_only_rarely() {
        let mut pool = pool(0.1);
        let breaker = Some(pool.policy.breaker_key(MachineTypeId::from(1), None));
        let launch =
            LaunchRecord { site: SiteId::from(0), breaker, asked: pool.now, spec_hash: None };
        let failure = FleetEvent::Failed(launch, Fault::BadMachine, "error".into());
        (0..3).for_each(|_| pool.limits.take_event(&failure, &pool.policy, pool.now));
        assert_eq!(drains_and_launches(&pool), (0, 0));
        assert_eq!(drains_and_launches(pool.read_for(minutes(1))), (0, 1));
        pool.policy.pool.max_cores = Some(4);
        assert_eq!(drains_and_launches(&pool), (0, 0));
        assert_eq!(drains_and_launches(pool.read_for(minutes(60))), (1, 0));
    }
}
