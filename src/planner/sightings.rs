//! Finds each drone's node in a snapshot, and gathers the evidence against those that fail.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use dronekeeper_api::{
    Drainer, MachineState, Memory, Name, Node, NodeStatus, Power, Snapshot, Time, Usage, digest,
};
use foldhash::fast::RandomState;

use super::evidence::Timers;
use super::node_index::NodeIndex;
use super::tracked::{Sighting, Tracked};
use super::{Planner, Policy, State};

impl Planner {
    pub(super) fn take_snapshot(&mut self, snapshot: Snapshot, now: Time) {
        let Some(gap) = self.batch.accept(snapshot.began, &self.policy) else { return };
        // A partial read counts as a failed one, except that it can still show a node alive.
        self.batch.failure.clone_from(&snapshot.partial);
        let is_whole = snapshot.partial.is_none();
        let gap = if is_whole { gap } else { Duration::ZERO };
        self.first_snapshot.get_or_insert(snapshot.began);
        (self.snapshot, self.snapshot_arrived) = (snapshot.into(), now);
        self.match_nodes();
        self.find_endangered_jobs();
        for tracked in self.drones.values_mut() {
            tracked.weigh(&self.snapshot, gap);
            tracked.thaw_if_seen();
            if is_whole && tracked.drone.is_slot {
                tracked.note_dismissal(&self.snapshot, &self.memory.slots);
            }
        }
        if is_whole {
            self.unused_time = Some(self.unused_time.unwrap_or_default() + gap);
            self.update_freeze();
        }
    }

    /// A drone's node is the one with its name, or with its id among the features.
    pub(super) fn match_nodes(&mut self) {
        self.needs_matching = false;
        if self.batch.began.is_none() {
            return;
        }
        let nodes = &self.snapshot.nodes;
        let mut by_name = NodeIndex::of(nodes);
        let mut by_feature: HashMap<&str, Vec<usize>, RandomState> = HashMap::default();
        for (index, node) in nodes.iter().enumerate() {
            for feature in node
                .features
                .iter()
                .filter(|id| id.contains('-') && self.drones.contains_key(id.as_str()))
            {
                by_feature.entry(feature).or_default().push(index);
            }
        }

        let has_unowned_job = self.has_job_on_unknown_daemon();
        let with_unknown_slots = self.sites_with_unknown_slots();
        let (mut claims, mut found) = (vec![0_u32; nodes.len()], Vec::<usize>::new());
        // Several machines fill a slot if one was forgotten and has turned up again.
        let (mut filled_slots, mut shared_slots) = (BTreeSet::new(), BTreeSet::new());
        for tracked in self.drones.values_mut() {
            let (id, name) = (tracked.drone.id.as_name(), tracked.drone.node_name());
            let names = [id].into_iter().chain((name != id).then_some(name));
            found.clear();
            found.extend(names.filter_map(|name| by_name.position(name)));
            found.extend(by_feature.get(id.as_str()).into_iter().flatten());
            found.sort_unstable();
            found.dedup();
            let daemons = &tracked.drone.daemons;
            let has_job = |name| self.snapshot.unlisted_busy.contains(name);
            tracked.sighting = match (found.first(), found.len()) {
                (Some(&index), 1) => Sighting::Present(index),
                (Some(_), _) => Sighting::Ambiguous,
                (None, _) if has_job(name) || daemons.iter().any(has_job) => Sighting::Working,
                (None, _) if daemons.is_empty() && has_unowned_job => Sighting::MayBeWorking,
                (None, _)
                    if tracked.drone.is_unproven()
                        && tracked.drone.node.is_none()
                        && with_unknown_slots.contains(&tracked.site) =>
                {
                    Sighting::MayBeWorking
                }
                (None, _) if self.snapshot.unfiltered => Sighting::Absent,
                (None, _) => Sighting::Unknown,
            };
            tracked.candidates = if found.len() > 1 { found[..].into() } else { Box::default() };
            // A successor may take over the name of a machine that is known to be gone.
            if tracked.lays_claim() {
                found.iter().for_each(|&index| claims[index] += 1);
            }
            if tracked.drone.is_slot && !tracked.has_left() {
                shared_slots.extend(filled_slots.replace(tracked.drone.node_name().clone()));
            }
        }

        let mut joinings = Vec::new();
        for tracked in self.drones.values_mut() {
            tracked.shares_slot = shared_slots.contains(tracked.drone.node_name());
            let Sighting::Present(index) = tracked.sighting else { continue };
            if claims[index] > u32::from(tracked.lays_claim()) && !tracked.drone.is_slot {
                (tracked.sighting, tracked.candidates) = (Sighting::Ambiguous, [index].into());
            } else {
                joinings.extend(tracked.joining(&nodes[index]));
                tracked.take_node(&nodes[index], self.snapshot.began, &self.policy);
                // Of a drone with several daemons, the read may show only the idle ones.
                let has_job = |name| self.snapshot.unlisted_busy.contains(name);
                if tracked.drone.daemons.iter().any(has_job) && !nodes[index].busy {
                    tracked.sighting = Sighting::Working;
                }
            }
        }
        self.note_joinings(joinings);
    }

    /// Where jobs name a daemon and not its node, a job on one that no read has ever shown could
    /// be on any drone whose daemons are not known.
    fn has_job_on_unknown_daemon(&self) -> bool {
        let busy = &self.snapshot.unlisted_busy;
        if busy.is_empty() || !self.snapshot.keeps_no_records {
            return false;
        }
        let names = self.drones().flat_map(|it| it.daemons.iter().chain([it.node_name()]));
        let known: BTreeSet<&Name> = names.collect();
        !busy.iter().all(|name| known.contains(name))
    }

    /// The names that more than one drone goes by.
    pub(super) fn shared_names(&self) -> BTreeSet<Name> {
        let mut seen = BTreeSet::new();
        let names = self.tracked().filter_map(|tracked| tracked.drone.node.as_ref());
        let taken =
            names.filter(|&name| !seen.insert(name) || self.drones.contains_key(name.as_str()));
        taken.cloned().collect()
    }
}

impl Tracked {
    pub(super) fn node<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Node> {
        match self.sighting {
            Sighting::Present(index) => snapshot.nodes.get(index),
            _ => None,
        }
    }

    /// The nodes that could be its own, while it is ambiguous.
    pub(super) fn candidates<'a>(
        &'a self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Node> + Clone {
        self.candidates.iter().filter_map(|&index| snapshot.nodes.get(index))
    }

    /// What was seen under another name proves nothing.
    pub(super) fn forget_node(&mut self) {
        (self.sighting, self.has_record, self.was_drained) = (Sighting::Unknown, false, false);
        (self.candidates, self.reserved) = (Box::default(), None);
        self.timers = Timers { unlisted: self.timers.unlisted, ..Timers::default() };
    }

    fn has_left(&self) -> bool {
        self.drone.state == State::Terminating
            || self.machine == Some(MachineState::Ended)
            || self.has_dropped_off_the_list()
    }

    /// Machines that have come to share a slot are not in doubt: it is drained, and all leave.
    fn lays_claim(&self) -> bool {
        !self.has_left() && !self.drone.is_slot
    }

    fn take_node(&mut self, node: &Node, now: Time, policy: &Policy) {
        if self.drone.machine_type.is_none() && !self.drone.seen_as_node {
            self.take_size(node, policy);
        }
        let name = Some(&node.name).filter(|name| *name != self.drone.id.as_name());
        if name != self.drone.node.as_ref() {
            self.edit().node = name.cloned();
        }
        if !node.daemons.iter().all(|daemon| self.drone.daemons.contains(daemon)) {
            let all: BTreeSet<&Name> = self.drone.daemons.iter().chain(&*node.daemons).collect();
            self.edit().daemons = all.into_iter().cloned().collect();
        }
        if node.drainer.is_none() && !self.drone.is_slot {
            // No termination is sent for a node that takes jobs.
            self.may_be_ending_until = Time::default();
        }
        // A slot's record is always there, and has jobs while it waits for its machine.
        let has_machine = !self.drone.is_slot || node.power == Power::On;
        let drone = &self.drone;
        let is_seen = drone.seen_as_node || has_machine || drone.batch.is_none();
        let works = has_machine && (node.status == NodeStatus::Available || node.busy);
        let joined = drone.joined.or(works.then_some(now));
        let idle_since =
            drone.idle_since.or(Some(now)).filter(|_| node.is_idle() && joined.is_some());
        if (is_seen, joined, idle_since) != (drone.seen_as_node, drone.joined, drone.idle_since) {
            let drone = self.edit();
            (drone.seen_as_node, drone.joined, drone.idle_since) = (is_seen, joined, idle_since);
        }
    }

    /// Gives a machine that was adopted without a type the one that its node's size matches.
    fn take_size(&mut self, node: &Node, policy: &Policy) {
        let total = |usage: Option<Usage>| usage.map_or(0, |usage| usage.total);
        let (cores, memory, gpus) = (total(node.cores), total(node.memory_mib), total(node.gpus));
        let kinds = policy.machine_types.iter().enumerate().filter(|(_, kind)| {
            let size = (kind.hardware.cores.into(), kind.hardware.gpus.into());
            kind.site == self.site && size == (cores, gpus)
        });
        match kinds.min_by_key(|(_, kind)| kind.hardware.memory.mib().abs_diff(memory)) {
            Some((index, kind)) => {
                self.machine_type = Some(index);
                self.edit().become_a(kind);
            }
            None if cores > 0 => {
                let hardware = &mut self.edit().hardware;
                hardware.cores = cores.try_into().unwrap_or(u32::MAX);
                hardware.gpus = gpus.try_into().unwrap_or(u32::MAX);
                hardware.memory = Memory::from_mib(memory);
            }
            None => {}
        }
    }

    fn weigh(&mut self, snapshot: &Snapshot, gap: Duration) {
        let node = self.node(snapshot);
        let has_joined = self.drone.joined.is_some();
        let has_had_its_chance = has_joined
            || self.machine != Some(MachineState::Queued) && !self.is_in_flight_at_site();
        // Our own drain is in its way, as when the undrain keeps failing.
        let is_kept_out = |node: &Node| {
            self.drone.state < State::Draining && node.drainer == Some(Drainer::Us) && !node.busy
        };
        let is_vacant = |node: &Node| self.drone.is_slot && node.power != Power::On;
        let is_booting = !has_joined && self.machine == Some(MachineState::Booting);
        let is_not_up = |node: &Node| {
            !has_joined && is_vacant(node) || is_booting && node.status == NodeStatus::NotAvailable
        };
        let is_silent = self.sighting == Sighting::Absent
            || node.is_some_and(|node| node.dead || is_not_up(node));

        let is_held = match node {
            Some(node) if is_kept_out(node) => true,
            Some(node) => match node.status {
                NodeStatus::NotAvailable => !is_booting,
                NodeStatus::Drained => [node.drainer, node.downer].contains(&Some(Drainer::Other)),
                NodeStatus::Available | NodeStatus::Draining => false,
            },
            None => {
                self.sighting == Sighting::Ambiguous
                    && self.candidates(snapshot).all(|node| !node.busy)
            }
        };
        let is_held_by_other = node.is_some_and(|node| node.drainer == Some(Drainer::Other));
        if is_held_by_other && !self.timers.is_held_by_other {
            // They get the whole time-out, whatever kept the node out of service before.
            self.timers.held = Default::default();
        }
        self.timers.is_held_by_other = is_held_by_other;
        // A guess only halts the count. Otherwise a stranger that now and then drops out of the
        // reads would keep every failed drone for ever.
        if self.sighting != Sighting::MayBeWorking {
            self.timers.silent.record(is_silent && has_had_its_chance, gap);
        }
        self.timers.held.record(is_held && has_had_its_chance, gap);

        let job = node.and_then(|node| node.completing.as_ref()).map(|it| digest(&it.job));
        if self.completing_job.is_some_and(|earlier| Some(earlier) != job) {
            self.timers.completing = Default::default();
        }
        self.timers.completing.record(job.is_some(), gap);
        self.completing_job = job;
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Listing, Machine, Outcome};

    use super::*;
    use crate::config::{Config, Overrides};
    use crate::planner::{Action, Event};

    /// The first drone's state after half an hour in which it has not joined, and some of the reads
    /// have shown a job on a daemon that is nobody's.
    fn state_beside_a_stranger(is_shown: fn(u64) -> bool) -> State {
        let text = "{name: test, batch_system: {type: simulated}, timeouts: {join: 5m},
            demand: {type: queue, min_cores: 1, max_cores: 1},
            sites: {a: {type: simulated, machine_types: {m: {cores: 1, memory: 1GiB}}}}}";
        let policy = Config::parse(text, "test".as_ref(), &Overrides::default()).unwrap().policy;
        let (mut planner, mut machines) = (Planner::empty(policy, 0, Time::default()), Vec::new());
        for cycle in 1..180 {
            let began = Time::default() + Duration::from_secs(cycle * 10);
            let unlisted_busy = is_shown(cycle).then(|| "stranger".into()).into_iter().collect();
            let (unfiltered, keeps_no_records) = (true, true);
            let snapshot = Snapshot {
                began,
                unfiltered,
                keeps_no_records,
                unlisted_busy,
                ..Snapshot::default()
            };
            let listing = Listing { began, machines: machines.clone(), ..Listing::default() };
            planner.observe(Event::Snapshot(Ok(snapshot)), began);
            planner.observe(Event::Listing(0, Ok(listing)), began);
            for action in planner.plan(began).actions {
                if let Action::Launch(_, launch) = action {
                    let machine = Machine::new(launch.first.clone(), MachineState::Running);
                    machines.push(machine.clone());
                    planner.observe(
                        Event::Launched(vec![(launch.first, Outcome::Done(machine))]),
                        began,
                    );
                }
            }
        }
        planner.drones().next().unwrap().state
    }

    #[test]
    fn a_job_that_could_be_a_drones_halts_its_time_out_and_does_not_restart_it() {
        assert_eq!(state_beside_a_stranger(|_| true), State::Integrating);
        assert_eq!(state_beside_a_stranger(|cycle| cycle % 2 == 0), State::Draining);
    }
}
