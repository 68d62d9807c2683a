//! Deletes what is left in Slurm of drones that have ended: their reservations and their records.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, Outcome, ReadError, Removal, Time};

use super::nodes::set_state;
use super::owner::Owner;
use super::requeue::requeue_killed_jobs;
use super::reservations::OwnReservations;
use crate::client::Client;
use crate::edit::{FirstFailure, LIST_LENGTH, NodeEdit, is_one_node};
use crate::parse::records::{Record, Records};

const GONE: &str = "its machine is gone";
/// Backfill's next pass drops a node that is down from its plan. A busy controller can put that off.
const PASSES_TO_CLEAR: u32 = 10;

/// Has the jobs that were lost with these nodes' machines requeued, and then deletes the records.
pub(crate) async fn remove(
    client: &Client,
    owner: &Owner,
    nodes: &[Removal],
) -> Result<Vec<Outcome>, ReadError> {
    let mut failure = FirstFailure::default();
    // Setting a node down makes Slurm requeue the jobs that it still counts as running there.
    let with_jobs = nodes.iter().filter(|node| node.requeue).map(|node| node.name.clone());
    failure.note_all(set_down(client, owner, &with_jobs.collect::<Vec<_>>()).await);
    // This comes second, as a job that was still completing shows as failed only once its node is down.
    let requeued = requeue_killed_jobs(client, nodes).await?;

    let names: Vec<&Name> = nodes.iter().map(|node| &node.name).collect();
    let kept = delete_records(client, owner, &names, &mut failure).await?;
    let after = client.records().await?;
    let outcome = |node: &Removal| match is_deletable(&node.name, &after) {
        true if !kept.contains(&node.name) => failure.or_refused("Slurm kept the record"),
        _ if node.lost_after.is_some() => requeued.clone(),
        _ => Outcome::Done(()),
    };
    Ok(nodes.iter().map(outcome).collect())
}

/// Deletes the nodes' reservations, and those of their records that are dynamic. Returns the
/// records that are kept for now.
///
/// A record is kept while a job names its node in `--nodelist` or `--exclude`. At the next
/// `scontrol reconfigure`, Slurm fails every job that names a node which it no longer has, even a
/// running job. It is also kept while backfill has planned a job on it, on the releases whose
/// controller would crash in its next pass. A kept record is set down with our reason, by which `upkeep` finds it later.
pub(super) async fn delete_records(
    client: &Client,
    owner: &Owner,
    nodes: &[&Name],
    failure: &mut FirstFailure,
) -> Result<BTreeSet<Name>, ReadError> {
    // A reservation that has begun keeps its node from being deleted.
    let reservations = OwnReservations::new(client, owner);
    let reserved = reservations.reserved_nodes().await?;
    let to_release = nodes.iter().copied().filter(|name| reserved.contains(*name));
    failure.note(reservations.release(to_release).await);

    let before = client.records().await?;
    let deletable = nodes.iter().copied().filter(|name| is_deletable(name, &before));
    let deletable: Vec<(&Name, &Record)> = deletable.map(|name| (name, &before[name])).collect();
    if deletable.is_empty() {
        return Ok(BTreeSet::new());
    }
    let jobs = client.job_nodes().await?;
    let settings = client.settings().await?;
    // A flag that has come through a restart of the controller is never cleared, and is harmless.
    let longest_plan = settings.scheduler_pass.unwrap_or_default().saturating_mul(PASSES_TO_CLEAR);
    let is_flagged = |record: &Record| {
        let has_long_been_down = record.is_down
            && record.reason_set.is_some_and(|set| Time::now().since(set) > longest_plan);
        record.is_planned && !has_long_been_down
    };
    // The node's flag is set only at the end of a pass, and the job's list of nodes during it.
    let must_be_kept = |name: &Name| {
        jobs.named.contains(name)
            || settings.crashes_on_lost_planned_nodes()
                && (is_flagged(&before[name]) || jobs.planned.contains(name))
    };
    // Setting a node down would end its jobs, so a node that the queue shows a job on is left out.
    let must_go_down = deletable.iter().filter(|(name, record)| {
        // Before 23.02.3 an empty node can stay `allocated` after a reconfiguration, and Slurm
        // refuses to delete it until it is down. It must be drained already, or a new job could
        // have started there since the queue was read.
        let is_stuck = record.runs_jobs && record.is_drained;
        let has_our_reason = record.is_down && record.reason.starts_with(&owner.signature);
        let needs_our_reason = must_be_kept(name) && !has_our_reason;
        (is_stuck || needs_our_reason) && !jobs.occupied.contains(*name)
    });
    let must_go_down: Vec<Name> = must_go_down.map(|(name, _)| (*name).clone()).collect();
    failure.note_all(set_down(client, owner, &must_go_down).await);

    let names = deletable.iter().map(|(name, _)| *name);
    let (kept, to_delete): (Vec<&Name>, Vec<&Name>) =
        names.partition(|name| must_be_kept(name) && !jobs.occupied.contains(*name));
    for batch in to_delete.chunks(LIST_LENGTH) {
        failure.note(client.edit_nodes(NodeEdit::Delete(batch.to_vec())).await);
    }
    Ok(kept.into_iter().cloned().collect())
}

/// With `ReturnToService=2` a node that is only down could come back, so it is drained too.
async fn set_down(client: &Client, owner: &Owner, nodes: &[Name]) -> Vec<Outcome> {
    let (mut outcomes, reason) = (Vec::new(), owner.reason(GONE));
    for state in ["DRAIN", "DOWN"] {
        outcomes.extend(set_state(client, nodes, state, Some(&reason)).await);
    }
    outcomes
}

/// Only a dynamic record may be deleted. Slurm cannot be left to check that: before 23.11.2,
/// `scontrol delete` also removes a node that slurm.conf declares.
fn is_deletable(name: &Name, records: &Records) -> bool {
    is_one_node(name) && records.get(name).is_some_and(|record| record.dynamic)
}
