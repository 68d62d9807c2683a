//! Changes to the nodes that Slurm's power saving wakes and suspends.

use std::time::{Duration, Instant};

use dronekeeper_api::{Declared, Name, NodeSpec, Outcome, ReadError, Removal, is_plain_name};

use super::nodes::set_state;
use super::requeue::requeue_killed_jobs;
use crate::client::Client;
use crate::edit::{FirstFailure, LIST_LENGTH, NO_SUCH_TRANSITION, done_despite, list};
use crate::parse::settings::Settings;

/// The most time that is spent on naming instances. Before 25.11.6 that takes a command for each
/// node, and drains wait meanwhile.
const NAMING_TIME: Duration = Duration::from_secs(5);

/// Sets declared nodes that have no machine down, and has them powered down.
///
/// A machine could have registered, and started a job, since the planner's read. Setting its node
/// down would kill that job. So the nodes are drained first, which harms no running job, keeps new
/// jobs off, and requeues those that only wait for the node. Then the records are read again, and a
/// node that runs jobs stays drained, unless the planner knows that those jobs have died.
pub(crate) async fn power_down(
    client: &Client,
    nodes: &[Removal],
    reason: &str,
) -> Result<Outcome, ReadError> {
    let names = |keep: &dyn Fn(&Removal) -> bool| -> Vec<Name> {
        nodes.iter().filter(|node| keep(node)).map(|node| node.name.clone()).collect()
    };
    let mut failure = FirstFailure::default();
    failure.note_all(set_state(client, &names(&|_| true), "DRAIN", Some(reason)).await);
    if failure.outcome() != Outcome::Done(()) {
        return Ok(failure.outcome());
    }
    let records = client.records().await?;
    let mut empty = names(&|node| {
        node.requeue || records.get(&node.name).is_none_or(|record| !record.runs_jobs)
    });
    failure.note_all(set_state(client, &empty, "DOWN", Some(reason)).await);
    empty.retain(|name| records.get(name).is_some_and(|record| !record.is_asleep));
    failure.note_all(set_state(client, &empty, "POWER_DOWN", None).await);
    failure.note(requeue_killed_jobs(client, nodes).await?);
    Ok(failure.outcome())
}

/// Returns nodes that are down to service, so that Slurm may wake them again.
pub(crate) async fn restore(client: &Client, nodes: &[Name]) -> Vec<Outcome> {
    // Slurm complains of a node that is in service already, but goes on to the others.
    let outcomes = set_state(client, nodes, "RESUME", None).await;
    outcomes.into_iter().map(|outcome| done_despite(NO_SUCH_TRANSITION, outcome)).collect()
}

/// Tells Slurm which instance each node has, for `scontrol show node` and the accounting. The
/// manager does not depend on this, so a failure is only logged.
pub(crate) async fn name_instances(client: &Client, settings: &Settings, nodes: &[NodeSpec]) {
    if settings.release < (23, 11) {
        return;
    }
    let described = nodes.iter().filter_map(|node| {
        let Declared { instance_id, instance_type } = node.declared.as_ref()?;
        let words = [&node.name, instance_id.as_ref()?, instance_type.as_ref()?];
        words.iter().all(|word| is_plain_name(word)).then_some(words)
    });
    let described: Vec<[&Name; 3]> = described.collect();
    let takes_lists = (settings.release, settings.patch) >= ((25, 11), 6);
    let began = Instant::now();
    for batch in described.chunks(if takes_lists { LIST_LENGTH } else { 1 }) {
        let keys = ["NodeName", "InstanceId", "InstanceType"].into_iter().enumerate();
        let keys = keys.map(|(column, key)| list(key, batch.iter().map(|words| words[column])));
        let problem = match began.elapsed() < NAMING_TIME {
            true => client.scontrol("update", keys.collect()).await.problem(),
            false => Some("this release takes one at a time, which is too slow".to_owned()),
        };
        if let Some(problem) = problem {
            return tracing::warn!("Slurm was not told all instances' ids and types: {problem}");
        }
    }
}
