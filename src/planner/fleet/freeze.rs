//! Protects the pool from a batch system whose view is broken.
//!
//! When many nodes vanish at once while their machines run on, the view is more likely at fault
//! than they are. Such drones are frozen. Their removal then waits for them to return, for an
//! operator, or until good reads have shown no job on them for `timeouts.held`.

use dronekeeper_api::{DroneId, Snapshot};

use super::{Fleet, FleetEntry, Sighting};
use crate::planner::model::tunables::{FREEZE_AT_LEAST, FREEZE_ONE_IN};
use crate::planner::model::{Freeze, Policy, State};

impl Fleet {
    /// The freeze is kept on each drone, and not on the pool. Otherwise new drones would dilute the
    /// share that has vanished, and so lift it.
    pub(super) fn update_freeze(&mut self, snapshot: &Snapshot, policy: &Policy) {
        let (mut joined, mut vanished) = (0, 0);
        let (mut is_view_in_doubt, mut any_is_frozen) = (false, false);
        for entry in self.entries.values_mut() {
            if entry.machine.is_switched_off() {
                entry.set(|drone| &mut drone.freeze, None);
            }
            let drone = &entry.drone;
            let counts = drone.joined.is_some()
                && drone.state < State::Terminating
                && drone.freeze != Some(Freeze::Confirmed);
            joined += usize::from(counts);
            vanished += usize::from(counts && entry.has_vanished(snapshot));
            is_view_in_doubt |= counts && drone.freeze == Some(Freeze::Frozen);
            any_is_frozen |= drone.freeze == Some(Freeze::Frozen);
        }
        is_view_in_doubt |= vanished >= FREEZE_AT_LEAST && vanished * FREEZE_ONE_IN > joined;
        if !is_view_in_doubt && !any_is_frozen {
            return;
        }

        for entry in self.entries.values_mut() {
            // While the view is in doubt, a drone that seems not to join may well have joined. It
            // is frozen when its time to join is up, and only for as long as the doubt lasts.
            let is_new = entry.drone.joined.is_none();
            let is_due = !is_new || entry.timers.silent.covers(policy.timeouts.join);
            match entry.drone.freeze {
                None if is_view_in_doubt && is_due && entry.has_vanished(snapshot) => {
                    entry.edit().freeze = Some(Freeze::Frozen);
                }
                Some(Freeze::Frozen) if is_new && !is_view_in_doubt => entry.edit().freeze = None,
                _ => {}
            }
        }
    }

    /// An operator says that these frozen drones really are lost.
    pub(super) fn confirm_lost(&mut self, drones: &[DroneId]) {
        for id in drones {
            if let Some(entry) = self.entries.get_mut(id).filter(|it| it.drone.freeze.is_some()) {
                entry.set(|drone| &mut drone.freeze, Some(Freeze::Confirmed));
            }
        }
    }
}

impl FleetEntry {
    /// Any read that shows the node will do, even a partial one. An operator's confirmation is
    /// dropped too, as it was about the last loss and not about the next.
    pub(super) fn thaw_if_seen(&mut self) {
        if matches!(self.node.sighting, Sighting::Present(_)) && self.drone.freeze.is_some() {
            self.edit().freeze = None;
        }
    }

    /// The node is missing from the snapshot, and nothing that we know explains why.
    ///
    /// A drone that is terminating counts until its site has confirmed the termination. Until then
    /// someone may have resumed the node without our seeing it.
    fn has_vanished(&self, snapshot: &Snapshot) -> bool {
        let is_asleep = snapshot.hides_sleepers && self.drone.is_dismissed_by_slurm();
        matches!(self.node.sighting, Sighting::Absent | Sighting::Working | Sighting::MayBeWorking)
            && !self.actions.was_terminated
            && !self.drone.is_unproven()
            && !is_asleep
            && !self.machine.is_switched_off()
            && !self.has_dropped_off_the_list()
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::MachineState;

    use super::*;
    use crate::planner::model::Order;
    use crate::planner::test_pool::{TestPool, available, drone, id, minutes, policy};

    fn frozen(pool: &TestPool) -> Vec<u64> {
        let frozen = pool.fleet.drones().filter(|drone| drone.freeze == Some(Freeze::Frozen));
        frozen.map(|drone| drone.id.number()).collect()
    }

    /// A pool of `all` drones, of which the first `vanished` have just left the batch system.
    fn after_losing(vanished: usize, all: u64) -> TestPool {
        let mut pool = TestPool::new(policy(), available(all));
        pool.read().snapshot.nodes.drain(..vanished);
        pool.read();
        pool
    }

    #[test]
    fn it_takes_three_drones_and_over_a_quarter_of_the_pool() {
        let count = |vanished, all| frozen(&after_losing(vanished, all)).len();
        assert_eq!([count(2, 2), count(3, 3), count(3, 11), count(3, 12)], [0, 3, 3, 0]);
    }

    #[test]
    fn machines_that_the_site_has_lost_too_do_not_count() {
        let mut pool = TestPool::new(policy(), available(3));
        pool.machines.pop();
        pool.read().read().snapshot.nodes.clear();
        assert_eq!(frozen(pool.read()), [0; 0]);
    }

    #[test]
    fn a_drone_thaws_if_it_is_seen_switched_off_or_confirmed_but_not_if_it_is_unlisted() {
        let mut pool = after_losing(4, 5);
        pool.node().name = id(0).as_name().clone();
        pool.machines[1].state = MachineState::Stopped;
        pool.machines.remove(3);
        pool.order(&Order::ConfirmLost(vec![id(2)])).read_for(minutes(1));
        // While one is frozen the view is in doubt, so the next to vanish is frozen as well.
        assert_eq!(frozen(&pool), [3, 4]);
    }

    #[test]
    fn a_drone_that_seems_not_to_join_is_frozen_only_while_the_view_is_in_doubt() {
        let mut pool =
            TestPool::new(policy(), [available(3), vec![drone(3, State::Integrating)]].concat());
        let nodes = std::mem::take(&mut pool.snapshot.nodes);
        assert_eq!(frozen(pool.read_for(minutes(15))), [0, 1, 2]);
        assert_eq!(frozen(pool.read()), [0, 1, 2, 3]);
        pool.snapshot.nodes = nodes;
        assert_eq!(frozen(pool.read()), [0; 0]);
    }
}
