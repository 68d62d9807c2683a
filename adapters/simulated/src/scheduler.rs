//! The queue and the running jobs. Jobs start in the order of their submission. Nodes are kept for
//! the first job of each partition that cannot start, and later jobs fill the gaps.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobEnd, JobOwner, JobRun, JobShape, Name, Names, Time};

use crate::backfill::{Backfill, Shares};
use crate::record::Record;
use crate::rules::InUse;
use crate::{ClusterRules, Job, Period, Tally, UserLimits, Waiting};

/// As Slurm's `bf_window`: no nodes are kept for a job that cannot start this soon.
const WINDOW: Duration = Duration::from_hours(24);
/// As Slurm's `bf_max_job_test`: a pass looks for the start of only so many jobs.
const MOST_TESTED: usize = 8;

/// As Slurm's `MinJobAge`: for so long a job that has ended is still shown.
const SHOWN_AFTER_END: Duration = Duration::from_secs(300);

type Nodes = BTreeMap<Name, Record>;
/// What jobs have in common that the scheduler cannot tell apart.
type Class = (Arc<JobShape>, Arc<JobOwner>);

#[derive(Debug)]
struct Run {
    job: Job,
    shares: Shares,
    start: Time,
}

impl Run {
    /// One for each of its nodes.
    fn on_nodes(&self, id: u64, end: JobEnd) -> impl Iterator<Item = JobRun> {
        self.shares.iter().map(move |(node, need)| JobRun {
            job: smol_str::format_smolstr!("{id}"),
            owner: self.job.owner.clone(),
            node: node.clone(),
            cores: need.cores as f64,
            gpus: need.gpus as f64,
            start: Some(self.start),
            end,
        })
    }
}

/// When a waiting job is expected to start.
#[derive(Debug)]
pub(crate) struct Expected {
    pub(crate) start: Time,
    /// Empty if the start is too far ahead for nodes to be kept.
    pub(crate) nodes: Names,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    submitted: u64,
    /// The waiting jobs by class, and then by id. A pass over a long queue thus costs only as much
    /// as the queue has classes.
    queue: BTreeMap<Class, BTreeMap<u64, Job>>,
    /// The class of each waiting job, by id.
    classes: HashMap<u64, Class>,
    /// The first job of each class, by id.
    heads: BTreeMap<u64, Job>,
    /// The running jobs, by the end of their time limit and their id.
    running: BTreeMap<(Time, u64), Run>,
    /// When each running job will really end, with its id, and the end of its time limit.
    ends: BTreeMap<(Time, u64), Time>,
    /// The jobs that have ended lately, in that order.
    ended: VecDeque<JobRun>,
    by_user: BTreeMap<Name, InUse>,
    /// What the last pass expects, by job id.
    pub(crate) expected: BTreeMap<u64, Expected>,
    pub(crate) tally: Tally,
}

fn class_of(job: &Job) -> Class {
    (job.shape.clone(), job.owner.clone())
}

impl Scheduler {
    pub(crate) fn submit(&mut self, job: Job) {
        self.submitted += 1;
        self.enqueue(self.submitted, job);
    }

    fn enqueue(&mut self, id: u64, job: Job) {
        self.classes.insert(id, class_of(&job));
        let jobs = self.queue.entry(class_of(&job)).or_default();
        let head = jobs.keys().next().copied();
        if head.is_none_or(|head| id < head) {
            head.and_then(|head| self.heads.remove(&head));
            self.heads.insert(id, job.clone());
        }
        jobs.insert(id, job);
    }

    /// Replaces a waiting job by what `change` makes of it, if anything.
    pub(crate) fn change(&mut self, id: u64, change: impl FnOnce(&Job) -> Option<Job>) {
        if let Some(job) = self.dequeue(id) {
            self.enqueue(id, change(&job).unwrap_or(job));
        }
    }

    fn dequeue(&mut self, id: u64) -> Option<Job> {
        let class = self.classes.remove(&id)?;
        self.heads.remove(&id);
        let jobs = self.queue.get_mut(&class)?;
        let job = jobs.remove(&id);
        match jobs.first_key_value() {
            Some((&next, job)) => drop(self.heads.insert(next, job.clone())),
            None => drop(self.queue.remove(&class)),
        }
        job
    }

    pub(crate) fn next_end(&self) -> Option<Time> {
        self.ends.first_key_value().map(|((end, _), _)| *end)
    }

    /// The waiting jobs of each class, by id.
    pub(crate) fn classes(&self) -> impl Iterator<Item = &BTreeMap<u64, Job>> {
        self.queue.values()
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.classes().filter_map(|jobs| {
            let (&id, job) = jobs.first_key_value()?;
            Some(Waiting { id, job, count: jobs.len() as u64 })
        })
    }

    /// What a user's running jobs have left of the limits.
    pub(crate) fn left_for(&self, user: &Name, rules: &ClusterRules) -> UserLimits {
        rules.user_limits.less(self.by_user.get(user).copied().unwrap_or_default())
    }

    /// The job's shape in the partitions that admit it, if the rules let it start at all.
    pub(crate) fn permitted(&self, job: &Job, rules: &ClusterRules) -> Option<Arc<JobShape>> {
        let (room, _) = self.left_for(&job.owner.user, rules).room_for(&job.shape);
        rules.admitted(job).filter(|_| room > 0)
    }

    pub(crate) fn finish_jobs(&mut self, nodes: &mut Nodes, now: Time) {
        while let Some(entry) = self.ends.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, id), limit) = entry.remove_entry();
            let Some(run) = self.running.remove(&(limit, id)) else { continue };
            self.release(id, &run, nodes, now);
            self.tally.completed += 1;
            self.tally.used_core_seconds +=
                run.job.shape.total().cores as f64 * run.job.runtime.as_secs_f64();
        }
    }

    /// Queues again the jobs that have a part on `node`.
    pub(crate) fn interrupt(&mut self, node: &Name, nodes: &mut Nodes, now: Time) {
        if !nodes.get(node).is_some_and(Record::is_busy) {
            return;
        }
        let is_hit =
            |_: &(Time, u64), run: &mut Run| run.shares.iter().any(|(name, _)| name == node);
        for ((_, id), run) in self.running.extract_if(.., is_hit).collect::<Vec<_>>() {
            self.ends.retain(|&(_, other), _| other != id);
            self.release(id, &run, nodes, now);
            self.tally.interrupted += 1;
            self.enqueue(id, run.job);
        }
    }

    /// The jobs that run, and those that have ended lately.
    pub(crate) fn runs(&self, now: Time) -> Vec<JobRun> {
        let running = self.running.iter().flat_map(|(&(limit, id), run)| {
            run.on_nodes(
                id,
                run.job.shape.time_limit.map_or(JobEnd::Unlimited, |_| JobEnd::By(limit)),
            )
        });
        let ended = self.ended.iter().filter(|run| run.end >= JobEnd::Ended(now - SHOWN_AFTER_END));
        running.chain(ended.cloned()).collect()
    }

    pub(crate) fn forget_jobs_ended_before(&mut self, time: Time) {
        self.ended.drain(..self.ended.partition_point(|run| run.end < JobEnd::Ended(time)));
    }

    fn release(&mut self, id: u64, run: &Run, nodes: &mut Nodes, now: Time) {
        self.forget_jobs_ended_before(now - SHOWN_AFTER_END);
        self.ended.extend(run.on_nodes(id, JobEnd::Ended(now)));
        for (name, need) in &run.shares {
            nodes.entry(name.clone()).and_modify(|node| node.give_back(*need, now));
        }
        self.by_user.entry(run.job.owner.user.clone()).and_modify(|used| {
            (used.jobs, used.cores) = (used.jobs - 1, used.cores - run.job.shape.total().cores);
        });
    }

    /// One pass. It tries only the first job of each class: if that cannot start, no later one can.
    pub(crate) fn start_jobs(&mut self, nodes: &mut Nodes, rules: &ClusterRules, now: Time) {
        if self.heads.is_empty() && self.expected.is_empty() {
            return;
        }
        self.expected.clear();
        let mut backfill = Backfill::new(nodes, rules, now);
        let (mut next, mut tested, mut planned_in) = (0, 0, Vec::new());
        while let Some((&id, job)) = self.heads.range(next..).next() {
            next = id + 1;
            let Some(shape) = self.permitted(job, rules) else { continue };
            if let Some(shares) = backfill.start(&shape) {
                self.run(id, shares, now);
            } else if tested < MOST_TESTED && !planned_in.contains(&shape.partitions) {
                tested += 1;
                if self.plan(id, &shape, &mut backfill, now) {
                    planned_in.push(shape.partitions.clone());
                }
            } else if tested == MOST_TESTED && backfill.is_full() {
                break;
            }
        }
    }

    fn run(&mut self, id: u64, shares: Shares, now: Time) {
        let Some(job) = self.dequeue(id) else { return };
        if let Some(waits) = &mut self.tally.waits {
            waits.push(now.since(job.submitted));
        }
        let used = self.by_user.entry(job.owner.user.clone()).or_default();
        (used.jobs, used.cores) = (used.jobs + 1, used.cores + job.shape.total().cores);
        let limit = Period::of_job(&job.shape, now).end;
        self.ends.insert((now + job.runtime, id), limit);
        self.running.insert((limit, id), Run { job, shares, start: now });
    }

    /// Notes when a job is expected to start, and returns whether nodes are kept for it.
    fn plan(&mut self, id: u64, shape: &JobShape, backfill: &mut Backfill<'_>, now: Time) -> bool {
        let running = self.running.iter().map(|(&(limit, _), run)| (limit, &run.shares));
        // A start beyond the window changes nothing, so only one job is told of such a start.
        let latest = (!self.expected.is_empty()).then_some(now + WINDOW);
        let Some((start, nodes)) = backfill.earliest_start(shape, running, latest) else {
            return false;
        };
        let is_soon = start <= now + WINDOW;
        let kept = is_soon.then(|| backfill.plan(nodes, Period::of_job(shape, start)));
        self.expected.insert(id, Expected { start, nodes: kept.unwrap_or_default().into() });
        is_soon
    }
}
