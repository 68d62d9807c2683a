//! Leaves the far end of a long queue out of a replay's reads.
//!
//! Under a cap the queue can grow for months, and each read would take longer than the last. So of the jobs
//! that the planner has refused for the same reason, it is shown only the first few, and the others as those
//! leave. The scheduler goes on seeing them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{JobGroup, Name, Names};
use dronekeeper_simulated::World;

use crate::planner::{Hindrance, Planner, Policy};

/// So many jobs of a kind are shown.
const KEPT: usize = 4;
/// A queue that is shorter than this is left whole.
const LONG_QUEUE: u64 = 200;
/// A queue that has been sorted out is sorted out again once it has grown by a quarter, and so many jobs.
const LEAST_GROWTH: u64 = 12;

#[derive(Default)]
pub(super) struct Backlog {
    kinds: BTreeMap<Kind, Line>,
    /// The fewest jobs that reads have shown since the queue was last sorted out.
    least_shown: u64,
    is_disabled: bool,
}

/// Jobs of which the planner is unlikely to serve the later ones while it cannot serve the earlier.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    hindrance: Hindrance,
    partitions: Names,
    /// If a limit on the user holds them back.
    user: Option<Name>,
    /// In powers of two.
    cores: Option<u32>,
    /// It matters only to a month's budget.
    time_limit: Option<Duration>,
}

/// The ids of one kind's jobs.
#[derive(Default)]
struct Line {
    shown: Vec<u64>,
    /// How many were last brought into view at once.
    added: usize,
    /// Some may have started since.
    aside: BTreeSet<u64>,
}

impl Kind {
    fn of(group: &JobGroup, hindrance: Hindrance, policy: &Policy) -> Self {
        Self {
            hindrance,
            partitions: group.shape.partitions.clone(),
            user: group.blocked.as_ref().map(|_| group.owner.user.clone()),
            cores: group.shape.total().cores.checked_ilog2(),
            time_limit: group.shape.time_limit.filter(|_| policy.budget.caps_a_month()),
        }
    }
}

impl Backlog {
    pub(super) fn hides_jobs(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// Call this after a plan.
    pub(super) fn sort_out(&mut self, world: &mut World, planner: &Planner, policy: &Policy) {
        self.least_shown = self.least_shown.min(world.jobs_shown());
        let growth = if self.hides_jobs() { LEAST_GROWTH } else { LONG_QUEUE };
        if self.is_disabled
            || world.jobs_shown() < self.least_shown + growth.max(self.least_shown / 4)
        {
            return;
        }
        self.kinds.values_mut().for_each(|line| line.shown.clear());
        for (group, placed, hindrance) in planner.status().queue().hindered(policy) {
            // The gate must be able to take back the jobs that a month's budget no longer pays for.
            if policy.budget.caps_a_month() && policy.gate.is_some() && !hindrance.is_gate() {
                continue;
            }
            let line = self.kinds.entry(Kind::of(group, hindrance, policy)).or_default();
            for id in group.members().skip(placed as usize).filter_map(|(id, _)| id.parse().ok()) {
                if line.shown.len() < KEPT && line.aside.first().is_none_or(|first| id < *first) {
                    line.shown.push(id);
                } else if world.set_job_aside(id, true) {
                    line.aside.insert(id);
                }
            }
        }
        self.kinds.retain(|_, line| !line.aside.is_empty());
        self.least_shown = world.jobs_shown();
    }

    /// Fills the places of the jobs that have left the queue. Where all have left, twice as many follow.
    pub(super) fn refill(&mut self, world: &mut World) {
        for Line { shown, added, aside } in self.kinds.values_mut() {
            shown.retain(|&id| world.shows_job(id));
            *added = if shown.is_empty() {
                KEPT.max(*added * 2)
            } else {
                KEPT.saturating_sub(shown.len())
            };
            let next = std::iter::from_fn(|| aside.pop_first());
            shown.extend(next.filter(|&id| world.set_job_aside(id, false)).take(*added));
        }
        self.kinds.retain(|_, line| !line.aside.is_empty());
    }

    /// From now on, reads show every job.
    pub(super) fn disable(&mut self, world: &mut World) {
        self.is_disabled = true;
        for id in std::mem::take(&mut self.kinds).into_values().flat_map(|line| line.aside) {
            world.set_job_aside(id, false);
        }
    }
}
