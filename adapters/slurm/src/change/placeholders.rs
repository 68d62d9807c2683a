//! Records that stand in for machines not yet started.
//!
//! `sbatch` rejects a job that no nodes could run, so an empty pool would never see demand. A
//! `FUTURE` record counts as such a node, and gets no jobs. It also counts towards `MaxNodeCount`,
//! so a machine type gets more than its least number only from the room that no drone can need.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, Offer, Offers, Outcome, ReadError, hostlist};

use super::nodes::{NOT_CREATED, creation};
use super::owner::Owner;
use super::set_aside::SetAside;
use crate::client::Client;
use crate::edit::{FirstFailure, LIST_LENGTH, NodeEdit};
use crate::parse::records::Records;
use crate::parse::settings::LiveConfig;

/// It keeps Slurm from looking up a name that no host has.
static ADDRESS: Name = Name::new_static("127.0.0.1");

/// Creates the placeholders for `offers`, and deletes all others of this manager.
pub(crate) async fn set(
    client: &Client,
    owner: &Owner,
    set_aside: &SetAside,
    offers: &Offers,
) -> Result<Outcome, ReadError> {
    let (prefix, types) = (&owner.placeholder_prefix(), &offers.machine_types);
    let before = client.records().await?;
    let present: BTreeSet<&Name> = (before.iter())
        .filter(|(name, record)| name.starts_with(prefix) && record.dynamic && record.future)
        .map(|(name, _)| name)
        .collect();
    let room = room(client, offers, &before, &present).await?;
    let wanted = names(prefix, types, room);
    let all_wanted: BTreeSet<&Name> = wanted.iter().flatten().collect();
    let outdated: Vec<&Name> = present.difference(&all_wanted).copied().collect();

    // Create before deleting, as far as there is room for both. Otherwise there would be a moment at
    // which no record suits the waiting jobs, and Slurm would set them aside.
    let mut failure = FirstFailure::default();
    let first = names(prefix, types, room.saturating_sub(outdated.len() as u64));
    create(client, types, &first, &before, &mut failure).await;
    for batch in outdated.chunks(LIST_LENGTH) {
        failure.note(client.edit_nodes(NodeEdit::Delete(batch.to_vec())).await);
    }
    let mut after = client.records().await?;
    // What Slurm would not delete, as during a reservation, still takes up its room.
    let are_gone = !outdated.iter().any(|name| after.contains_key(*name));
    let are_there = |records: &Records| all_wanted.iter().all(|name| records.contains_key(*name));
    if are_gone && !outdated.is_empty() && !are_there(&after) {
        create(client, types, &wanted, &after, &mut failure).await;
        after = client.records().await?;
    }
    if all_wanted.iter().any(|name| after.contains_key(*name) && !before.contains_key(*name)) {
        set_aside.take_up(client).await;
    }
    let is_settled = are_gone && are_there(&after);
    Ok(if is_settled { Outcome::Done(()) } else { failure.or_refused(NOT_CREATED) })
}

/// How many placeholders there may be in all: `MaxNodeCount`, less the room for the drones and less
/// the records that are not this manager's.
async fn room(
    client: &Client,
    offers: &Offers,
    records: &Records,
    placeholders: &BTreeSet<&Name>,
) -> Result<u64, ReadError> {
    if offers.machine_types.iter().all(|offer| offer.most_placeholders == offer.placeholders) {
        return Ok(0);
    }
    let config = match client.live_config().await {
        Err(_) if client.has_rest() => LiveConfig(String::new()),
        config => config?,
    };
    // Only `scontrol` tells the limit. Without it, no more room is taken than has been so far.
    let Some(most) = config.number("MaxNodeCount") else { return Ok(placeholders.len() as u64) };

    let mut nodes: BTreeSet<Name> = records.keys().cloned().collect();
    if config.get("ResumeProgram").is_some() && client.settings().await?.hides_sleepers {
        for partition in client.partitions().await?.values() {
            nodes.extend(hostlist::expand(&partition.nodes).unwrap_or_default());
        }
    }
    nodes.retain(|name| !placeholders.contains(name) && !offers.drones.contains(name));
    Ok(most.saturating_sub(nodes.len() as u64).saturating_sub(offers.room_for_drones))
}

/// How many placeholders each machine type gets. All have their least number, whatever the room.
/// The rest is shared evenly, and what one type does not want goes to the others.
fn counts(types: &[Offer], room: u64) -> Vec<u64> {
    let mut counts: Vec<u64> = types.iter().map(|offer| offer.placeholders.into()).collect();
    let mut left = room.saturating_sub(counts.iter().sum());
    let wish = |offer: &Offer| offer.most_placeholders.saturating_sub(offer.placeholders);
    let mut by_wish: Vec<(&mut u64, u32)> = counts.iter_mut().zip(types.iter().map(wish)).collect();
    by_wish.sort_by_key(|(_, wish)| *wish);
    for ((count, wish), sharers) in by_wish.into_iter().zip((1..=types.len() as u64).rev()) {
        let share = (left / sharers).min(wish.into());
        *count += share;
        left -= share;
    }
    counts
}

/// For each machine type. Slurm cannot change a record's size, which is why the key in each name
/// depends on the size.
fn names(prefix: &str, types: &[Offer], room: u64) -> Vec<Vec<Name>> {
    let of_type = |(offer, count): (&Offer, u64)| {
        let key = Offer::key(&offer.machine_type, &offer.hardware);
        (1..=count).map(|number| Name::new(format!("{prefix}{key}-{number}"))).collect()
    };
    types.iter().zip(counts(types, room)).map(of_type).collect()
}

/// Creates those of each machine type's `names` that `records` lacks.
async fn create(
    client: &Client,
    types: &[Offer],
    names: &[Vec<Name>],
    records: &Records,
    failure: &mut FirstFailure,
) {
    for (offer, names) in types.iter().zip(names) {
        let missing: Vec<&Name> = names.iter().filter(|it| !records.contains_key(*it)).collect();
        for batch in missing.chunks(LIST_LENGTH) {
            let edit = creation(batch, &vec![&ADDRESS; batch.len()], &offer.hardware.slurm_keys());
            failure.note(client.edit_nodes(edit).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scarce_room_is_shared_evenly_above_each_types_least() {
        let offer = |(placeholders, most_placeholders)| Offer {
            machine_type: "m".into(),
            hardware: Default::default(),
            placeholders,
            most_placeholders,
        };
        let types = [(1, 64), (5, 5), (1, 3), (1, 64)].map(offer);
        assert_eq!(counts(&types, 0), [1, 5, 1, 1]);
        assert_eq!(counts(&types, 11), [2, 5, 2, 2]);
        assert_eq!(counts(&types, 29), [10, 5, 3, 11]);
        assert_eq!(counts(&types, u64::MAX), [64, 5, 3, 64]);
    }
}
