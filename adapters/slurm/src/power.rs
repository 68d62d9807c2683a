//! Changes to the nodes that Slurm's power saving wakes and suspends.

use std::time::{Duration, Instant};

use dronekeeper_api::{Declared, Name, NodeSpec, Outcome, ReadError, Removal, is_plain_name};

use crate::casualties;
use crate::changes::set_state;
use crate::client::Client;
use crate::edit::{LIST_LENGTH, NO_SUCH_TRANSITION, Trouble, list, met, scontrol};
use crate::records::records;
use crate::settings::Settings;

/// Naming instances one by one must not hold up drains for longer.
const NAMING_TIME: Duration = Duration::from_secs(5);

pub(crate) async fn bench(
    client: &Client,
    nodes: &[Removal],
    reason: &str,
) -> Result<Outcome, ReadError> {
    let names = |keep: &dyn Fn(&Removal) -> bool| -> Vec<Name> {
        nodes.iter().filter(|node| keep(node)).map(|node| node.name.clone()).collect()
    };
    // A machine could have registered since the planner's read. A drain cannot harm its jobs,
    // and does requeue those that only wait for the node.
    let mut trouble = Trouble::default();
    trouble.note_all(set_state(client, &names(&|_| true), "DRAIN", Some(reason)).await);
    if trouble.outcome() != Outcome::Done(()) {
        return Ok(trouble.outcome());
    }
    let records = records(client).await?;
    let mut empty = names(&|node| {
        node.requeue || records.get(&node.name).is_none_or(|record| !record.runs_jobs)
    });
    trouble.note_all(set_state(client, &empty, "DOWN", Some(reason)).await);
    empty.retain(|name| records.get(name).is_some_and(|record| !record.is_asleep));
    trouble.note_all(set_state(client, &empty, "POWER_DOWN", None).await);
    trouble.note(casualties::requeue(client, nodes).await?);
    Ok(trouble.outcome())
}

pub(crate) async fn restore(client: &Client, nodes: &[Name]) -> Vec<Outcome> {
    // Slurm objects to a node that is in service already, and goes on to the others.
    let excuse =
        |outcome| if met(&outcome, NO_SUCH_TRANSITION) { Outcome::Done(()) } else { outcome };
    set_state(client, nodes, "RESUME", None).await.into_iter().map(excuse).collect()
}

/// Tells Slurm which instance each node has, for `scontrol show node` and the accounting. The
/// manager does not depend on it, so a failure is only logged.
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
            true => scontrol(client, "update", keys.collect()).await.problem(),
            false => Some("this release takes one at a time, which is too slow".to_owned()),
        };
        if let Some(problem) = problem {
            return tracing::warn!("Slurm was not told all instances' ids and types: {problem}");
        }
    }
}
