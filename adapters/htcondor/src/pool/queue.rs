//! Reads one schedd's jobs from `condor_q`: those that wait, and where the others run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Command, Constraint, Executor, JobGroup, JobShape, Name, Need, ReadError, Time,
};

use super::slots::startd_of;
use crate::pilots::TAG;
use crate::table::{self, Cell, free_text};

const IDLE: u8 = 1;
const HELD: u8 = 5;

/// Matches a job that is on a startd, and is running, transferring its output, or suspended.
const IS_ON_A_STARTD: &str = "member(JobStatus, {2, 6, 7}) && RemoteHost =!= undefined";

/// The slots that a job runs on. For a parallel job, `RemoteHost` would name only the first.
const SLOTS: &str =
    "ifThenElse(JobUniverse == 11, AllRemoteHosts ?: RemoteHosts ?: RemoteHost, RemoteHost)";

/// What to ask one schedd.
#[derive(Clone)]
pub(super) struct Query {
    command: Command,
    columns: Vec<String>,
}

/// One schedd's answer.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) waiting: Vec<JobGroup>,
    pub(super) running: BTreeSet<Host>,
}

/// A startd that has a job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Host {
    pub(super) startd: Name,
    /// The collectors of its pool, if the job has flocked there.
    pub(super) flocked_to: Option<Name>,
}

impl Query {
    /// `condor_q` must already be aimed at one schedd. The query gets all jobs that are on a
    /// startd, and those waiting jobs for which the expression `chosen` holds.
    pub(super) fn new(condor_q: Command, chosen: &str, time_limit: &str) -> Self {
        // A job waits for a startd if it is idle or held, is not in the scheduler, grid or local
        // universe, and is not itself a pilot.
        let waits = format!(
            "member(JobStatus, {{{IDLE}, {HELD}}}) && !member(JobUniverse, {{7, 9, 12}}) && {TAG} =?= undefined"
        );
        // The test for running jobs comes first, so that an error in the operator's expression
        // cannot hide a running job.
        let constraint = format!("({IS_ON_A_STARTD}) || ({waits} && ({chosen}))");
        let numbers = [
            "JobStatus",
            "ClusterId",
            "ProcId",
            "QDate",
            "EnteredCurrentStatus",
            "RequestCpus ?: 1",
            "RequestMemory ?: 0",
            "RequestGPUs ?: 0",
            "MinHosts ?: 1",
            "DeferralTime ?: 0",
            time_limit,
        ];
        let texts = ["DroneFeatures", SLOTS, "RemotePool"].map(free_text);
        Self {
            command: condor_q.args(["-allusers", "-constraint", &constraint]),
            columns: numbers.iter().map(|number| format!("int({number})")).chain(texts).collect(),
        }
    }

    pub(super) async fn run(self, executor: &dyn Executor) -> Result<Queue, ReadError> {
        let (mut queue, mut shapes) = (Queue::default(), BTreeSet::new());
        let take = |cells: &[Cell<'_>]| {
            let (job, &[slots, pool]) = cells.split_last_chunk()?;
            if matches!(job.first()?.number()?, IDLE | HELD) {
                queue.waiting.push(waiting_job(job, &mut shapes)?);
            } else {
                let host = |slot| Host { startd: startd_of(slot).into(), flocked_to: pool.text() };
                queue
                    .running
                    .extend(slots.text().unwrap_or_default().split_terminator(',').map(host));
            }
            Some(())
        };
        table::read(executor, self.command, &self.columns, take).await?;
        Ok(queue)
    }
}

/// Equal shapes share their memory through `shapes`.
fn waiting_job(cells: &[Cell<'_>], shapes: &mut BTreeSet<Arc<JobShape>>) -> Option<JobGroup> {
    let (&[status, cluster, process, queued, entered], cells) = cells.split_first_chunk()?;
    let &[cores, memory, gpus, hosts, due, limit, features] = cells else { return None };
    let time =
        |cell: Cell<'_>| Time::from_millis(cell.number::<i64>().unwrap_or(0).saturating_mul(1000));
    let need = || {
        Some(Need {
            cores: cores.number::<u64>()?.max(1),
            memory_mib: memory.number()?,
            gpus: gpus.number()?,
        })
    };
    let wanted = features
        .text()
        .map(|list| list.split(',').map(|name| Constraint::Feature(name.trim().into())).collect());
    let shape = JobShape {
        constraint: wanted.map_or(Constraint::None, Constraint::All),
        time_limit: limit.number().filter(|seconds| *seconds > 0).map(Duration::from_secs),
        ..JobShape::of_tasks(hosts.number().unwrap_or(1).max(1), need().unwrap_or_default())
    };
    let shape = shapes.get(&shape).cloned().unwrap_or_else(|| Arc::new(shape));
    shapes.insert(shape.clone());
    let id = Name::new(format!("{}.{}", cluster.number::<u64>()?, process.number::<u64>()?));
    Some(JobGroup {
        // HTCondor's job priority ranks a job only among those of its owner, so it is of no use
        // here. Serve the oldest job first instead.
        priority: -time(queued).as_millis(),
        blocked: match () {
            () if status.number() == Some(HELD) => Some(Blocked::Held),
            () if need().is_none() => Some(Blocked::Unreadable("a request is no number".into())),
            () => (time(due) > Time::now()).then_some(Blocked::NotDue),
        },
        ..JobGroup::single(id, shape, time(entered))
    })
}
