//! Which working drones to give up. Each file is one [`DrainRule`].
//!
//! A rule takes the pool, what demand has found and the plan's headroom, and adds drains to the
//! plan's proposal. It cannot cost a job: the fleet drains no slot that waits for its machine, and the
//! life cycle ends a drone only once its node is empty. A rule may keep state of its own from one
//! plan to the next, but that is not stored, and a reload makes the rules anew.
//!
//! To add a rule, write its file, give it a `Reason`, and list it in [`rules`]. A drone that must go
//! whatever the rest of the pool does is a matter for `lifecycle/must_leave.rs`.

mod dearer;
mod idle;
mod no_slot;
mod other_zone;
mod outdated;
mod over_budget;
mod over_limit;
mod spare_room;
mod surplus;
mod unpriced;

use self::dearer::Dearer;
use self::idle::Idle;
use self::no_slot::NoSlot;
use self::other_zone::OtherZone;
use self::outdated::Outdated;
use self::over_budget::OverBudget;
use self::over_limit::OverLimit;
use self::spare_room::SpareRoom;
use self::surplus::Surplus;
use self::unpriced::Unpriced;
use super::demand::{DemandReport, PoolView, SupplyState};
use super::fleet::FleetEntry;
use super::limits::Headroom;
use super::model::{DemandPolicy, Drone, Policy, Proposal, QueuePolicy, Reason};

pub(super) trait DrainRule: Send + Sync {
    /// Adds to `proposal`, which has what demand and the earlier rules want. A rule must take any
    /// drone that it launches from `headroom`.
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        demand: &DemandReport,
        headroom: &mut Headroom<'_>,
        proposal: &mut Proposal,
    );
}

/// The rules of a policy, in the order in which they run. The rule for lack of demand comes first,
/// so that the others need drain only what it has left.
pub(super) fn rules(policy: &Policy) -> Vec<Box<dyn DrainRule>> {
    let for_lack_of_demand: Box<dyn DrainRule> = match policy.demand {
        DemandPolicy::Queue(queue) => Box::new(Idle { timeout: queue.idle_timeout }),
        DemandPolicy::Utilisation(_) => Box::new(Surplus),
        DemandPolicy::PowerSave => Box::new(NoSlot),
    };
    let mut rules =
        vec![for_lack_of_demand, Box::new(OverLimit), Box::new(OverBudget), Box::new(Outdated)];
    let counts_the_month =
        policy.budget.per_month.is_some() || !policy.budget.per_account.is_empty();
    rules.extend(counts_the_month.then(|| Box::new(Unpriced) as Box<dyn DrainRule>));
    // Slurm gives a slot its job before the slot has a machine, so there a drain could cost the job.
    rules.extend((!policy.is_power_saving()).then(|| Box::new(OtherZone) as Box<dyn DrainRule>));
    let idle_for = match policy.demand {
        _ if policy.pool.min_cores == 0 => None,
        DemandPolicy::Queue(queue) => Some(queue.idle_timeout),
        // Drones that are shared out over all machine types are not chosen by price.
        DemandPolicy::Utilisation(it) => (!it.spread).then(|| QueuePolicy::default().idle_timeout),
        DemandPolicy::PowerSave => None,
    };
    rules.extend(idle_for.map(|idle_for| Box::new(Dearer { idle_for }) as Box<dyn DrainRule>));
    // It goes by the drones that stay, so it comes last. Under power saving it only opens drones.
    rules.push(Box::new(SpareRoom));
    rules
}

/// For the rules that give up sound drones to save money. Drains each of the serving `candidates` in
/// turn, unless a waiting job counts on it, or the pool would fall below the cores that demand keeps.
fn drain_spare<'a>(
    candidates: impl Iterator<Item = &'a FleetEntry>,
    reason: &Reason,
    pool: &PoolView<'_>,
    demand: &DemandReport,
    proposal: &mut Proposal,
) {
    let leaving = proposal.leaving();
    let is_staying = |drone: &&Drone| !leaving.contains(&drone.id);
    let staying =
        pool.supply().with(SupplyState::Serving).map(FleetEntry::drone).filter(is_staying);
    let mut serving: u64 = staying.map(|drone| u64::from(drone.hardware.cores)).sum();
    for entry in candidates.filter(|entry| is_staying(&entry.drone())) {
        let drone = entry.drone();
        let rest = serving - u64::from(drone.hardware.cores);
        if rest as f64 >= demand.keep_cores && !demand.claims.needed.contains(&drone.id) {
            serving = rest;
            // The next job that counts on such a drone must not get it back, or a stream of jobs
            // that never start would keep it for ever. Nor is an idle drone taken back twice: a job
            // can seem to fit on a drained node only because the scheduler plans nothing there.
            let is_unused = demand.claims.unused.contains(&drone.id)
                || *reason == Reason::Idle && entry.node().was_taken_back();
            let reason = if is_unused { &Reason::Unused } else { reason };
            proposal.drains.push((drone.id.clone(), reason.clone()));
        }
    }
}
