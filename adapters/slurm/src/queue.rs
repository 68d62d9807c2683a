//! Reads the jobs from `squeue`: where some run, and what the others wait for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Command, JobGroup, JobShape, Name, Need, ReadError, Time, hostlist, is_plain_name,
};

use crate::partitions::Partitions;
use crate::request;
use crate::rows::split_off;
use crate::settings::Settings;
use crate::table::{self, given};

const JOB_FIELDS: [&str; 13] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "State",
    "NodeList",
    "Reason",
    "EligibleTime",
    "PriorityLong",
    "ReqNodes",
    "Reservation",
    "Dependency",
    "Requeue",
    "BatchFlag",
];
pub(crate) const COLUMNS: usize = JOB_FIELDS.len() + request::COLUMNS;

/// Variables that would hide jobs or change their rows.
pub(crate) const AMBIENT: [&str; 15] = [
    "SQUEUE_ACCOUNT",
    "SQUEUE_ARRAY",
    "SQUEUE_FEDERATION",
    "SQUEUE_FORMAT",
    "SQUEUE_FORMAT2",
    "SQUEUE_LICENSES",
    "SQUEUE_NAMES",
    "SQUEUE_PARTITION",
    "SQUEUE_PRIORITY",
    "SQUEUE_QOS",
    "SQUEUE_SIB",
    "SQUEUE_SIBLING",
    "SQUEUE_SORT",
    "SQUEUE_STATES",
    "SQUEUE_USERS",
];

/// Slurm counts in whole seconds, on a clock that is not ours.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub(crate) fn command(settings: &Settings) -> Command {
    let format = table::format_option(&[&JOB_FIELDS[..], &request::fields(settings)].concat());
    // No `--states`: it compares exactly, and would miss a running job that has a flag as well.
    Command::read("squeue")
        .args(["--all", "--local", "--noconvert", "--sort=i", &format])
        .without_env(&AMBIENT)
        .env("SLURM_TIME_FORMAT", "%s")
        .env("SLURM_BITSTR_LEN", "0")
}

/// The jobs of one read.
#[derive(Default)]
pub(crate) struct Queue {
    /// The nodes that hold a job that runs, or could run again.
    pub(crate) occupied: HashSet<Name, foldhash::fast::RandomState>,
    /// By node: the oldest job that has ended, and that it is still cleaning up after.
    pub(crate) completing: HashMap<Name, Name, foldhash::fast::RandomState>,
    /// The nodes that a job waits for which Slurm would not requeue.
    pub(crate) awaited_without_requeue: BTreeSet<Name>,
    /// These two go in step.
    groups: Vec<JobGroup>,
    pending: Vec<Pending>,
    /// The last group's row without its ids, or nothing if it is an array.
    last_job: String,
    /// Each distinct request once.
    requests: Vec<Request>,
    known_requests: HashMap<String, u32, foldhash::fast::RandomState>,
    /// By array: its throttle, and how many of its tasks have started.
    throttles: HashMap<Name, u64>,
    started: HashMap<Name, u64>,
}

struct Request {
    shape: Arc<JobShape>,
    blocked: Option<Blocked>,
    /// The most nodes that any of its partitions gives to one job.
    node_limit: u32,
}

/// What is known of a group of jobs until the whole queue has been read.
struct Pending {
    request: u32,
    is_array: bool,
    /// Slurm says this of a partition that lacks nodes, and of one that sets a limit.
    over_node_limit: bool,
}

impl Queue {
    #[cfg(any(test, fuzzing))]
    pub(crate) fn parse(output: &[u8], now: Time, settings: &Settings) -> Result<Self, ReadError> {
        let mut queue = Self::default();
        let mut rows = crate::rows::Rows::new(|row| queue.add(row, now, settings));
        rows.feed(output);
        rows.finish().map(|()| queue)
    }

    /// Takes one row, with its fields joined as `squeue` prints them.
    pub(crate) fn add(
        &mut self,
        row: &str,
        now: Time,
        settings: &Settings,
    ) -> Result<(), ReadError> {
        let ([id, array], job) = split_off(row)?;
        // The jobs of a burst differ only in their ids.
        if let Some(group) = self.groups.last_mut()
            && !job.is_empty()
            && job == self.last_job
        {
            group.count += 1;
            group.later_ids.push((job_id(id), 1));
            return Ok(());
        }
        let ([tasks, state, nodes, reason, eligible, priority, named, reserved, after], rest) =
            split_off(job)?;
        let ([requeue, is_batch], request) = split_off(rest)?;
        let array = given(tasks).map(|_| Name::new(array));
        if state != "PENDING" {
            return self.add_started(id, state, nodes, array, may_be_requeued(requeue, is_batch));
        }
        let request = match self.known_requests.get(request) {
            Some(&known) => known,
            None => {
                self.requests.push(Request::parse(&split_off(request)?.0, settings));
                *self
                    .known_requests
                    .entry(request.to_owned())
                    .or_insert(self.requests.len() as u32 - 1)
            }
        };
        // A new array has no such time until the scheduler has looked at it.
        let eligible = eligible.parse().map_or(now, Time::from_secs);
        let priority = priority.parse().unwrap_or(1);
        let (count, throttle) = given(tasks).map_or(Some((1, None)), parse_tasks).unzip();
        if let (Some(array), Some(Some(throttle))) = (&array, throttle) {
            self.throttles.insert(array.clone(), throttle);
        }
        // The reason lags behind the job's own fields, so these come first.
        let blocked = match () {
            () if count.is_none() => Some(Blocked::Unreadable(tasks.into())),
            () if priority == 0 => Some(Blocked::Held),
            () if given(after).is_some() => Some(Blocked::Dependency),
            () if given(reserved).is_some() => Some(Blocked::Reservation),
            () if given(named).is_some() => Some(Blocked::NamedNodes),
            () => blocked_by(reason, throttle.flatten().is_some())
                .or_else(|| (eligible > now + CLOCK_SLACK).then_some(Blocked::NotDue)),
        };
        self.pending.push(Pending {
            request,
            is_array: array.is_some(),
            over_node_limit: reason == "PartitionNodeLimit",
        });
        self.last_job.clear();
        if array.is_none() {
            self.last_job.push_str(job);
        }
        self.groups.last_mut().into_iter().for_each(|group| group.later_ids.shrink_to_fit());
        self.groups.push(JobGroup {
            shape: self.requests[request as usize].shape.clone(),
            count: count.unwrap_or(1),
            priority,
            first_id: array.unwrap_or_else(|| job_id(id)),
            later_ids: Vec::new(),
            eligible_since: if blocked.is_none() { eligible } else { Time::default() },
            blocked,
        });
        Ok(())
    }

    fn add_started(
        &mut self,
        id: &str,
        state: &str,
        nodes: &str,
        array: Option<Name>,
        may_be_requeued: bool,
    ) -> Result<(), ReadError> {
        let mut hold = |node: Name| match state {
            "COMPLETING" => drop(self.completing.entry(node).or_insert_with(|| id.into())),
            "CONFIGURING" if !may_be_requeued => {
                self.awaited_without_requeue.insert(node.clone());
                self.occupied.insert(node);
            }
            _ => drop(self.occupied.insert(node)),
        };
        if is_plain_name(nodes) {
            hold(nodes.into());
        } else {
            let nodes = hostlist::expand(given(nodes).unwrap_or_default());
            nodes
                .map_err(|error| ReadError::Unreadable(error.to_string()))?
                .into_iter()
                .for_each(hold);
        }
        if let Some(array) = array {
            *self.started.entry(array).or_default() += 1;
        }
        Ok(())
    }

    pub(crate) fn has_runnable_jobs(&self) -> bool {
        self.groups.iter().any(|job| job.blocked.is_none())
    }

    /// Narrows each request to those of its partitions that start jobs.
    pub(crate) fn keep_to(&mut self, partitions: &Partitions) {
        for request in self.requests.iter_mut().filter(|request| request.blocked.is_none()) {
            let is_up = |name: &&Name| partitions.get(*name).is_none_or(|known| known.starts_jobs);
            let open: Vec<Name> = request.shape.partitions.iter().filter(is_up).cloned().collect();
            let limit = |name| partitions.get(name).map_or(u32::MAX, |known| known.max_nodes);
            match open.iter().map(limit).max() {
                Some(limit) => {
                    request.node_limit = limit;
                    if *request.shape.partitions != *open {
                        Arc::make_mut(&mut request.shape).partitions = open.into();
                    }
                }
                None => request.blocked = Some(Blocked::PartitionDown),
            }
        }
    }

    pub(crate) fn into_groups(mut self) -> Vec<JobGroup> {
        let mut beyond_throttles = Vec::new();
        for (group, job) in self.groups.iter_mut().zip(&self.pending) {
            let request = &self.requests[job.request as usize];
            let too_wide = job.over_node_limit && request.shape.min_nodes > request.node_limit;
            if !Arc::ptr_eq(&group.shape, &request.shape) {
                group.shape = request.shape.clone();
            }
            group.blocked = (group.blocked.take().or_else(|| request.blocked.clone()))
                .or_else(|| too_wide.then(|| Blocked::Limit("PartitionNodeLimit".into())));
            if job.is_array
                && group.blocked.is_none()
                && let Some(throttle) = self.throttles.get(&group.first_id)
            {
                let taken = self.started.entry(group.first_id.clone()).or_default();
                let allowed = group.count.min(throttle.saturating_sub(*taken));
                *taken += allowed;
                let (count, blocked) = (group.count - allowed, Some(Blocked::ArrayThrottle));
                beyond_throttles.push(JobGroup { count, blocked, ..group.clone() });
                group.count = allowed;
            }
        }
        self.groups.append(&mut beyond_throttles);
        self.groups.retain(|group| group.count > 0);
        JobGroup::in_order(self.groups)
    }
}

impl Request {
    fn parse(row: &[&str; request::COLUMNS], settings: &Settings) -> Self {
        let (shape, blocked) = match request::parse(row, settings) {
            Ok(shape) => (shape, None),
            Err(part) => (JobShape::of_tasks(1, Need::default()), Some(Blocked::Unreadable(part))),
        };
        Self { shape: Arc::new(shape), blocked, node_limit: u32::MAX }
    }
}

/// Only a batch job can be run again, whatever the `Requeue` of another says.
pub(crate) fn may_be_requeued(requeue: &str, is_batch: &str) -> bool {
    requeue == "1" && is_batch != "0"
}

/// `Name::new` is a call for each of a million ids, which all fit in place.
fn job_id(text: &str) -> Name {
    if text.len() <= Name::INLINE_CAP { Name::new_inline(text) } else { Name::new(text) }
}

/// What a reason says, beyond a lack of nodes. Unknown ones are limits: most of Slurm's are.
fn blocked_by(reason: &str, knows_throttle: bool) -> Option<Blocked> {
    match reason {
        "Resources" | "Priority" | "None" | "PartitionConfig" | "PartitionNodeLimit"
        | "NodeDown" | "BadConstraints" | "SchedDefer" => None,
        _ if reason.starts_with("ReqNodeNotAvail") || reason.starts_with("Nodes required") => None,
        // Since 26.05, a topology plug-in has its own words for too few nodes.
        _ if reason.contains("topology") || reason.starts_with("Weight-based") => None,
        // EligibleTime, and the count of started tasks, are more up to date than these.
        "BeginTime" => None,
        "JobArrayTaskLimit" => (!knows_throttle).then_some(Blocked::ArrayThrottle),
        "JobHeldUser" | "JobHeldAdmin" => Some(Blocked::Held),
        "Dependency" | "DependencyNeverSatisfied" => Some(Blocked::Dependency),
        "PartitionDown" | "PartitionInactive" => Some(Blocked::PartitionDown),
        "Reservation" => Some(Blocked::Reservation),
        _ => Some(Blocked::Limit(reason.into())),
    }
}

/// The number of tasks in `1,3,10-100:5%4`, and the throttle.
fn parse_tasks(tasks: &str) -> Option<(u64, Option<u64>)> {
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let (ranges, throttle) = match tasks.split_once('%') {
        Some((ranges, throttle)) => (ranges, Some(number(throttle)?).filter(|&limit| limit > 0)),
        None => (tasks, None),
    };
    let count_range = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(number(last)?.checked_sub(number(first)?)?.checked_div(number(step)?)? + 1)
    };
    Some((ranges.split(',').map(count_range).sum::<Option<u64>>()?, throttle))
}
