//! Takes in a snapshot, and runs the time-outs of the nodes that it shows in trouble.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{
    Drainer, JobEnd, MachineState, Name, Node, NodeStatus, Power, Snapshot, digest,
};

use super::{Fleet, FleetEntry, Sighting};
use crate::planner::model::{Policy, State, Timer, could_be_open, is_set_aside};

impl Fleet {
    /// `gap` is the time that the snapshot adds to the time-outs. `is_about_to_wake` tells whether a
    /// hook has asked for a slot that no read has shown waking yet.
    pub(crate) fn take_snapshot(
        &mut self,
        snapshot: &Snapshot,
        gap: Duration,
        is_about_to_wake: impl Fn(&Name) -> bool,
        policy: &Policy,
    ) {
        // A read whose queue is partial can speak for a drone, but not against one.
        let is_whole = snapshot.partial.is_none();
        self.match_nodes(snapshot, policy);
        let mut killed = BTreeMap::<_, Vec<_>>::new();
        for run in &snapshot.runs {
            if let (JobEnd::Ended(end), Some(signal)) = (run.end, run.killed_by) {
                killed.entry(&run.node).or_default().push((end, signal));
            }
        }
        for entry in self.entries.values_mut() {
            entry.run_timers(snapshot, gap);
            entry.find_killed_jobs(&killed, policy);
            entry.thaw_if_seen();
            if is_whole && entry.drone.is_slot {
                entry.follow_slot(snapshot, &is_about_to_wake);
            }
        }
        if is_whole {
            self.update_freeze(snapshot, policy);
        }
    }
}

impl FleetEntry {
    fn run_timers(&mut self, snapshot: &Snapshot, gap: Duration) {
        let node = self.node_in(snapshot);
        // No time-out runs against a machine that its site has not started yet.
        let has_had_its_chance = self.drone.joined.is_some()
            || !self.machine.is(MachineState::Queued) && !self.actions.is_in_flight_at_site();

        // Work that may be this drone's halts the timer, but does not reset it. Otherwise a
        // stranger that now and then drops out of the reads would keep every failed drone for ever.
        if self.node.sighting != Sighting::MayBeWorking {
            self.timers.silent.record(self.is_silent(node) && has_had_its_chance, gap);
        }

        let is_held_by_other = node.is_some_and(|node| node.drainer == Some(Drainer::Other));
        if is_held_by_other && !self.timers.is_held_by_other {
            // Whoever drained the node gets the whole time-out, whatever held the node before.
            self.timers.held = Timer::default();
        }
        self.timers.is_held_by_other = is_held_by_other;
        self.timers.held.record(self.is_held(node, snapshot) && has_had_its_chance, gap);

        // A busy node completes one job after another, and that is not being stuck.
        let job = node.and_then(|node| node.completing.as_ref()).map(|it| digest(&it.job));
        if self.node.completing_job.is_some_and(|earlier| Some(earlier) != job) {
            self.timers.completing = Timer::default();
        }
        self.timers.completing.record(job.is_some(), gap);
        self.node.completing_job = job;
    }

    fn is_booting(&self) -> bool {
        self.drone.joined.is_none() && self.machine.is(MachineState::Booting)
    }

    /// No machine answers for the node: it is absent, dead, or has not come up yet.
    fn is_silent(&self, node: Option<&Node>) -> bool {
        let Some(node) = node else { return self.node.sighting == Sighting::Absent };
        let is_vacant_slot = self.drone.is_slot && node.power != Power::On;
        node.dead
            || is_vacant_slot && self.drone.joined.is_none()
            || self.is_booting() && node.status == NodeStatus::NotAvailable
    }

    /// The node takes no jobs although we want it to, or it is ambiguous and has no job.
    fn is_held(&self, node: Option<&Node>, snapshot: &Snapshot) -> bool {
        let Some(node) = node else {
            return self.node.sighting == Sighting::Ambiguous
                && self.node.candidates(snapshot).all(|node| !node.busy);
        };
        // Our own drain can be in the way too, as when the undrain keeps failing.
        let is_only_closed = self.drone.is_closed() && could_be_open(node);
        if self.drone.state < State::Draining
            && !is_only_closed
            && node.drainer == Some(Drainer::Us)
            && !node.busy
        {
            return true;
        }
        match node.status {
            // The drain rules see to a drone that is set aside, as to any other without a job.
            NodeStatus::NotAvailable if is_set_aside(node) && !self.drone.is_slot => false,
            NodeStatus::NotAvailable => !self.is_booting(),
            NodeStatus::Drained => [node.drainer, node.downer].contains(&Some(Drainer::Other)),
            NodeStatus::Available | NodeStatus::Draining => false,
        }
    }
}
