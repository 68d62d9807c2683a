//! Keeps the far end of a long queue out of a replay's sight.
//!
//! Under a cap the queue can grow for months, and each read and each pass of the scheduler would take
//! longer than the last. So of the jobs that the planner has refused for the same reason, only the first
//! few stay in the queue, and the others return as those leave. Slurm's backfill likewise looks only so
//! far, by its `bf_max_job_test`.

use std::collections::BTreeMap;

use dronekeeper_api::{JobGroup, Name, Names};
use dronekeeper_simulated::{Job, World};

use crate::planner::{Hindrance, Planner, Policy};

/// So many jobs of a kind stay in the queue.
const KEPT: usize = 4;
/// A queue that is shorter than this is left whole.
const LONG_QUEUE: u64 = 200;
/// A queue that has been sorted out is sorted out again once it has grown by a quarter, and so many jobs.
const LEAST_GROWTH: u64 = 12;

#[derive(Default)]
pub(super) struct Backlog {
    kinds: BTreeMap<Kind, Line>,
    /// The queue's least length since it was last sorted out.
    least_length: u64,
    /// The cores of the jobs that are out of the queue.
    cores: u64,
    is_disabled: bool,
}

/// Jobs of which the later ones are unlikely to start while the earlier ones cannot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    hindrance: Hindrance,
    partitions: Names,
    /// If a limit on the user holds them back.
    user: Option<Name>,
    /// These two are in powers of two. The time limit matters only to a month's budget.
    cores: Option<u32>,
    time_limit: Option<u32>,
}

#[derive(Default)]
struct Line {
    in_queue: Vec<u64>,
    /// How many were last let into the queue at once.
    let_in: usize,
    outside: BTreeMap<u64, Job>,
}

impl Kind {
    fn of(group: &JobGroup, hindrance: Hindrance, policy: &Policy) -> Self {
        let time_limit = group.shape.time_limit.filter(|_| policy.budget.caps_a_month());
        Self {
            hindrance,
            partitions: group.shape.partitions.clone(),
            user: group.blocked.as_ref().map(|_| group.owner.user.clone()),
            cores: group.shape.total().cores.checked_ilog2(),
            time_limit: time_limit.and_then(|limit| limit.as_secs().checked_ilog2()),
        }
    }
}

impl Backlog {
    pub(super) fn cores(&self) -> u64 {
        self.cores
    }

    /// Call this after a plan.
    pub(super) fn sort_out(&mut self, world: &mut World, planner: &Planner, policy: &Policy) {
        self.least_length = self.least_length.min(world.queue_length());
        let growth = if self.kinds.is_empty() { LONG_QUEUE } else { LEAST_GROWTH };
        let limit = self.least_length + growth.max(self.least_length / 4);
        if self.is_disabled || world.queue_length() < limit {
            return;
        }
        self.kinds.values_mut().for_each(|line| line.in_queue.clear());
        for (group, placed, hindrance) in planner.status().queue().hindered(policy) {
            let line = self.kinds.entry(Kind::of(group, hindrance, policy)).or_default();
            for id in group.members().skip(placed as usize).filter_map(|(id, _)| id.parse().ok()) {
                let is_next = line.outside.keys().next().is_none_or(|first| id < *first);
                if line.in_queue.len() < KEPT && is_next {
                    line.in_queue.push(id);
                } else if let Some(job) = world.withdraw(id) {
                    self.cores += job.shape.total().cores;
                    line.outside.insert(id, job);
                }
            }
        }
        self.kinds.retain(|_, line| !line.outside.is_empty());
        self.least_length = world.queue_length();
    }

    /// Fills the places of the jobs that have left the queue. Where all have left, twice as many follow.
    pub(super) fn refill(&mut self, world: &mut World) {
        let mut jobs = Vec::new();
        for line in self.kinds.values_mut() {
            line.in_queue.retain(|&id| world.is_waiting(id));
            line.let_in = match line.in_queue.len() {
                0 => KEPT.max(line.let_in * 2),
                waiting => KEPT.saturating_sub(waiting),
            };
            for (id, job) in std::iter::from_fn(|| line.outside.pop_first()).take(line.let_in) {
                line.in_queue.push(id);
                jobs.push((id, job));
            }
        }
        self.kinds.retain(|_, line| !line.outside.is_empty());
        self.resubmit(jobs, world);
    }

    /// From now on, every job is in the queue.
    pub(super) fn disable(&mut self, world: &mut World) {
        self.is_disabled = true;
        let lines = std::mem::take(&mut self.kinds).into_values();
        self.resubmit(lines.flat_map(|line| line.outside).collect(), world);
    }

    fn resubmit(&mut self, jobs: Vec<(u64, Job)>, world: &mut World) {
        self.cores -= jobs.iter().map(|(_, job)| job.shape.total().cores).sum::<u64>();
        world.resubmit(jobs);
    }
}
