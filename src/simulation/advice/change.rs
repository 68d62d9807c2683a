//! A change to the configuration: what it does to a policy, and the YAML that makes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{Name, duration};
use dronekeeper_simulated::Job;
use dronekeeper_slurm::setup::free_name;
use serde_json::{Value, json};

use crate::planner::{DemandPolicy, GatePolicy, MachineTypeId, MayBurst, Policy, WaitingPolicy};
use crate::simulation::Setup;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Change {
    pub(super) waiting: Option<WaitingPolicy>,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) unused_types: Vec<MachineTypeId>,
}

impl Change {
    /// `gate` is the one behind which jobs would wait.
    pub(super) fn apply(&self, present: &Policy, gate: &GatePolicy) -> Policy {
        let mut policy = present.clone();
        if let DemandPolicy::Queue(queue) = &mut policy.demand {
            queue.idle_timeout = self.idle_timeout.unwrap_or(queue.idle_timeout);
            self.waiting.iter().for_each(|_| queue.min_pending_age = Duration::ZERO);
        }
        self.unused_types.iter().for_each(|&id| policy.machine_types[id].quota.drones = Some(0));
        if self.waiting.is_some() {
            let gate = GatePolicy { waiting: self.waiting, ..gate.clone() };
            for machine_type in &mut policy.machine_types {
                machine_type.partitions = [gate.partition.clone()].into();
            }
            policy.gate = Some(gate);
        }
        policy
    }

    /// A few words, for a column's title.
    pub(super) fn name(&self, present: &Policy) -> String {
        let used = present.machine_types.keys().filter(|id| !self.unused_types.contains(id));
        let (words, types): (_, Vec<_>) =
            match self.unused_types.len() * 2 > present.machine_types.len() {
                true => ("only", used.collect()),
                false => ("no", self.unused_types.clone()),
            };
        let types: Vec<&str> = types.into_iter().map(|id| present[id].name.as_str()).collect();
        let parts = [
            self.waiting.map(|waiting| format!("waiting {}", waiting.cost_per_hour)),
            self.idle_timeout.map(|timeout| format!("idle {}", duration::display(timeout))),
            (!types.is_empty()).then(|| format!("{words} {}", types.join("+"))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// The keys to set. `names_partitions` says whether the file gives any machine type `partitions`.
    pub(super) fn keys(
        &self,
        present: &Policy,
        gate: &GatePolicy,
        names_partitions: bool,
    ) -> Value {
        let mut keys = json!({});
        if let Some(timeout) = self.idle_timeout {
            keys["demand"]["idle_timeout"] = json!(duration::display(timeout));
        }
        let mut set_of_type = |id: MachineTypeId, key: &str, value: Value| {
            let site = &mut keys["sites"][present.site_of(id).name.as_str()];
            site["machine_types"][present[id].name.as_str()][key] = value;
        };
        self.unused_types.iter().for_each(|&id| set_of_type(id, "quota", json!({"drones": 0})));
        let Some(waiting) = self.waiting else { return keys };
        if present.gate.is_none() {
            let all = present.machine_types.keys().filter(|_| names_partitions);
            all.for_each(|id| set_of_type(id, "partitions", json!([gate.partition])));
            keys["demand"]["burst_partition"] = json!(gate.partition);
            if let Some(partitions) = &gate.may_burst.allow.partitions {
                keys["demand"]["may_burst"] = json!({"allow": {"partitions": partitions}});
            }
        }
        keys["demand"]["waiting"] = json!(waiting);
        if matches!(present.demand, DemandPolicy::Queue(it) if !it.min_pending_age.is_zero()) {
            keys["demand"]["min_pending_age"] = json!("0s");
        }
        keys
    }
}

/// The gate behind which jobs would wait, if there is none yet.
///
/// Where the drones have a partition of their own, that becomes the gate's, and all jobs may burst. Where
/// they join partitions of own nodes, the gate gets a new one, and admits only the jobs of those.
pub(super) fn new_gate(Setup { policy, own_nodes, jobs, .. }: Setup<'_>) -> GatePolicy {
    let of_types = || policy.machine_types.iter().map(|it| &it.partitions);
    let joined: Option<BTreeSet<Name>> = (of_types().all(|names| !names.is_empty()))
        .then(|| of_types().flat_map(|names| names.iter().cloned()).collect());
    let of_own_nodes = || own_nodes.iter().map(|(.., partitions)| partitions);
    let is_for_drones =
        |name: &&Name| of_own_nodes().all(|it| !it.is_empty() && !it.contains(name));
    let only = joined.as_ref().filter(|names| names.len() == 1).and_then(BTreeSet::first);
    let mut may_burst = MayBurst::default();
    let partition = only.filter(is_for_drones).cloned().unwrap_or_else(|| {
        may_burst.allow.partitions.clone_from(&joined);
        let in_use =
            || of_types().chain(of_own_nodes()).chain(jobs.iter().map(|it| &it.shape.partitions));
        free_name("burst", |name| in_use().any(|names| names.iter().any(|it| it == name)))
    });
    GatePolicy { partition, may_burst, waiting: None }
}

/// The sets of machine types to do without: the largest, the smallest, and all but one size. No
/// set takes from any of the `jobs` the last type that could run it.
pub(super) fn types_to_leave_out(policy: &Policy, jobs: &[Job]) -> Vec<Vec<MachineTypeId>> {
    let shapes: BTreeSet<_> = jobs.iter().map(|job| &job.shape).collect();
    let is_offered = |id: &MachineTypeId| policy[*id].quota.drones != Some(0);
    let choices = shapes.into_iter().map(|it| policy.types_for(it).filter(is_offered).collect());
    let choices: BTreeSet<Vec<_>> = choices.filter(|types: &Vec<_>| !types.is_empty()).collect();
    // Types with GPUs serve other jobs, and free ones save nothing by going.
    let has_prices = policy.machine_types.iter().any(|it| it.is_paid());
    let mut by_size = BTreeMap::<u32, Vec<MachineTypeId>>::new();
    for (id, it) in policy.machine_types.iter_enumerated() {
        if it.hardware.gpus == 0 && it.is_paid() == has_prices && is_offered(&id) {
            by_size.entry(it.hardware.cores).or_default().push(id);
        }
    }
    let sizes: Vec<_> = by_size.into_values().collect();
    let (count, mut sets) = (sizes.len(), Vec::new());
    let singles = (0..count).map(|size| size..size + 1);
    for kept in [0..count.saturating_sub(1), 1..count].into_iter().chain(singles) {
        let left_out = sizes.iter().enumerate().filter(|(size, _)| !kept.contains(size));
        let set: Vec<_> = left_out.flat_map(|(_, types)| types.iter().copied()).collect();
        let serves_all = choices.iter().all(|types| types.iter().any(|id| !set.contains(id)));
        if serves_all && !set.is_empty() && !sets.contains(&set) {
            sets.push(set);
        }
    }
    sets
}
