//! The questions that are particular to a drone whose node is a slot.
//!
//! A slot differs from other nodes in two ways. It gets jobs before it has a machine, and it
//! outlives its drone.

use dronekeeper_api::{Drainer, Power};

use super::{Facts, Seen};
use crate::planner::model::is_alive;

impl Facts<'_> {
    pub(crate) fn is_seen_without_jobs(&self) -> bool {
        self.present().is_some_and(|node| !node.busy)
    }

    /// Slurm ends or requeues the jobs that wait on a waking slot when the slot is drained. So an
    /// order, or a second machine in the slot, waits until the machine has joined or no job waits.
    pub(crate) fn may_be_drained(&self) -> bool {
        !self.drone().is_slot || self.drone().joined.is_some() || self.is_seen_without_jobs()
    }

    /// The slot has gone to sleep since this drone joined. Slurm then accepts only a machine that
    /// boots later, so this one can never get a job again.
    ///
    /// A drone that never joined may be that later machine, and is drained like any other.
    pub(super) fn is_shut_out(&self) -> bool {
        let drone = self.drone();
        match self.node {
            _ if !drone.is_slot || drone.joined.is_none() => false,
            Seen::Present(node) => node.power != Power::On,
            Seen::Absent => self.is_asleep(),
            Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// The slot wakes for a job that cannot be requeued, and that a drain would therefore end. The
    /// drain can wait: the machine joins, or makes way for another, or Slurm's ResumeTimeout passes.
    pub(super) fn is_awaited(&self) -> bool {
        let may_wake = match self.node {
            Seen::Present(node) => node.power == Power::Waking,
            // The queue can show the job although the read lacks its node.
            Seen::Absent => true,
            Seen::Unknown | Seen::Ambiguous => false,
        };
        may_wake && self.snapshot().awaited_without_requeue.contains(self.drone().node_name())
    }

    /// An administrator has set this slot down, so it must not be drained. Our drain would replace
    /// their reason with ours. After the drone has ended we resume the slots that bear our reason,
    /// and that would put their node back into service.
    pub(super) fn is_set_down_by_other(&self) -> bool {
        self.drone().is_slot
            && self.present().is_some_and(|node| node.downer == Some(Drainer::Other))
    }

    /// Where Slurm hides sleeping nodes, an absent node may be asleep, or the read may be bad. It
    /// counts as asleep only if Slurm has also told us so.
    pub(super) fn is_asleep(&self) -> bool {
        match self.node {
            Seen::Present(node) => self.drone().is_slot && node.power.is_asleep(),
            Seen::Absent => self.snapshot().hides_sleepers && self.drone().is_dismissed_by_slurm(),
            Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// Once the drone has left, its slot is set down, which kills any job on it. So a slot that
    /// seems to work is left only if the machine is certainly gone, and not merely unlisted.
    pub(crate) fn may_leave_slot(&self) -> bool {
        let seems_to_work = self.present().is_some_and(is_alive);
        self.may_remove_record() && (self.entry.is_certainly_gone() || !seems_to_work)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::MachineState;

    use super::*;
    use crate::planner::model::{Drone, Reason, State};
    use crate::planner::test_pool::{TestPool, drone};

    fn in_slot(state: State) -> Drone {
        Drone { node: Some("cloud1".into()), is_slot: true, seen_as_node: true, ..drone(0, state) }
    }

    fn waking_for_a_job() -> TestPool {
        let mut pool = TestPool::of(in_slot(State::Booting));
        (pool.node().power, pool.node().busy) = (Power::Waking, true);
        pool
    }

    #[test]
    fn a_waking_slot_may_be_drained_only_while_no_job_waits_on_it() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.is_seen_without_jobs(), it.may_be_drained()));
        let mut pool = waking_for_a_job();
        assert_eq!(ask(pool.read()), (false, false));
        pool.node().busy = false;
        assert_eq!(ask(pool.read()), (true, true));
        (pool.node().power, pool.node().busy) = (Power::On, true);
        assert_eq!(ask(pool.read()), (false, true));
    }

    #[test]
    fn a_slot_that_has_slept_shuts_out_only_a_machine_that_had_joined() {
        assert!(!waking_for_a_job().read().ask(|it| it.is_shut_out()));
        let mut pool = TestPool::of(in_slot(State::Available));
        assert!(!pool.read().ask(|it| it.is_shut_out()));
        pool.node().power = Power::Waking;
        assert!(pool.read().ask(|it| it.is_shut_out()));
    }

    #[test]
    fn a_slot_is_awaited_while_it_wakes_for_a_job_that_cannot_be_requeued() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.is_awaited(), it.needs_drain()));
        let mut pool = waking_for_a_job();
        assert_eq!(ask(pool.read()), (false, true));
        pool.snapshot.awaited_without_requeue.insert("cloud1".into());
        assert_eq!(ask(pool.read()), (true, false));
    }

    #[test]
    fn a_slot_that_an_administrator_set_down_is_not_drained() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.is_set_down_by_other(), it.needs_drain()));
        for (drone, expected) in
            [(in_slot(State::Draining), (true, false)), (drone(0, State::Draining), (false, true))]
        {
            let mut pool = TestPool::of(drone);
            pool.node().downer = Some(Drainer::Other);
            assert_eq!(ask(pool.read()), expected);
        }
    }

    #[test]
    fn an_absent_slot_is_asleep_only_if_sleepers_are_hidden_and_slurm_has_said_so() {
        let is_asleep = |hides_sleepers, dismissed: Option<Reason>| {
            let dismissed = dismissed.map(Box::new);
            let mut pool = TestPool::of(Drone { dismissed, ..in_slot(State::Available) });
            (pool.snapshot.nodes, pool.snapshot.hides_sleepers) = (Vec::new(), hides_sleepers);
            pool.read().ask(|it| it.is_asleep())
        };
        assert!(is_asleep(true, Some(Reason::Suspended)));
        assert!(!is_asleep(false, Some(Reason::Suspended)));
        assert!(!is_asleep(true, Some(Reason::JobIncomplete)));
        assert!(!is_asleep(true, None));
    }

    #[test]
    fn a_slot_that_seems_to_work_is_left_only_if_its_machine_is_certainly_gone() {
        let mut pool = TestPool::of(in_slot(State::Terminating));
        let mut machine = pool.machines.remove(0);
        assert!(!pool.read().read().ask(|it| it.may_leave_slot()));
        machine.state = MachineState::Ended;
        pool.machines.push(machine);
        assert!(pool.read().ask(|it| it.may_leave_slot()));
    }

    #[test]
    fn a_slot_is_empty_without_a_drain_if_it_has_slept_or_is_set_down_and_has_no_job() {
        let mut slept = TestPool::of(in_slot(State::Draining));
        slept.node().busy = true;
        assert!(!slept.read().ask(|it| it.is_empty()));
        slept.node().power = Power::Waking;
        assert!(slept.read().ask(|it| it.is_empty()), "that job is the next machine's");

        let mut down = TestPool::of(in_slot(State::Draining));
        (down.node().downer, down.node().busy) = (Some(Drainer::Other), true);
        assert!(!down.read().ask(|it| it.is_empty()));
        down.node().busy = false;
        assert!(down.read().ask(|it| it.is_empty()));
    }
}
