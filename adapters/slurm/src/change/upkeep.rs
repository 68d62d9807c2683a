//! The periodic repair: puts back what the manager needs in Slurm, and deletes what ended drones
//! have left there.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, NodeEnd, Outcome, ReadError, Upkeep};

use super::owner::Owner;
use super::removal::delete_records;
use super::reservations::OwnReservations;
use crate::client::Client;
use crate::edit::{FirstFailure, LIST_LENGTH, NodeEdit};
use crate::parse::records::Record;

pub(crate) async fn tidy(
    client: &Client,
    owner: &Owner,
    upkeep: &Upkeep,
) -> Result<Outcome, ReadError> {
    let (reservations, mut failure) =
        (OwnReservations::new(client, owner), FirstFailure::default());
    failure.note(reservations.set_limits(&upkeep.limits).await?);

    let (records, reserved) = (client.records().await?, reservations.reserved_nodes().await?);
    let is_missing =
        |end: &&NodeEnd| records.contains_key(&end.name) && !reserved.contains(&end.name);
    let missing: Vec<NodeEnd> = upkeep.ends.iter().filter(is_missing).cloned().collect();
    if !missing.is_empty() {
        failure.note_all(reservations.reserve(&missing).await?);
    }

    // A working node that belongs to no known drone keeps its reservation. After the registry has
    // been lost, it may be a drone whose site has not been listed yet, and whose machine still ends.
    let ending: BTreeSet<&Name> = upkeep.ends.iter().map(|end| &end.name).collect();
    let is_needless = |node: &&Name| {
        let has_no_machine =
            records.get(*node).is_none_or(|record| record.is_down || record.is_asleep);
        !ending.contains(node) && (upkeep.nodes.contains(*node) || has_no_machine)
    };
    failure.note(reservations.release(reserved.iter().filter(is_needless)).await);

    // If the registry is lost and a drone's machine then ends, only this comment shows that the
    // record is ours to delete. A comment that someone else has set is left as it is.
    let comment = owner.comment();
    let lacks_comment = |name: &&Name| {
        let record = records.get(*name);
        record.is_some_and(|record| record.dynamic && !record.cloud && record.comment.is_empty())
    };
    let uncommented: Vec<&Name> = upkeep.nodes.iter().filter(lacks_comment).collect();
    for nodes in uncommented.chunks(LIST_LENGTH).map(<[_]>::to_vec) {
        failure.note(client.edit_nodes(NodeEdit::Comment { nodes, comment: &comment }).await);
    }

    let is_left_over = |(name, record): &(&Name, &Record)| {
        let is_ours = record.reason.starts_with(&owner.signature)
            || record.comment == comment && record.is_not_responding;
        is_ours && record.is_down && !record.cloud && !upkeep.nodes.contains(*name)
    };
    let left: Vec<&Name> = records.iter().filter(is_left_over).map(|(name, _)| name).collect();
    if !left.is_empty() {
        delete_records(client, owner, &left, &mut failure).await?;
    }
    Ok(failure.outcome())
}
