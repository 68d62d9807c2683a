//! Creates nodes' records and sets their addresses and states, many nodes at a time.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, NodeSpec, Outcome, ReadError, RefusalKind, is_address};

use crate::client::Client;
use crate::edit::{
    FirstFailure, LIST_LENGTH, NO_SUCH_NODE, NodeEdit, complains_of, is_one_node, list,
};
use crate::parse::records::Records;

pub(super) const NOT_CREATED: &str =
    "Slurm made no record; is MaxNodeCount in slurm.conf large enough?";

fn not_a_node(name: &str) -> Outcome {
    Outcome::refused(RefusalKind::Invalid, &format!("`{name}` cannot be a node's name or address"))
}

/// Fails unless our user may change nodes. It changes nothing.
pub(crate) async fn check_rights(client: &Client) -> Result<(), ReadError> {
    let outcome = client.edit_nodes(NodeEdit::harmless()).await;
    match outcome.problem().filter(|_| !complains_of(&outcome, NO_SUCH_NODE)) {
        None => Ok(()),
        Some(problem) => Err(ReadError::Unavailable(format!(
            "may not change nodes ({problem}); run as root, SlurmUser or a Slurm administrator"
        ))),
    }
}

/// Returns an outcome for each node. A node without a record is skipped, and shares the outcome of
/// the others.
pub(crate) async fn set_state(
    client: &Client,
    nodes: &[Name],
    state: &'static str,
    reason: Option<&str>,
) -> Vec<Outcome> {
    let mut outcomes = Vec::with_capacity(nodes.len());
    for batch in nodes.chunks(LIST_LENGTH) {
        let mut names: Vec<&Name> = batch.iter().filter(|name| is_one_node(name)).collect();
        let mut outcome = update(client, &names, state, reason).await;
        // Slurm stops at the first name that has no record, so try again without such names.
        if complains_of(&outcome, NO_SUCH_NODE)
            && let Ok(records) = client.records().await
        {
            names.retain(|name| records.contains_key(*name));
            outcome = update(client, &names, state, reason).await;
        }
        let of = |name: &Name| if is_one_node(name) { outcome.clone() } else { not_a_node(name) };
        outcomes.extend(batch.iter().map(of));
    }
    outcomes
}

async fn update(
    client: &Client,
    nodes: &[&Name],
    state: &'static str,
    reason: Option<&str>,
) -> Outcome {
    match nodes {
        [] => Outcome::Done(()),
        _ => client.edit_nodes(NodeEdit::State { nodes: nodes.to_vec(), state, reason }).await,
    }
}

/// The edit that creates records of one `size`. `addresses[i]` is that of `nodes[i]`.
pub(super) fn creation(nodes: &[&Name], addresses: &[&Name], size: &[String]) -> NodeEdit<'static> {
    let identity = [
        list("NodeName", nodes.iter().copied()),
        list("NodeAddr", addresses.iter().copied()),
        list("NodeHostname", nodes.iter().copied()),
        // A FUTURE node gets no jobs until its daemon registers.
        "State=FUTURE".to_owned(),
    ];
    NodeEdit::Create([&identity[..], size].concat())
}

/// Gives each node a record with its address: creates the missing records, and corrects the others.
pub(crate) async fn integrate(
    client: &Client,
    nodes: &[NodeSpec],
) -> Result<Vec<Outcome>, ReadError> {
    let is_valid = |node: &NodeSpec| is_one_node(&node.name) && is_address(&node.address);
    let has_address = |node: &NodeSpec, records: &Records| {
        records.get(&node.name).is_some_and(|record| record.address == node.address)
    };

    // Slurm resets the address of a declared node by itself. A cached read could still show the
    // right address, and the node would then not be given it again.
    if nodes.iter().any(|node| node.declared.is_some()) {
        client.forget_reads();
    }
    let before = client.records().await?;
    // One edit serves each group. The key is `None` for the nodes that only need their address, and
    // else the size of the records to create.
    let mut groups: BTreeMap<Option<Vec<String>>, Vec<&NodeSpec>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| is_valid(node) && !has_address(node, &before)) {
        let is_new = node.declared.is_none() && !before.contains_key(&node.name);
        groups.entry(is_new.then(|| node.hardware.slurm_keys())).or_default().push(node);
    }
    let mut failure = FirstFailure::default();
    for (size, mut group) in groups {
        // Early 22.05 pairs names and addresses wrongly unless the names are sorted.
        group.sort_by_key(|node| &node.name);
        for batch in group.chunks(LIST_LENGTH) {
            let (nodes, addresses): (Vec<&Name>, Vec<&Name>) =
                batch.iter().map(|node| (&node.name, &node.address)).unzip();
            let edit = match &size {
                None => NodeEdit::Addresses { nodes, addresses },
                Some(size) => creation(&nodes, &addresses, size),
            };
            failure.note(client.edit_nodes(edit).await);
        }
    }

    let after = client.records().await?;
    let outcome = |node: &NodeSpec| match () {
        () if !is_valid(node) => not_a_node(&format!("{} {}", node.name, node.address)),
        () if has_address(node, &after) => Outcome::Done(()),
        // Slurm may hide a declared node that is asleep, so the records prove no failure.
        () if node.declared.is_some() => failure.outcome(),
        () => failure.or_refused(NOT_CREATED),
    };
    Ok(nodes.iter().map(outcome).collect())
}
