//! What each drone is worth as supply.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use dronekeeper_api::{Drainer, DroneId, MachineState, Node, Snapshot, Time};

use crate::planner::fleet::{Fleet, FleetEntry, LaunchState};
use crate::planner::model::{Clock, Policy, Proposal, State, could_be_open, is_open};
use crate::planner::reads::Reads;

/// A drone that is in none of these states is no supply, and demand replaces it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SupplyState {
    /// The drone's node takes jobs, or is closed only until a job waits for it.
    Serving,
    /// The drone is expected to serve soon.
    Coming,
    /// The drone is draining only for lack of demand, and could be undrained.
    Reusable,
    /// The drone has served, and the reads do not show its node. That is no reason to replace it.
    Unseen,
}

impl SupplyState {
    fn of(entry: &FleetEntry, policy: &Policy, reads: &Reads, clock: &Clock) -> Option<Self> {
        let (drone, machine) = (entry.drone(), entry.machine());
        let node = entry.node_in(reads.snapshot());
        match (drone.state, node) {
            _ if drone.ordered.is_some() || entry.is_stuck_completing(policy) => None,
            (State::Available, Some(node)) => {
                // A drone that is set aside is not replaced just for that. Packing knows which jobs it
                // can take, and it goes once it has been idle for long.
                (is_open(node) || drone.is_closed() && could_be_open(node)).then_some(Self::Serving)
            }
            (State::Available, None) => Some(Self::Unseen),
            (State::Requested, _) if entry.actions().launch() == LaunchState::GivenUp => None,
            (State::Requested | State::Booting | State::Integrating, _)
                if drone.freeze.is_some() =>
            {
                Some(Self::Unseen)
            }
            (State::Requested | State::Booting | State::Integrating, _) => {
                let is_down = drone.joined.is_some() && node.is_some_and(|node| node.dead)
                    || matches!(machine.state(), Some(MachineState::Error | MachineState::Stopped));
                (!is_down && !entry.is_overdue(policy, clock)).then_some(Self::Coming)
            }
            (State::Draining | State::Drained, Some(node)) => {
                let is_reusable = drone.reason.may_undrain()
                    // An undrain must be stored before it is sent.
                    && !reads.is_registry_full()
                    && !node.dead
                    && node.drainer != Some(Drainer::Other)
                    && machine.is(MachineState::Running)
                    && entry.drain_due(policy).is_none_or(|due| clock.now < due);
                is_reusable.then_some(Self::Reusable)
            }
            (State::Draining | State::Drained, None) | (State::Terminating, _) => None,
        }
    }
}

/// The drones that count as supply.
pub(crate) struct Supply<'a> {
    policy: &'a Policy,
    snapshot: &'a Snapshot,
    now: Time,
    drones: Vec<(SupplyState, &'a FleetEntry)>,
    /// By state.
    cores: [u64; 4],
}

impl<'a> Supply<'a> {
    pub(crate) fn of(
        policy: &'a Policy,
        reads: &'a Reads,
        fleet: &'a Fleet,
        clock: &Clock,
    ) -> Self {
        let (mut ranked, mut cores) = (Vec::new(), [0; 4]);
        for entry in fleet.entries() {
            let Some(state) = SupplyState::of(entry, policy, reads, clock) else { continue };
            let drone = entry.drone();
            // Slurm fills the nodes of low weight first, so packing does too. That leaves the dear
            // drones unclaimed, and they are the ones that fall idle.
            let weight = (state == SupplyState::Serving).then_some(drone.hardware.weight);
            ranked.push(((state, weight, drone.serial), entry));
            cores[state as usize] += u64::from(drone.hardware.cores);
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        let drones = ranked.into_iter().map(|((state, ..), entry)| (state, entry)).collect();
        Self { policy, snapshot: reads.snapshot(), now: clock.now, drones, cores }
    }

    pub(super) fn without(&self, left_out: &BTreeSet<DroneId>) -> Self {
        let (mut drones, mut cores) = (self.drones.clone(), self.cores);
        for (state, entry) in drones.extract_if(.., |(_, it)| left_out.contains(&it.drone().id)) {
            cores[state as usize] -= u64::from(entry.drone().hardware.cores);
        }
        Self { drones, cores, ..*self }
    }

    /// In the order in which jobs are packed onto them: by state, and then as they were planned.
    pub(super) fn drones(&self) -> &[(SupplyState, &'a FleetEntry)] {
        &self.drones
    }

    pub(crate) fn with(&self, wanted: SupplyState) -> impl Iterator<Item = &'a FleetEntry> {
        self.drones.iter().filter(move |(state, _)| *state == wanted).map(|(_, entry)| *entry)
    }

    pub(crate) fn serving(&self) -> impl Iterator<Item = (&'a FleetEntry, &'a Node)> {
        let serving = self.with(SupplyState::Serving);
        serving.filter_map(|entry| Some((entry, entry.node_in(self.snapshot)?)))
    }

    pub(crate) fn cores(&self, state: SupplyState) -> u64 {
        self.cores[state as usize]
    }

    /// The cores of the drones that serve, or may be serving unseen.
    pub(super) fn joined_cores(&self) -> u64 {
        self.cores(SupplyState::Serving) + self.cores(SupplyState::Unseen)
    }

    /// The cores that the pool has or will have.
    pub(super) fn committed_cores(&self) -> u64 {
        self.joined_cores() + self.cores(SupplyState::Coming)
    }

    /// The committed cores, and those that `proposal` launches or undrains.
    pub(super) fn cores_after(&self, proposal: &Proposal) -> u64 {
        let chosen: BTreeSet<_> = proposal.undrains.iter().collect();
        let reusable = self.with(SupplyState::Reusable).map(FleetEntry::drone);
        let undrained = reusable.filter(|drone| chosen.contains(&drone.id));
        let launched =
            proposal.new_drones().map(|machine_type| &self.policy[machine_type].hardware);
        let added = undrained.map(|drone| &drone.hardware).chain(launched);
        self.committed_cores() + added.map(|hardware| u64::from(hardware.cores)).sum::<u64>()
    }

    /// The mean of a ratio over the serving drones that have it, weighted by their cores.
    pub(crate) fn mean(&self, ratio: fn(&Node) -> Option<f64>) -> Option<f64> {
        let (mut sum, mut cores) = (0.0, 0.0);
        for (entry, node) in self.serving() {
            let ratio = if self.is_as_good_as_taken(entry, node) { Some(1.0) } else { ratio(node) };
            let weight = ratio.map_or(0.0, |_| f64::from(entry.drone().hardware.cores));
            (sum, cores) = (sum + weight * ratio.unwrap_or(0.0), cores + weight);
        }
        (cores > 0.0).then(|| sum / cores)
    }

    /// The scheduler keeps the node for a job. That job may be due in a day, so this counts only for
    /// as long as a new drone would take to boot.
    fn is_as_good_as_taken(&self, entry: &FleetEntry, node: &Node) -> bool {
        let boot_time =
            entry.machine_type_in(self.policy).map(|it| it.boot_time).unwrap_or_default();
        node.planned && entry.drone().idle_since.is_none_or(|since| self.now < since + boot_time)
    }

    /// No drone has a job, and none is on its way or unseen.
    pub(super) fn is_empty_or_idle(&self) -> bool {
        self.drones.iter().all(|(state, entry)| match state {
            SupplyState::Serving => entry.drone().idle_since.is_some(),
            SupplyState::Reusable => true,
            SupplyState::Coming | SupplyState::Unseen => false,
        })
    }

    /// The serving drones in the order in which to give them up: the least used first, then those
    /// of the least preferred site, then the dearest, then the newest.
    pub(crate) fn least_needed_first(&self) -> impl DoubleEndedIterator<Item = &'a FleetEntry> {
        let key = |(entry, node): &(&FleetEntry, &Node)| {
            let drone = entry.drone();
            let usage = (
                node.busy,
                node.planned,
                node.allocation.unwrap_or(1.0),
                node.utilisation.unwrap_or(1.0),
            );
            let price_per_core = drone.price_per_hour / f64::from(drone.hardware.cores.max(1));
            (usage, self.policy[entry.site()].priority, -price_per_core, u64::MAX - drone.serial)
        };
        let mut serving: Vec<_> = self.serving().collect();
        serving.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal));
        serving.into_iter().map(|(entry, _)| entry)
    }
}
