//! The jobs of one read: whose the pending jobs are, and what they wait for.

mod finish;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Blocked, Forecast, GateStatus, JobGroup, JobOwner, JobShape, Name, Need, ReadError, Time,
    intern, long_list,
};

use super::allocations::Allocation;
use super::array_tasks::parse_tasks;
use super::job_details::Sample;
use super::job_row::{JobRow, JobState, with_partition};
use super::licences::with_reserved;
use super::reasons::{blocked_by, is_accounting_limit, is_counted_limit, is_of_one_partition};
use super::request::{self, Details, Draft, RequestRow};
use super::settings::Settings;
use super::started::{self, Amounts, Started};
use super::table::given;

/// Allowed for when one of Slurm's times is compared with ours: Slurm counts in whole seconds, on
/// another host's clock.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(1);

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
            blocked: blocked.map(|it| intern(&mut self.causes, it)),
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
}
