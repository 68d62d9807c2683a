//! Drains the drones of a machine type that has changed or gone, a few at a time. Demand launches
//! their replacements, if it still needs them.

use std::collections::BTreeMap;

use dronekeeper_api::Name;

use super::DrainRule;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::{FleetEntry, Probation};
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::REPLACE_ONE_IN;
use crate::planner::model::{MachineTypeId, Policy, Proposal, Reason, SiteId, State};

pub(super) struct Outdated;

/// A machine type goes by its name here, as it may no longer be configured.
type TypeName<'a> = (SiteId, Option<&'a Name>);

/// How many drones of one machine type are in each phase.
#[derive(Default)]
struct Turnover {
    /// In service, or on the way there.
    staying: usize,
    /// Not in service yet.
    arriving: usize,
    /// Leaving because they are outdated.
    leaving: usize,
}

impl DrainRule for Outdated {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        _: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let policy = pool.policy;
        if !pool.fleet.entries().any(|entry| is_outdated(entry, policy)) {
            return;
        }
        let mut turnovers = count_turnovers(pool, proposal);
        let all_arriving: usize = turnovers.values().map(|turnover| turnover.arriving).sum();
        let leaving = proposal.leaving();
        for entry in pool.supply().least_needed_first() {
            let (drone, own_type) = (entry.drone(), entry.machine_type());
            let turnover = turnovers.entry(type_name(entry)).or_default();
            // Any machine type may stand in for one that is gone.
            let successors =
                || policy.machine_types.keys().filter(|&it| own_type.is_none_or(|own| own == it));
            let arriving = if own_type.is_some() { turnover.arriving } else { all_arriving };
            let is_enough_under_way =
                turnover.leaving + arriving >= (turnover.staying / REPLACE_ONE_IN).max(1);
            if !is_outdated(entry, policy) || is_enough_under_way || leaving.contains(&drone.id) {
                continue;
            }
            if successors().any(|it| is_worth_replacing(entry, it, pool, headroom)) {
                turnover.leaving += 1;
                proposal.drains.push((drone.id.clone(), Reason::Outdated));
            } else if proposal.launches().next().is_none() && !drone.is_slot {
                // While the outdated drones meet all demand, nothing is launched, and so nothing
                // would ever find out that their machine type works again.
                let may_probe = |&it: &_| headroom.awaits_probe(it) && headroom.allows_one(it);
                if let Some(machine_type) = successors().find(may_probe) {
                    headroom.take(machine_type, 1);
                    proposal.launch(headroom.target(machine_type), Reason::Probe);
                }
            }
        }
    }
}

/// The drone's machine type is no longer what the drone was made from, or is gone.
fn is_outdated(entry: &FleetEntry, policy: &Policy) -> bool {
    let current = entry.machine_type_in(policy).map(|machine_type| &machine_type.spec_hash);
    entry.drone().spec_hash.as_ref().is_some_and(|own| Some(own) != current)
}

fn type_name(entry: &FleetEntry) -> TypeName<'_> {
    (entry.site(), entry.drone().machine_type.as_ref())
}

fn count_turnovers<'a>(
    pool: &PoolView<'a>,
    proposal: &Proposal,
) -> BTreeMap<TypeName<'a>, Turnover> {
    let mut turnovers: BTreeMap<_, Turnover> = BTreeMap::new();
    for entry in pool.fleet.entries() {
        let (turnover, drone) = (turnovers.entry(type_name(entry)).or_default(), entry.drone());
        turnover.staying += usize::from(drone.state <= State::Available);
        turnover.arriving += usize::from(drone.state < State::Available);
        turnover.leaving += usize::from(drone.reason == Reason::Outdated);
    }
    for machine_type in proposal.new_drones().map(|it| &pool.policy[it]) {
        turnovers.entry((machine_type.site, Some(&machine_type.name))).or_default().arriving += 1;
    }
    turnovers
}

/// Whether `old` can be expected to get a working replacement of this machine type.
///
/// A change that broke the machine type must not cost the drones that still work. So while the type
/// keeps failing, no drone is given up for it, with one exception: there is no room for a probe unless
/// an old drone goes, and its settings have changed again, or have given a drone that works.
fn is_worth_replacing(
    old: &FleetEntry,
    machine_type: MachineTypeId,
    pool: &PoolView<'_>,
    headroom: &Headroom<'_>,
) -> bool {
    let works = |entry: &FleetEntry| {
        entry.machine_type() == Some(machine_type)
            && entry.drone().state == State::Available
            && entry.drone().spec_hash.as_ref() == Some(&pool.policy[machine_type].spec_hash)
            && entry.probation() == Probation::Passed
    };
    let must_make_room = || {
        !headroom.allows_one(machine_type)
            && (pool.limits.breakers().is_untried(machine_type, pool.policy)
                || pool.fleet.entries().any(works))
    };
    headroom.could_replace(old, machine_type)
        && (!headroom.awaits_probe(machine_type) || must_make_room())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::fleet::{Fault, FleetEvent, LaunchRecord};
    use crate::planner::model::Drone;
    use crate::planner::test_pool::{TestPool, available, first_type, minutes, policy};

    fn outdated(count: u64) -> TestPool {
        let old = |drone| Drone { spec_hash: Some("old".into()), ..drone };
        let mut pool = TestPool::new(policy(), available(count).into_iter().map(old).collect());
        pool.read();
        pool
    }

    /// Opens the machine type's breaker, with failures of drones that were made from `spec_hash`.
    fn break_type(pool: &mut TestPool, spec_hash: &str) {
        let breaker = Some(pool.policy.breaker_key(first_type(), None));
        let (site, spec_hash) = (SiteId::from(0), Some(spec_hash.into()));
        let launch = LaunchRecord { site, breaker, asked: pool.now, spec_hash };
        let failure = FleetEvent::Failed(launch, Fault::BadMachine, "never joined".into());
        (0..3).for_each(|_| pool.limits.take_event(&failure, &pool.policy, pool.now));
    }

    /// How many drones the rule drains, and how many it launches.
    fn drains_and_launches(pool: &TestPool) -> (usize, usize) {
        let proposal = pool.propose(Outdated, &DemandReport::default(), Proposal::default());
        (proposal.drains.len(), proposal.new_drones().count())
    }

    #[test]
    fn a_tenth_is_replaced_at_a_time_and_at_least_one() {
        assert_eq!(drains_and_launches(TestPool::new(policy(), available(30)).read()), (0, 0));
        assert_eq!(
            outdated(3).drained_by(Outdated, &DemandReport::default(), &Reason::Outdated),
            [2]
        );
        let mut pool = outdated(30);
        assert_eq!(drains_and_launches(&pool), (3, 0));
        assert_eq!(drains_and_launches(pool.request()), (2, 0), "one is still arriving");
    }

    #[test]
    fn a_type_that_keeps_failing_gets_a_probe_and_costs_no_working_drone() {
        let mut pool = outdated(3);
        break_type(&mut pool, "current");
        assert_eq!(drains_and_launches(&pool), (0, 0));
        assert_eq!(drains_and_launches(pool.read_for(minutes(1))), (0, 1));
    }

    #[test]
    fn a_full_pool_makes_room_for_a_probe_only_if_the_type_has_changed_since_it_failed() {
        for (failed_as, expected) in [("current", (0, 0)), ("earlier", (1, 0))] {
            let mut pool = outdated(3);
            pool.policy.pool.max_cores = Some(12);
            break_type(&mut pool, failed_as);
            assert_eq!(drains_and_launches(pool.read_for(minutes(1))), expected);
        }
    }

    #[test]
    fn no_drone_is_given_up_if_this_plans_launches_have_taken_the_room_for_its_replacement() {
        let mut pool = outdated(30);
        // The new drones are twice the size of the old ones, and there is room for one of them.
        pool.policy.machine_types[first_type()].edit_hardware().cores = 8;
        pool.policy.pool.max_cores = Some(30 * 4 + 8);
        assert_eq!(drains_and_launches(&pool), (3, 0));

        let mut proposal = Proposal::default();
        proposal.launch(pool.headroom().target(first_type()), Reason::JobsWait);
        assert_eq!(pool.propose(Outdated, &DemandReport::default(), proposal).drains, []);
    }
}
