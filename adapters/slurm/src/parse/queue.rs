//! The jobs of one read: which nodes the started jobs hold, and what the pending jobs wait for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, JobGroup, JobShape, Name, Need, ReadError, Time, hostlist, is_plain_name,
};

use super::partitions::Partitions;
use super::request::{self, RequestRow};
use super::settings::Settings;
use super::table::given;

/// Allowed for when one of Slurm's times is compared with ours: Slurm counts in whole seconds, on
/// another host's clock.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// One job, or the pending tasks of one array, as `squeue` or slurmrestd gives it. The resources that
/// it asks for are in a [`RequestRow`], which many jobs share.
pub(crate) struct JobRow<'a> {
    pub(crate) id: &'a str,
    /// It has a meaning only if there are `array_tasks`.
    pub(crate) array_id: &'a str,
    /// The tasks that this row stands for, and the array's throttle: `1,3,10-100:5%4`.
    pub(crate) array_tasks: Option<&'a str>,
    pub(crate) state: JobState,
    /// The host list that a started job holds.
    pub(crate) nodes: &'a str,
    /// Slurm's word for why a pending job waits.
    pub(crate) reason: &'a str,
    /// A new array has none until the scheduler has looked at it.
    pub(crate) eligible_since: Option<Time>,
    /// 0 means that the job is held.
    pub(crate) priority: Option<i64>,
    /// The job has a `--nodelist`.
    pub(crate) names_nodes: bool,
    pub(crate) has_reservation: bool,
    pub(crate) has_dependency: bool,
    pub(crate) may_be_requeued: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobState {
    Pending,
    /// The job has been given nodes, and waits for them to boot.
    Configuring,
    /// The job has ended, and its nodes are still cleaning up after it.
    Completing,
    /// Any other state, such as running or suspended.
    Started,
}

/// An index into the requests of the [`Queue`] that gave it out.
#[derive(Clone, Copy)]
pub(crate) struct RequestId(u32);

/// Collects the jobs of one read.
#[derive(Default)]
pub(crate) struct Queue {
    now: Time,
    /// The nodes that hold a job that runs, or could run again.
    pub(super) occupied: HashSet<Name, foldhash::fast::RandomState>,
    /// By node: the oldest job that has ended, and that the node is still cleaning up after.
    pub(super) completing: HashMap<Name, Name, foldhash::fast::RandomState>,
    /// The booting nodes whose job Slurm would end, and not requeue, if they were set down.
    pub(super) awaited_without_requeue: BTreeSet<Name>,
    /// The pending jobs. `details[i]` belongs to `groups[i]`.
    groups: Vec<JobGroup>,
    details: Vec<GroupDetails>,
    /// Each distinct request once.
    requests: Vec<Request>,
    /// By array: how many of its tasks may run at once.
    throttles: HashMap<Name, u64>,
    /// By array: how many of its tasks have started.
    started: HashMap<Name, u64>,
}

struct Request {
    shape: Arc<JobShape>,
    blocked: Option<Blocked>,
    /// The most nodes that any of the request's partitions gives to one job.
    node_limit: u32,
}

/// What [`Queue::into_groups`] needs to know of a group, once all jobs and partitions are known.
struct GroupDetails {
    request: RequestId,
    is_array: bool,
    /// The reason is `PartitionNodeLimit`. Slurm gives it when the partition has too few nodes,
    /// which drones can mend, and also when the job exceeds its `MaxNodes`, which they cannot.
    over_node_limit: bool,
}

impl Queue {
    pub(crate) fn new(now: Time) -> Self {
        Self { now, ..Self::default() }
    }

    /// The caller keeps the id, and uses it for every job that asks for the same.
    pub(crate) fn add_request(&mut self, row: &RequestRow<'_>, settings: &Settings) -> RequestId {
        let (shape, blocked) = match request::shape(row, settings) {
            Ok(shape) => (shape, None),
            Err(part) => (JobShape::of_tasks(1, Need::default()), Some(Blocked::Unreadable(part))),
        };
        self.requests.push(Request { shape: Arc::new(shape), blocked, node_limit: u32::MAX });
        RequestId(self.requests.len() as u32 - 1)
    }

    pub(crate) fn add_pending(&mut self, job: &JobRow<'_>, request: RequestId) {
        let array = job.array_tasks.map(|_| Name::new(job.array_id));
        let eligible = job.eligible_since.unwrap_or(self.now);
        let priority = job.priority.unwrap_or(1);
        let (count, throttle) = job.array_tasks.map_or(Some((1, None)), parse_tasks).unzip();
        if let (Some(array), Some(Some(throttle))) = (&array, throttle) {
            self.throttles.insert(array.clone(), throttle);
        }
        // Slurm updates a job's reason only some time after its other fields, so those come first.
        let blocked = match () {
            () if count.is_none() => {
                Some(Blocked::Unreadable(job.array_tasks.unwrap_or_default().into()))
            }
            () if priority == 0 => Some(Blocked::Held),
            () if job.has_dependency => Some(Blocked::Dependency),
            () if job.has_reservation => Some(Blocked::Reservation),
            () if job.names_nodes => Some(Blocked::NamedNodes),
            () => blocked_by(job.reason, throttle.flatten().is_some())
                .or_else(|| (eligible > self.now + CLOCK_SLACK).then_some(Blocked::NotDue)),
        };
        self.details.push(GroupDetails {
            request,
            is_array: array.is_some(),
            over_node_limit: job.reason == "PartitionNodeLimit",
        });
        self.groups.last_mut().into_iter().for_each(|group| group.later_ids.shrink_to_fit());
        let (id, shape) = (
            array.unwrap_or_else(|| job_id(job.id)),
            self.requests[request.0 as usize].shape.clone(),
        );
        let eligible_since = if blocked.is_none() { eligible } else { Time::default() };
        self.groups.push(JobGroup {
            count: count.unwrap_or(1),
            priority,
            blocked,
            ..JobGroup::single(id, shape, eligible_since)
        });
    }

    /// Adds a job that differs from the last pending job only in its id. Neither may be an array.
    pub(super) fn repeat_last_pending(&mut self, id: &str) {
        if let Some(group) = self.groups.last_mut() {
            group.count += 1;
            group.later_ids.push((job_id(id), 1));
        }
    }

    /// Takes a job in any state but pending. It fails if the job's nodes cannot be read, as one of
    /// them could otherwise seem empty.
    pub(crate) fn add_started(&mut self, job: &JobRow<'_>) -> Result<(), ReadError> {
        let mut hold = |node: Name| match job.state {
            JobState::Completing => {
                self.completing.entry(node).or_insert_with(|| job.id.into());
            }
            JobState::Configuring if !job.may_be_requeued => {
                self.awaited_without_requeue.insert(node.clone());
                self.occupied.insert(node);
            }
            _ => drop(self.occupied.insert(node)),
        };
        if is_plain_name(job.nodes) {
            hold(job.nodes.into());
        } else {
            let nodes = hostlist::expand(given(job.nodes).unwrap_or_default());
            nodes
                .map_err(|error| ReadError::Unreadable(error.to_string()))?
                .into_iter()
                .for_each(hold);
        }
        if job.array_tasks.is_some() {
            *self.started.entry(job.array_id.into()).or_default() += 1;
        }
        Ok(())
    }

    pub(crate) fn has_runnable_jobs(&self) -> bool {
        self.groups.iter().any(|job| job.blocked.is_none())
    }

    /// Narrows each request to those of its partitions that start jobs, and blocks it if none does.
    pub(crate) fn apply_partitions(&mut self, partitions: &Partitions) {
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

    /// The pending jobs, in the order in which they are served. An array with a throttle is split
    /// into the tasks that could start now, and the blocked rest.
    pub(crate) fn into_groups(mut self) -> Vec<JobGroup> {
        let mut beyond_throttles = Vec::new();
        for (group, details) in self.groups.iter_mut().zip(&self.details) {
            let request = &self.requests[details.request.0 as usize];
            let too_wide = details.over_node_limit && request.shape.min_nodes > request.node_limit;
            if !Arc::ptr_eq(&group.shape, &request.shape) {
                group.shape = request.shape.clone();
            }
            group.blocked = (group.blocked.take().or_else(|| request.blocked.clone()))
                .or_else(|| too_wide.then(|| Blocked::Limit("PartitionNodeLimit".into())));
            if details.is_array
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

/// `Name::new` would cost a function call for each of a million ids, and they all fit inline.
fn job_id(text: &str) -> Name {
    if text.len() <= Name::INLINE_CAP { Name::new_inline(text) } else { Name::new(text) }
}

/// What stops a job with this reason, or `None` if more nodes could start it. An unknown reason
/// counts as a limit, as most of Slurm's reasons are limits.
fn blocked_by(reason: &str, knows_throttle: bool) -> Option<Blocked> {
    match reason {
        "Resources" | "Priority" | "None" | "PartitionConfig" | "PartitionNodeLimit"
        | "NodeDown" | "BadConstraints" | "SchedDefer" => None,
        _ if reason.starts_with("ReqNodeNotAvail") || reason.starts_with("Nodes required") => None,
        // Since 26.05, a topology plug-in has its own words for too few nodes.
        _ if reason.contains("topology") || reason.starts_with("Weight-based") => None,
        // These two can be out of date. The eligible time, and the count of the array's started
        // tasks, decide instead.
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
