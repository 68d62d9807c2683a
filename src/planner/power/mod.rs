//! Slurm's own power saving: it declares the nodes and says when each needs a machine.
//!
//! Such a node is a *slot*. It has one drone at a time, and a new one for each wake. The nodes'
//! states are the truth; hooks only bring news early, and say which nodes a job needs together.

mod bench;
mod wake;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use dronekeeper_api::{Drainer, Name, Node, Power, Snapshot, Time, claims};
use serde::{Deserialize, Serialize};

use self::bench::Bench;
use self::wake::Wake;
use super::facts::is_alive;
use super::tracked::{Sighting, Tracked};
use super::{Demand, Planner, Policy, Reason, State};

/// One call of Slurm's power-save programs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hook {
    pub(crate) call: HookCall,
    pub(crate) given: Time,
    pub(crate) nodes: Vec<Name>,
    /// By job: those of the nodes that it waits for.
    pub(crate) jobs: BTreeMap<Name, Vec<Name>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookCall {
    Resume,
    Suspend,
    ResumeFail,
}

/// What is remembered of slots, by node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Slots {
    wakes: BTreeMap<Name, Wake>,
    benches: BTreeMap<Name, Bench>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum ClaimError {
    #[error("claimed by no machine type; name it in one's `nodes` or `partitions`")]
    Unclaimed,
    #[error("claimed by both {0} and {1}; only one machine type may")]
    Contested(String, String),
}

impl Policy {
    /// The one machine type that claims the node called `name`, which a read may have shown.
    pub(crate) fn claimant(&self, name: &Name, node: Option<&Node>) -> Result<usize, ClaimError> {
        let kinds = self.machine_types.iter().enumerate();
        let mut claimants = kinds
            .filter(|(_, kind)| claims(&kind.nodes, &kind.partitions, name, node))
            .map(|(index, _)| index);
        match (claimants.next(), claimants.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => {
                Err(ClaimError::Contested(self.full_name(one), self.full_name(other)))
            }
            (None, _) => Err(ClaimError::Unclaimed),
        }
    }
}

impl Slots {
    /// The clock may have been set back since this was stored, and no wait may grow by that.
    pub(super) fn bring_back_to(&mut self, now: Time, policy: &Policy) {
        self.wakes.values_mut().for_each(|wake| wake.since = wake.since.min(now));
        self.benches.values_mut().for_each(|bench| bench.bring_back_to(now, policy));
    }
}

impl Planner {
    pub(super) fn take_hook(&mut self, hook: Hook, now: Time) {
        let reason = match hook.call {
            HookCall::Resume => return self.take_resume(hook),
            HookCall::Suspend => Reason::Suspended,
            HookCall::ResumeFail => Reason::ResumeTimedOut,
        };
        // An order that was kept for long says nothing of what came after it.
        let nodes: BTreeSet<Name> = hook.nodes.into_iter().collect();
        self.memory
            .slots
            .wakes
            .retain(|name, wake| wake.since > hook.given || !nodes.contains(name));
        if hook.call == HookCall::ResumeFail {
            self.bench_timed_out(&nodes, now);
        }
        for tracked in self.drones.values_mut() {
            let drone = &tracked.drone;
            if drone.is_slot && drone.created <= hook.given && nodes.contains(drone.node_name()) {
                tracked.dismiss(reason.clone());
                // Only a read that began after the order may show the node empty.
                tracked.node_changed = tracked.node_changed.max(now);
            }
        }
    }

    /// The slots that have a drone.
    fn held_slots(&self) -> BTreeSet<Name> {
        self.drones().filter_map(|drone| drone.node.clone()).collect()
    }

    /// The sites that serve a slot which is up, although no drone is known to fill it. A machine
    /// that was adopted there without its slot's name could be the one that does.
    pub(super) fn sites_with_unknown_slots(&self) -> BTreeSet<usize> {
        if !matches!(self.policy.demand, Demand::PowerSave) {
            return BTreeSet::new();
        }
        let held = self.held_slots();
        let is_unknown = |node: &&Node| is_alive(node) && !held.contains(&node.name);
        let unknown = self.snapshot.nodes.iter().filter(is_unknown);
        let kinds = unknown.filter_map(|node| self.policy.claimant(&node.name, Some(node)).ok());
        kinds.map(|kind| self.policy.machine_types[kind].site).collect()
    }

    /// What an operator should know of slots: the kind of alarm, its words, and the nodes.
    pub(super) fn slot_troubles(&self) -> BTreeMap<(&'static str, String), Vec<Name>> {
        let mut troubles: BTreeMap<_, Vec<Name>> = BTreeMap::new();
        let unserved =
            self.outlook.unserved.iter().map(|(name, why)| (name, "unserved", why.clone()));
        let benched = (self.memory.slots.benches.iter())
            .filter(|(_, bench)| bench.is_trouble())
            .map(|(name, bench)| (name, "benched", bench.to_string()));
        for (name, kind, words) in unserved.chain(benched) {
            troubles.entry((kind, words)).or_default().push(name.clone());
        }
        troubles
    }
}

impl Tracked {
    /// Reads from its slot's state what a lost hook would have said.
    pub(super) fn note_dismissal(&mut self, snapshot: &Snapshot, slots: &Slots) {
        // A node that has a job is not hidden for being asleep.
        if self.sighting == Sighting::Working {
            self.reprieve(snapshot.began);
        }
        let Some(node) = self.node(snapshot) else { return };
        match node.power {
            Power::On => self.reprieve(snapshot.began),
            // It has slept since its machine joined, and now wants another.
            _ if self.drone.joined.is_some() => self.dismiss(Reason::Suspended),
            Power::Waking => {}
            _ if slots.wakes.get(&node.name).is_some_and(Wake::is_ahead_of_slurm) => {}
            _ if node.downer == Some(Drainer::Us) => self.dismiss(Reason::ResumeTimedOut),
            _ => self.dismiss(Reason::Suspended),
        }
    }

    fn dismiss(&mut self, reason: Reason) {
        if !self.drone.is_dismissed_by_slurm() {
            self.set(|drone| &mut drone.dismissed, Some(reason));
        }
    }

    /// A node that is up may get jobs, whatever was said of it. Its drone now leaves by a drain.
    fn reprieve(&mut self, read: Time) {
        let is_settled = self.drone.state >= State::Draining || !self.drone.is_dismissed_by_slurm();
        if is_settled && read > self.node_changed {
            self.set(|drone| &mut drone.dismissed, None);
        }
    }
}

fn nodes_by_name(snapshot: &Snapshot) -> HashMap<&Name, &Node> {
    snapshot.nodes.iter().map(|node| (&node.name, node)).collect()
}

/// Who has taken the node out of service. If several have, it is not ours to put back.
fn taken_out_by(node: &Node) -> Option<Drainer> {
    let mut culprits = [node.drainer, node.downer].into_iter().flatten();
    culprits.clone().find(|who| *who == Drainer::Other).or(culprits.next())
}
