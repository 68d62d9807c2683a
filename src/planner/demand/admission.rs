//! Which waiting jobs count as demand.
//!
//! To add a reason for a job not to count, give it a variant of [`Verdict`], whose text the job's
//! owner will see, and return that from [`Admission::check`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobGroup, JobShape, Time};
use foldhash::fast::RandomState;

use super::stuck_jobs::StuckJobs;
use crate::planner::model::Clock;
use crate::planner::packing::Verdict;

/// The rules of admission, for the jobs of one snapshot.
pub(super) struct Admission<'a> {
    min_pending_age: Duration,
    stuck_jobs: &'a StuckJobs,
    clock: &'a Clock,
    /// Making a shape's key is slow, and a million groups may share a few shapes.
    back_offs: HashMap<*const JobShape, Option<Time>, RandomState>,
}

impl<'a> Admission<'a> {
    pub(super) fn new(
        min_pending_age: Duration,
        stuck_jobs: &'a StuckJobs,
        clock: &'a Clock,
    ) -> Self {
        Self { min_pending_age, stuck_jobs, clock, back_offs: HashMap::default() }
    }

    /// An error says why the group's jobs are no demand just now. No drone is started or kept for them.
    pub(super) fn check(&mut self, group: &JobGroup) -> Result<(), Verdict> {
        if let Some(blocked) = &group.blocked {
            return Err(Verdict::Blocked(blocked.clone()));
        }
        let min_age = self.min_pending_age;
        if !min_age.is_zero() && !self.clock.reached(group.eligible_since + min_age) {
            return Err(Verdict::TooYoung);
        }
        match self.backed_off_until(&group.shape) {
            Some(until) if !self.clock.reached(until) => Err(Verdict::BackedOff(until)),
            _ => Ok(()),
        }
    }

    fn backed_off_until(&mut self, shape: &Arc<JobShape>) -> Option<Time> {
        if !self.stuck_jobs.has_back_offs() {
            return None;
        }
        let look_up = || self.stuck_jobs.backed_off_until(shape);
        *self.back_offs.entry(Arc::as_ptr(shape)).or_insert_with(look_up)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Blocked, Need};

    use super::*;
    use crate::planner::packing::ClassOutcome;
    use crate::planner::test_pool::{START, job_group, minutes, policy};

    fn job(cores: u64) -> JobGroup {
        job_group(JobShape::of_tasks(1, Need { cores, ..Need::default() }), 1)
    }

    #[test]
    fn a_blocked_job_never_counts_and_a_young_one_asks_for_a_plan_when_it_will() {
        let (stuck_jobs, clock) =
            (StuckJobs::recover(Default::default(), START), Clock::new(START));
        let held = JobGroup { blocked: Some(Blocked::Held), ..job(1) };
        let mut admission = Admission::new(Duration::ZERO, &stuck_jobs, &clock);
        assert_eq!(admission.check(&held), Err(Verdict::Blocked(Blocked::Held)));
        assert_eq!(admission.check(&job(1)), Ok(()));

        let mut admission = Admission::new(minutes(1), &stuck_jobs, &clock);
        assert_eq!(admission.check(&job(1)), Err(Verdict::TooYoung));
        assert_eq!(clock.deadline(), Some(START + minutes(1)));
    }

    #[test]
    fn jobs_like_one_that_did_not_start_on_idle_drones_do_not_count_for_a_while() {
        let mut stuck_jobs = StuckJobs::recover(Default::default(), START);
        let JobGroup { shape, first_id, count, .. } = job(1);
        let stuck = [ClassOutcome { shape, first_id, count, idle_drones: 1, awaits_drones: false }];
        for passed in [0, 5] {
            stuck_jobs.watch_queue(
                &stuck,
                minutes(5),
                &policy(),
                &Clock::new(START + minutes(passed)),
            );
        }
        let check = |group: &JobGroup, passed| {
            let clock = Clock::new(START + minutes(passed));
            Admission::new(Duration::ZERO, &stuck_jobs, &clock).check(group)
        };
        assert_eq!(check(&job(1), 24), Err(Verdict::BackedOff(START + minutes(25))));
        assert_eq!(check(&job(1), 25), Ok(()));
        assert_eq!(check(&job(2), 24), Ok(()));
    }
}
