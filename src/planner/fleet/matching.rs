//! Finds each drone's node in a snapshot, and copies into the drone what the node shows.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dronekeeper_api::{Drainer, MachineState, Memory, Name, Node, Power, Snapshot, Time, Usage};
use foldhash::fast::RandomState;

use super::{Fleet, FleetEntry, FleetEvent, Sighting};
use crate::planner::model::{MachineTypeId, Policy, SiteId, State, is_open};
use crate::planner::reads::Reads;

impl Fleet {
    /// Looks for the nodes of drones that were adopted after the last snapshot came in.
    pub(crate) fn match_adopted(&mut self, reads: &Reads, policy: &Policy) {
        if self.needs_matching && reads.batch_system().last_good().is_some() {
            self.match_nodes(reads.snapshot(), policy);
        }
    }

    /// A drone's node is the one with its name, or with its id among the features.
    pub(super) fn match_nodes(&mut self, snapshot: &Snapshot, policy: &Policy) {
        self.needs_matching = false;
        let mut by_name = NodeIndex::of(&snapshot.nodes);
        let by_feature = self.nodes_by_drone_feature(snapshot);
        let unexplained = UnexplainedWork {
            is_on_unknown_daemon: self.has_job_on_unknown_daemon(snapshot),
            sites_with_unknown_slots: self.sites_with_unknown_slots(snapshot, policy),
        };

        let (mut claims, mut found) = (vec![0_u32; snapshot.nodes.len()], Vec::<usize>::new());
        // Several machines fill one slot if one of them was forgotten and has turned up again.
        let (mut filled_slots, mut shared_slots) = (BTreeSet::new(), BTreeSet::new());
        for entry in self.entries.values_mut() {
            let (id, name) = (entry.drone.id.as_name(), entry.drone.node_name());
            let names = [id].into_iter().chain((name != id).then_some(name));
            found.clear();
            found.extend(names.filter_map(|name| by_name.position(name)));
            found.extend(by_feature.get(id.as_str()).into_iter().flatten());
            found.sort_unstable();
            found.dedup();
            (entry.node.sighting, entry.node.candidates) = match found[..] {
                [] => (entry.sighting_without_node(snapshot, &unexplained), Box::default()),
                [index] => (Sighting::Present(index), Box::default()),
                _ => (Sighting::Ambiguous, found[..].into()),
            };
            if entry.lays_claim() {
                found.iter().for_each(|&index| claims[index] += 1);
            }
            if entry.drone.is_slot && !entry.has_left() {
                shared_slots.extend(filled_slots.replace(entry.drone.node_name().clone()));
            }
        }

        let mut first_seen = BTreeSet::new();
        for entry in self.entries.values_mut() {
            entry.node.shares_slot = shared_slots.contains(entry.drone.node_name());
            let Sighting::Present(index) = entry.node.sighting else { continue };
            if claims[index] > u32::from(entry.lays_claim()) && !entry.drone.is_slot {
                (entry.node.sighting, entry.node.candidates) =
                    (Sighting::Ambiguous, [index].into());
                continue;
            }
            let node = &snapshot.nodes[index];
            // Slurm ignores a script's wish to join drained if we have made the record. For a drone that has only
            // the budget's cut-off, which may have been lifted since its launch, an open node then shows no fault.
            let tells_of_script = |&id: &MachineTypeId| {
                !entry.actions.has_record() || policy.must_join_drained(&policy[id], snapshot)
            };
            first_seen.extend(
                entry.machine_type.filter(tells_of_script).zip(entry.has_joined_open(node)),
            );
            entry.take_node(node, snapshot.began, policy);
            // Of a drone with several daemons, the read may show only the idle ones.
            if !node.busy
                && entry.drone.daemons.iter().any(|it| snapshot.unlisted_busy.contains(it))
            {
                entry.node.sighting = Sighting::Working;
            }
        }
        // If a machine type's nodes differ, the open ones come last, and so have the last word.
        let events = first_seen.into_iter();
        self.events.extend(
            events.map(|(machine_type, is_open)| FleetEvent::FirstSeen { machine_type, is_open }),
        );
    }

    /// For each drone id that is a feature of any node, the indices of those nodes.
    fn nodes_by_drone_feature<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> HashMap<&'a str, Vec<usize>, RandomState> {
        // Every id has a hyphen, and most features have none, which spares the look-up.
        let is_drone = |it: &&Name| it.contains('-') && self.entries.contains_key(it.as_str());
        let mut by_feature: HashMap<&str, Vec<usize>, RandomState> = HashMap::default();
        for (index, node) in snapshot.nodes.iter().enumerate() {
            for feature in node.features.iter().filter(is_drone) {
                by_feature.entry(feature).or_default().push(index);
            }
        }
        by_feature
    }

    /// HTCondor's jobs name a daemon and not its node. A job on a daemon that no read has ever
    /// shown could be on any drone whose daemons are not known.
    fn has_job_on_unknown_daemon(&self, snapshot: &Snapshot) -> bool {
        let busy = &snapshot.unlisted_busy;
        if busy.is_empty() || !snapshot.keeps_no_records {
            return false;
        }
        let names = self.drones().flat_map(|it| it.daemons.iter().chain([it.node_name()]));
        let known: BTreeSet<&Name> = names.collect();
        !busy.iter().all(|name| known.contains(name))
    }
}

/// Signs of work that no drone accounts for. Any drone that could be doing it is not taken for absent.
struct UnexplainedWork {
    is_on_unknown_daemon: bool,
    sites_with_unknown_slots: BTreeSet<SiteId>,
}

impl FleetEntry {
    /// What it means that the snapshot has no node for the drone.
    fn sighting_without_node(
        &self,
        snapshot: &Snapshot,
        unexplained: &UnexplainedWork,
    ) -> Sighting {
        let drone = &self.drone;
        let has_job = |name| snapshot.unlisted_busy.contains(name);
        if has_job(drone.node_name()) || drone.daemons.iter().any(has_job) {
            Sighting::Working
        } else if drone.daemons.is_empty() && unexplained.is_on_unknown_daemon
            || self.could_fill_any_slot()
                && unexplained.sites_with_unknown_slots.contains(&self.site)
        {
            Sighting::MayBeWorking
        } else if snapshot.unfiltered {
            Sighting::Absent
        } else {
            Sighting::Unknown
        }
    }

    fn has_left(&self) -> bool {
        self.drone.state == State::Terminating
            || self.machine.is(MachineState::Ended)
            || self.has_dropped_off_the_list()
    }

    /// Whether another drone that finds the same node is put in doubt by this one.
    ///
    /// A drone that has left lays no claim, so that a successor may take over its node's name. Nor
    /// do drones that share a slot: the slot is drained, and all of them leave.
    fn lays_claim(&self) -> bool {
        !self.has_left() && !self.drone.is_slot
    }

    /// At the first sight of a node that was told to join drained: whether it is open instead.
    fn has_joined_open(&self, node: &Node) -> Option<bool> {
        let is_newcomer = !self.drone.seen_as_node && self.drone.was_told_to_join_drained();
        let is_open = is_open(node);
        // A drain with a reason is Slurm's or an administrator's, and says nothing of the script.
        let is_drained = node.drainer == Some(Drainer::Us) && node.reason.is_none();
        // The budget's cut-off can be set before the node joins, which is as good as a drain.
        let was_reserved = self.drone.expires.is_none()
            && self.actions.reserved().is_some()
            && !self.actions.is_in_flight();
        (is_newcomer && (is_open || is_drained)).then_some(is_open && !was_reserved)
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
            // The previous manager cannot have sent a termination for a node that is not drained.
            self.actions.may_be_ending_until = Time::default();
        }
        self.node.was_taken_back &= !node.busy;
        // A slot's record is always there, and has jobs while it still waits for its machine.
        let has_machine = !self.drone.is_slot || node.power == Power::On;
        let drone = &self.drone;
        let is_seen = drone.seen_as_node || has_machine || drone.launch_group.is_none();
        let works = has_machine && (is_open(node) || node.busy);
        let joined = drone.joined.or(works.then_some(now));
        let idle_since = drone.idle_since.or(Some(now)).filter(|_| !node.busy && joined.is_some());
        if (is_seen, joined, idle_since) != (drone.seen_as_node, drone.joined, drone.idle_since) {
            let drone = self.edit();
            (drone.seen_as_node, drone.joined, drone.idle_since) = (is_seen, joined, idle_since);
        }
    }

    /// Gives a drone that was adopted without a machine type the one that its node's size matches.
    /// If none matches, the drone keeps the node's size.
    fn take_size(&mut self, node: &Node, policy: &Policy) {
        let total = |usage: Option<Usage>| usage.map_or(0, |usage| usage.total);
        let (cores, memory, gpus) = (total(node.cores), total(node.memory_mib), total(node.gpus));
        let alike = policy.machine_types_at(self.site).filter(|&it| {
            let hardware = &policy[it].hardware;
            (hardware.cores.into(), hardware.gpus.into()) == (cores, gpus)
        });
        match alike.min_by_key(|&it| policy[it].hardware.memory.mib().abs_diff(memory)) {
            Some(machine_type) => {
                self.machine_type = Some(machine_type);
                self.edit().set_machine_type(&policy[machine_type]);
            }
            None if cores > 0 => {
                let hardware = Arc::make_mut(&mut self.edit().hardware);
                hardware.cores = cores.try_into().unwrap_or(u32::MAX);
                hardware.gpus = gpus.try_into().unwrap_or(u32::MAX);
                hardware.memory = Memory::from_mib(memory);
            }
            None => {}
        }
    }
}

/// Finds the nodes of one snapshot by name.
///
/// Drones and nodes mostly come in the order of their names, so the node after the last one found
/// is tried first. That spares a large pool most look-ups in a table that no CPU cache holds.
struct NodeIndex<'a> {
    nodes: &'a [Node],
    next: usize,
    by_name: OnceCell<HashMap<&'a str, usize, RandomState>>,
}

impl<'a> NodeIndex<'a> {
    fn of(nodes: &'a [Node]) -> Self {
        Self { nodes, next: 0, by_name: OnceCell::new() }
    }

    fn position(&mut self, name: &str) -> Option<usize> {
        if self.nodes.get(self.next).is_none_or(|node| node.name != name) {
            let names = self.nodes.iter().map(|node| node.name.as_str());
            self.next = *self.by_name.get_or_init(|| names.zip(0..).collect()).get(name)?;
        }
        self.next += 1;
        Some(self.next - 1)
    }
}
