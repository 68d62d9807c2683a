//! Replaces the drones of a machine type that has changed, a few at a time.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::Name;

use super::Wish;
use super::supply::Supply;
use crate::planner::clock::Clock;
use crate::planner::headroom::Headroom;
use crate::planner::tracked::Tracked;
use crate::planner::tunables::REPLACE_ONE_IN;
use crate::planner::{Planner, Policy, Reason, State};

/// The drones of one machine type.
#[derive(Default)]
struct Fleet {
    staying: usize,
    arriving: usize,
    /// Because they are outdated.
    leaving: usize,
}

impl Tracked {
    /// Its type is no longer what it was made from, or is gone.
    fn is_outdated(&self, policy: &Policy) -> bool {
        let current = self.machine_type.map(|kind| &policy.machine_types[kind].make);
        self.drone.make.as_ref().is_some_and(|make| Some(make) != current)
    }

    fn fleet(&self) -> (usize, Option<&Name>) {
        (self.site, self.drone.machine_type.as_ref())
    }
}

impl Planner {
    /// Demand launches the replacements, if it still needs them.
    pub(super) fn shed_outdated(&self, wish: &mut Wish, clock: &Clock) {
        let policy = &self.policy;
        if !self.tracked().any(|tracked| tracked.is_outdated(policy)) {
            return;
        }
        let mut fleets: BTreeMap<_, Fleet> = BTreeMap::new();
        for tracked in self.tracked() {
            let (fleet, drone) = (fleets.entry(tracked.fleet()).or_default(), &tracked.drone);
            fleet.staying += usize::from(drone.state <= State::Available);
            fleet.arriving += usize::from(drone.state < State::Available);
            fleet.leaving += usize::from(drone.reason == Reason::Outdated);
        }
        for kind in wish.launch.iter().map(|&(kind, _)| &policy.machine_types[kind]) {
            fleets.entry((kind.site, Some(&kind.name))).or_default().arriving += 1;
        }
        let all_arriving: usize = fleets.values().map(|fleet| fleet.arriving).sum();

        let headroom = Headroom::of(self, clock);
        let leaving: BTreeSet<_> = wish.drain.iter().map(|(id, _)| id.clone()).collect();
        for (tracked, _) in Supply::of(self, clock).least_needed_first() {
            let fleet = fleets.entry(tracked.fleet()).or_default();
            // Any other type may stand in for one that is gone.
            let (mut successors, arriving) = match tracked.machine_type {
                Some(kind) => (kind..kind + 1, fleet.arriving),
                None => (0..policy.machine_types.len(), all_arriving),
            };
            if !tracked.is_outdated(policy)
                || fleet.leaving + arriving >= (fleet.staying / REPLACE_ONE_IN).max(1)
                || leaving.contains(&tracked.drone.id)
            {
                continue;
            }
            // A change that broke the type must not cost the drones that still work.
            let may_succeed = |kind| {
                headroom.could_replace(tracked, kind)
                    && (!headroom.awaits_probe(kind)
                        || !headroom.allows_one(kind) && self.is_untried(kind))
            };
            if successors.clone().any(may_succeed) {
                fleet.leaving += 1;
                wish.drain.push((tracked.drone.id.clone(), Reason::Outdated));
            } else if wish.launch.is_empty() && !tracked.drone.is_slot {
                // While they meet all demand, nothing else would find out that it works again.
                let probe = successors
                    .find(|&kind| headroom.awaits_probe(kind) && headroom.allows_one(kind));
                wish.launch.extend(probe.map(|kind| (kind, Reason::Probe)));
            }
        }
    }
}
