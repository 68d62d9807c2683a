//! The queue and the running jobs. Jobs start in the order of their submission. Nodes are kept for
//! the first few jobs that cannot start, and later jobs fill the gaps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobEnd, JobOwner, JobRun, JobShape, Name, Time};
use foldhash::fast::FixedState;

use crate::backfill::{Backfill, Shares};
use crate::nodes::{NodeId, Nodes};
use crate::rules::InUse;
use crate::{ClusterRules, Job, Period, Tally, UserLimits, Waiting};

/// As Slurm's `bf_window`: no nodes are kept for a job that cannot start this soon.
const WINDOW: Duration = Duration::from_hours(24);
/// As Slurm's `bf_max_job_test`: a pass looks for the start of only so many jobs.
const MOST_TESTED: usize = 8;

/// As Slurm's `MinJobAge`: for so long a job that has ended is still shown.
pub(crate) const SHOWN_AFTER_END: Duration = Duration::from_secs(300);

/// What jobs have in common that the scheduler cannot tell apart.
type Class = (Arc<JobShape>, Arc<JobOwner>);

#[derive(Debug)]
struct Run {
    job: Job,
    shares: Shares,
}

/// When a waiting job is expected to start.
#[derive(Debug)]
pub(crate) struct Expected {
    pub(crate) start: Time,
    /// Empty if the start is too far ahead for nodes to be kept.
    pub(crate) nodes: Vec<NodeId>,
    /// No earlier job of the same partitions is expected.
    pub(crate) is_next: bool,
    /// By its time limit.
    end: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    submitted: u64,
    /// The waiting jobs by class, and then by id. A pass over a long queue thus costs only as much
    /// as the queue has classes.
    queue: BTreeMap<Class, BTreeSet<u64>>,
    /// The waiting jobs that reads show, and those that are set aside, by id.
    pub(crate) shown: BTreeMap<u64, Job>,
    aside: HashMap<u64, Job, FixedState>,
    /// The first job of each class, by id, with its cores.
    heads: BTreeMap<u64, (u64, Job)>,
    /// The running jobs, by the end of their time limit and their id.
    running: BTreeMap<(Time, u64), Run>,
    /// When each running job will really end, with its id, and the end of its time limit.
    ends: BTreeMap<(Time, u64), Time>,
    /// The cores that the waiting jobs ask for.
    pub(crate) waiting_cores: u64,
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
        let cores = job.shape.total().cores;
        self.waiting_cores += cores;
        let ids = self.queue.entry(class_of(&job)).or_default();
        let head = ids.first().copied();
        if head.is_none_or(|head| id < head) {
            head.and_then(|head| self.heads.remove(&head));
            self.heads.insert(id, (cores, job.clone()));
        }
        ids.insert(id);
        self.shown.insert(id, job);
    }

    /// Replaces a waiting job by what `change` makes of it, if anything.
    pub(crate) fn change(&mut self, id: u64, change: impl FnOnce(&Job) -> Option<Job>) {
        if let Some(job) = self.dequeue(id) {
            self.enqueue(id, change(&job).unwrap_or(job));
        }
    }

    fn dequeue(&mut self, id: u64) -> Option<Job> {
        let job = self.shown.remove(&id).or_else(|| self.aside.remove(&id))?;
        let (class, cores) = (class_of(&job), job.shape.total().cores);
        self.heads.remove(&id);
        self.waiting_cores -= cores;
        let ids = self.queue.get_mut(&class)?;
        ids.remove(&id);
        match ids.first().copied().and_then(|next| Some((next, self.job(next)?.clone()))) {
            Some((next, job)) => drop(self.heads.insert(next, (cores, job))),
            None => drop(self.queue.remove(&class)),
        }
        Some(job)
    }

    fn job(&self, id: u64) -> Option<&Job> {
        self.shown.get(&id).or_else(|| self.aside.get(&id))
    }

    /// Sets whether reads leave a job out. Returns whether it still waits.
    pub(crate) fn set_aside(&mut self, id: u64, is_aside: bool) -> bool {
        let Some(job) = self.shown.remove(&id).or_else(|| self.aside.remove(&id)) else {
            return false;
        };
        if is_aside {
            self.aside.insert(id, job)
        } else {
            self.shown.insert(id, job)
        };
        true
    }

    pub(crate) fn next_end(&self) -> Option<Time> {
        self.ends.first_key_value().map(|((end, _), _)| *end)
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.queue.values().filter_map(|ids| {
            let id = *ids.first()?;
            Some(Waiting { id, job: self.job(id)?, count: ids.len() as u64 })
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
        let Some(node) = nodes.id_of(node).filter(|&id| nodes[id].is_busy()) else { return };
        let is_hit = |_: &(Time, u64), run: &mut Run| run.shares.iter().any(|(id, _)| *id == node);
        for ((_, id), run) in self.running.extract_if(.., is_hit).collect::<Vec<_>>() {
            self.ends.retain(|&(_, other), _| other != id);
            self.release(id, &run, nodes, now);
            self.tally.interrupted += 1;
            self.enqueue(id, run.job);
        }
    }

    fn release(&mut self, id: u64, run: &Run, nodes: &mut Nodes, now: Time) {
        let name = smol_str::format_smolstr!("{id}");
        for &(node, need) in &run.shares {
            nodes.change(node, |record| {
                if !self.keeps_history() {
                    record.forget_jobs_ended_before(now - SHOWN_AFTER_END);
                }
                record.give_back(&name, need, now);
            });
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
        nodes.clear_plans();
        let (mut next, mut tested) = (0, 0);
        while let Some((&id, (_, job))) = (self.heads.range(next..))
            .find(|(_, (cores, _))| *cores <= nodes.free_cores() || tested < MOST_TESTED)
        {
            next = id + 1;
            let Some(shape) = self.permitted(job, rules) else { continue };
            let searches = || {
                let partitions = shape.partitions_to_lie_in();
                partitions.map(|partition| Backfill { shape: &shape, partition, nodes, rules, now })
            };
            let shares = searches().find_map(|search| search.start());
            if let Some(shares) = shares {
                self.run(id, shares, nodes, now);
            } else if tested < MOST_TESTED {
                tested += 1;
                let soonest =
                    searches().filter_map(|it| self.expect(&it)).min_by_key(|it| it.start);
                let Some(expected) = soonest else { continue };
                let period = Period { start: expected.start, end: expected.end };
                expected.nodes.iter().for_each(|&node| nodes.plan(node, period));
                self.expected.insert(id, expected);
            }
            if tested == MOST_TESTED && nodes.free_cores() == 0 {
                break;
            }
        }
    }

    pub(crate) fn keeps_history(&self) -> bool {
        self.tally.starts.is_some()
    }

    fn run(&mut self, id: u64, shares: Shares, nodes: &mut Nodes, now: Time) {
        let Some(job) = self.dequeue(id) else { return };
        self.tally.starts.iter_mut().for_each(|starts| starts.push((id, now)));
        let used = self.by_user.entry(job.owner.user.clone()).or_default();
        (used.jobs, used.cores) = (used.jobs + 1, used.cores + job.shape.total().cores);
        let (name, limit) =
            (smol_str::format_smolstr!("{id}"), Period::of_job(&job.shape, now).end);
        for &(node, need) in &shares {
            let run = JobRun {
                job: name.clone(),
                owner: job.owner.clone(),
                node: nodes[node].name.clone(),
                cores: need.cores as f64,
                gpus: need.gpus as f64,
                start: Some(now),
                end: job.shape.time_limit.map_or(JobEnd::Unlimited, |_| JobEnd::By(limit)),
                killed_by: None,
            };
            nodes.change(node, |record| record.take(run, need));
        }
        self.ends.insert((now + job.runtime, id), limit);
        self.running.insert((limit, id), Run { job, shares });
    }

    /// When and where a job that cannot start now is expected to.
    fn expect(&self, backfill: &Backfill<'_>) -> Option<Expected> {
        let window = backfill.now + WINDOW;
        let running = self.running.iter().map(|(&(limit, _), run)| (limit, &run.shares));
        let planned = self.expected.values().filter(|it| !it.nodes.is_empty());
        // A start beyond the window changes nothing, so only one job is told of such a start.
        let latest = (!self.expected.is_empty()).then_some(window);
        let (start, shares) = backfill.earliest_start(running, planned.map(|it| it.end), latest)?;
        let kept = shares.into_iter().map(|(node, _)| node).filter(|_| start <= window);
        let mut earlier = self.expected.keys().filter_map(|&id| self.job(id));
        Some(Expected {
            start,
            is_next: earlier.all(|job| job.shape.partitions != backfill.shape.partitions),
            nodes: kept.collect(),
            end: Period::of_job(backfill.shape, start).end,
        })
    }
}
