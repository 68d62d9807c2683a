//! Whether a drone's node must be drained, and whether the reads prove that it has no job.

use dronekeeper_api::{Drainer, MachineState, Node};

use super::{Facts, Seen};
use crate::planner::model::{Reason, State, Step};

impl Facts<'_> {
    /// Whether we must drain the node before the drone can end.
    ///
    /// A drain by someone else serves as well as ours, and its reason is not ours to overwrite. An
    /// absent node is drained too, once it is written off, in case it comes back.
    pub(crate) fn needs_drain(&self) -> bool {
        match self.node {
            _ if self.is_shut_out() || self.is_set_down_by_other() || self.is_awaited() => false,
            Seen::Present(node) => node.drainer.is_none() && !node.drain_would_evict,
            Seen::Absent => self.is_written_off() && !self.entry.actions().was_drained(),
            Seen::Ambiguous => {
                !self.has_a_successor()
                    && self.may_touch_candidates()
                    && self.candidates().any(|node| node.drainer.is_none())
            }
            Seen::Unknown => false,
        }
    }

    /// Removing a node's record first lifts its cut-off, and can then fail. If the machine was wrongly taken
    /// for gone, its node would be left open to jobs that outlast it.
    pub(crate) fn needs_drain_before_removal(&self) -> bool {
        let may_be_open = match self.node {
            Seen::Present(node) => node.drainer.is_none(),
            Seen::Absent => true,
            Seen::Ambiguous | Seen::Unknown => false,
        };
        may_be_open
            && self.entry.cut_off(self.policy()).is_some()
            && !self.entry.is_certainly_gone()
            && !self.entry.actions().was_drained()
    }

    /// A forced end gets one try at a drain, to keep new jobs away, and then goes ahead regardless.
    pub(crate) fn cannot_wait_for_a_drain(&self) -> bool {
        self.drone().is_forced()
            && matches!(self.entry.actions().last_step(), Some(Step::Drain | Step::Terminate))
    }

    /// Our drain is about to evict a job, as HTCondor lets a job outlast a drain only for so long.
    /// So the drain is lifted, and made again once that job has ended.
    pub(crate) fn must_spare_a_job(&self) -> bool {
        let is_lost_anyway = self.entry.actions().was_terminated() || self.drone().is_forced();
        let would_evict = |node: &Node| node.drain_would_evict && node.drainer == Some(Drainer::Us);
        self.present().is_some_and(would_evict) && !is_lost_anyway
    }

    /// The drone was leaving because someone else had drained its node, and that drain is over.
    pub(crate) fn was_resumed(&self) -> bool {
        matches!(self.drone().reason, Reason::DrainedByOther(_))
            && self.present().is_some_and(|node| node.drainer != Some(Drainer::Other))
    }

    /// An operator's order, its site's notice or a wide job in another zone has come before the drone had
    /// a node, and it may still get one.
    pub(crate) fn must_leave_before_joining(&self) -> bool {
        let drone = self.drone();
        (drone.ordered.is_some() || drone.notice.is_some() || drone.reason == Reason::OtherZone)
            && !drone.is_slot
            && !drone.seen_as_node
            && !self.is_written_off()
    }

    /// We have made the node's record, which no read shows until its machine registers, and have not
    /// drained it since.
    pub(crate) fn has_open_record(&self) -> bool {
        let actions = self.entry.actions();
        matches!(self.node, Seen::Absent)
            && actions.has_record()
            && !actions.has_done(Step::DrainRecord)
    }

    /// The read shows that the node has no job and can get none.
    pub(crate) fn is_empty(&self) -> bool {
        // The batch system takes minutes to notice that a switched-off machine runs nothing.
        let is_stopped = self.machine() == Some(MachineState::Stopped);
        match self.node {
            _ if self.is_shut_out() || is_stopped && self.is_awaited() => true,
            Seen::Present(node) if self.is_set_down_by_other() => self.has_no_job(node),
            Seen::Present(node) => node.drainer.is_some() && (self.has_no_job(node) || is_stopped),
            Seen::Absent => self.is_written_off() && self.entry.actions().was_drained(),
            Seen::Ambiguous => {
                self.may_touch_candidates()
                    && self.candidates().all(|node| node.drainer.is_some() && !node.busy)
            }
            Seen::Unknown => false,
        }
    }

    /// The node has no job, or only one that has ended and that it will never finish cleaning up.
    pub(super) fn has_no_job(&self, node: &Node) -> bool {
        let only_completes = node.completing.as_ref().is_some_and(|job| job.is_all_it_has);
        !node.busy || only_completes && self.has_been_completing()
    }

    /// Another drone has taken over the node's name from this one, which was terminating already.
    /// The node is then the other drone's, and says nothing about this one.
    pub(super) fn has_a_successor(&self) -> bool {
        let drone = self.drone();
        drone.state == State::Terminating
            && self.entry.node().is_contested()
            && drone.reason != Reason::Ambiguous
    }

    fn candidates(&self) -> impl Iterator<Item = &Node> {
        self.entry.node().candidates(self.snapshot())
    }

    /// The nodes that could be the drone's are left alone until none has had a job for a time-out.
    /// From then on all of them are drained, and all must be empty before the drone ends.
    fn may_touch_candidates(&self) -> bool {
        self.has_been_ambiguous()
            || self.drone().reason == Reason::Ambiguous
            || self.drone().state == State::Terminating
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Completing, Outcome};

    use super::*;
    use crate::planner::model::{Drone, Order};
    use crate::planner::test_pool::{TestPool, drone, id, minutes, policy};

    fn needs_drain_and_is_empty(pool: &TestPool) -> (bool, bool) {
        pool.ask(|it| (it.needs_drain(), it.is_empty()))
    }

    #[test]
    fn a_node_is_empty_only_if_it_is_drained_and_has_no_job() {
        let mut pool = TestPool::of(drone(0, State::Draining));
        assert_eq!(needs_drain_and_is_empty(&pool), (false, false), "nothing is known");
        assert_eq!(needs_drain_and_is_empty(pool.read()), (true, false));
        (pool.node().drainer, pool.node().busy) = (Some(Drainer::Other), true);
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, false));
        pool.node().busy = false;
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, true));
    }

    #[test]
    fn an_absent_node_gets_its_time_out_and_then_a_drain() {
        let mut pool = TestPool::of(drone(0, State::Draining));
        pool.snapshot.nodes.clear();
        assert_eq!(needs_drain_and_is_empty(pool.read_for(minutes(15))), (false, false));
        assert_eq!(needs_drain_and_is_empty(pool.read()), (true, false));
        pool.call(Step::Drain, Outcome::Done(()));
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, true));
        pool.snapshot.unlisted_busy.insert(id(0).as_name().clone());
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, false), "a job runs on it");
    }

    #[test]
    fn all_candidates_of_an_ambiguous_drone_must_be_drained_and_empty() {
        let mut pool = TestPool::of(drone(0, State::Draining));
        let features = [id(0).as_name().clone()].into();
        pool.snapshot.nodes.push(Node { name: "other".into(), features, ..Node::default() });
        pool.node().drainer = Some(Drainer::Us);
        assert_eq!(needs_drain_and_is_empty(pool.read_for(minutes(60))), (false, false));
        assert_eq!(needs_drain_and_is_empty(pool.read()), (true, false));
        pool.snapshot.nodes[1].drainer = Some(Drainer::Us);
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, true));
        pool.fleet.enter(&id(0), State::Draining, Reason::Ambiguous, pool.now);
        pool.snapshot.nodes[1].busy = true;
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, false));
    }

    #[test]
    fn a_job_that_never_finishes_completing_is_no_job_unless_another_runs() {
        for is_all_it_has in [true, false] {
            let mut pool = TestPool::of(drone(0, State::Draining));
            pool.node().busy = true;
            pool.node().completing = Some(Completing { job: "1".into(), is_all_it_has }.into());
            let has_no_job = |it: &Facts<'_>| it.has_no_job(it.present().unwrap());
            assert!(!pool.read_for(minutes(60)).ask(has_no_job));
            assert_eq!(pool.read().ask(has_no_job), is_all_it_has);
        }
    }

    #[test]
    fn a_drain_that_would_evict_is_not_made_and_is_lifted_unless_the_end_is_forced() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.needs_drain(), it.must_spare_a_job()));
        let mut pool = TestPool::of(drone(0, State::Draining));
        pool.node().drain_would_evict = true;
        assert_eq!(ask(pool.read()), (false, false));
        pool.node().drainer = Some(Drainer::Us);
        assert_eq!(ask(pool.read()), (false, true));
        assert_eq!(ask(pool.order(&Order::Force(vec![id(0)]))), (false, false));
    }

    #[test]
    fn only_a_forced_end_goes_ahead_after_a_drain_that_failed() {
        let mut pool = TestPool::of(drone(0, State::Terminating));
        let failure = || Outcome::Unknown("timed out".into());
        assert!(!pool.call(Step::Drain, failure()).ask(|it| it.cannot_wait_for_a_drain()));

        let mut pool = TestPool::of(drone(0, State::Terminating));
        assert!(!pool.order(&Order::Force(vec![id(0)])).ask(|it| it.cannot_wait_for_a_drain()));
        assert!(pool.call(Step::Drain, failure()).ask(|it| it.cannot_wait_for_a_drain()));
    }

    #[test]
    fn only_someone_elses_drain_can_be_resumed() {
        assert!(!TestPool::of(drone(0, State::Draining)).read().ask(|it| it.was_resumed()));
        let reason = Reason::DrainedByOther("bad disk".into());
        let mut pool = TestPool::of(Drone { reason, ..drone(0, State::Draining) });
        assert!(pool.read().ask(|it| it.was_resumed()));
        pool.node().drainer = Some(Drainer::Other);
        assert!(!pool.read().ask(|it| it.was_resumed()));
    }

    #[test]
    fn a_drone_that_is_ordered_out_may_still_join_until_its_time_is_up() {
        let question = |it: &Facts<'_>| it.must_leave_before_joining();
        let mut pool = TestPool::of(drone(0, State::Integrating));
        assert!(!pool.read().ask(question));
        assert!(pool.order(&Order::Drain(vec![id(0)])).ask(question));
        assert!(!pool.read_for(minutes(15)).ask(question));
    }

    #[test]
    fn only_a_terminating_drone_yields_its_nodes_name_to_a_successor() {
        let has_a_successor = |state| {
            let named = |drone| Drone { node: Some("n1".into()), ..drone };
            let drones = vec![named(drone(0, state)), named(drone(1, State::Available))];
            let mut pool = TestPool::new(policy(), drones);
            pool.snapshot.nodes.truncate(1);
            pool.read().ask(|it| it.has_a_successor())
        };
        assert!(has_a_successor(State::Terminating));
        assert!(!has_a_successor(State::Drained));
    }

    #[test]
    fn a_drained_node_whose_machine_is_stopped_is_empty_whatever_jobs_it_shows() {
        let mut pool = TestPool::of(drone(0, State::Draining));
        (pool.node().busy, pool.machines[0].state) = (true, MachineState::Stopped);
        assert_eq!(needs_drain_and_is_empty(pool.read()), (true, false));
        pool.node().drainer = Some(Drainer::Us);
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, true));
        pool.machines[0].state = MachineState::Error;
        assert_eq!(needs_drain_and_is_empty(pool.read()), (false, false));
    }
}
