//! What is due for the jobs on a machine whose site has given notice.

use dronekeeper_api::Power;

use super::Facts;
use crate::planner::model::{Notice, Reason, Step};

impl Facts<'_> {
    /// The next step for the jobs, if one is due.
    pub(crate) fn step_for_jobs(&self) -> Option<Step> {
        // Of several machines under one node's name, the jobs may be on one that stays.
        let has_twins = self.entry.node().shares_slot() || !self.entry.machine().twins().is_empty();
        if has_twins || self.drone().reason == Reason::Twins {
            return None;
        }
        // The jobs of a slot that has slept since are waiting for its next machine.
        self.present().filter(|node| !self.has_no_job(node) && node.power == Power::On)?;
        // An empty node's killed jobs are requeued as its drone ends. A busy one may last until the
        // batch system has forgotten them.
        let for_killed_jobs = self.entry.node().has_killed_jobs().then_some(Step::RequeueKilled);
        self.step_for_running_jobs().or(for_killed_jobs)
    }

    /// A signal that has not been sent by the time of the requeue is too late to be of use.
    fn step_for_running_jobs(&self) -> Option<Step> {
        let notice = self.standing_notice().filter(|notice| !notice.was_requeued)?;
        if self.clock().reached(notice.requeue_due()) {
            return Some(Step::Requeue);
        }
        let wants_signal = self.policy().signal_on_notice.is_some() && !notice.was_signalled;
        (wants_signal && self.clock().reached(notice.signal_due())).then_some(Step::Signal)
    }

    /// A notice from the registry may have been taken back since, so the site must have been listed.
    fn standing_notice(&self) -> Option<&Notice> {
        let machine = self.entry.machine();
        self.drone().notice.as_deref().filter(|_| machine.state().is_some() || machine.was_missed())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dronekeeper_api::{JobEnd, JobRun, Outcome, Signal};

    use super::*;
    use crate::planner::model::{Drone, State};
    use crate::planner::test_pool::{START, TestPool, drone, job_run, minutes};

    /// A busy drone that will be taken ten minutes after the start.
    fn under_notice() -> TestPool {
        let mut pool = TestPool::of(drone(0, State::Draining));
        (pool.node().busy, pool.machines[0].notice) = (true, Some(START + minutes(10)));
        pool
    }

    fn step(pool: &TestPool) -> Option<Step> {
        pool.ask(|it| it.step_for_jobs())
    }

    #[test]
    fn jobs_are_signalled_once_and_requeued_only_at_the_last_moment() {
        let mut pool = under_notice();
        pool.policy.signal_on_notice = Some(Signal::Usr1);
        assert_eq!(step(pool.read_for(minutes(6))), None);
        assert_eq!(step(pool.read_for(minutes(1))), Some(Step::Signal));
        pool.call(Step::Signal, Outcome::Unknown("timed out".into()));
        assert_eq!(step(pool.read_for(Duration::from_secs(160))), None);
        assert_eq!(step(pool.read()), Some(Step::Requeue));
        assert_eq!(
            step(pool.call(Step::Requeue, Outcome::Unknown("timed out".into()))),
            Some(Step::Requeue)
        );
        assert_eq!(step(pool.call(Step::Requeue, Outcome::Done(()))), None);
    }

    #[test]
    fn no_job_is_requeued_for_a_notice_that_is_put_off_taken_back_or_only_stored() {
        for later in [Some(START + minutes(60)), None] {
            let mut pool = under_notice();
            pool.read_for(minutes(9)).machines[0].notice = later;
            assert_eq!(step(pool.read_for(minutes(5))), None);
        }
        let notice = Some(Notice::new(START, START).into());
        let mut pool = TestPool::of(Drone { notice, ..drone(0, State::Draining) });
        pool.node().busy = true;
        assert_eq!(step(pool.read_nodes()), None);
    }

    /// The signal of this number has just ended a job on the drone.
    fn kill_a_job(pool: &mut TestPool, signal: u8) -> &TestPool {
        let run = job_run(0, JobEnd::Ended(pool.now));
        pool.snapshot.runs = vec![JobRun { killed_by: Some(signal), ..run }];
        pool.read()
    }

    #[test]
    fn a_job_that_our_signal_has_killed_is_requeued_even_if_the_notice_is_taken_back() {
        let mut pool = under_notice();
        pool.policy.signal_on_notice = Some(Signal::Usr1);
        assert_eq!(step(kill_a_job(pool.read(), Signal::Usr1 as u8)), None, "none was sent yet");
        pool.snapshot.runs.clear();
        pool.read_for(minutes(7)).call(Step::Signal, Outcome::Done(())).machines[0].notice = None;
        assert_eq!(step(kill_a_job(pool.read(), Signal::Usr2 as u8)), None);
        assert_eq!(step(kill_a_job(&mut pool, Signal::Usr1 as u8)), Some(Step::RequeueKilled));
        let removal = pool.entry().removal(pool.reads.snapshot(), &pool.policy);
        assert_eq!((removal.lost_after, removal.signal), (Some(START), Some(Signal::Usr1)));
        assert_eq!(step(kill_a_job(pool.read_for(minutes(5)), Signal::Usr1 as u8)), None);
    }

    #[test]
    fn a_job_that_is_killed_in_the_middle_of_a_long_notice_has_failed_by_itself() {
        let (mut pool, term) = (under_notice(), Signal::Term as u8);
        pool.machines[0].notice = Some(START + minutes(60));
        assert_eq!(step(kill_a_job(pool.read(), term)), Some(Step::RequeueKilled));
        let lost_after =
            |it: &TestPool| it.entry().removal(it.reads.snapshot(), &it.policy).lost_after;
        assert!(
            lost_after(pool.read_for(minutes(30))).unwrap() < START + minutes(1),
            "however late"
        );
        assert_eq!(step(kill_a_job(&mut pool, term)), None);
        assert_eq!(lost_after(&pool), Some(START + minutes(57)));
        assert_eq!(step(kill_a_job(pool.read_for(minutes(27)), term)), Some(Step::RequeueKilled));
    }

    #[test]
    fn an_unlisted_machine_is_gone_once_its_notice_has_run_out() {
        let mut pool = under_notice();
        pool.read().machines.clear();
        assert!(!pool.read_for(minutes(9)).ask(|it| it.is_gone()));
        assert!(pool.read_for(minutes(1)).ask(|it| it.is_gone() && it.entry.is_certainly_gone()));
    }
}
