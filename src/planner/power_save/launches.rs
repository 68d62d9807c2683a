//! Proposes a drone for each waking slot, or decides at once that the slot will get none.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Name, hostlist};

use super::PowerSave;
use super::downed::DownedNode;
use super::wakes::Wake;
use crate::planner::demand::{DemandReport, PoolView};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{MachineTypeId, Proposal, Reason, State};

type SlotsByType = BTreeMap<MachineTypeId, Vec<Name>>;

impl PowerSave {
    /// A job gets drones for all its slots or for none, as some of them would only cost money.
    pub(crate) fn size(
        &mut self,
        pool: &PoolView<'_>,
        headroom: &mut Headroom<'_>,
    ) -> (Proposal, DemandReport) {
        self.unserved.clear();
        self.update_wakes(pool);
        let wanted = self.wanted_slots(pool);

        let (mut granted, mut denied) = (Vec::new(), BTreeMap::new());
        let mut served: BTreeSet<Name> = BTreeSet::new();
        for slots in self.by_job(&wanted) {
            let mut needed = SlotsByType::new();
            for name in slots.into_iter().filter(|name| !served.contains(name)) {
                needed.entry(wanted[&name]).or_default().push(name);
            }
            match headroom.take_all(needed.iter().map(|(&it, slots)| (it, slots.len() as u64))) {
                Ok(()) => {
                    served.extend(needed.values().flatten().cloned());
                    granted.push(needed);
                }
                Err(limit) => {
                    denied.extend(needed.into_values().flatten().map(|name| (name, limit.clone())));
                }
            }
        }
        // Jobs can share a slot, and it is enough that one of them got it.
        denied.retain(|name, _| !served.contains(name));
        for name in served {
            self.wakes.entry(name).and_modify(|wake| wake.was_tried = true);
        }

        let mut proposal = propose_launches(granted, headroom);
        let incomplete_jobs = self.deny(denied, &wanted, pool);
        self.dismiss_the_rest_of(&incomplete_jobs, pool, &mut proposal);
        (proposal, DemandReport::new(pool))
    }

    /// The slots that are of use only together: those of each job, the oldest job first, and then
    /// each slot that no hook has tied to a job, by itself.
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
                | Limit::Paused(_)
                | Limit::RegistryFull
                | Limit::JoinsOpen { .. }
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

/// `granted` has the slots of each job. A job's slots of one machine type are one launch, all or
/// nothing. Lone slots share a launch, which takes what the site has.
fn propose_launches(granted: Vec<SlotsByType>, headroom: &Headroom<'_>) -> Proposal {
    let (mut proposal, mut alone) = (Proposal::default(), SlotsByType::new());
    for (machine_type, slots) in granted.into_iter().flatten() {
        match slots.len() {
            1 => alone.entry(machine_type).or_default().extend(slots),
            _ => proposal.launch_slots(headroom.target(machine_type), slots, false),
        }
    }
    for (machine_type, slots) in alone {
        proposal.launch_slots(headroom.target(machine_type), slots, true);
    }
    proposal
}
