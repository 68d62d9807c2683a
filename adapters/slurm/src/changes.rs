//! Integrates, drains and removes nodes, a host list at a time.

use std::collections::{BTreeMap, HashMap};

use dronekeeper_api::{
    Name, NodeSpec, Outcome, ReadError, RefusalKind, Removal, is_address, is_plain_name,
};

use crate::casualties;
use crate::client::Client;
use crate::scontrol::{
    LIST_LENGTH, NOT_CREATED, Record, Trouble, list, met_unknown_name, records, scontrol,
};

/// Slurm would read anything else as a list, a pattern or every node.
fn is_one_node(name: &str) -> bool {
    is_plain_name(name) && !name.eq_ignore_ascii_case("all")
}

fn not_a_node(name: &str) -> Outcome {
    Outcome::refused(RefusalKind::Invalid, &format!("`{name}` cannot be a node's name or address"))
}

/// The controller checks the user before the name, so a name that no node has tells them apart.
pub(crate) async fn check_rights(client: &Client) -> Result<(), ReadError> {
    let keys = ["NodeName=dronekeeper-no-such-node", "State=UNDRAIN"].map(String::from);
    let outcome = scontrol(client, "update", keys).await;
    match outcome.problem().filter(|_| !met_unknown_name(&outcome)) {
        None => Ok(()),
        Some(problem) => Err(ReadError::Unavailable(format!(
            "may not change nodes ({problem}); run as root, SlurmUser or a Slurm administrator"
        ))),
    }
}

pub(crate) async fn set_state(client: &Client, nodes: &[Name], keys: &[&str]) -> Vec<Outcome> {
    let update = async |names: &[&Name]| {
        if names.is_empty() {
            return Outcome::Done(());
        }
        let mut all_keys = vec![list("NodeName", names.iter().copied())];
        all_keys.extend(keys.iter().map(ToString::to_string));
        scontrol(client, "update", all_keys).await
    };
    let mut outcomes = Vec::with_capacity(nodes.len());
    for batch in nodes.chunks(LIST_LENGTH) {
        let mut names: Vec<&Name> = batch.iter().filter(|name| is_one_node(name)).collect();
        let mut outcome = update(&names).await;
        if met_unknown_name(&outcome)
            && let Ok(records) = records(client).await
        {
            names.retain(|name| records.contains_key(*name));
            outcome = update(&names).await;
        }
        let of = |name: &Name| if is_one_node(name) { outcome.clone() } else { not_a_node(name) };
        outcomes.extend(batch.iter().map(of));
    }
    outcomes
}

fn all_unknown(count: usize, error: &ReadError) -> Vec<Outcome> {
    vec![Outcome::Unknown(error.to_string()); count]
}

pub(crate) async fn integrate(client: &Client, nodes: &[NodeSpec]) -> Vec<Outcome> {
    try_integrate(client, nodes).await.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
}

async fn try_integrate(client: &Client, nodes: &[NodeSpec]) -> Result<Vec<Outcome>, ReadError> {
    let is_valid = |node: &NodeSpec| is_one_node(&node.name) && is_address(&node.address);
    let is_settled = |node: &NodeSpec, records: &HashMap<Name, Record>| {
        records.get(&node.name).is_some_and(|record| record.address == node.address)
    };

    let before = records(client).await?;
    // Nodes go together if one command suits them all: an update, or a creation of one size.
    let mut groups: BTreeMap<Option<Vec<String>>, Vec<&NodeSpec>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| is_valid(node) && !is_settled(node, &before)) {
        let size = (!before.contains_key(&node.name)).then(|| node.hardware.slurm_keys());
        groups.entry(size).or_default().push(node);
    }
    let mut trouble = Trouble::default();
    for (size, mut group) in groups {
        // Early 22.05 pairs names and addresses wrongly unless the names are sorted.
        group.sort_by_key(|node| &node.name);
        for batch in group.chunks(LIST_LENGTH) {
            let names = || batch.iter().map(|node| &node.name);
            let mut keys = vec![
                list("NodeName", names()),
                list("NodeAddr", batch.iter().map(|node| &node.address)),
            ];
            if let Some(size) = &size {
                // FUTURE gets no jobs until its daemon registers.
                keys.extend([list("NodeHostname", names()), "State=FUTURE".to_owned()]);
                keys.extend_from_slice(size);
            }
            trouble.note(
                scontrol(client, if size.is_some() { "create" } else { "update" }, keys).await,
            );
        }
    }

    let after = records(client).await?;
    let outcome = |node: &NodeSpec| match () {
        () if !is_valid(node) => not_a_node(&format!("{} {}", node.name, node.address)),
        () if is_settled(node, &after) => Outcome::Done(()),
        () => trouble.or(NOT_CREATED),
    };
    Ok(nodes.iter().map(outcome).collect())
}

pub(crate) async fn remove(client: &Client, nodes: &[Removal], signature: &str) -> Vec<Outcome> {
    let attempt = try_remove(client, nodes, signature).await;
    attempt.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
}

async fn try_remove(
    client: &Client,
    nodes: &[Removal],
    signature: &str,
) -> Result<Vec<Outcome>, ReadError> {
    let mut trouble = Trouble::default();
    let stranded: Vec<Name> =
        nodes.iter().filter(|node| node.requeue).map(|node| node.name.clone()).collect();
    // With ReturnToService=2 a node that is only down could come back, so it is drained too.
    let reason = format!("Reason={signature} its machine is gone");
    for state in ["State=DRAIN", "State=DOWN"] {
        set_state(client, &stranded, &[state, &reason])
            .await
            .into_iter()
            .for_each(|o| trouble.note(o));
    }

    // Only now have the jobs that were still completing there reached their last state.
    let requeued = casualties::requeue(client, nodes).await?;

    // Before 23.11.2 `delete` would also remove a node that slurm.conf declares.
    let is_deletable = |name: &Name, records: &HashMap<Name, Record>| {
        is_one_node(name) && records.get(name).is_some_and(|record| record.dynamic)
    };
    let before = records(client).await?;
    let names = nodes.iter().map(|node| &node.name);
    let doomed: Vec<&Name> = names.filter(|name| is_deletable(name, &before)).collect();
    for batch in doomed.chunks(LIST_LENGTH) {
        trouble.note(scontrol(client, "delete", [list("NodeName", batch.iter().copied())]).await);
    }

    let after = records(client).await?;
    let outcome = |node: &Removal| match is_deletable(&node.name, &after) {
        true => trouble.or("Slurm kept the record"),
        false if node.lost_after.is_some() => requeued.clone(),
        false => Outcome::Done(()),
    };
    Ok(nodes.iter().map(outcome).collect())
}
