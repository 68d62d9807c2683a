//! Records that stand in for machines not yet started.
//!
//! `sbatch` rejects a job that no node could run, so an empty pool would never see demand. A
//! `FUTURE` record counts as such a node, and gets no jobs.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Offer, Outcome, ReadError};

use super::nodes::NOT_CREATED;
use super::owner::Owner;
use crate::client::Client;
use crate::edit::{FirstFailure, LIST_LENGTH, NodeEdit, list};

/// Creates the placeholders for `offers`, and deletes all others of this manager.
pub(crate) async fn set(
    client: &Client,
    owner: &Owner,
    offers: &[Offer],
) -> Result<Outcome, ReadError> {
    let prefix = &owner.placeholder_prefix();
    let wanted: BTreeMap<Name, &Offer> = offers
        .iter()
        .flat_map(|offer| names(prefix, offer).map(move |name| (name, offer)))
        .collect();
    let before = client.records().await?;
    let mut failure = FirstFailure::default();

    // Create before deleting. Otherwise there would be a moment at which no record suits the waiting
    // jobs, and Slurm could fail them.
    for (name, offer) in wanted.iter().filter(|(name, _)| !before.contains_key(*name)) {
        // The address keeps Slurm from looking up a name that no host has.
        let keys =
            [&list("NodeName", [name]), "NodeAddr=127.0.0.1", "State=FUTURE"].map(String::from);
        let line = [&keys[..], &offer.hardware.slurm_keys()].concat();
        failure.note(client.edit_nodes(NodeEdit::Create(line)).await);
    }
    let mut outdated: Vec<&Name> = (before.iter())
        .filter(|(name, record)| name.starts_with(prefix) && record.dynamic && record.future)
        .filter_map(|(name, _)| (!wanted.contains_key(name)).then_some(name))
        .collect();
    outdated.sort();
    for batch in outdated.chunks(LIST_LENGTH) {
        failure.note(client.edit_nodes(NodeEdit::Delete(batch.to_vec())).await);
    }

    let after = client.records().await?;
    let is_settled = wanted.keys().all(|name| after.contains_key(name))
        && !outdated.iter().any(|name| after.contains_key(*name));
    Ok(if is_settled { Outcome::Done(()) } else { failure.or_refused(NOT_CREATED) })
}

/// Slurm cannot change a record's size, which is why the key in each name depends on the size.
fn names(prefix: &str, offer: &Offer) -> impl Iterator<Item = Name> + use<> {
    let stem = format!("{prefix}{}", Offer::key(&offer.machine_type, &offer.hardware));
    (1..=offer.placeholders).map(move |number| Name::new(format!("{stem}-{number}")))
}
