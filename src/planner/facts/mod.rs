//! The questions that the life cycle asks about a drone. Most of the safety rules are here.
//!
//! [`Facts`] holds what the reads show of one drone, as far as they are fresh enough to believe. Each
//! file here has the questions of one part of a drone's life. None changes anything.

mod draining;
mod ending;
mod leaving;
mod starting;

use dronekeeper_api::{Drainer, MachineState, Name, Node, Power, Snapshot, Time};

use super::clock::Clock;
use super::life_cycle::Next;
use super::tracked::{Sighting, Step, Tracked};
use super::tunables::LISTINGS_TO_BELIEVE_ABSENCE;
use super::{Planner, Policy};

/// A drone's node, in a good read that began after our last change to it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Seen<'a> {
    Unknown,
    Absent,
    Present(&'a Node),
    /// Several nodes could be its own, or other drones claim its node too.
    Ambiguous,
}

#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) tracked: &'a Tracked,
    pub(super) node: Seen<'a>,
    /// Its node in a read whose queue may be partial, which serves only to protect jobs.
    glimpse: Option<&'a Node>,
    snapshot: &'a Snapshot,
    /// When the read of the nodes began.
    read: Time,
    /// That read has only just come in.
    is_last_look: bool,
    is_registry_full: bool,
    pub(super) keeps_no_records: bool,
    site_is_paused: bool,
    /// Its node would join open, while a job waits that could outlast it.
    would_endanger_a_job: bool,
    site_has_answered: bool,
    site_is_fresh: bool,
    /// A listing has begun since our last word with the site.
    site_has_caught_up: bool,
    policy: &'a Policy,
    clock: &'a Clock,
}

impl<'a> Facts<'a> {
    pub(super) fn of(tracked: &'a Tracked, planner: &'a Planner, clock: &'a Clock) -> Self {
        let (policy, read) = (&planner.policy, planner.snapshot.began);
        let is_recent =
            clock.now.since(read) <= policy.stale_after() && read > tracked.node_changed;
        let shown = tracked.node(&planner.snapshot).filter(|_| is_recent);
        let node = match (shown, tracked.sighting) {
            _ if !is_recent || planner.batch.failure.is_some() => Seen::Unknown,
            (Some(node), _) => Seen::Present(node),
            (None, Sighting::Absent) => Seen::Absent,
            (None, Sighting::Ambiguous) => Seen::Ambiguous,
            (None, _) => Seen::Unknown,
        };
        let site = &planner.sites[tracked.site].source;
        let site_is_fresh = site.is_fresh(clock.now, policy);
        let site_has_caught_up = site_is_fresh && site.began > Some(tracked.site_changed);
        Self {
            tracked,
            node,
            glimpse: shown.filter(|_| planner.snapshot.partial.is_some()),
            snapshot: &planner.snapshot,
            read,
            is_last_look: clock.now.since(planner.snapshot_arrived) <= policy.last_look_holds(),
            is_registry_full: planner.is_registry_full,
            keeps_no_records: planner.snapshot.keeps_no_records,
            site_is_paused: planner.launches_are_stopped_at(&tracked.drone.site),
            would_endanger_a_job: planner.would_endanger_a_job(tracked),
            site_has_answered: site.has_answered(),
            site_is_fresh,
            site_has_caught_up,
            policy,
            clock,
        }
    }

    /// The facts if the last read's nodes are believed although its queue is not.
    pub(super) fn of_partial_read(&self) -> Option<Self> {
        self.glimpse.map(|node| Self { node: Seen::Present(node), ..*self })
    }

    pub(super) fn when(&self, is_due: bool, step: Step) -> Next {
        if is_due { Next::Do(step) } else { Next::Wait }
    }

    fn present(&self) -> Option<&Node> {
        match self.node {
            Seen::Present(node) => Some(node),
            Seen::Unknown | Seen::Absent | Seen::Ambiguous => None,
        }
    }

    /// A good read shows either its node, or that it has none.
    fn is_node_known(&self) -> bool {
        matches!(self.node, Seen::Present(_) | Seen::Absent)
    }

    pub(super) fn drainer(&self) -> Option<Drainer> {
        self.present()?.drainer
    }

    fn machine(&self) -> Option<MachineState> {
        self.tracked.machine.filter(|_| self.site_is_fresh)
    }

    pub(super) fn site_says(&self) -> Name {
        self.tracked.note.clone().unwrap_or(Name::new_static(match self.tracked.machine {
            Some(MachineState::Stopped) => "the site shows it stopped",
            Some(MachineState::Error) => "the site shows an error",
            Some(MachineState::Ended) => "the site shows it ended",
            _ => "the site no longer lists it",
        }))
    }

    fn is_unlisted(&self) -> bool {
        self.site_is_fresh && self.tracked.missed >= LISTINGS_TO_BELIEVE_ABSENCE
    }
}

/// As far as the batch system knows, a machine answers for the node.
pub(super) fn is_alive(node: &Node) -> bool {
    !node.dead && node.power == Power::On
}

impl Tracked {
    /// Setting a node down kills its jobs, so only the site's plain word, or our own
    /// termination, is ground for it.
    pub(super) fn is_certainly_gone(&self) -> bool {
        self.machine == Some(MachineState::Ended) || self.terminated
    }

    pub(super) fn is_in_flight_at_site(&self) -> bool {
        [Step::Launch, Step::Withdraw, Step::Terminate]
            .into_iter()
            .any(|it| self.is_in_flight_with(it))
    }
}
