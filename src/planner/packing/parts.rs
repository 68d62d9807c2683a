//! Takes apart the rare job whose nodes must differ, or must agree on a choice of features.

use dronekeeper_api::{Constraint, JobShape};

/// The ways to run the job, each a list of plain jobs that must all be placed, on different hosts.
/// `None` if the job is plain itself.
pub(super) fn alternatives(shape: &JobShape) -> Option<Vec<Vec<JobShape>>> {
    let choices = shape.constraint.choices();
    if shape.components.is_empty()
        && shape.constraint.counts().is_empty()
        && (choices.len() == 1 || shape.is_single_node())
    {
        return None;
    }
    // Only the first component's choices are tried one by one, as their product could be huge.
    let components = shape.components.iter().cloned().flat_map(split_by_counts);
    let with = |constraint| {
        let first = JobShape { constraint, components: Vec::new(), ..shape.clone() };
        split_by_counts(first).into_iter().chain(components.clone()).collect()
    };
    Some(choices.into_iter().map(with).collect())
}

fn split_by_counts(shape: JobShape) -> Vec<JobShape> {
    let mut counts = shape.constraint.counts();
    if counts.is_empty() {
        return vec![shape];
    }
    let counted = counts.iter().fold(0_u32, |sum, (_, nodes)| sum.saturating_add(*nodes));
    let all_nodes = counted.max(shape.min_nodes).max(1);
    counts.push((&Constraint::None, all_nodes - counted));
    // Where further nodes can take the tasks that are left over, these need not make room for them.
    let on_each = match shape.max_nodes > all_nodes {
        true => (shape.tasks / all_nodes).max(1),
        false => shape.tasks.div_ceil(all_nodes),
    };
    let part = |(condition, nodes): (&Constraint, u32)| {
        let mut part = shape.clone();
        part.constraint = Constraint::All(vec![shape.constraint.clone(), condition.clone()]);
        part.tasks = on_each.min(shape.max_tasks_per_node).saturating_mul(nodes);
        part.gpus.per_job =
            shape.gpus.per_job.div_ceil(all_nodes.into()).saturating_mul(nodes.into());
        (part.min_nodes, part.max_nodes) = (nodes, nodes);
        part
    };
    let mut parts: Vec<JobShape> =
        counts.into_iter().filter(|(_, nodes)| *nodes > 0).map(part).collect();
    // If the job may have more nodes than it counts, its last part takes all further tasks, GPUs and nodes.
    if let Some((last, others)) = parts.split_last_mut() {
        let placed = others.iter().fold(0_u32, |sum, part| sum.saturating_add(part.tasks));
        let gpus = others.iter().fold(0_u64, |sum, part| sum.saturating_add(part.gpus.per_job));
        last.gpus.per_job = shape.gpus.per_job.saturating_sub(gpus);
        last.tasks = shape.tasks.saturating_sub(placed).max(last.min_nodes);
        last.max_nodes = last.max_nodes.saturating_add(shape.max_nodes.saturating_sub(all_nodes));
    }
    parts
}
