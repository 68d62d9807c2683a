//! Guards against machines with a walltime whose nodes join open, and not drained.
//!
//! Such a node takes any job until the manager has seen it and reserved its end. Nothing can be
//! reserved earlier, as the script chooses the node's name. So the one protection is not to let
//! such a machine start while a job waits that could outlast it.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{JobGroup, Name, Node, Room, Snapshot};

use super::Limit;
use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::model::{MachineType, MachineTypeId, MachineTypeKey, Policy};

pub(crate) struct OpenJoins {
    /// The machine types whose last node should have joined drained and did not.
    /// Each has what its `joins_drained` was at the time.
    joined_open: BTreeMap<MachineTypeKey, bool>,
    endangered: BTreeMap<MachineTypeId, Endangered>,
}

/// A waiting job that could outlast the machines of one type.
struct Endangered {
    job: Name,
    /// If not, only those drones of the type join open that were not told to join drained. They
    /// were launched by an earlier release, or while jobs counted as restartable.
    all_join_open: bool,
}

impl OpenJoins {
    /// Forgets a machine type that has gone, has no end to reserve any more, or whose `joins_drained` the
    /// operator has changed since, which is their word that the script has changed too.
    pub(super) fn recover(
        mut joined_open: BTreeMap<MachineTypeKey, bool>,
        policy: &Policy,
    ) -> Self {
        joined_open.retain(|key, joins_drained| {
            policy.machine_types.iter_enumerated().any(|(id, machine_type)| {
                policy.key_of(id) == *key
                    && (policy.longest_job(machine_type).is_some()
                        || policy.budget.per_month.is_some())
                    && machine_type.joins_drained == *joins_drained
            })
        });
        Self { joined_open, endangered: BTreeMap::new() }
    }

    pub(super) fn saved(&self) -> BTreeMap<MachineTypeKey, bool> {
        self.joined_open.clone()
    }

    pub(super) fn note_first_sight(&mut self, id: MachineTypeId, is_open: bool, policy: &Policy) {
        match is_open {
            true => self.joined_open.insert(policy.key_of(id), policy[id].joins_drained),
            false => self.joined_open.remove(&policy.key_of(id)),
        };
    }

    /// An operator says that the scripts have been mended, at one site or at all.
    pub(super) fn trust_scripts(&mut self, site: Option<&Name>) {
        self.joined_open.retain(|key, _| site.is_some_and(|site| !key.is_at(site)));
    }

    pub(super) fn find_endangered_jobs(
        &mut self,
        snapshot: &Snapshot,
        fleet: &Fleet,
        policy: &Policy,
    ) {
        if !policy.machine_types.iter().any(|it| policy.must_join_drained(it, snapshot)) {
            return;
        }
        let untold = fleet.entries().filter(|entry| {
            !entry.drone().was_told_to_join_drained() && entry.is_waiting_to_start()
        });
        let with_untold_drones: BTreeSet<_> = untold.filter_map(FleetEntry::machine_type).collect();
        let endangered = |id: MachineTypeId| {
            let all_join_open = self.may_join_open(id, policy);
            if !all_join_open && !with_untold_drones.contains(&id) {
                return None;
            }
            let mut of_type = fleet.entries().filter(|entry| entry.machine_type() == Some(id));
            let example = of_type.find_map(|entry| entry.node_in(snapshot));
            let job = first_to_outlast(&policy[id], example, &snapshot.jobs, policy)?.into();
            Some((id, Endangered { job, all_join_open }))
        };
        let found: Vec<_> = policy.machine_types.keys().filter_map(endangered).collect();
        // A partial read can show that such a job waits, but not that none does.
        if snapshot.partial.is_none() {
            self.endangered.clear();
        }
        self.endangered.extend(found);
    }

    /// Whether this drone's machine must not start now.
    pub(crate) fn would_endanger_a_job(&self, entry: &FleetEntry) -> bool {
        let endangered = entry.machine_type().and_then(|id| self.endangered.get(&id));
        endangered.is_some_and(|it| it.all_join_open || !entry.drone().was_told_to_join_drained())
    }

    /// Why no machine of this type may start now, if that is so.
    pub(crate) fn limit(&self, id: MachineTypeId, policy: &Policy) -> Option<Limit> {
        let job = self.endangered.get(&id).filter(|it| it.all_join_open)?.job.clone();
        Some(Limit::JoinsOpen { machine_type: policy.full_name(id).into(), job })
    }

    pub(super) fn may_join_open(&self, id: MachineTypeId, policy: &Policy) -> bool {
        !policy[id].joins_drained || self.has_joined_open(id, policy)
    }

    pub(crate) fn has_joined_open(&self, id: MachineTypeId, policy: &Policy) -> bool {
        self.joined_open.contains_key(&policy.key_of(id))
    }
}

/// The first waiting job that a machine of this type might start, and not see to its end.
///
/// slurm.conf and the script decide a node's partitions and features, whatever the machine type
/// says. So only an `example` of the type's nodes can rule a job out by those.
fn first_to_outlast<'a>(
    machine_type: &MachineType,
    example: Option<&Node>,
    jobs: &'a [JobGroup],
    policy: &Policy,
) -> Option<&'a str> {
    let (longest, room) = (policy.longest_job(machine_type)?, Room::empty(&machine_type.hardware));
    let could_outlast = |group @ JobGroup { shape, .. }: &&JobGroup| {
        !group.is_held_or_tied()
            && shape.outlasts(longest)
            && shape.can_use(&room)
            && example.is_none_or(|it| shape.admits(&it.features, &it.partitions))
    };
    jobs.iter().find(could_outlast).map(JobGroup::first_id)
}
