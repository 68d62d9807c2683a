//! Proposes a drone for each waking slot, or decides at once that the slot will get none.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Name, hostlist};

use super::downed::DownedNode;
use super::wakes::Wake;
use super::zones::{Denial, JobZones};
use super::{PowerSave, SlotsByType};
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, JobEnds, Limit, Purpose};
use crate::planner::model::{LaunchTarget, MachineTypeId, Proposal, Reason, State};

impl PowerSave {
    /// A job gets drones for all its slots or for none, as some of them would only cost money.
    pub(crate) fn size<'a>(
        &mut self,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        self.unserved.clear();
        self.update_wakes(pool);
        let wanted = self.wanted_slots(pool);

        let (mut granted, mut denied) = (Vec::new(), BTreeMap::new());
        let mut served: BTreeSet<Name> = BTreeSet::new();
        let job_ends = LazyCell::new(|| JobEnds::of(pool.snapshot()));
        let mut zones = LazyCell::new(|| JobZones::of(&self.wakes, pool));
        // For each job that is denied: one of its slots, and the drones that bind it to their zone.
        let mut in_the_way = Vec::new();
        for slots in self.by_job(&wanted) {
            let mut needed = SlotsByType::new();
            for name in slots.into_iter().filter(|name| !served.contains(name)) {
                needed.entry(wanted[&name]).or_default().push(name);
            }
            let take =
                |headroom: &mut Headroom<'a>| take_for_job(&needed, &job_ends, pool, headroom);
            match zones.take_in_one(&needed, headroom, take) {
                Ok(targets) => {
                    served.extend(needed.values().flatten().cloned());
                    granted.extend(targets.into_iter().zip(needed.into_values()));
                }
                Err(Denial { limit, drones_in_the_way }) => {
                    let slots = needed.values().flatten().cloned();
                    in_the_way.extend(slots.clone().next().map(|it| (it, drones_in_the_way)));
                    denied.extend(slots.map(|name| (name, limit.clone())));
                }
            }
        }
        drop(zones);
        // Jobs can share a slot, and it is enough that one of them got it.
        denied.retain(|name, _| !served.contains(name));
        for name in served {
            self.wakes.entry(name).and_modify(|wake| wake.was_tried = true);
        }

        let mut proposal = propose_launches(granted);
        let incomplete_jobs = self.deny(denied, &wanted, pool);
        self.dismiss_the_rest_of(&incomplete_jobs, pool, &mut proposal);
        // Slurm prefers the nodes that are up, and would give the requeued job the same again.
        let given_up = in_the_way.into_iter().filter(|(slot, _)| self.downed.contains_key(slot));
        let drones = given_up.flat_map(|(_, drones)| drones);
        proposal.drains.extend(drones.map(|id| (id, Reason::OtherZone)));
        (proposal, DemandReport::new(pool))
    }

    /// The slots that are of use only together: those of each job, the oldest job first, and then
    /// each slot whose job is not known, by itself.
    fn by_job(&self, wanted: &BTreeMap<Name, MachineTypeId>) -> Vec<Vec<Name>> {
        let mut names: Vec<Name> = wanted.keys().cloned().collect();
        hostlist::sort(&mut names);
        let (mut jobs, mut alone) = (BTreeMap::<_, Vec<Name>>::new(), Vec::new());
        for name in names {
            let waiting = &self.wakes[&name].jobs;
            for job in waiting {
                jobs.entry(hostlist::sort_key(job)).or_default().push(name.clone());
            }
            alone.extend(waiting.is_empty().then(|| vec![name]));
        }
        jobs.into_values().chain(alone).collect()
    }

    /// Has the slots that get no drone set down, so that Slurm requeues their jobs now, and not
    /// after ResumeTimeout. Returns those jobs.
    fn deny(
        &mut self,
        denied: BTreeMap<Name, Limit>,
        wanted: &BTreeMap<Name, MachineTypeId>,
        pool: &PoolView<'_>,
    ) -> BTreeSet<Name> {
        let PoolView { policy, clock, .. } = *pool;
        let will_free_quota =
            !denied.is_empty() && pool.fleet.drones().any(|drone| drone.dismissed.is_some());
        let mut incomplete_jobs = BTreeSet::new();
        for (name, limit) in denied {
            let Some(wake) = self.wakes.get(&name) else { continue };
            let machine_type = &policy[wanted[&name]];
            let is_unfit = pool.limits.slot_time_limits().are_missing_for(machine_type, policy);
            if pool.snapshot().awaited_without_requeue.contains(&name) && !is_unfit {
                // Setting the slot down would end its job, which may yet get a machine before
                // Slurm's ResumeTimeout. So the wake stays, and every plan tries again.
                let why = format!("its job cannot be requeued, and waits: {limit}");
                self.unserved.push((name, why));
                continue;
            }
            // A requeued job loses minutes, so a limit that is about to pass is waited out.
            let patience = wake.since + policy.stale_after();
            let may_pass = match &limit {
                Limit::Failing { until, .. } => !wake.was_tried && *until < patience,
                Limit::SiteUnreadable(_) | Limit::SiteQueue(_) | Limit::Probing(_) => true,
                Limit::MaxCores
                | Limit::HourlyBudget
                | Limit::SiteQuota(_)
                | Limit::TypeQuota(_) => will_free_quota,
                Limit::MonthlyBudget
                | Limit::LongJob(_)
                | Limit::Paused(_)
                | Limit::RegistryFull
                | Limit::JoinsOpen { .. }
                | Limit::NoRoom { .. }
                | Limit::Zone(_)
                | Limit::NoZone
                | Limit::Unpriced(_)
                | Limit::Unsized(_)
                | Limit::SlotTimeLimitMissing => false,
            };
            if may_pass && !clock.reached(patience) {
                continue;
            }
            incomplete_jobs.extend(wake.jobs.iter().cloned());
            let soonest = clock.now + policy.no_capacity_pause();
            let (why, until) = match limit {
                Limit::Failing { breaker, cause, until } => {
                    (format!("{breaker}: {cause}"), until.max(soonest))
                }
                limit => (limit.to_string(), soonest),
            };
            self.wakes.remove(&name);
            self.downed.insert(name, DownedNode::denied(&why, until, is_unfit));
        }
        incomplete_jobs
    }

    /// A job that cannot have all its slots needs none. So the drones that are on their way only for
    /// such `jobs` are dismissed.
    fn dismiss_the_rest_of(
        &self,
        jobs: &BTreeSet<Name>,
        pool: &PoolView<'_>,
        proposal: &mut Proposal,
    ) {
        if jobs.is_empty() {
            return;
        }
        let is_useless =
            |wake: &Wake| !wake.jobs.is_empty() && wake.jobs.iter().all(|job| jobs.contains(job));
        for drone in pool.fleet.entries().map(FleetEntry::drone) {
            let is_coming = drone.joined.is_none() && drone.state < State::Draining;
            if is_coming && self.wakes.get(drone.node_name()).is_some_and(is_useless) {
                proposal.dismissals.push((drone.id.clone(), Reason::JobIncomplete));
            }
        }
    }
}

/// Takes room for the slots of one job. Slurm has given the job its nodes already, so the monthly
/// budget must pay for them until that job's time is up.
fn take_for_job(
    slots: &SlotsByType,
    job_ends: &JobEnds<'_>,
    pool: &PoolView<'_>,
    headroom: &mut Headroom<'_>,
) -> Result<(), Limit> {
    if let Some(funding) = headroom.funding_mut() {
        let end = slots.values().flatten().filter_map(|slot| job_ends.last_on(slot)).max();
        funding.set_purpose(Purpose::Job(
            end.map(|end| end.since(pool.clock.now)).filter(|it| !it.is_zero()),
        ));
    }
    let taken = headroom.take_all(slots.iter().map(|(&it, slots)| (it, slots.len() as u64)));
    if let Some(funding) = headroom.funding_mut() {
        slots
            .keys()
            .filter(|_| taken.is_ok())
            .for_each(|&it| funding.keep_for_job(&pool.policy[it]));
        funding.set_purpose(Purpose::Standby);
    }
    taken
}

/// `granted` has each job's slots of each machine type. Those are one launch, all or nothing. Lone slots
/// of one place share a launch, which takes what the site has.
fn propose_launches(granted: Vec<(LaunchTarget<'_>, Vec<Name>)>) -> Proposal {
    let (mut proposal, mut alone) = (Proposal::default(), BTreeMap::new());
    for (target, slots) in granted {
        if slots.len() == 1 {
            let key = (target.machine_type, target.place.map(|place| &place.name));
            alone.entry(key).or_insert((target, Vec::new())).1.extend(slots);
        } else {
            proposal.launch_slots(target, slots, false);
        }
    }
    for (target, slots) in alone.into_values() {
        proposal.launch_slots(target, slots, true);
    }
    proposal
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Node, Power};

    use super::*;
    use crate::planner::model::{Action, Clock, DemandPolicy, Hook, HookCall};
    use crate::planner::test_pool::{START, TestPool, first_type, policy};

    fn names(text: &str) -> Vec<Name> {
        text.split_whitespace().map(Name::from).collect()
    }

    /// Five slots wake: c1 and c2 for job 1, c3 and c4 for job 2, and c5 for no known job.
    fn waking(max_drones: u64) -> (TestPool, PowerSave) {
        let (mut policy, nodes) = (policy(), names("c1 c2 c3 c4 c5"));
        policy.demand = DemandPolicy::PowerSave;
        policy.machine_types[first_type()].nodes = nodes.clone().into();
        policy.pool.max_cores = Some(max_drones * 4);
        let mut pool = TestPool::new(policy, Vec::new());
        let node =
            |name: &Name| Node { name: name.clone(), power: Power::Waking, ..Node::default() };
        pool.snapshot.nodes = nodes.iter().map(node).collect();

        let jobs = [("1".into(), names("c1 c2")), ("2".into(), names("c3 c4"))].into();
        let mut power_save = PowerSave::recover(Default::default(), &pool.policy, START);
        let hook = Hook { call: HookCall::Resume, given: START, nodes, jobs };
        power_save.take_hook(&hook, &pool.policy, START);
        (pool, power_save)
    }

    /// Reads and plans once. Returns each launch's slots with whether it accepts fewer, and the
    /// slots that are set down.
    fn plan(
        pool: &mut TestPool,
        power_save: &mut PowerSave,
    ) -> (Vec<(Vec<Name>, bool)>, Vec<Name>) {
        let clock = Clock::new(pool.read().now);
        let (proposal, _) = power_save.size(&pool.view(&clock), &mut pool.headroom());
        pool.fleet.apply(&proposal, pool.reads.snapshot(), &pool.policy, pool.now);
        let launches = proposal.launches().map(|launch| {
            (launch.drones.iter().filter_map(|it| it.slot.clone()).collect(), launch.accept_fewer)
        });
        let actions = power_save.actions(&pool.policy, &pool.reads, &pool.fleet, &clock);
        let set_down = actions.into_iter().flat_map(|action| match action {
            Action::SetDown(slots, _) => slots,
            other => panic!("{other:?}"),
        });
        (launches.collect(), set_down.map(|slot| slot.name).collect())
    }

    #[test]
    fn a_job_gets_all_its_slots_or_none_and_no_slot_gets_two_drones() {
        let (mut pool, mut power_save) = waking(3);
        let launches = vec![(names("c1 c2"), false), (names("c5"), true)];
        assert_eq!(plan(&mut pool, &mut power_save), (launches, names("c3 c4")));
        assert_eq!(plan(&mut pool, &mut power_save), (vec![], vec![]));
    }

    #[test]
    fn a_slot_whose_job_cannot_be_requeued_waits_and_gets_a_drone_when_there_is_room() {
        let (mut pool, mut power_save) = waking(3);
        pool.snapshot.awaited_without_requeue.extend(names("c3 c4"));
        assert_eq!(plan(&mut pool, &mut power_save).1, names(""));
        assert_eq!(power_save.unserved().len(), 2);
        pool.policy.pool.max_cores = None;
        assert_eq!(plan(&mut pool, &mut power_save), (vec![(names("c3 c4"), false)], vec![]));
    }

    #[test]
    fn the_rest_of_a_job_that_loses_a_slot_is_dismissed() {
        let (mut pool, mut power_save) = waking(2);
        plan(&mut pool, &mut power_save);
        let first = pool.entry().drone().id.clone();
        pool.fleet.forget_unlaunched(&first, "refused");
        pool.policy.pool.max_cores = Some(4);
        assert_eq!(plan(&mut pool, &mut power_save), (vec![], names("c1")));
        assert_eq!(pool.entry().drone().dismissed, Some(Reason::JobIncomplete.into()));
    }
}
