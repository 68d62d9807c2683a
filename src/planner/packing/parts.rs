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
    let part = |(condition, nodes): (&Constraint, u32)| {
        let mut part = shape.clone();
        part.constraint = Constraint::All(vec![shape.constraint.clone(), condition.clone()]);
        part.tasks = shape.tasks.div_ceil(all_nodes).saturating_mul(nodes);
        part.gpus.per_job =
            shape.gpus.per_job.div_ceil(all_nodes.into()).saturating_mul(nodes.into());
        (part.min_nodes, part.max_nodes) = (nodes, nodes);
        part
    };
    counts.into_iter().filter(|(_, nodes)| *nodes > 0).map(part).collect()
}
