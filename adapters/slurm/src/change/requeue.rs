//! Requeues the jobs that went down with their machine, but were reported as failed.
//!
//! A host that takes a machine back signals every process on the machine. If slurmd outlives a job
//! by a moment, it reports that the job has failed by itself, and Slurm does not requeue the job.

use dronekeeper_api::{Outcome, ReadError, Removal};

use crate::client::Client;
use crate::parse::killed_jobs::LostNodes;

pub(super) async fn requeue_killed_jobs(
    client: &Client,
    nodes: &[Removal],
) -> Result<Outcome, ReadError> {
    let lost: LostNodes<'_> =
        nodes.iter().filter_map(|node| Some((&node.name, node.lost_after?))).collect();
    if lost.is_empty() {
        return Ok(Outcome::Done(()));
    }
    let jobs = client.killed_jobs(&lost).await?;
    if jobs.is_empty() {
        return Ok(Outcome::Done(()));
    }
    tracing::warn!("requeuing the jobs that were killed with their machine: {}", jobs.join(", "));
    Ok(client.scontrol("requeue", vec![jobs.join(",")]).await)
}
