//! Which working drones to give up. Each file is one [`DrainRule`].
//!
//! A rule owns whatever it must remember. It takes the pool, what demand has found and the plan's
//! headroom, and adds drains to the plan's proposal. It need not care for jobs: the life cycle ends
//! a drained drone only once its node is empty.
//!
//! To add a rule, write its file, give it a `Reason`, and list it in [`rules`]. A drone that must go
//! whatever the rest of the pool does is a matter for `lifecycle/must_leave.rs`.

mod idle;
mod no_slot;
mod outdated;
mod over_limit;
mod surplus;

use self::idle::Idle;
use self::no_slot::NoSlot;
use self::outdated::Outdated;
use self::over_limit::OverLimit;
use self::surplus::Surplus;
use super::demand::{DemandReport, PoolView, SupplyState};
use super::fleet::FleetEntry;
use super::limits::Headroom;
use super::model::{DemandPolicy, Policy, Proposal, Reason};

pub(super) trait DrainRule: Send + Sync {
    /// Adds to `proposal`, which has what demand and the earlier rules want. A rule must not drain a
    /// drone that is leaving already, and must take any drone that it launches from `headroom`.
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
    vec![for_lack_of_demand, Box::new(OverLimit), Box::new(Outdated)]
}

/// Drains each of the serving `candidates` in turn that the pool can spare, and still keep the cores
/// that demand wants.
fn drain_spare<'a>(
    candidates: impl Iterator<Item = &'a FleetEntry>,
    reason: &Reason,
    pool: &PoolView<'_>,
    demand: &DemandReport,
    proposal: &mut Proposal,
) {
    let mut serving = pool.supply().cores(SupplyState::Serving);
    for drone in candidates.map(FleetEntry::drone) {
        let rest = serving - u64::from(drone.hardware.cores);
        if rest as f64 >= demand.keep_cores {
            serving = rest;
            proposal.drains.push((drone.id.clone(), reason.clone()));
        }
    }
}
