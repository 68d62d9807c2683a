//! When many nodes vanish at once while their machines run on, the batch system's view is more
//! likely broken than they are. Their removal then waits for them to return, for an operator, or
//! until good reads have shown no job on them for `timeouts.held`.

use dronekeeper_api::{DroneId, MachineState};

use super::tracked::{Sighting, Tracked};
use super::tunables::{FREEZE_AT_LEAST, FREEZE_ONE_IN, LISTINGS_TO_BELIEVE_ABSENCE};
use super::{Freeze, Planner, State};

impl Planner {
    /// Each drone stays frozen by itself, so that new drones cannot dilute the share and thaw it.
    pub(super) fn update_freeze(&mut self) {
        let hides_sleepers = self.snapshot.hides_sleepers;
        let (mut joined, mut vanished, mut is_frozen) = (0, 0, false);
        let mut any_is_frozen = false;
        for tracked in self.drones.values_mut() {
            if tracked.is_switched_off() {
                tracked.set(|drone| &mut drone.freeze, None);
            }
            let counts = tracked.drone.joined.is_some()
                && tracked.drone.state < State::Terminating
                && tracked.drone.freeze != Some(Freeze::Confirmed);
            joined += usize::from(counts);
            vanished += usize::from(counts && tracked.has_vanished(hides_sleepers));
            is_frozen |= counts && tracked.drone.freeze == Some(Freeze::Frozen);
            any_is_frozen |= tracked.drone.freeze == Some(Freeze::Frozen);
        }
        is_frozen |= vanished >= FREEZE_AT_LEAST && vanished * FREEZE_ONE_IN > joined;
        if !is_frozen && !any_is_frozen {
            return;
        }

        for tracked in self.drones.values_mut() {
            // While the view is in doubt, a drone that seems not to join may well have joined.
            let is_new = tracked.drone.joined.is_none();
            let is_due = !is_new || tracked.timers.silent.covers(self.policy.timeouts.join);
            match tracked.drone.freeze {
                None if is_frozen && is_due && tracked.has_vanished(hides_sleepers) => {
                    tracked.set(|drone| &mut drone.freeze, Some(Freeze::Frozen));
                }
                Some(Freeze::Frozen) if is_new && !is_frozen => {
                    tracked.set(|drone| &mut drone.freeze, None);
                }
                _ => {}
            }
        }
    }

    pub(super) fn confirm_lost(&mut self, drones: &[DroneId]) {
        for id in drones {
            if let Some(tracked) =
                self.drones.get_mut(id).filter(|found| found.drone.freeze.is_some())
            {
                tracked.set(|drone| &mut drone.freeze, Some(Freeze::Confirmed));
            }
        }
    }
}

impl Tracked {
    /// Any read will do. An operator's confirmation goes too, as it was about the last loss.
    pub(super) fn thaw_if_seen(&mut self) {
        if matches!(self.sighting, Sighting::Present(_)) && self.drone.freeze.is_some() {
            self.edit().freeze = None;
        }
    }

    fn has_vanished(&self, hides_sleepers: bool) -> bool {
        let is_asleep = hides_sleepers && self.drone.is_dismissed_by_slurm();
        matches!(self.sighting, Sighting::Absent | Sighting::Working | Sighting::MayBeWorking)
            // One whose termination is held up may have been resumed, unseen.
            && !self.terminated
            && !self.drone.is_unproven()
            && !is_asleep
            && !self.is_switched_off()
            && !self.has_dropped_off_the_list()
    }

    /// Only the site's plain word thaws a drone. An empty listing is not that.
    fn is_switched_off(&self) -> bool {
        matches!(self.machine, Some(MachineState::Stopped | MachineState::Ended))
    }

    pub(super) fn has_dropped_off_the_list(&self) -> bool {
        self.drone.listed && self.missed >= LISTINGS_TO_BELIEVE_ABSENCE
    }
}
