//! Drones that can take no work are not replaced over and over.
//!
//! A drone is wasted if it is given up without ever having had a job, unless it has stood ready for
//! `min_cores`. Once one has been wasted, the manager has had its warning, and the wasted drones that
//! it launches from then on are counted. That goes on until the cluster's rules change.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{DroneId, JobOwner, JobShape, Time};

use super::{LONGEST_BACK_OFF, Truth, Verdict, first_back_off};
use crate::planner::{DemandPolicy, Drone, State};

#[derive(Default)]
pub(super) struct Replacements {
    /// When the next reservation begins or ends, which is a change of the rules too.
    next_change: Option<Time>,
    /// The drones that have had no job yet.
    unused: BTreeMap<DroneId, Unused>,
    /// When the first drone was wasted, and how far the jobs had come at its launch.
    first_waste: Option<(Time, u64)>,
    wasted_since: u64,
    /// Each kind of job that has waited since.
    classes: Vec<(Arc<JobShape>, Arc<JobOwner>)>,
}

#[derive(Clone, Copy)]
struct Unused {
    launched: Time,
    /// How far the jobs had come then.
    progress: u64,
    /// From when on it may be replaced for its age.
    worn_out: Option<Time>,
    /// When it was launched, the drones that were no dearer than it fell short of `min_cores`.
    stands_ready: bool,
    was_reserved: bool,
}

impl Replacements {
    pub(super) fn check(&mut self, truth: &Truth<'_>, submitted_nodes: u64) -> Verdict {
        let (world, policy, now) = (&truth.systems.world, &truth.systems.policy, truth.now);
        // A utilisation controller keeps adding a drone to a pool that is well used, by design. And
        // while its demand dies down after the last job, it replaces drones that could take work.
        let is_searching = matches!(policy.demand, DemandPolicy::Utilisation(_))
            && (world.waiting().next().is_none()
                || truth.registry.keys().any(|drone| world.is_busy(drone.as_name())));
        let next_change = world.rules().next_change(now);
        if is_searching || next_change != self.next_change {
            *self = Self { next_change, ..Self::default() };
        }

        // A new job may get drones in vain, and so may one that then starts somewhere else.
        let waiting = world.waiting().map(|it| it.count * u64::from(it.job.shape.min_nodes));
        let progress = submitted_nodes * 2 - waiting.sum::<u64>();
        let before = std::mem::take(&mut self.unused);
        for (drone, unused) in &before {
            let is_worn_out = unused.worn_out.is_some_and(|worn_out| worn_out <= now);
            // A reserved drone is no reason to launch the next, which would be reserved as well.
            let is_later = |it: &DroneId| truth.systems.launched.get(it) > Some(&unused.launched);
            let was_replaced = unused.was_reserved && truth.registry.keys().any(is_later);
            let has_served = unused.stands_ready && !was_replaced;
            if !world.has_machine(drone) && !is_worn_out && !has_served {
                let (first, _) = *self.first_waste.get_or_insert((now, unused.progress));
                self.wasted_since += u64::from(unused.launched >= first);
            }
        }
        for drone in truth.registry.values().filter(|drone| world.has_machine(&drone.id)) {
            if world.node_use(drone.id.as_name()).is_none_or(|it| !it.has_had_job) {
                let mut unused = before
                    .get(&drone.id)
                    .copied()
                    .unwrap_or_else(|| Unused::new(truth, drone, progress));
                unused.was_reserved |= world.rules().is_reserved(drone.id.as_name(), now);
                self.unused.insert(drone.id.clone(), unused);
            }
        }

        let Some((first, progress_then)) = self.first_waste else { return Ok(()) };
        for class in world.waiting().map(|it| (it.job.shape.clone(), it.job.owner.clone())) {
            if !self.classes.contains(&class) {
                self.classes.push(class);
            }
        }
        let allowed = progress.saturating_sub(progress_then) + self.probes(truth, first);
        require!(
            self.wasted_since <= allowed,
            "rule 6: {} more drones got no job after the first had got none, and {allowed} may",
            self.wasted_since
        );
        Ok(())
    }

    /// The drones that it takes to find out whether a hidden rule still holds. Each kind of job may
    /// try each machine type with the nodes of one job, at once and after each pause.
    fn probes(&self, truth: &Truth<'_>, since: Time) -> u64 {
        let policy = &truth.systems.policy;
        let (mut rounds, mut pause, mut time) = (0, first_back_off(policy), since);
        while truth.may_doubt && time <= truth.now {
            (rounds, time, pause) = (rounds + 1, time + pause, (pause * 2).min(LONGEST_BACK_OFF));
        }
        let nodes: u64 = self.classes.iter().map(|(shape, _)| u64::from(shape.min_nodes)).sum();
        nodes * policy.machine_types.len() as u64 * rounds
    }
}

impl Unused {
    fn new(truth: &Truth<'_>, drone: &Drone, progress: u64) -> Self {
        let life = truth.machine_type_of(drone).and_then(|it| {
            let until_drained = it.terms.walltime.map(|walltime| walltime - it.terms.drain_ahead);
            it.lifetime.into_iter().chain(until_drained).min()
        });
        // The registry has the manager's time, which a script can set wrong.
        let launched = truth.systems.launched.get(&drone.id).copied().unwrap_or(truth.now);
        let is_earlier = |it: &&Drone| it.created < drone.created && it.state <= State::Available;
        let price = |it: &Drone| it.price_per_hour / f64::from(it.hardware.cores);
        let earlier = truth.registry.values().filter(is_earlier);
        let earlier = earlier.filter(|it| price(it) <= price(drone));
        let cores: u64 = earlier.map(|it| u64::from(it.hardware.cores)).sum();
        let stands_ready = cores < truth.systems.policy.pool.min_cores;
        Self {
            launched,
            progress,
            worn_out: life.map(|life| launched + life),
            stands_ready,
            was_reserved: false,
        }
    }
}
