//! Whether a machine may be terminated, whether it is gone, and whether its record may be deleted.

use dronekeeper_api::{Drainer, MachineState, Power};

use super::{Facts, Seen};
use crate::planner::fleet::Sighting;
use crate::planner::model::tunables::LISTING_LAG;
use crate::planner::model::{Reason, Step, is_alive, is_open};

impl Facts<'_> {
    /// Whether a drone that is empty may move on to its termination.
    ///
    /// That takes a second read, begun after the first had shown the node empty, because one read
    /// is not made in an instant and can miss a job. A dead node first gets its time-out, as its
    /// jobs may live on. So does a node that someone else has taken out of service, as they may be
    /// looking into it.
    pub(crate) fn may_end(&self) -> bool {
        let is_ours_to_end = match self.present() {
            _ if self.is_written_off() || self.is_shut_out() => true,
            Some(node) if node.dead => false,
            Some(node) if node.drainer == Some(Drainer::Other) || self.is_set_down_by_other() => {
                self.drone().ordered.is_some()
                    || self.entry.timers().held.covers(self.policy().timeouts.held)
                    || self.has_been_completing()
            }
            _ => true,
        };
        is_ours_to_end && self.read() > self.drone().since && self.no_change_is_pending()
    }

    /// Whether to send a terminating drone's termination now. This is the last look at its node.
    pub(crate) fn may_terminate(&self) -> bool {
        let is_forced = self.drone().is_forced();
        let is_due = match self.entry.actions().was_terminated() {
            // The site said yes, and yet goes on listing the machine.
            true => self.site_has_caught_up() && self.entry.machine().state().is_some(),
            false if is_forced => true,
            // A machine that was taken for gone has had no drain. If it is listed again, it must
            // first meet the same conditions as any other.
            false => !self.was_taken_for_gone() || self.machine().is_some() && self.may_end(),
        };
        let since_read = self.clock().now.since(self.inputs.reads.snapshot_arrived());
        let has_just_looked = since_read <= self.policy().max_read_age();
        let is_safe = self.is_empty() && has_just_looked && self.no_change_is_pending()
            || self.has_a_successor() && !self.was_taken_for_gone();
        // Just after a start, it is not known yet whether the site still lists the machine, and so
        // whether a termination would reach it.
        is_due && (is_safe && self.site().has_answered() || is_forced)
    }

    /// While the termination is on its way, the node has been resumed or has got a job.
    pub(crate) fn must_abort_termination(&self) -> bool {
        let facts = self.of_partial_read().unwrap_or(*self);
        let has_or_takes_jobs = match facts.present() {
            Some(node) => is_open(node) || !self.has_no_job(node),
            None => self.entry.node().sighting() == Sighting::Working,
        };
        self.entry.actions().is_in_flight_with(Step::Terminate)
            && has_or_takes_jobs
            && !facts.is_empty()
            && !self.entry.machine().is_switched_off()
            && !self.drone().is_forced()
    }

    /// There is no machine any more.
    ///
    /// A listing that lacks the machine never proves that by itself, as listings lag, and can come
    /// from the wrong account. Our own termination, or the node, must agree. Forgetting a machine
    /// that still exists would leak it.
    pub(crate) fn is_gone(&self) -> bool {
        let (machine, actions) = (self.entry.machine(), self.entry.actions());
        match machine.state() {
            Some(state) => state == MachineState::Ended,
            None if !self.drone().listed => self.is_gone_without_ever_being_listed(),
            None if actions.was_terminated() => machine.was_missed() && !self.may_have_survived(),
            None => self.is_unlisted() && self.node_agrees_that_it_is_gone(),
        }
    }

    fn is_gone_without_ever_being_listed(&self) -> bool {
        let (drone, actions) = (self.drone(), self.entry.actions());
        // Many scripts fail when told to end a machine that they do not have. So if there was never
        // any sign of the machine, it is enough to have tried.
        let was_tried = matches!(actions.last_step(), Some(Step::Terminate | Step::Remove));
        let has_existed = drone.seen_as_node || drone.remote_id.is_some();
        (actions.was_terminated() || was_tried && !has_existed)
            && self.is_unlisted()
            && self.clock().reached(drone.created + self.policy().timeouts.join)
            && !self.may_have_survived()
    }

    fn node_agrees_that_it_is_gone(&self) -> bool {
        let (drone, lost) = (self.drone(), self.policy().timeouts.lost);
        let grace = if drone.joined.is_some() { lost } else { lost.min(LISTING_LAG) };
        let is_long_unlisted = self.entry.timers().unlisted.covers(grace);
        let agrees_now = match self.node {
            Seen::Present(node) if drone.is_slot && node.power != Power::On => is_long_unlisted,
            Seen::Present(node) => node.dead && drone.joined.is_some(),
            Seen::Absent => is_long_unlisted,
            Seen::Unknown | Seen::Ambiguous => {
                self.entry.node().sighting() == Sighting::Ambiguous && is_long_unlisted
            }
        };
        // An earlier agreement stands, unless the node has come back to life since.
        let has_agreed = self.was_taken_for_gone() || self.entry.actions().is_removing_record();
        agrees_now || has_agreed && !self.present().is_some_and(is_alive)
    }

    /// A site that had stopped listing the machine may lead to another account or cluster by now,
    /// where a termination succeeds and ends nothing. So such a termination is believed only once
    /// the node has died or vanished.
    fn may_have_survived(&self) -> bool {
        let may_be_alive = match self.node {
            Seen::Present(node) => is_alive(node),
            Seen::Unknown => self.entry.node().sighting() != Sighting::Ambiguous,
            Seen::Absent | Seen::Ambiguous => false,
        };
        self.drone().is_unreached && !self.drone().is_forced() && may_be_alive
    }

    /// The drone is terminating because its machine seemed to have gone by itself.
    pub(crate) fn was_taken_for_gone(&self) -> bool {
        matches!(self.drone().reason, Reason::MachineGone(_))
    }

    /// Whether nothing is left to do about the node's record.
    ///
    /// The removal is sent even if no read shows a record, because Slurm hides one that no daemon
    /// has claimed. A record that is still there after the removal, or that is ambiguous, is not
    /// ours to delete.
    pub(crate) fn is_record_gone(&self) -> bool {
        self.entry.node().sighting() == Sighting::Ambiguous
            || self.entry.actions().has_done(Step::Remove) && self.is_node_known()
    }

    pub(crate) fn may_remove_record(&self) -> bool {
        self.is_node_known() && self.no_change_is_pending()
    }

    /// Any unanswered undrain or new record of ours had landed when the read began, or never will.
    /// Otherwise it could open the node to jobs after the read that showed the node drained.
    fn no_change_is_pending(&self) -> bool {
        self.drone().unconfirmed_until.is_none_or(|until| self.read() > until)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{NodeStatus, Outcome, ReadError, RefusalKind};

    use super::*;
    use crate::planner::model::{Drone, Order, State};
    use crate::planner::test_pool::{TestPool, drone, id, minutes, policy};

    /// A drone whose node we have drained, and that has no job.
    fn emptied(state: State) -> TestPool {
        let mut pool = TestPool::of(drone(0, state));
        (pool.node().status, pool.node().drainer) = (NodeStatus::Drained, Some(Drainer::Us));
        pool
    }

    #[test]
    fn an_empty_drone_ends_on_a_second_read() {
        let mut pool = emptied(State::Draining);
        pool.read();
        pool.fleet.enter(&id(0), State::Drained, Reason::Idle, pool.now);
        assert!(!pool.ask(|it| it.may_end()));
        assert!(pool.read().ask(|it| it.may_end()));
    }

    #[test]
    fn a_dead_node_or_one_that_someone_else_drained_first_gets_its_time_out() {
        let mut dead = emptied(State::Drained);
        dead.node().dead = true;
        assert!(!dead.read_for(minutes(15)).ask(|it| it.may_end()));
        assert!(dead.read().ask(|it| it.may_end()));

        let mut held = emptied(State::Drained);
        held.node().drainer = Some(Drainer::Other);
        assert!(!held.read_for(minutes(60)).ask(|it| it.may_end()));
        assert!(held.read().ask(|it| it.may_end()));
    }

    #[test]
    fn nothing_ends_while_an_unanswered_undrain_could_land() {
        let ask = |pool: &TestPool| {
            pool.ask(|it| [it.may_end(), it.may_terminate(), it.may_remove_record()])
        };
        let mut pool = emptied(State::Terminating);
        pool.call(Step::Undrain, Outcome::Unknown("timed out".into()));
        assert_eq!(ask(pool.read_for(minutes(1))), [false; 3]);
        assert_eq!(ask(pool.read()), [true; 3]);
    }

    #[test]
    fn a_termination_needs_a_listing_and_a_read_that_has_only_just_come_in() {
        let mut pool = emptied(State::Terminating);
        assert!(!pool.read_nodes().ask(|it| it.may_terminate()));
        assert!(pool.read().ask(|it| it.may_terminate()));
        pool.now = pool.now + pool.policy.interval * 3;
        assert!(!pool.ask(|it| it.may_terminate()));
        pool.node().busy = true;
        assert!(!pool.read().ask(|it| it.may_terminate()));
        assert!(pool.order(&Order::Force(vec![id(0)])).ask(|it| it.may_terminate()));
    }

    #[test]
    fn a_termination_is_repeated_if_the_site_goes_on_listing_the_machine() {
        let mut pool = emptied(State::Terminating);
        assert!(!pool.read().call(Step::Terminate, Outcome::Done(())).ask(|it| it.may_terminate()));
        assert!(pool.read().ask(|it| it.may_terminate()));
    }

    #[test]
    fn a_termination_under_way_is_aborted_if_the_node_is_resumed() {
        let mut pool = emptied(State::Terminating);
        pool.read().begin(Step::Terminate);
        assert!(!pool.read().ask(|it| it.must_abort_termination()));
        (pool.node().status, pool.node().drainer) = (NodeStatus::Available, None);
        assert!(pool.read().ask(|it| it.must_abort_termination()));
        assert!(!pool.order(&Order::Force(vec![id(0)])).ask(|it| it.must_abort_termination()));
    }

    #[test]
    fn an_unlisted_machine_is_gone_only_if_its_node_agrees() {
        let mut pool = TestPool::of(drone(0, State::Available));
        pool.machines.clear();
        assert!(!pool.read_for(minutes(120)).ask(|it| it.is_gone()));
        pool.node().dead = true;
        assert!(pool.read().ask(|it| it.is_gone()));
    }

    #[test]
    fn a_machine_that_was_taken_for_gone_is_not_if_its_node_comes_back() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.was_taken_for_gone(), it.is_gone()));
        let reason = Reason::MachineGone("unlisted".into());
        let mut pool = TestPool::of(Drone { reason, ..drone(0, State::Terminating) });
        let (node, _) = (pool.snapshot.nodes.remove(0), pool.machines.remove(0));
        assert_eq!(ask(pool.read().read()), (true, true));
        pool.snapshot.nodes.push(node);
        assert_eq!(ask(pool.read()), (true, false));
    }

    #[test]
    fn a_termination_is_believed_only_if_the_site_listed_the_machine_at_the_time() {
        for was_listed in [true, false] {
            let mut pool = emptied(State::Drained);
            pool.machines.retain(|_| was_listed);
            pool.read();
            pool.fleet.enter(&id(0), State::Terminating, Reason::Idle, pool.now);
            pool.call(Step::Terminate, Outcome::Done(())).machines.clear();
            assert_eq!(pool.read().ask(|it| it.is_gone()), was_listed);
            pool.node().dead = true;
            assert!(pool.read().ask(|it| it.is_gone()));
        }
    }

    #[test]
    fn a_machine_that_was_never_listed_is_gone_after_a_termination_and_the_time_to_join() {
        let never_listed = Drone { state: State::Terminating, ..drone(0, State::Requested) };
        assert!(!TestPool::of(never_listed.clone()).read_for(minutes(20)).ask(|it| it.is_gone()));
        let mut pool = TestPool::of(never_listed);
        pool.call(Step::Terminate, Outcome::refused(RefusalKind::Invalid, "no such machine"));
        assert!(!pool.read_for(minutes(14)).ask(|it| it.is_gone()));
        assert!(pool.read_for(minutes(1)).ask(|it| it.is_gone()));
    }

    #[test]
    fn a_record_is_gone_after_its_removal_and_a_read_and_not_for_being_absent() {
        let mut pool = emptied(State::Terminating);
        pool.snapshot.nodes.clear();
        assert!(!pool.read().ask(|it| it.is_record_gone()));
        assert!(!pool.call(Step::Remove, Outcome::Done(())).ask(|it| it.is_record_gone()));
        assert!(pool.read().ask(|it| it.is_record_gone()));
    }

    #[test]
    fn a_termination_is_aborted_for_a_job_in_a_partial_read_or_on_an_unlisted_node() {
        let mut pool = emptied(State::Terminating);
        pool.read().begin(Step::Terminate);
        pool.snapshot.partial = Some(ReadError::Unavailable("squeue failed".into()));
        assert!(!pool.read().ask(|it| it.must_abort_termination()));
        pool.node().busy = true;
        assert!(pool.read().ask(|it| it.must_abort_termination()));
        pool.snapshot.nodes.clear();
        assert!(!pool.read().ask(|it| it.must_abort_termination()));
        pool.snapshot.unlisted_busy.insert(id(0).as_name().clone());
        assert!(pool.read().ask(|it| it.must_abort_termination()));
    }

    #[test]
    fn a_machine_that_was_taken_for_gone_is_terminated_only_if_it_is_listed_and_may_end() {
        let mut pool = emptied(State::Available);
        pool.fleet.enter(&id(0), State::Terminating, Reason::MachineGone("".into()), pool.now);
        let machines = std::mem::take(&mut pool.machines);
        assert!(!pool.read().ask(|it| it.may_terminate()));
        (pool.machines, pool.node().dead) = (machines, true);
        assert!(!pool.read().ask(|it| it.may_terminate()));
        pool.node().dead = false;
        assert!(pool.read().ask(|it| it.may_terminate()));
    }

    #[test]
    fn a_successors_job_holds_up_only_a_termination_that_no_drain_came_before() {
        for (reason, expected) in [(Reason::Idle, true), (Reason::MachineGone("".into()), false)] {
            let named = |drone| Drone { node: Some("n1".into()), ..drone };
            let old = Drone { reason, ..named(drone(0, State::Terminating)) };
            let mut pool = TestPool::new(policy(), vec![old, named(drone(1, State::Available))]);
            pool.snapshot.nodes.truncate(1);
            pool.node().busy = true;
            assert_eq!(pool.read().ask(|it| it.may_terminate()), expected);
        }
    }
}
