//! Sees to the jobs on machines that their site takes back, before that happens and after.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{NodeEnd, Outcome, ReadError, Removal, Signal, Time};
use parking_lot::Mutex;

use crate::client::Client;
use crate::parse::killed_jobs::LostNodes;
use crate::parse::running_jobs::RunningJob;

/// By then a signalled job has lost its machine.
const SIGNAL_REMEMBERED: Duration = Duration::from_mins(10);

/// When each job was signalled. A wide job's nodes may get their notices one after the other, and a second
/// signal could end it in the middle of its checkpoint.
#[derive(Default)]
pub(crate) struct Signalled(Mutex<BTreeMap<RunningJob, Time>>);

impl Signalled {
    /// Notes the jobs, and returns the ids of those that were not noted yet.
    fn note(&self, jobs: BTreeSet<RunningJob>, now: Time) -> Vec<String> {
        let mut known = self.0.lock();
        known.retain(|_, at| now.since(*at) < SIGNAL_REMEMBERED);
        let first = jobs.into_iter().filter_map(|job| {
            let id = job.id.clone();
            known.insert(job, now).is_none().then_some(id)
        });
        first.collect()
    }
}

/// Signals the jobs that may not finish before their nodes' ends.
pub(crate) async fn signal(
    client: &Client,
    signalled: &Signalled,
    ends: &[NodeEnd],
    signal: Signal,
) -> Result<Outcome, ReadError> {
    let jobs = signalled.note(client.jobs_beyond(ends).await?, Time::now());
    if jobs.is_empty() {
        return Ok(Outcome::Done(()));
    }
    tracing::info!("signalling the jobs whose machine is about to be taken: {}", jobs.join(", "));
    Ok(client.signal(jobs, signal).await)
}

/// Requeues those of them that may run again.
pub(crate) async fn requeue(client: &Client, ends: &[NodeEnd]) -> Result<Outcome, ReadError> {
    let jobs = client.jobs_beyond(ends).await?.into_iter().filter(|job| job.may_be_requeued);
    let jobs: Vec<String> = jobs.map(|job| job.id).collect();
    if jobs.is_empty() {
        return Ok(Outcome::Done(()));
    }
    tracing::warn!("requeuing the jobs whose machine is about to be taken: {}", jobs.join(", "));
    Ok(client.scontrol("requeue", vec![jobs.join(",")]).await)
}

/// Requeues the jobs that went down with their machine, but were reported as failed.
///
/// A host that takes a machine back signals every process on the machine. If slurmd outlives a job
/// by a moment, it reports that the job has failed by itself, and Slurm does not requeue the job.
pub(crate) async fn requeue_killed_jobs(
    client: &Client,
    nodes: &[Removal],
) -> Result<Outcome, ReadError> {
    let lost: LostNodes<'_> = nodes
        .iter()
        .filter_map(|node| Some((&node.name, (node.lost_after?, node.signal))))
        .collect();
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
