//! The keys under which state is stored. They do not depend on how any message is worded.

use std::fmt;

use dronekeeper_api::{Constraint, GenericNeed, JobOwner, JobShape, Name, Need, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Names a machine type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MachineTypeKey(Name);

impl MachineTypeKey {
    pub(super) fn new(site: &str, machine_type: &str) -> Self {
        Self(Name::from_iter([site, "/", machine_type]))
    }

    pub(crate) fn is_at(&self, site: &str) -> bool {
        self.0.split_once('/').is_some_and(|(own, _)| own == site)
    }
}

/// Names the breaker of one machine type in one place.
///
/// The text is stored. If it changed, an upgrade would forget which machine types are failing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BreakerKey(Name);

impl BreakerKey {
    pub(super) fn new(MachineTypeKey(key): MachineTypeKey, place: Option<&Name>) -> Self {
        Self(match place {
            Some(place) => format!("{key} in {place}").into(),
            None => key,
        })
    }
}

impl fmt::Display for BreakerKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Names the jobs that share a lesson: those of one owner that ask for exactly the same.
///
/// It is stored. If it changed, an upgrade would launch once more for every job that is backed off.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct JobKey(String);

impl JobKey {
    pub(crate) fn new(JobOwner { user, account, qos }: &JobOwner, shape: &ShapeKey) -> Self {
        let [account, qos] = [account, qos].map(|it| it.as_deref().unwrap_or_default());
        Self([&*shape.0, user, account, qos].join("/"))
    }
}

/// A digest of all that a job asks for.
pub(crate) struct ShapeKey(String);

impl ShapeKey {
    pub(crate) fn of(shape: &JobShape) -> Self {
        // Every field is named, so that a new one does not compile until it has been considered.
        let JobShape {
            tasks,
            per_task,
            per_node,
            min_nodes,
            // The estimate changes as drones come and go, and Slurm may show it as the maximum. So
            // the key says only whether the job may span nodes.
            estimated_nodes: _,
            max_nodes: _,
            doubt: _,
            max_tasks_per_node,
            cpus,
            gpus,
            generic,
            exclusive,
            exclusive_to_user,
            whole_memory,
            min_node_memory_mib,
            min_tmp_disk_mib,
            constraint,
            partitions,
            excluded,
            // It changes with the nodes, while the job stays the same.
            mismatched: _,
            match_digest,
            // Of these two, only the shorter decides where the job can start.
            time_limit: _,
            min_time: _,
            licences,
            components,
        } = shape;
        let amounts = |need: &Need| [need.cores, need.memory_mib, need.gpus];
        let generic_amounts = |it: &GenericNeed| {
            json!([it.resource.name, it.resource.kind, it.per_node, it.per_task, it.per_job])
        };
        let fields = json!([
            [tasks, min_nodes, shape.is_single_node(), max_tasks_per_node],
            [amounts(per_task), amounts(per_node)],
            [gpus.kind, gpus.per_job, gpus.cores_each, gpus.memory_mib_each],
            [cpus.unit as u8, cpus.memory_mib_each, cpus.most_on_node],
            [cpus.min_sockets, cpus.min_cores_per_socket, cpus.threads_per_core],
            [cpus.tasks_per_core, cpus.tasks_per_socket, cpus.fills_cores, cpus.min_free],
            generic.iter().map(generic_amounts).collect::<Value>(),
            [exclusive, exclusive_to_user, whole_memory, min_node_memory_mib, min_tmp_disk_mib],
            [
                tree_of(constraint),
                partitions,
                excluded,
                shape.shortest_limit().map(|it| it.as_secs())
            ],
            licences,
            components.iter().map(|it| Self::of(it).0).collect::<Value>(),
        ]);
        Self(format!("{:016x}", digest(&fields.to_string()) ^ match_digest))
    }
}

fn tree_of(constraint: &Constraint) -> Value {
    let trees = |parts: &[Constraint]| parts.iter().map(tree_of).collect::<Value>();
    match constraint {
        Constraint::None => Value::Null,
        Constraint::Feature(name) => json!(name),
        Constraint::All(parts) => json!({"all": trees(parts)}),
        Constraint::Any(parts) => json!({"any": trees(parts)}),
        Constraint::Same(parts) => json!({"same": trees(parts)}),
        Constraint::Count(condition, nodes) => json!([tree_of(condition), nodes]),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dronekeeper_api::Gpus;

    use super::*;

    #[test]
    fn stored_keys_keep_their_text() {
        assert_eq!(BreakerKey::new(MachineTypeKey::new("aws", "large"), None).0, "aws/large");
        assert_eq!(
            BreakerKey::new(MachineTypeKey::new("aws", "large"), Some(&"spot".into())).0,
            "aws/large in spot"
        );

        let shape = JobShape {
            min_nodes: 2,
            exclusive: true,
            gpus: Gpus { kind: Some("a100".into()), per_job: 2, ..Gpus::default() },
            constraint: Constraint::Feature("fast".into()),
            time_limit: Some(Duration::from_mins(90)),
            partitions: ["main".into(), "long".into()].into(),
            ..JobShape::of_tasks(1, Need::new(4, 8192, 0))
        };
        assert_eq!(ShapeKey::of(&shape).0, "efb357a3aba3a773");
    }

    #[test]
    fn a_job_keeps_its_key_as_slurms_estimate_of_its_nodes_changes() {
        let key = |max_nodes| {
            ShapeKey::of(&JobShape {
                max_nodes,
                estimated_nodes: max_nodes,
                ..JobShape::of_tasks(16, Need::new(1, 0, 0))
            })
            .0
        };
        assert_eq!(key(4), key(5));
    }

    #[test]
    fn jobs_that_are_described_alike_but_differ_have_different_keys() {
        let cores = |cores| Need { cores, ..Need::default() };
        let spread = JobShape::of_tasks(4, cores(1));
        let others = [
            JobShape::of_tasks(1, cores(4)),
            JobShape { max_nodes: 1, ..spread.clone() },
            JobShape { max_tasks_per_node: 2, ..spread.clone() },
            JobShape { excluded: ["n1".into()].into(), ..spread.clone() },
        ];
        for other in others {
            assert_eq!(other.to_string(), spread.to_string());
            assert_ne!(ShapeKey::of(&other).0, ShapeKey::of(&spread).0, "{other:?}");
        }
    }
}
