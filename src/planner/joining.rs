//! Machines whose nodes join open, and not drained.
//!
//! Such a node takes any job until the manager has seen it and reserved its end. Nothing can be
//! reserved earlier, as the script chooses the node's name. So the one protection is not to let
//! such a machine start while a job waits that could outlast it.

use std::collections::BTreeSet;

use dronekeeper_api::{Blocked, Drainer, JobGroup, Name, Node, NodeStatus, Room};

use super::headroom::Limit;
use super::tracked::Tracked;
use super::{Demand, Drone, MachineType, Planner, Policy};

/// A waiting job that could outlast the machines of one type.
pub(super) struct Endangered {
    job: Name,
    /// Otherwise only those of its drones join open that were not told to join drained, as they
    /// were launched by an earlier release, or while jobs counted as restartable.
    all_join_open: bool,
}

impl Planner {
    /// Whether a new node of this type must take no job until its end is reserved. A startd turns
    /// jobs away by itself, and under power saving a limit stands on the slot.
    pub(super) fn must_join_drained(&self, kind: &MachineType) -> bool {
        self.policy.longest_job(kind).is_some()
            && !self.snapshot.keeps_no_records
            && !matches!(self.policy.demand, Demand::PowerSave)
    }

    /// Takes in what [`Tracked::joining`] has found in one read.
    pub(super) fn note_joinings(&mut self, mut joinings: Vec<(usize, bool)>) {
        // If a type's nodes differ, an open one has the last word.
        joinings.sort_unstable();
        for (kind, is_open) in joinings {
            let (name, claim) =
                (self.policy.full_name(kind), self.policy.machine_types[kind].joins_drained);
            match is_open {
                true => self.memory.joined_open.insert(name, claim),
                false => self.memory.joined_open.remove(&name),
            };
        }
    }

    /// A type may have gone or lost its walltime, or its `joins_drained` have been set since.
    pub(super) fn forget_outdated_joinings(&mut self) {
        let policy = &self.policy;
        self.memory.joined_open.retain(|name, claim| {
            policy.machine_types.iter().enumerate().any(|(index, kind)| {
                policy.full_name(index) == *name
                    && policy.longest_job(kind).is_some()
                    && kind.joins_drained == *claim
            })
        });
    }

    /// An operator's word that the scripts have been mended, at one site or at all.
    pub(super) fn trust_joinings(&mut self, site: Option<&Name>) {
        let prefix = site.map(|site| format!("{site}/")).unwrap_or_default();
        self.memory.joined_open.retain(|name, _| !name.starts_with(&prefix));
        self.find_endangered_jobs();
    }

    pub(super) fn find_endangered_jobs(&mut self) {
        let (policy, snapshot) = (&self.policy, &self.snapshot);
        let is_exposed = policy.machine_types.iter().any(|kind| self.must_join_drained(kind));
        if !is_exposed {
            return;
        }
        let with_older_drones = self
            .tracked()
            .filter(|it| !it.drone.was_told_to_join_drained() && it.is_waiting_to_start());
        let with_older_drones: BTreeSet<usize> =
            with_older_drones.filter_map(|it| it.machine_type).collect();
        let endangered = |kind: usize| {
            let all_join_open = !policy.machine_types[kind].joins_drained
                || self.memory.joined_open.contains_key(&policy.full_name(kind));
            let jobs =
                (all_join_open || with_older_drones.contains(&kind)).then_some(&snapshot.jobs)?;
            let mut of_type = self.tracked().filter(|it| it.machine_type == Some(kind));
            let example = of_type.find_map(|it| it.node(snapshot));
            let job = first_to_outlast(policy, kind, example, jobs)?.clone();
            Some((kind, Endangered { job, all_join_open }))
        };
        let found: Vec<_> = (0..policy.machine_types.len()).filter_map(endangered).collect();
        // A partial read can show that such a job waits, but not that none does.
        if snapshot.partial.is_none() {
            self.endangered.clear();
        }
        self.endangered.extend(found);
    }

    /// Whether its machine must not start now.
    pub(super) fn would_endanger_a_job(&self, tracked: &Tracked) -> bool {
        let endangered = tracked.machine_type.and_then(|kind| self.endangered.get(&kind));
        endangered.is_some_and(|it| it.all_join_open || !tracked.drone.was_told_to_join_drained())
    }

    /// Why no machine of this type may start now, if that is so.
    pub(super) fn joining_limit(&self, kind: usize) -> Option<Limit> {
        let job = self.endangered.get(&kind).filter(|it| it.all_join_open)?.job.clone();
        Some(Limit::JoinsOpen { kind: self.policy.full_name(kind).into(), job })
    }

    /// What an operator should know, by machine type.
    pub(super) fn joining_troubles(&self) -> impl Iterator<Item = (String, String)> {
        (0..self.policy.machine_types.len()).filter_map(|kind| {
            let name = self.policy.full_name(kind);
            let what = match self.joining_limit(kind) {
                Some(limit) => limit.to_string(),
                None if self.memory.joined_open.contains_key(&name) => {
                    format!("a node of {name} was open to any job before its end was reserved")
                }
                None => return None,
            };
            let cure = "let its script add State=DRAIN or $DRONE_SLURMD_CONF to slurmd's --conf";
            let then = match self.policy.machine_types[kind].joins_drained {
                true => "run `dronekeeper unpause`",
                false => "set joins_drained (JoinsDrained in TARDIS's file) to true",
            };
            Some((name, format!("{what}; {cure}, and then {then}")))
        })
    }
}

/// The first waiting job that a machine of this type might start, and not see to its end.
///
/// slurm.conf and the script decide a node's partitions and features, whatever the type says. So only
/// an `example` of its nodes can rule a job out by those.
fn first_to_outlast<'a>(
    policy: &Policy,
    kind: usize,
    example: Option<&Node>,
    jobs: &'a [JobGroup],
) -> Option<&'a Name> {
    let kind = &policy.machine_types[kind];
    let (longest, room) = (policy.longest_job(kind)?, Room::empty(&kind.hardware));
    let could_outlast = |JobGroup { shape, blocked, .. }: &&JobGroup| {
        // What else stops a job can pass by itself while the machine boots.
        !matches!(blocked, Some(Blocked::Held | Blocked::Reservation | Blocked::NamedNodes))
            && shape.time_limit.is_none_or(|limit| limit > longest)
            && shape.can_use(&room)
            && example
                .is_none_or(|it| shape.admits(&it.features, &it.partitions, it.gpu_type.as_ref()))
    };
    jobs.iter().find(could_outlast).map(|group| &group.first_id)
}

impl Drone {
    fn was_told_to_join_drained(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.joins_drained)
    }
}

impl Tracked {
    /// If this is the first sight of a node that was told to join drained: its machine type, and
    /// whether it has joined open instead.
    pub(super) fn joining(&self, node: &Node) -> Option<(usize, bool)> {
        let is_newcomer = !self.drone.seen_as_node && self.drone.was_told_to_join_drained();
        let is_open = node.status == NodeStatus::Available;
        let kind = self.machine_type.filter(|_| is_newcomer)?;
        // A drain with a reason is Slurm's or an administrator's, and says nothing of the script.
        let is_drained = node.drainer == Some(Drainer::Us) && node.reason.is_none();
        (is_open || is_drained).then_some((kind, is_open))
    }
}
