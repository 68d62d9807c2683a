//! The questions that the life cycle asks about a drone. Most of the safety rules are here.
//!
//! [`Facts`] owns nothing and changes nothing. It takes one drone and the reads, and answers only
//! from what is fresh enough to believe. Each file has the questions of one part of a drone's life.

mod draining;
mod ending;
mod notices;
mod slots;
mod starting;
mod time_outs;

use dronekeeper_api::{Drainer, MachineState, Name, Node, Snapshot, Time};

use super::Inputs;
use crate::planner::fleet::{FleetEntry, Sighting};
use crate::planner::model::{Clock, Drone, Policy};
use crate::planner::reads::ReadStatus;

/// A drone's node, according to a good read that began after our last change to it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Seen<'a> {
    /// There is no such read, or it leaves room for doubt.
    Unknown,
    Absent,
    Present(&'a Node),
    /// Several nodes could be the drone's, or other drones claim its node too.
    Ambiguous,
}

#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) entry: &'a FleetEntry,
    pub(super) node: Seen<'a>,
    /// The node in a read whose queue is partial. Such a read serves only to protect jobs.
    node_in_partial_read: Option<&'a Node>,
    is_site_fresh: bool,
    inputs: Inputs<'a>,
}

impl<'a> Facts<'a> {
    pub(super) fn of(entry: &'a FleetEntry, inputs: Inputs<'a>) -> Self {
        let Inputs { policy, reads, clock, .. } = inputs;
        let snapshot = reads.snapshot();
        let is_recent = clock.now.since(snapshot.began) <= policy.stale_after()
            && snapshot.began > entry.actions().node_changed();
        let shown = entry.node_in(snapshot).filter(|_| is_recent);
        let node = match (shown, entry.node().sighting()) {
            _ if !is_recent || reads.batch_system().failure().is_some() => Seen::Unknown,
            (Some(node), _) => Seen::Present(node),
            (None, Sighting::Absent) => Seen::Absent,
            (None, Sighting::Ambiguous) => Seen::Ambiguous,
            (None, _) => Seen::Unknown,
        };
        Self {
            entry,
            node,
            node_in_partial_read: shown.filter(|_| snapshot.partial.is_some()),
            is_site_fresh: reads.site(entry.site()).is_fresh(clock.now, policy),
            inputs,
        }
    }

    /// If the last read was partial: the facts if its nodes are believed although its queue is not.
    pub(super) fn of_partial_read(&self) -> Option<Self> {
        self.node_in_partial_read.map(|node| Self { node: Seen::Present(node), ..*self })
    }

    pub(super) fn drone(&self) -> &'a Drone {
        self.entry.drone()
    }

    pub(super) fn policy(&self) -> &'a Policy {
        self.inputs.policy
    }

    pub(super) fn clock(&self) -> &'a Clock {
        self.inputs.clock
    }

    pub(super) fn keeps_no_records(&self) -> bool {
        self.snapshot().keeps_no_records
    }

    pub(super) fn present(&self) -> Option<&'a Node> {
        match self.node {
            Seen::Present(node) => Some(node),
            Seen::Unknown | Seen::Absent | Seen::Ambiguous => None,
        }
    }

    pub(super) fn drainer(&self) -> Option<Drainer> {
        self.present()?.drainer
    }

    /// The machine's state, if a fresh listing has it.
    pub(super) fn machine(&self) -> Option<MachineState> {
        self.entry.machine().state().filter(|_| self.is_site_fresh)
    }

    /// Enough listings in a row have lacked the machine, and the last of them is fresh.
    pub(super) fn is_unlisted(&self) -> bool {
        self.is_site_fresh && self.entry.machine().is_unlisted()
    }

    /// What has become of the machine, in the site's own words if it gave any.
    pub(super) fn site_says(&self) -> Name {
        let machine = self.entry.machine();
        machine.note().cloned().unwrap_or(Name::new_static(match machine.state() {
            Some(MachineState::Stopped) => "the site shows it stopped",
            Some(MachineState::Error) => "the site shows an error",
            Some(MachineState::Ended) => "the site shows it ended",
            _ => "the site no longer lists it",
        }))
    }

    fn snapshot(&self) -> &'a Snapshot {
        self.inputs.reads.snapshot()
    }

    /// When the last read of the nodes began.
    fn read(&self) -> Time {
        self.snapshot().began
    }

    /// A good read shows either the drone's node, or that it has none.
    fn is_node_known(&self) -> bool {
        matches!(self.node, Seen::Present(_) | Seen::Absent)
    }

    fn site(&self) -> &'a ReadStatus {
        self.inputs.reads.site(self.entry.site())
    }

    /// A fresh listing has begun since our last call to the site about this drone.
    fn site_has_caught_up(&self) -> bool {
        self.is_site_fresh && self.site().last_good() > Some(self.entry.actions().site_changed())
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Outcome, ReadError};

    use super::*;
    use crate::planner::model::{State, Step};
    use crate::planner::test_pool::{TestPool, drone, minutes};

    impl TestPool {
        /// Asks a question about the first drone.
        pub(in crate::planner::lifecycle) fn ask<T>(&self, question: fn(&Facts<'_>) -> T) -> T {
            question(&Facts::of(self.entry(), self.inputs(&Clock::new(self.now))))
        }
    }

    fn is_present(facts: &Facts<'_>) -> bool {
        facts.present().is_some()
    }

    #[test]
    fn a_read_is_not_believed_if_it_is_stale_or_older_than_our_last_change() {
        let mut pool = TestPool::of(drone(0, State::Available));
        assert!(!pool.ask(is_present));
        assert!(pool.read().ask(is_present));
        assert!(!pool.call(Step::Drain, Outcome::Done(())).ask(is_present));
        assert!(pool.read().ask(is_present));
        pool.now = pool.now + minutes(2);
        assert!(!pool.ask(is_present));
        assert_eq!(pool.ask(|it| it.machine()), None);
    }

    #[test]
    fn a_partial_read_shows_the_node_only_to_the_moves_that_ask_for_that() {
        let mut pool = TestPool::of(drone(0, State::Available));
        pool.snapshot.partial = Some(ReadError::Unavailable("squeue failed".into()));
        assert!(!pool.read().ask(is_present));
        assert!(pool.ask(|it| is_present(&it.of_partial_read().unwrap())));
    }

    #[test]
    fn a_node_that_a_filter_may_hide_is_not_absent() {
        let mut pool = TestPool::of(drone(0, State::Available));
        pool.snapshot.nodes.clear();
        assert!(pool.read().ask(|it| matches!(it.node, Seen::Absent)));
        pool.snapshot.unfiltered = false;
        assert!(pool.read().ask(|it| matches!(it.node, Seen::Unknown)));
    }
}
