//! Whether a machine may be terminated, whether it is gone, and whether its record may be deleted.

use dronekeeper_api::{Drainer, MachineState, NodeStatus, Power};

use super::{Facts, Seen, is_alive};
use crate::planner::Reason;
use crate::planner::tracked::{Sighting, Step};
use crate::planner::tunables::LISTING_LAG;

impl Facts<'_> {
    /// An empty drone is ended on the word of a second read.
    pub(in crate::planner) fn may_end(&self) -> bool {
        let tracked = self.tracked;
        let is_ours_to_end = match self.present() {
            _ if self.is_written_off() || self.is_shut_out() => true,
            Some(node) if node.dead => false,
            Some(node) if node.drainer == Some(Drainer::Other) || self.is_set_down_by_other() => {
                tracked.drone.ordered.is_some()
                    || tracked.timers.held.covers(self.policy.timeouts.held)
                    || self.has_been_completing()
            }
            _ => true,
        };
        is_ours_to_end && self.read > tracked.drone.since && self.no_change_is_pending()
    }

    /// A site that had stopped listing it may lead to another account or cluster by now, where a
    /// termination succeeds and ends nothing. So the node must show that it has worked.
    fn may_have_survived(&self) -> bool {
        let may_be_alive = match self.node {
            Seen::Present(node) => is_alive(node),
            Seen::Unknown => self.tracked.sighting != Sighting::Ambiguous,
            Seen::Absent | Seen::Ambiguous => false,
        };
        self.tracked.drone.is_unreached && !self.tracked.drone.is_forced() && may_be_alive
    }

    /// While its termination is on its way, its node has been resumed or has got a job.
    pub(in crate::planner) fn has_outlived_its_last_look(&self) -> bool {
        let facts = self.of_partial_read().unwrap_or(*self);
        let has_or_takes_jobs = match facts.node {
            Seen::Present(node) => node.status == NodeStatus::Available || !self.has_no_job(node),
            Seen::Unknown | Seen::Absent | Seen::Ambiguous => {
                self.tracked.sighting == Sighting::Working
            }
        };
        self.tracked.is_in_flight_with(Step::Terminate)
            && has_or_takes_jobs
            && !facts.is_empty()
            && !matches!(self.tracked.machine, Some(MachineState::Stopped | MachineState::Ended))
            && !self.tracked.drone.is_forced()
    }

    /// There is no machine any more. A listing alone never proves that: our own termination or
    /// the node must agree.
    pub(in crate::planner) fn is_gone(&self) -> bool {
        let (tracked, drone, timeouts) = (self.tracked, &self.tracked.drone, self.policy.timeouts);
        if let Some(state) = tracked.machine {
            return state == MachineState::Ended;
        }
        // Many scripts fail when told to end a machine that they no longer have.
        let was_tried = tracked.attempt.as_ref().is_some_and(|last| last.step >= Step::Terminate);
        if !drone.listed {
            let has_existed = drone.seen_as_node || drone.remote_id.is_some();
            return (tracked.terminated || was_tried && !has_existed)
                && self.is_unlisted()
                && self.clock.reached(drone.created + timeouts.join)
                && !self.may_have_survived();
        }
        if tracked.terminated {
            return tracked.missed > 0 && !self.may_have_survived();
        }
        let grace =
            if drone.joined.is_some() { timeouts.lost } else { timeouts.lost.min(LISTING_LAG) };
        let node_agrees = match self.node {
            Seen::Present(node) if drone.is_slot && node.power != Power::On => {
                tracked.timers.unlisted.covers(grace)
            }
            Seen::Present(node) => node.dead && drone.joined.is_some(),
            Seen::Absent => tracked.timers.unlisted.covers(grace),
            Seen::Unknown | Seen::Ambiguous => {
                tracked.sighting == Sighting::Ambiguous && tracked.timers.unlisted.covers(grace)
            }
        };
        // A node that had vanished can come back, and then disagrees after all.
        let is_back = self.present().is_some_and(is_alive);
        let has_agreed = self.was_taken_for_gone() || tracked.is_removing_record();
        self.is_unlisted() && (node_agrees || has_agreed && !is_back)
    }

    pub(in crate::planner) fn was_taken_for_gone(&self) -> bool {
        matches!(self.tracked.drone.reason, Reason::MachineGone(_))
    }

    /// It has not been terminated yet, or the site goes on listing it; and it still has no job.
    pub(in crate::planner) fn may_terminate(&self) -> bool {
        let tracked = self.tracked;
        let is_due = match tracked.terminated {
            true => self.site_has_caught_up && tracked.machine.is_some(),
            false if tracked.drone.is_forced() => true,
            // One that was taken for gone, and is listed again, has yet to earn its end.
            false => !self.was_taken_for_gone() || self.machine().is_some() && self.may_end(),
        };
        let is_safe = self.is_empty() && self.is_last_look && self.no_change_is_pending()
            || self.has_a_successor() && !self.was_taken_for_gone();
        // Just after a start, it is not known yet whether its site still lists it.
        is_due && (is_safe && self.site_has_answered || tracked.drone.is_forced())
    }

    /// Removal is asked for even if no read shows a record: one that no daemon has claimed is
    /// hidden. A record that is still there afterwards is not ours to delete.
    pub(in crate::planner) fn is_record_gone(&self) -> bool {
        self.tracked.sighting == Sighting::Ambiguous
            || self.tracked.has_done(Step::Remove) && self.is_node_known()
    }

    pub(in crate::planner) fn may_remove_record(&self) -> bool {
        self.is_node_known() && self.no_change_is_pending()
    }

    /// A slot that seems to work is given up only on the site's plain word.
    pub(in crate::planner) fn may_vacate(&self) -> bool {
        let seems_to_work = self.present().is_some_and(is_alive);
        self.may_remove_record() && (self.tracked.is_certainly_gone() || !seems_to_work)
    }

    /// Whatever we sent that could undo a drain or a removal has landed by the read, or never will.
    fn no_change_is_pending(&self) -> bool {
        self.tracked.drone.late_change_until.is_none_or(|until| self.read > until)
    }
}
