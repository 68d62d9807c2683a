//! Why a drone must leave: an order, a failure, or a time-out that has run out.

use std::time::Duration;

use dronekeeper_api::{Drainer, MachineState};

use super::{Facts, Seen};
use crate::planner::tracked::{LaunchState, Step};
use crate::planner::tunables::TRIES_TO_RESERVE;
use crate::planner::{Freeze, Reason, State};

impl Facts<'_> {
    /// Good reads have shown its node dead or absent for the whole of its time-out.
    pub(super) fn has_been_silent(&self) -> bool {
        let drone = &self.tracked.drone;
        self.is_node_known()
            // While the site does not list it either, a freeze cannot tell whether it counts.
            && !(matches!(self.node, Seen::Absent) && drone.listed && self.tracked.missed > 0)
            && self.tracked.timers.silent.covers(self.longest_silence())
    }

    fn longest_silence(&self) -> Duration {
        let (drone, timeouts) = (&self.tracked.drone, self.policy.timeouts);
        let boot_time = self.tracked.kind(self.policy).map(|kind| kind.boot_time);
        let usual = match drone.joined {
            _ if drone.is_unproven() => timeouts.join + timeouts.held,
            Some(_) => timeouts.lost,
            None if drone.listed && !drone.has_run => timeouts.join + boot_time.unwrap_or_default(),
            None => timeouts.join,
        };
        if drone.freeze == Some(Freeze::Frozen) { usual.max(timeouts.held) } else { usual }
    }

    pub(super) fn has_been_ambiguous(&self) -> bool {
        matches!(self.node, Seen::Ambiguous)
            && self.tracked.timers.held.covers(self.policy.timeouts.held)
    }

    pub(super) fn has_been_completing(&self) -> bool {
        self.tracked.timers.completing.covers(self.policy.timeouts.held)
    }

    /// A launch that the site has never listed could still turn up until then.
    fn has_been_unlisted_from_the_start(&self) -> bool {
        !self.tracked.drone.listed
            && self.is_unlisted()
            && self.tracked.timers.unlisted.covers(self.policy.timeouts.join)
    }

    /// Why the drone must be given up, if it must.
    pub(in crate::planner) fn must_go(&self) -> Option<Reason> {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        // Draining a node that wakes ends its jobs, and Slurm may have given it others since.
        let is_unwanted = || self.present().is_some_and(|node| !node.busy);
        if drone.is_dismissed_by_slurm() || drone.dismissed.is_some() && is_unwanted() {
            return drone.dismissed.clone();
        }
        let may_be_drained = !drone.is_slot || drone.joined.is_some() || is_unwanted();
        if let Some(order) = drone.ordered.as_ref().filter(|_| may_be_drained) {
            return Some(order.reason());
        }
        // A job waits on the slot, and no other drone may have it.
        if drone.is_slot
            && drone.state == State::Requested
            && tracked.launch == LaunchState::GivenUp
            && self.is_unlisted()
        {
            return Some(Reason::NeverListed);
        }
        if let Some(MachineState::Stopped | MachineState::Error) = self.machine() {
            return Some(Reason::MachineFailed(self.site_says()));
        }
        if !tracked.twins.is_empty() || tracked.shares_slot && may_be_drained {
            return Some(Reason::Twins);
        }
        if self.has_been_silent() {
            match (drone.joined, drone.listed) {
                _ if drone.is_unproven() => return Some(Reason::NeverSeen),
                (Some(_), _) => return Some(Reason::Lost),
                (None, true) if !drone.has_run => return Some(Reason::NeverBooted),
                (None, true) => return Some(Reason::NeverJoined),
                (None, false) if self.has_been_unlisted_from_the_start() => {
                    return Some(Reason::NeverListed);
                }
                (None, false) => {}
            }
        }
        if self.has_been_ambiguous() {
            return Some(Reason::Ambiguous);
        }
        let node = self.present()?;
        if node.drainer == Some(Drainer::Other) {
            return Some(Reason::DrainedByOther(node.reason.clone().unwrap_or_default()));
        }
        let was_never_opened = drone.joined.is_none() && node.drainer == Some(Drainer::Us);
        if was_never_opened && tracked.timers.held.covers(self.policy.timeouts.join) {
            return Some(Reason::NeverJoined);
        }
        if tracked.timers.held.covers(self.policy.timeouts.held) {
            return Some(Reason::Unusable(node.state.clone()));
        }
        if self.has_been_completing() {
            return Some(Reason::StuckCompleting);
        }
        self.must_take_no_more_jobs()
    }

    /// Its time is nearly up, or the batch system cannot be told when it will be.
    pub(in crate::planner) fn must_take_no_more_jobs(&self) -> Option<Reason> {
        let has_failed = self.tracked.attempt.as_ref().is_some_and(|last| {
            last.step == Step::Reserve && last.problem.is_some() && last.count >= TRIES_TO_RESERVE
        });
        if has_failed && self.drainer().is_none() && self.needs_reservation() {
            return Some(Reason::EndNotReserved);
        }
        let end_of_life = self.tracked.end_of_life(self.policy)?;
        self.clock.reached(end_of_life).then_some(Reason::Lifetime)
    }

    pub(in crate::planner) fn newly_forced(&self) -> Option<Reason> {
        let drone = &self.tracked.drone;
        let order = drone.ordered.as_ref().filter(|order| order.is_forced)?;
        (drone.state < State::Terminating).then(|| order.reason())
    }

    /// It was draining already, and could have been taken back.
    pub(in crate::planner) fn newly_ordered(&self) -> Option<Reason> {
        let drone = &self.tracked.drone;
        let could_return =
            drone.reason.is_lack_of_demand() || matches!(drone.reason, Reason::DrainedByOther(_));
        Some(drone.ordered.as_ref().filter(|_| could_return)?.reason())
    }

    pub(in crate::planner) fn was_ordered_out_before_joining(&self) -> bool {
        let drone = &self.tracked.drone;
        drone.ordered.is_some() && !drone.is_slot && !drone.seen_as_node && !self.is_written_off()
    }
}
