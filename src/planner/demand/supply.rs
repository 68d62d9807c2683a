//! What each drone is worth as supply.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use dronekeeper_api::{Drainer, MachineState, Node, NodeStatus, Snapshot};

use super::Wish;
use crate::planner::clock::Clock;
use crate::planner::tracked::{LaunchState, Tracked};
use crate::planner::{Planner, Policy, Reason, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::planner) enum Standing {
    /// Its node takes jobs.
    Serving,
    /// It soon will.
    Coming,
    /// It is draining only for lack of demand, and could be taken back.
    Spare,
    /// It served, and the reads do not show its node. That is no reason to replace it.
    Unseen,
}

impl Tracked {
    pub(in crate::planner) fn standing(
        &self,
        planner: &Planner,
        clock: &Clock,
    ) -> Option<Standing> {
        let (drone, policy) = (&self.drone, &planner.policy);
        let node = self.node(&planner.snapshot);
        match (drone.state, node) {
            _ if drone.ordered.is_some() || self.is_stuck_completing(policy) => None,
            (State::Available, Some(node)) => {
                (node.status == NodeStatus::Available).then_some(Standing::Serving)
            }
            (State::Available, None) => Some(Standing::Unseen),
            (State::Requested, _) if self.launch == LaunchState::GivenUp => None,
            (State::Requested | State::Booting | State::Integrating, _) => {
                let is_down = drone.joined.is_some() && node.is_some_and(|node| node.dead)
                    || matches!(self.machine, Some(MachineState::Error | MachineState::Stopped));
                match drone.freeze {
                    Some(_) => Some(Standing::Unseen),
                    None => {
                        (!is_down && !self.is_overdue(policy, clock)).then_some(Standing::Coming)
                    }
                }
            }
            (State::Draining | State::Drained, Some(node)) => {
                let is_sound = drone.reason.is_lack_of_demand()
                    && !planner.is_registry_full
                    && !node.dead
                    && node.drainer != Some(Drainer::Other)
                    && self.machine == Some(MachineState::Running)
                    && self.end_of_life(policy).is_none_or(|end| clock.now < end);
                is_sound.then_some(Standing::Spare)
            }
            (State::Draining | State::Drained, None) | (State::Terminating, _) => None,
        }
    }
}

/// The drones that have a standing: by standing, and then in the order in which they were planned.
pub(in crate::planner) struct Supply<'a> {
    pub(super) policy: &'a Policy,
    pub(super) snapshot: &'a Snapshot,
    pub(super) drones: Vec<(Standing, &'a Tracked)>,
    /// By standing.
    cores: [u64; 4],
}

impl<'a> Supply<'a> {
    pub(in crate::planner) fn of(planner: &'a Planner, clock: &Clock) -> Self {
        let (mut ranked, mut cores) = (Vec::new(), [0; 4]);
        for tracked in planner.tracked() {
            let Some(standing) = tracked.standing(planner, clock) else { continue };
            let drone = &tracked.drone;
            // The scheduler fills light nodes first, which leaves the dear ones to fall idle.
            let weight = (standing == Standing::Serving).then_some(drone.hardware.weight);
            ranked.push(((standing, weight, drone.serial), tracked));
            cores[standing as usize] += u64::from(drone.hardware.cores);
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        let drones = ranked.into_iter().map(|((standing, ..), tracked)| (standing, tracked));
        Self {
            policy: &planner.policy,
            snapshot: &planner.snapshot,
            drones: drones.collect(),
            cores,
        }
    }

    pub(super) fn with(&self, wanted: Standing) -> impl Iterator<Item = &'a Tracked> {
        self.drones
            .iter()
            .filter(move |(standing, _)| *standing == wanted)
            .map(|(_, tracked)| *tracked)
    }

    pub(super) fn serving(&self) -> impl Iterator<Item = (&'a Tracked, &'a Node)> {
        self.with(Standing::Serving)
            .filter_map(|tracked| Some((tracked, tracked.node(self.snapshot)?)))
    }

    pub(in crate::planner) fn cores(&self, standing: Standing) -> u64 {
        self.cores[standing as usize]
    }

    /// The mean over the serving drones that have the ratio, weighted by their cores.
    pub(in crate::planner) fn mean(&self, ratio: fn(&Node) -> Option<f64>) -> Option<f64> {
        let (mut sum, mut cores) = (0.0, 0.0);
        for (tracked, node) in self.serving() {
            // The scheduler keeps a planned node for a job, so it is as good as taken.
            let ratio = if node.planned { Some(1.0) } else { ratio(node) };
            let weight = ratio.map_or(0.0, |_| f64::from(tracked.drone.hardware.cores));
            (sum, cores) = (sum + weight * ratio.unwrap_or(0.0), cores + weight);
        }
        (cores > 0.0).then(|| sum / cores)
    }

    pub(super) fn is_empty_or_idle(&self) -> bool {
        self.drones.iter().all(|(standing, tracked)| match standing {
            Standing::Serving => tracked.drone.idle_since.is_some(),
            Standing::Spare => true,
            Standing::Coming | Standing::Unseen => false,
        })
    }

    /// The cores that the pool has or will have.
    pub(super) fn committed_cores(&self) -> u64 {
        [Standing::Serving, Standing::Coming, Standing::Unseen].map(|s| self.cores(s)).iter().sum()
    }

    /// The same, with what `wish` adds.
    pub(super) fn cores_after(&self, wish: &Wish) -> u64 {
        let wanted: BTreeSet<_> = wish.take_back.iter().collect();
        let taken_back =
            self.with(Standing::Spare).filter(|spare| wanted.contains(&spare.drone.id));
        let launched =
            wish.launch.iter().map(|(kind, _)| &self.policy.machine_types[*kind].hardware);
        let added = taken_back.map(|spare| &spare.drone.hardware).chain(launched);
        self.committed_cores() + added.map(|hardware| u64::from(hardware.cores)).sum::<u64>()
    }

    /// The serving drones in the order in which to give them up: the least used first, then those
    /// of the least preferred site, then the dearest, then the newest.
    pub(super) fn least_needed_first(&self) -> Vec<(&'a Tracked, &'a Node)> {
        let key = |(tracked, node): &(&Tracked, &Node)| {
            let drone = &tracked.drone;
            let usage =
                (!node.is_idle(), node.allocation.unwrap_or(1.0), node.utilisation.unwrap_or(1.0));
            let price_per_core = drone.price_per_hour / f64::from(drone.hardware.cores.max(1));
            (
                usage,
                self.policy.sites[tracked.site].priority,
                -price_per_core,
                u64::MAX - drone.serial,
            )
        };
        let mut serving: Vec<_> = self.serving().collect();
        serving.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal));
        serving
    }

    /// Drains drones of `candidates` for as long as `floor` cores go on serving.
    pub(super) fn shrink_to(
        &self,
        floor: f64,
        reason: &Reason,
        candidates: impl Iterator<Item = &'a Tracked>,
        wish: &mut Wish,
    ) {
        let mut serving = self.cores(Standing::Serving);
        for tracked in candidates {
            let rest = serving - u64::from(tracked.drone.hardware.cores);
            if rest as f64 >= floor {
                serving = rest;
                wish.drain.push((tracked.drone.id.clone(), reason.clone()));
            }
        }
    }
}
