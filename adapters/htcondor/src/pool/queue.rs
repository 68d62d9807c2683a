//! Reads one schedd's jobs from `condor_q`: those that wait, and where the others run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Command, Constraint, Executor, Forecast, GateStatus, JobEnd, JobGroup, JobOwner,
    JobRun, JobShape, Name, Need, ReadError, Time, excerpt, intern,
};

use super::gate::{ADMITTED, OPT_OUT};
use super::runs::{self, ACCOUNT};
use super::slots::startd_of;
use crate::pilots::TAG;
use crate::table::{self, Cell, free_text};

const IDLE: u8 = 1;
const HELD: u8 = 5;

/// Matches a job that is idle or held.
pub(super) const IS_WAITING: &str = "member(JobStatus, {1, 5})";

/// Matches a job that is on a startd, and is running, transferring its output, or suspended.
const IS_ON_A_STARTD: &str = "member(JobStatus, {2, 6, 7}) && RemoteHost =!= undefined";

/// The slots that a job runs on. For a parallel job, `RemoteHost` would name only the first.
const SLOTS: &str =
    "ifThenElse(JobUniverse == 11, AllRemoteHosts ?: RemoteHosts ?: RemoteHost, RemoteHost)";

/// Why a job is held, or why the negotiator has turned it down. A job keeps the negotiator's words
/// even after it has run, so those from before it last became idle are left out.
const REASON: &str = "ifThenElse(JobStatus == 5, HoldReason, \
    ifThenElse(LastRejMatchTime >= EnteredCurrentStatus, LastRejMatchReason, undefined))";

/// What to ask one schedd.
#[derive(Clone)]
pub(super) struct Query {
    command: Command,
    columns: Vec<String>,
}

/// One schedd's answer.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) waiting: Vec<Waiting>,
    pub(super) running: BTreeMap<Host, Uses>,
    /// Each one's `node` is its startd.
    pub(super) runs: Vec<JobRun>,
}

/// One job that is idle or held.
pub(super) struct Waiting {
    pub(super) group: JobGroup,
    pub(super) id: JobId,
    /// A job gets one when the schedd next talks to the negotiator. In a pool without slots, the
    /// two do not talk.
    pub(super) autocluster: Option<Autocluster>,
}

/// Jobs of one schedd that agree in all that decides a match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Autocluster {
    id: u32,
    /// The schedd can give parallel jobs the same id as others, but they need other slots.
    universe: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct JobId {
    pub(super) cluster: u32,
    pub(super) process: u32,
}

impl JobId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (cluster, process) = text.split_once('.')?;
        Some(Self { cluster: cluster.parse().ok()?, process: process.parse().ok()? })
    }

    /// An expression that matches just these jobs.
    pub(super) fn is_among(ids: impl Iterator<Item = Self>) -> String {
        let number = |id: Self| (u64::from(id.cluster) << 32 | u64::from(id.process)).to_string();
        format!(
            "member(ClusterId * 4294967296 + ProcId, {{{}}})",
            ids.map(number).collect::<Vec<_>>().join(",")
        )
    }
}

/// A startd that has a job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Host {
    pub(super) startd: Name,
    /// The collectors of its pool, if the job has flocked there.
    pub(super) flocked_to: Option<Name>,
}

/// Concurrency limits by their names in lower case, each with an amount that is taken of it.
pub(super) type Uses = Vec<(Name, f64)>;

/// Lets equal values share their memory.
#[derive(Default)]
struct Shared {
    shapes: HashSet<Arc<JobShape>>,
    owners: HashSet<Arc<JobOwner>>,
    forecasts: HashMap<Name, Arc<Forecast>>,
}

impl Query {
    /// `condor_q` must already be aimed at one schedd. The query gets all jobs that are on a
    /// startd, and those waiting jobs for which the expression `chosen` holds.
    pub(super) fn new(
        condor_q: Command,
        chosen: &str,
        time_limit: &str,
        gate: Option<&Name>,
    ) -> Self {
        // A job waits for a startd if it is idle or held, is not in the scheduler, grid or local
        // universe, and is not itself a pilot.
        let waits =
            format!("{IS_WAITING} && !member(JobUniverse, {{7, 9, 12}}) && {TAG} =?= undefined");
        // The test for running jobs comes first, so that an error in the operator's expression
        // cannot hide a running job.
        let constraint = format!("({IS_ON_A_STARTD}) || ({waits} && ({chosen}))");
        let numbers = [
            "JobStatus",
            "ClusterId",
            "ProcId",
            "AutoClusterId",
            "JobUniverse",
            "QDate",
            "EnteredCurrentStatus",
            "RequestCpus ?: 1",
            "RequestMemory ?: 0",
            "RequestGPUs ?: 0",
            "MinHosts ?: 1",
            "DeferralTime ?: 0",
            time_limit,
            "JobCurrentStartDate",
            &gate.map_or("false".to_owned(), |gate| format!(r#"{ADMITTED} =?= "{gate}""#)),
            &format!("{OPT_OUT} =?= true"),
        ];
        let texts =
            ["DroneFeatures", "Owner", ACCOUNT, REASON, "ConcurrencyLimits", SLOTS, "RemotePool"];
        let numbers = numbers.iter().map(|number| format!("int({number})"));
        Self {
            command: condor_q.args(["-constraint", &constraint]),
            columns: numbers.chain(texts.map(free_text)).collect(),
        }
    }

    pub(super) fn command(&self) -> Command {
        table::with_columns(self.command.clone(), &self.columns)
    }

    pub(super) async fn run(self, executor: &dyn Executor) -> Result<Queue, ReadError> {
        let (mut queue, mut shared) = (Queue::default(), Shared::default());
        let take = |cells: &[Cell<'_>]| {
            let (job, &[limits, slots, pool]) = cells.split_last_chunk()?;
            let uses = uses(&limits.text().unwrap_or_default());
            if matches!(job.first()?.number()?, IDLE | HELD) {
                queue.waiting.push(waiting_job(job, uses, &mut shared)?);
                return Some(());
            }
            for slot in slots.text().unwrap_or_default().split_terminator(',') {
                let host = Host { startd: startd_of(slot).into(), flocked_to: pool.text() };
                queue.runs.extend(run_on(&host.startd, job, &mut shared));
                queue.running.entry(host).or_default().extend_from_slice(&uses);
            }
            Some(())
        };
        table::read(executor, self.command, &self.columns, take).await?;
        spread_reasons(&mut queue.waiting);
        Ok(queue)
    }
}

/// Parses `ConcurrencyLimits`, such as `matlab,disk.home:2.5`. As in the negotiator, an amount that
/// is missing or not positive is 1.
fn uses(limits: &str) -> Uses {
    let entries = limits.split([',', ' ']).filter(|entry| !entry.is_empty());
    let parse = |entry: &str| {
        let (name, amount) = entry.split_once(':').unwrap_or((entry, ""));
        let amount = amount.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
        (name.to_lowercase().into(), amount.unwrap_or(1.0))
    };
    entries.map(parse).collect()
}

fn run_on(startd: &Name, cells: &[Cell<'_>], shared: &mut Shared) -> Option<JobRun> {
    let &[
        _,
        cluster,
        process,
        _,
        _,
        _,
        _,
        cores,
        _,
        gpus,
        _,
        _,
        limit,
        start,
        _,
        _,
        _,
        user,
        account,
        _,
    ] = cells
    else {
        return None;
    };
    let (start, limit) = (runs::time(start)?, limit.number().filter(|seconds| *seconds > 0));
    Some(JobRun {
        job: format!("{}.{}", cluster.number::<u32>()?, process.number::<u32>()?).into(),
        owner: intern(&mut shared.owners, runs::owner(user, account)),
        node: startd.clone(),
        cores: cores.number::<u32>().unwrap_or(1).into(),
        gpus: gpus.number::<u32>().unwrap_or(0).into(),
        start: Some(start),
        end: limit
            .map_or(JobEnd::Unlimited, |seconds| JobEnd::By(start + Duration::from_secs(seconds))),
        killed_by: None,
    })
}

fn waiting_job(cells: &[Cell<'_>], uses: Uses, shared: &mut Shared) -> Option<Waiting> {
    let (&[status, cluster, process, autocluster, universe, queued, entered], cells) =
        cells.split_first_chunk()?;
    let &[
        cores,
        memory,
        gpus,
        hosts,
        due,
        limit,
        _,
        admitted,
        opted_out,
        features,
        user,
        account,
        reason,
    ] = cells
    else {
        return None;
    };
    let time =
        |cell: Cell<'_>| Time::from_millis(cell.number::<i64>().unwrap_or(0).saturating_mul(1000));
    let need = || Some(Need::new(cores.number::<u64>()?.max(1), memory.number()?, gpus.number()?));
    let wanted = features
        .text()
        .map(|list| list.split(',').map(|name| Constraint::Feature(name.trim().into())).collect());
    let hosts: u32 = hosts.number().unwrap_or(1).max(1);
    // A parallel job takes its limits once for each slot. Licences are counted in whole numbers,
    // and to round a fraction up would withhold drones, so such a limit is left out.
    let licences = uses.into_iter().map(|(name, amount)| (name, amount * f64::from(hosts)));
    let licences = licences.filter(|(_, amount)| amount.fract() == 0.0);
    let shape = JobShape {
        constraint: wanted.map_or(Constraint::None, Constraint::All),
        time_limit: limit.number().filter(|seconds| *seconds > 0).map(Duration::from_secs),
        licences: licences.map(|(name, amount)| (name, amount as u64)).collect(),
        ..JobShape::of_tasks(hosts, need().unwrap_or_default())
    };
    let reason = excerpt(&reason.text().unwrap_or_default()).into();
    let id = JobId { cluster: cluster.number()?, process: process.number()? };
    let name = format!("{}.{}", id.cluster, id.process);
    let group = JobGroup {
        owner: intern(&mut shared.owners, runs::owner(user, account)),
        gate: GateStatus {
            is_admitted: admitted.number() == Some(1),
            has_opted_out: opted_out.number() == Some(1),
            has_no_other_partition: false,
        },
        forecast: shared.forecast(reason),
        // HTCondor's job priority ranks a job only among those of its owner, so it is of no use
        // here. Serve the oldest job first instead.
        priority: u32::try_from(time(queued).as_millis() / 1000)
            .map_or(0, |seconds| u32::MAX - seconds),
        blocked: match () {
            () if status.number() == Some(HELD) => Some(Blocked::Held.into()),
            () if need().is_none() => {
                Some(Blocked::Unreadable("a request is no number".into()).into())
            }
            () => (time(due) > Time::now()).then(|| Blocked::NotDue.into()),
        },
        ..JobGroup::single(&name, intern(&mut shared.shapes, shape), time(entered))
    };
    let universe = universe.number().unwrap_or(0);
    let autocluster = autocluster.number().map(|id| Autocluster { id, universe });
    Some(Waiting { group, id, autocluster })
}

impl Shared {
    fn forecast(&mut self, reason: Name) -> Arc<Forecast> {
        let new = |reason: &Name| Forecast { reason: reason.clone(), ..Forecast::default() };
        self.forecasts.entry(reason).or_insert_with_key(|reason| Arc::new(new(reason))).clone()
    }
}

/// Gives the negotiator's reason to all the jobs that it holds for. The negotiator turns down an
/// owner's autocluster as a whole, and the schedd notes that on only one of its jobs.
fn spread_reasons(waiting: &mut [Waiting]) {
    let key = |job: &Waiting| {
        let autocluster = job.autocluster.filter(|_| job.group.blocked.is_none())?;
        Some((autocluster, job.group.owner.clone()))
    };
    let noted = waiting.iter().filter(|job| !job.group.forecast.reason.is_empty());
    let reasons: HashMap<_, _> =
        noted.filter_map(|job| Some((key(job)?, job.group.forecast.clone()))).collect();
    for job in waiting.iter_mut().filter(|job| job.group.forecast.reason.is_empty()) {
        if let Some(forecast) = key(job).and_then(|key| reasons.get(&key)) {
            job.group.forecast = forecast.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_the_negotiator_reads_them() {
        let expected = [("matlab", 1.0), ("disk.home", 2.5), ("a", 1.0), ("b", 1.0)];
        assert_eq!(
            uses("MATLAB, disk.home:2.5,a:-3 b:many"),
            expected.map(|(name, amount)| (name.into(), amount))
        );
    }
}
