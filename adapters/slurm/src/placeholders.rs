//! Records that stand in for machines not yet started.
//!
//! `sbatch` rejects a job that no node could run, so an empty pool would never see demand. A
//! `FUTURE` record counts as such a node, and gets no jobs.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Offer, Outcome, ReadError};

use crate::client::Client;
use crate::edit::{Edit, LIST_LENGTH, NOT_CREATED, Trouble, list};
use crate::records::records;

pub(crate) async fn keep(client: &Client, manager: &str, offers: &[Offer]) -> Outcome {
    let attempt = reconcile(client, &format!("{manager}-placeholder-"), offers).await;
    attempt.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
}

async fn reconcile(client: &Client, prefix: &str, offers: &[Offer]) -> Result<Outcome, ReadError> {
    let wanted: BTreeMap<Name, &Offer> = offers
        .iter()
        .flat_map(|offer| names(prefix, offer).map(move |name| (name, offer)))
        .collect();
    let before = records(client).await?;
    let mut trouble = Trouble::default();

    // The new ones first: waiting jobs that no record suits could be failed in between.
    for (name, offer) in wanted.iter().filter(|(name, _)| !before.contains_key(*name)) {
        // With an address, Slurm never looks the name up.
        let keys =
            [&list("NodeName", [name]), "NodeAddr=127.0.0.1", "State=FUTURE"].map(String::from);
        let line = [&keys[..], &offer.hardware.slurm_keys()].concat();
        trouble.note(Edit::Create(line).apply(client).await);
    }
    let mut outdated: Vec<&Name> = (before.iter())
        .filter(|(name, record)| name.starts_with(prefix) && record.dynamic && record.future)
        .filter_map(|(name, _)| (!wanted.contains_key(name)).then_some(name))
        .collect();
    outdated.sort();
    for batch in outdated.chunks(LIST_LENGTH) {
        trouble.note(Edit::Delete(batch.to_vec()).apply(client).await);
    }

    let after = records(client).await?;
    let is_settled = wanted.keys().all(|name| after.contains_key(name))
        && !outdated.iter().any(|name| after.contains_key(*name));
    Ok(if is_settled { Outcome::Done(()) } else { trouble.or(NOT_CREATED) })
}

/// A record's size cannot be changed, so the name holds a digest of it.
fn names(prefix: &str, offer: &Offer) -> impl Iterator<Item = Name> + use<> {
    let fnv1a = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let digest = offer.hardware.slurm_keys().join(" ").bytes().fold(0x811c_9dc5, fnv1a);
    let stem = format!("{prefix}{}-{digest:08x}", offer.machine_type.replace(['.', '_'], "-"));
    (1..=offer.placeholders).map(move |number| Name::new(format!("{stem}-{number}")))
}
