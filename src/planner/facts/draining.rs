//! Whether a drone's node must be drained, and whether the reads prove that it has no job.

use dronekeeper_api::{Drainer, MachineState, Node, Power};

use super::{Facts, Seen};
use crate::planner::tracked::Step;
use crate::planner::{Reason, State};

impl Facts<'_> {
    /// It has no job, or only one that has ended and that it will never be rid of.
    pub(super) fn has_no_job(&self, node: &Node) -> bool {
        let only_completes = node.completing.as_ref().is_some_and(|job| job.is_all_it_has);
        !node.busy || only_completes && self.has_been_completing()
    }

    /// A forced end gets one try at keeping new jobs away.
    pub(in crate::planner) fn cannot_wait_for_a_drain(&self) -> bool {
        let was_tried = self
            .tracked
            .attempt
            .as_ref()
            .is_some_and(|last| matches!(last.step, Step::Drain | Step::Terminate));
        self.tracked.drone.is_forced() && was_tried
    }

    pub(in crate::planner) fn was_resumed(&self) -> bool {
        matches!(self.tracked.drone.reason, Reason::DrainedByOther(_))
            && self.present().is_some_and(|node| node.drainer != Some(Drainer::Other))
    }

    /// A drain by someone else serves as well as ours, and its reason is not ours to overwrite.
    pub(in crate::planner) fn needs_drain(&self) -> bool {
        match self.node {
            _ if self.is_shut_out() || self.is_set_down_by_other() || self.is_awaited() => false,
            Seen::Present(node) => node.drainer.is_none() && !node.drain_would_evict,
            Seen::Absent => self.is_written_off() && !self.tracked.was_drained,
            Seen::Ambiguous => {
                !self.has_a_successor()
                    && self.may_touch_candidates()
                    && self.candidates().any(|node| node.drainer.is_none())
            }
            Seen::Unknown => false,
        }
    }

    /// Our drain is about to cost a job. It is made again once that job has ended.
    pub(in crate::planner) fn must_spare_a_job(&self) -> bool {
        let is_lost_anyway = self.tracked.terminated || self.tracked.drone.is_forced();
        let would_evict = |node: &Node| node.drain_would_evict && node.drainer == Some(Drainer::Us);
        self.present().is_some_and(would_evict) && !is_lost_anyway
    }

    /// The read shows that the node has no job and can get none.
    pub(in crate::planner) fn is_empty(&self) -> bool {
        match self.node {
            _ if self.is_shut_out() => true,
            _ if self.is_awaited() && self.machine() == Some(MachineState::Stopped) => true,
            Seen::Present(node) if self.is_set_down_by_other() => self.has_no_job(node),
            Seen::Present(node) => {
                // The batch system takes minutes to notice that a switched-off machine runs nothing.
                node.drainer.is_some()
                    && (self.has_no_job(node) || self.machine() == Some(MachineState::Stopped))
            }
            Seen::Absent => self.is_written_off() && self.tracked.was_drained,
            Seen::Ambiguous => {
                self.may_touch_candidates()
                    && self.candidates().all(|node| node.drainer.is_some() && !node.busy)
            }
            Seen::Unknown => false,
        }
    }

    fn candidates(&self) -> impl Iterator<Item = &Node> {
        self.tracked.candidates(self.snapshot)
    }

    /// The nodes that could be its own are left alone until none has had a job for a time-out.
    /// From then on all of them are drained, and all must be empty before it ends.
    fn may_touch_candidates(&self) -> bool {
        self.has_been_ambiguous()
            || self.tracked.drone.reason == Reason::Ambiguous
            || self.tracked.drone.state == State::Terminating
    }

    /// Another drone has taken over the name of this one, which was ending already.
    pub(super) fn has_a_successor(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        drone.state == State::Terminating
            && tracked.candidates.len() == 1
            && drone.reason != Reason::Ambiguous
    }

    /// Its slot has gone to sleep, and will take only a machine that boots after that.
    ///
    /// One that never joined may be such a machine. It is drained like any other.
    pub(super) fn is_shut_out(&self) -> bool {
        let drone = &self.tracked.drone;
        match self.node {
            _ if !drone.is_slot => false,
            Seen::Present(node) if drone.joined.is_some() => node.power != Power::On,
            Seen::Absent => drone.joined.is_some() && self.is_asleep(),
            Seen::Present(_) | Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// Its slot wakes for a job that cannot be requeued, and that a drain would end. The drain can
    /// wait: the machine joins, or goes and makes way for another, or Slurm's ResumeTimeout passes.
    fn is_awaited(&self) -> bool {
        self.present().is_some_and(|node| {
            node.power == Power::Waking
                && self.snapshot.awaited_without_requeue.contains(&node.name)
        })
    }

    /// A slot outlives its drone, so a drain of ours would in the end undo their order.
    pub(super) fn is_set_down_by_other(&self) -> bool {
        self.tracked.drone.is_slot
            && self.present().is_some_and(|node| node.downer == Some(Drainer::Other))
    }

    /// Where sleeping nodes are hidden, it takes Slurm's word to tell that from a bad read.
    fn is_asleep(&self) -> bool {
        match self.node {
            Seen::Present(node) => self.tracked.drone.is_slot && node.power.is_asleep(),
            Seen::Absent => {
                self.snapshot.hides_sleepers && self.tracked.drone.is_dismissed_by_slurm()
            }
            Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// A dead or absent node gets its whole time-out, unless it or its machine is switched off.
    pub(super) fn is_written_off(&self) -> bool {
        self.has_been_silent() || self.machine() == Some(MachineState::Stopped) || self.is_asleep()
    }
}
