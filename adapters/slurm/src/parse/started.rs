//! What the jobs of one read that are past pending hold, on their nodes and against limits.

use std::collections::{BTreeSet, HashMap};

use dronekeeper_api::{JobShape, Name, ReadError, hostlist, is_plain_name};
use foldhash::fast::RandomState;

use super::job_row::{JobRow, JobState};
use super::queue::{OwnerId, RequestId};
use super::table::{amount_in, given, parse_mib};

/// CPUs, memory in MiB, and GPUs.
pub(crate) type Amounts = [u64; 3];

#[derive(Default)]
pub(crate) struct Started {
    /// The nodes that hold a job that runs, or could run again.
    pub(super) occupied: HashMap<Name, Held, RandomState>,
    /// By node: the oldest job that has ended, and that the node is still cleaning up after.
    pub(super) completing: HashMap<Name, Name, RandomState>,
    /// The booting nodes whose job Slurm would end, and not requeue, if they were set down.
    pub(super) awaited_without_requeue: BTreeSet<Name>,
    /// The CPUs of all jobs that lie on several nodes.
    pub(super) cores_of_wide_jobs: u64,
    /// By array: how many of its tasks have started.
    pub(super) tasks: HashMap<Name, u64>,
    pub(crate) jobs: Vec<StartedJob>,
}

/// What the jobs on one node hold of it.
#[derive(Default)]
pub(super) struct Held {
    /// By the jobs that lie on this node alone.
    pub(super) alone: Amounts,
    /// By the jobs that lie on several, if those are spread evenly. The queue has only their totals.
    pub(super) even_share: Option<Box<Amounts>>,
}

pub(crate) struct StartedJob {
    pub(crate) owner: OwnerId,
    pub(crate) request: RequestId,
    /// A host list.
    pub(crate) nodes: Name,
    /// It no longer counts against limits, but still holds its licences.
    pub(crate) is_completing: bool,
}

/// What a started job has been given in all, from totals such as `cpu=2,mem=1000M,node=1`. They have
/// its GPUs only where the accounting tracks those, so otherwise its request has to do.
pub(super) fn allocation(tres: &str, shape: &JobShape) -> Option<Amounts> {
    let total = |key: &str| amount_in(tres, key);
    Some([
        total("cpu")?.parse().ok()?,
        total("mem").and_then(parse_mib).unwrap_or(0),
        total("gres/gpu").and_then(|gpus| gpus.parse().ok()).unwrap_or(shape.total().gpus),
    ])
}

impl Started {
    /// It fails if the job's nodes cannot be read, as one of them could otherwise seem empty.
    pub(super) fn add(
        &mut self,
        job: &JobRow<'_>,
        (owner, request): (OwnerId, RequestId),
        allocation: Option<Amounts>,
    ) -> Result<(), ReadError> {
        // A job whose allocation is not known may hold all that its nodes show.
        let mut taken = allocation.unwrap_or([u64::MAX, 0, 0]);
        if job.state == JobState::Suspended {
            taken[0] = 0;
        }
        let is_completing = job.state == JobState::Completing;
        let list = Name::new(given(job.nodes).unwrap_or_default());
        if is_plain_name(&list) {
            self.hold(list.clone(), job, taken, 1);
        } else {
            let nodes = hostlist::expand(&list);
            let nodes = nodes.map_err(|error| ReadError::Unreadable(error.to_string()))?;
            let width = nodes.len() as u64;
            if width > 1 && !is_completing {
                self.cores_of_wide_jobs = self.cores_of_wide_jobs.saturating_add(taken[0]);
            }
            nodes.into_iter().for_each(|node| self.hold(node, job, taken, width));
        }
        if job.array_tasks.is_some() {
            *self.tasks.entry(job.array_id.into()).or_default() += 1;
        }
        self.jobs.push(StartedJob { owner, request, nodes: list, is_completing });
        Ok(())
    }

    /// Notes one of the `width` nodes of a job that has `taken` so much in all.
    fn hold(&mut self, node: Name, job: &JobRow<'_>, taken: Amounts, width: u64) {
        if job.state == JobState::Completing {
            self.completing.entry(node).or_insert_with(|| job.id.into());
            return;
        }
        if job.state == JobState::Configuring && !job.may_be_requeued {
            self.awaited_without_requeue.insert(node.clone());
        }
        let held = self.occupied.entry(node).or_default();
        let sum = if width == 1 {
            &mut held.alone
        } else {
            &mut **held.even_share.get_or_insert_default()
        };
        for (sum, amount) in sum.iter_mut().zip(taken) {
            *sum = sum.saturating_add(amount / width);
        }
    }
}
