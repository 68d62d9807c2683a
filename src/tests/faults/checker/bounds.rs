//! No machine without a job outlives its bound.
//!
//! This goes by the truth alone. A machine's time counts while the manager could have ended it:
//! while its site and the batch system work, and nobody has a use for it.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{DroneId, Machine, Time};

use super::{Registry, Verdict};
use crate::planner::{DemandPolicy, Drone, Policy, SiteId};
use crate::tests::faults::systems::Systems;

/// What no time-out of the configuration covers: the longest pause before a retry, the five minutes
/// that Slurm takes to miss a daemon, and five for the reads and calls between the steps.
const BEYOND_THE_TIME_OUTS: Duration = Duration::from_mins(20);

/// Since when each machine has been of no use.
#[derive(Default)]
pub(in crate::tests::faults) struct Bounds(BTreeMap<DroneId, Time>);

impl Bounds {
    /// Someone has changed the state of nodes or lost the registry, so time-outs begin anew.
    pub(in crate::tests::faults) fn begin_anew(&mut self) {
        self.0.clear();
    }

    /// A restart or a reload may cost the manager this much of each time-out, and no more.
    pub(in crate::tests::faults) fn allow(&mut self, lost: Duration) {
        self.0.values_mut().for_each(|since| *since = *since + lost);
    }

    pub(in crate::tests::faults) fn check(
        &mut self,
        systems: &Systems,
        registry: &Registry,
        now: Time,
    ) -> Verdict {
        let (before, policy) = (std::mem::take(&mut self.0), &systems.policy);
        let is_sound = |site: &SiteId| !systems.is_faulty(Some(*site)) && !systems.is_faulty(None);
        let machines = policy.sites.keys().filter(is_sound).flat_map(|it| systems.machines(it));
        let is_closed = |drone: &DroneId| registry.get(drone).is_some_and(Drone::is_closed);
        let is_useless = |it: &Machine| !has_a_use(&it.drone, is_closed(&it.drone), systems, now);
        for Machine { drone, .. } in machines.filter(is_useless) {
            let since = before.get(&drone).copied().unwrap_or(now);
            require!(
                now.since(since) <= bound(policy),
                "rule 6: {drone} has outlived its bound without a job"
            );
            self.0.insert(drone, since);
        }
        Ok(())
    }
}

/// The longest that a useless machine may live. An unproven machine takes longest, as it gets both
/// `join` and `held`.
fn bound(policy: &Policy) -> Duration {
    let timeouts = policy.timeouts;
    (timeouts.join + timeouts.held).max(timeouts.lost) + BEYOND_THE_TIME_OUTS
}

fn has_a_use(drone: &DroneId, is_closed: bool, systems: &Systems, now: Time) -> bool {
    let (world, policy) = (&systems.world, &systems.policy);
    let may_be_wanted = policy.pool.min_cores > 0
        || !policy.warm.is_empty()
        || matches!(policy.demand, DemandPolicy::Utilisation(_))
        || world.waiting().next().is_some();
    let is_used =
        |node: &str| world.is_busy(node) || may_be_wanted && (is_closed || world.takes_jobs(node));
    systems.is_queued(drone, now) || world.node_served_by(drone).is_some_and(|node| is_used(&node))
}
