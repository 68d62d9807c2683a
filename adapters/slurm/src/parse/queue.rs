//! The jobs of one read: whose the pending jobs are, and what they wait for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Forecast, GateStatus, JobGroup, JobOwner, JobShape, Name, Need, ReadError, Time,
    hostlist, long_list,
};

use super::allocations::Allocation;
use super::job_details::Sample;
use super::licences::with_reserved;
use super::reasons::{
    blocked_by, is_accounting_limit, is_counted_limit, is_lack_of_nodes, is_of_one_partition,
};
use super::request::{self, Details, Draft, RequestRow};
use super::settings::Settings;
use super::started::{self, Amounts, Started};
use super::table::given;

/// Allowed for when one of Slurm's times is compared with ours: Slurm counts in whole seconds, on
/// another host's clock.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// The states of a job that has ended.
pub(crate) const ENDED: [&str; 10] = [
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REVOKED",
];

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
    /// The id of the first component, if this is a component of a heterogeneous job.
    pub(crate) leader: Option<u32>,
    /// A new array has none until the scheduler has looked at it.
    pub(crate) eligible_since: Option<Time>,
    /// 0 means that the job is held.
    pub(crate) priority: Option<u32>,
    /// The job has a `--nodelist`.
    pub(crate) names_nodes: bool,
    /// What it gave as `--reservation`.
    pub(crate) reservation: Option<&'a str>,
    pub(crate) has_dependency: bool,
    pub(crate) may_be_requeued: bool,
    /// When it has ended, or else when its time will be up.
    pub(crate) end: Option<Time>,
    /// The signal that has made it fail. `squeue` does not say whether a completing job has failed or
    /// was cancelled, so this can go again.
    pub(crate) killed_by: Option<u8>,
    pub(crate) has_opted_out: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobState {
    Pending,
    /// The job has been given nodes, and waits for them to boot.
    Configuring,
    /// The job has ended, and its nodes are still cleaning up after it.
    Completing,
    /// The job keeps its memory, and has given up its CPUs.
    Suspended,
    /// The job holds no node any more.
    Ended,
    /// Any other state, such as running.
    Started,
}

/// An index into [`Queue::requests`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(pub(crate) u32);

/// An index into [`Queue::owners`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct OwnerId(pub(crate) u32);

/// Collects the jobs of one read.
#[derive(Default)]
pub(crate) struct Queue {
    now: Time,
    pub(crate) started: Started,
    /// The jobs that have nodes, or have just had some.
    pub(crate) runs: Vec<Allocation>,
    /// Each distinct request once, and each distinct owner. The started jobs' are among them.
    pub(crate) requests: Vec<Request>,
    pub(crate) owners: Vec<Owner>,
    /// The pending jobs. `details[i]` belongs to `groups[i]`.
    pub(crate) groups: Vec<JobGroup>,
    pub(crate) details: Vec<GroupDetails>,
    /// Some job waits for a limit of a QOS or an association, so Slurm enforces those.
    pub(crate) shows_limits: bool,
    /// The groups that are in several partitions, and are blocked by a limit that may not hold in all.
    pub(crate) limits_in_doubt: Vec<usize>,
    /// The groups that are tasks of an array.
    arrays: Vec<usize>,
    /// The groups that `scontrol` could tell more of.
    pub(super) sample: Sample,
    /// The groups that nothing stops but the reservation that they ask for, each with its name.
    tied: Vec<(usize, Name)>,
    /// By the id of its leader: the groups that are the components of a heterogeneous job, in order.
    components: BTreeMap<u32, Vec<usize>>,
    /// By array: how many of its tasks may run at once.
    throttles: HashMap<Name, u64>,
    /// Each distinct cause that blocks a job, once.
    causes: HashSet<Arc<Blocked>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lengths {
    groups: usize,
    started: usize,
    occupied: usize,
}

pub(crate) struct Request {
    pub(crate) shape: Arc<JobShape>,
    /// What a started job with this request has been given.
    pub(crate) allocation: Option<Amounts>,
    /// A job with this request waits, and more nodes might start it.
    pub(crate) is_waiting: bool,
    /// As far as its partitions tell.
    gate: GateStatus,
    /// The part of it that could not be read.
    unreadable: Option<Name>,
    /// Kept only while `scontrol` could change the shape.
    draft: Option<Box<Draft>>,
}

impl Request {
    /// One that has been worked out from another, for a job that waits.
    fn waiting(shape: JobShape) -> Self {
        Self {
            shape: shape.into(),
            allocation: None,
            is_waiting: true,
            gate: GateStatus::default(),
            unreadable: None,
            draft: None,
        }
    }
}

pub(crate) struct Owner {
    pub(crate) owner: Arc<JobOwner>,
    /// A job of this owner waits, and more nodes might start it.
    pub(crate) is_waiting: bool,
}

/// What has to be known of a group until all jobs and rules have been read.
pub(crate) struct GroupDetails {
    pub(crate) request: RequestId,
    pub(crate) owner: OwnerId,
}

/// Takes a job's reason, expected start and scheduled nodes. The caller should share the result
/// among all jobs that have the same.
pub(crate) fn forecast(reason: &str, start: Option<Time>, nodes: &str) -> Arc<Forecast> {
    let mut nodes = hostlist::expand(given(nodes).unwrap_or_default()).unwrap_or_default();
    nodes.sort();
    let lacks_only_nodes = is_lack_of_nodes(reason);
    let reason = given(reason).filter(|reason| *reason != "None").unwrap_or_default().into();
    Arc::new(Forecast { reason, lacks_only_nodes, start, nodes: nodes.into() })
}

/// A user keeps a job off the drones with `--comment=no-burst`.
pub(crate) fn has_opted_out(comment: &str) -> bool {
    comment.starts_with("no-burst")
}

/// A job's list of partitions, with `partition` at its end or else without it.
pub(crate) fn with_partition(list: &str, partition: &str, is_wanted: bool) -> String {
    let others = list.split(',').filter(|name| *name != partition);
    others.chain(is_wanted.then_some(partition)).collect::<Vec<_>>().join(",")
}

impl Queue {
    pub(crate) fn new(now: Time) -> Self {
        Self { now, ..Self::default() }
    }

    /// One with room for as many jobs as the last had.
    pub(crate) fn like(last: Lengths, now: Time) -> Self {
        let mut queue = Self {
            now,
            groups: long_list(last.groups),
            details: long_list(last.groups),
            runs: long_list(last.started),
            ..Self::default()
        };
        queue.started.jobs = long_list(last.started);
        queue.started.occupied.reserve(last.occupied);
        queue
    }

    pub(crate) fn lengths(&self) -> Lengths {
        Lengths {
            groups: self.groups.len(),
            started: self.runs.len(),
            occupied: self.started.occupied.len(),
        }
    }

    /// The caller keeps the id, and uses it for every job that asks for the same.
    ///
    /// A pending job's shape has the gate's partition, whether or not the job has it yet.
    pub(crate) fn add_request(
        &mut self,
        row: &RequestRow<'_>,
        is_pending: bool,
        settings: &Settings,
    ) -> RequestId {
        let burst = settings.burst_partition.as_deref().filter(|_| is_pending);
        let gate = GateStatus {
            is_admitted: burst.is_some_and(|burst| row.partitions.split(',').any(|it| it == burst)),
            has_no_other_partition: burst == Some(row.partitions),
            has_opted_out: false,
        };
        let as_admitted = burst.map(|burst| with_partition(row.partitions, burst, true));
        let row = &RequestRow {
            partitions: as_admitted.as_deref().unwrap_or(row.partitions),
            ..row.clone()
        };
        let (shape, unreadable, draft) = match request::read(row, settings) {
            Ok((shape, draft)) => (shape, None, row.is_ambiguous(settings).then(|| draft.into())),
            Err(part) => (JobShape::of_tasks(1, Need::default()), Some(part), None),
        };
        let (allocation, shape) = (started::allocation(row.tres, &shape), Arc::new(shape));
        self.requests.push(Request {
            shape,
            allocation,
            is_waiting: false,
            gate,
            unreadable,
            draft,
        });
        RequestId(self.requests.len() as u32 - 1)
    }

    /// The request of a waiting job that looks like `id`, and has these details.
    pub(super) fn revise_request(
        &mut self,
        id: RequestId,
        details: Details,
        settings: &Settings,
    ) -> RequestId {
        let Some(draft) = &self.requests[id.0 as usize].draft else { return id };
        self.requests.push(Request::waiting(draft.finish(details, settings)));
        RequestId(self.requests.len() as u32 - 1)
    }

    /// Takes a user, an account and a QOS. The caller keeps the id likewise.
    pub(crate) fn add_owner(&mut self, [user, account, qos]: [&str; 3]) -> OwnerId {
        let [account, qos] = [account, qos].map(|name| given(name).map(Name::new));
        let owner = Arc::new(JobOwner { user: user.into(), account, qos });
        self.owners.push(Owner { owner, is_waiting: false });
        OwnerId(self.owners.len() as u32 - 1)
    }

    pub(crate) fn add_pending(
        &mut self,
        job: &JobRow<'_>,
        (owner_id, request_id): (OwnerId, RequestId),
        forecast: Arc<Forecast>,
    ) {
        let (owner, request) =
            (&mut self.owners[owner_id.0 as usize], &mut self.requests[request_id.0 as usize]);
        let array = job.array_tasks.map(|_| Name::new(job.array_id));
        let eligible_since = job.eligible_since.unwrap_or(self.now);
        let priority = job.priority.unwrap_or(1);
        let (count, throttle) = job.array_tasks.map_or(Some((1, None)), parse_tasks).unzip();
        if let (Some(array), Some(Some(throttle))) = (&array, throttle) {
            self.throttles.insert(array.clone(), throttle);
        }

        // Slurm updates a job's reason only some time after its other fields, so those come first.
        let reason = forecast.reason.as_str();
        let by_fields = match () {
            () if count.is_none() => {
                Some(Blocked::Unreadable(job.array_tasks.unwrap_or_default().into()))
            }
            // Slurm itself takes the priority from a job when the nodes that it needs have gone.
            () if priority == 0 && reason != "BadConstraints" => Some(Blocked::Held),
            () if job.has_dependency => Some(Blocked::Dependency),
            () if job.names_nodes => Some(Blocked::NamedNodes),
            () if eligible_since > self.now + CLOCK_SLACK => Some(Blocked::NotDue),
            () => request.unreadable.clone().map(Blocked::Unreadable),
        };
        let is_in_several = || request.shape.partitions.len() > 1;
        let blocks = |reason| {
            blocked_by(reason, throttle.flatten().is_some())
                .filter(|_| !(is_of_one_partition(reason) && is_in_several()))
        };
        // squeue joins an array's tasks into one row even if their reasons differ, and lists them all.
        let is_mixed = || array.is_some() && reason.split(',').any(|one| blocks(one).is_none());
        let by_reason = blocks(reason).filter(|_| !is_mixed());
        let is_limited = by_reason.is_some() && is_accounting_limit(reason);
        self.shows_limits |= is_limited;
        let has_limit_in_doubt = is_limited
            && is_in_several()
            && is_counted_limit(reason)
            && by_fields.is_none()
            && job.reservation.is_none();
        let mut blocked = by_fields.or(by_reason);
        if blocked.is_none() || has_limit_in_doubt {
            (owner.is_waiting, request.is_waiting) = (true, true);
            if request.draft.is_some() {
                self.sample.offer(self.groups.len(), owner_id, request_id);
            }
        }

        if let (None, Some(reservation)) = (&blocked, job.reservation) {
            self.tied.push((self.groups.len(), reservation.into()));
            blocked = Some(Blocked::Reservation);
        }
        if let Some(leader) = job.leader {
            self.components.entry(leader).or_default().push(self.groups.len());
        }
        self.limits_in_doubt.extend(has_limit_in_doubt.then_some(self.groups.len()));
        self.arrays.extend(array.is_some().then_some(self.groups.len()));
        self.details.push(GroupDetails { request: request_id, owner: owner_id });
        self.groups.last_mut().into_iter().for_each(|group| group.ids.shrink_to_fit());
        self.groups.push(JobGroup {
            shape: request.shape.clone(),
            owner: owner.owner.clone(),
            forecast,
            count: count.unwrap_or(1),
            priority,
            ids: array.as_deref().unwrap_or(job.id).into(),
            eligible_since,
            blocked: blocked.map(|it| share(&mut self.causes, it)),
            gate: GateStatus { has_opted_out: job.has_opted_out, ..request.gate },
        });
    }

    /// Adds a job that differs from the last pending job only in its id. Neither may be an array, or
    /// a component of a heterogeneous job.
    pub(super) fn repeat_last_pending(&mut self, id: &str) {
        if let Some(group) = self.groups.last_mut() {
            group.count += 1;
            group.ids.push(id, 1);
        }
    }

    /// Takes a job in any state but pending.
    pub(crate) fn add_started(
        &mut self,
        job: &JobRow<'_>,
        (owner, request): (OwnerId, RequestId),
        start: Option<Time>,
    ) -> Result<(), ReadError> {
        let Request { shape, allocation, .. } = &self.requests[request.0 as usize];
        let whose = &self.owners[owner.0 as usize].owner;
        self.runs.extend(Allocation::of(job, whose, (shape, *allocation), start));
        match job.state {
            JobState::Ended => Ok(()),
            _ => self.started.add(job, (owner, request), *allocation),
        }
    }

    /// Whether more nodes might start any job, for all that the queue alone can tell.
    pub(crate) fn has_waiting_jobs(&self) -> bool {
        self.owners.iter().any(|owner| owner.is_waiting)
    }

    pub(crate) fn waiting_owners(&self) -> impl Iterator<Item = &Arc<JobOwner>> {
        self.owners.iter().filter(|owner| owner.is_waiting).map(|owner| &owner.owner)
    }

    pub(crate) fn waiting_shapes(&self) -> impl Iterator<Item = &JobShape> {
        self.requests.iter().filter(|request| request.is_waiting).map(|request| &*request.shape)
    }

    /// Unblocks the jobs whose reservation lets them run on nodes outside it. They may use the
    /// licences that it holds.
    pub(crate) fn untie(&mut self, allows_other_nodes: impl Fn(&Name) -> bool) {
        let mut with_licences = HashMap::new();
        for (at, _) in self.tied.drain(..).filter(|(_, name)| allows_other_nodes(name)) {
            let (group, details) = (&mut self.groups[at], &mut self.details[at]);
            group.blocked = None;
            if !group.shape.licences.is_empty() {
                details.request = *with_licences.entry(details.request).or_insert_with(|| {
                    let mut shape = JobShape::clone(&group.shape);
                    shape.licences.iter_mut().for_each(|(name, _)| *name = with_reserved(name));
                    self.requests.push(Request::waiting(shape));
                    RequestId(self.requests.len() as u32 - 1)
                });
                group.shape = self.requests[details.request.0 as usize].shape.clone();
            }
        }
    }

    /// The pending jobs, in the order in which they are served.
    pub(crate) fn into_groups(mut self) -> Vec<JobGroup> {
        self.join_components();
        self.apply_throttles();
        // The sorting can then use the memory of all else.
        let mut groups = std::mem::take(&mut self.groups);
        drop(self);
        groups.retain_mut(|group| {
            // Blocked jobs that differ in nothing else can then be merged.
            if group.blocked.is_some() {
                group.eligible_since = Time::default();
            }
            group.count > 0
        });
        JobGroup::in_order(groups)
    }

    /// Makes one group of each heterogeneous job. Its components start together, so what stops or
    /// delays one of them does so for all.
    fn join_components(&mut self) {
        for places in self.components.values() {
            let Some((&first, others)) = places.split_first() else { continue };
            let mut whole = self.groups[first].clone();
            let (shape, forecast) =
                (Arc::make_mut(&mut whole.shape), Arc::make_mut(&mut whole.forecast));
            let mut nodes = forecast.nodes.to_vec();
            for &at in others {
                let part = &mut self.groups[at];
                part.count = 0;
                whole.gate.is_admitted &= part.gate.is_admitted;
                whole.gate.has_opted_out |= part.gate.has_opted_out;
                shape.components.push(JobShape::clone(&part.shape));
                nodes.extend(part.forecast.nodes.iter().cloned());
                forecast.start = forecast.start.zip(part.forecast.start).map(|(a, b)| a.max(b));
                if whole.blocked.is_none() && part.blocked.is_some() {
                    forecast.reason = part.forecast.reason.clone();
                    whole.blocked = part.blocked.take();
                }
            }
            nodes.sort();
            nodes.dedup();
            forecast.nodes = nodes.into();
            self.groups[first] = whole;
        }
    }

    /// Splits each array with a throttle into the tasks that could start now, and the blocked rest.
    fn apply_throttles(&mut self) {
        let mut beyond_throttles = Vec::new();
        // Otherwise the gate would admit further tasks in each cycle, and none would count as demand.
        self.arrays.sort_by_key(|&at| !self.groups[at].gate.is_admitted);
        for &at in &self.arrays {
            let group = &mut self.groups[at];
            if group.blocked.is_none()
                && let Some(throttle) = self.throttles.get(group.first_id())
            {
                let taken = self.started.tasks.entry(group.first_id().into()).or_default();
                let allowed = group.count.min(throttle.saturating_sub(*taken));
                *taken += allowed;
                let (count, blocked) =
                    (group.count - allowed, Some(share(&mut self.causes, Blocked::ArrayThrottle)));
                beyond_throttles.push(JobGroup { count, blocked, ..group.clone() });
                group.count = allowed;
            }
        }
        self.groups.append(&mut beyond_throttles);
    }
}

fn share(causes: &mut HashSet<Arc<Blocked>>, cause: Blocked) -> Arc<Blocked> {
    causes.get(&cause).cloned().unwrap_or_else(|| {
        let cause = Arc::new(cause);
        causes.insert(cause.clone());
        cause
    })
}

/// The number of tasks in `1,3,10-100:5%4`, and the throttle.
fn parse_tasks(tasks: &str) -> Option<(u64, Option<u64>)> {
    let (ranges, throttle) = task_ranges(tasks)?;
    Some((ranges.into_iter().map(|range| range.len() as u64).sum(), throttle))
}

pub(super) type TaskRange = std::iter::StepBy<std::ops::Range<u32>>;

/// The tasks themselves, and the throttle.
pub(super) fn task_ranges(tasks: &str) -> Option<(Vec<TaskRange>, Option<u64>)> {
    let number = |text: &str| text.parse::<u32>().ok();
    let (ranges, throttle) = match tasks.split_once('%') {
        Some((ranges, throttle)) => {
            (ranges, Some(u64::from(number(throttle)?)).filter(|&limit| limit > 0))
        }
        None => (tasks, None),
    };
    let read_range = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        (first <= last && step > 0).then(|| (first..last.saturating_add(1)).step_by(step as usize))
    };
    Some((ranges.split(',').map(read_range).collect::<Option<_>>()?, throttle))
}
