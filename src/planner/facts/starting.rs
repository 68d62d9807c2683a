//! Whether a drone may be launched, must be taken out of its site's queue, or may be opened to jobs.

use dronekeeper_api::MachineState;

use super::{Facts, Seen};
use crate::planner::tracked::LaunchState;
use crate::planner::{Reason, State};

impl Facts<'_> {
    /// Nothing is known of it that would allow any step, and its time is not up.
    pub(in crate::planner) fn awaits_proof(&self) -> bool {
        let drone = &self.tracked.drone;
        let is_overdue = self.has_been_silent() && !drone.may_be_anothers();
        drone.is_unproven() && !is_overdue && !self.has_been_ambiguous()
    }

    pub(in crate::planner) fn may_relaunch(&self) -> bool {
        self.tracked.launch == LaunchState::Uncertain
            && self.is_unlisted()
            && !self.would_endanger_a_job
    }

    /// It waits in the site's queue: for too long, again after it had started, or at a job's peril.
    pub(in crate::planner) fn must_be_withdrawn(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        if tracked.machine != Some(MachineState::Queued) || !self.site_has_caught_up {
            return false;
        }
        match drone.may_be_anothers() {
            // Its site first makes sure that the id still means this machine.
            true => self.would_endanger_a_job && !drone.is_forced(),
            false => {
                drone.state > State::Booting
                    || self.would_endanger_a_job
                    || tracked.is_overdue(self.policy, self.clock)
            }
        }
    }

    /// It has a node and a cut-off, and the batch system has not confirmed that one.
    pub(in crate::planner) fn needs_reservation(&self) -> bool {
        let cut_off = self.tracked.cut_off(self.policy);
        cut_off.is_some() && cut_off != self.tracked.reserved && self.present().is_some()
    }

    /// An end from the registry may have been reckoned by a clock that has been set back since, and
    /// would then move the reservation too late. So a listing must have confirmed it.
    pub(in crate::planner) fn may_reserve(&self) -> bool {
        self.tracked.machine.is_some()
    }

    /// An undrain lets jobs in. So it must be stored first, and no termination may be on its way.
    pub(in crate::planner) fn may_undrain(&self) -> bool {
        !self.is_registry_full && self.clock.reached(self.tracked.may_be_ending_until)
    }

    /// Its launch has certainly had no effect, and is no longer wanted.
    pub(in crate::planner) fn is_called_off(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        tracked.launch == LaunchState::Due
            && !drone.listed
            && (self.site_is_paused || self.would_endanger_a_job || drone.ordered.is_some())
    }

    /// The site gives an address, and the batch system does not have it yet.
    pub(in crate::planner) fn needs_record(&self) -> bool {
        let drone = &self.tracked.drone;
        drone.address.is_some()
            && !self.keeps_no_records
            && match self.node {
                // And once more after it has joined, as registering wipes the instance's id.
                Seen::Present(_) if drone.is_slot => {
                    !self.tracked.has_record || drone.joined.is_some() && !self.tracked.was_named
                }
                Seen::Present(node) => node.address != drone.address,
                Seen::Absent => drone.joined.is_none() && !self.tracked.has_record,
                Seen::Unknown | Seen::Ambiguous => false,
            }
    }

    pub(in crate::planner) fn is_newly_adopted(&self) -> bool {
        self.tracked.drone.batch.is_none() && self.tracked.drone.reason == Reason::Running
    }
}
