//! The web thread's copy of the manager's state, which the leader updates after each commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{DroneId, Time};

use super::recent::Recent;
use crate::planner::{Changes, Drone, Load, Overview, Report};

pub(crate) enum StatusUpdate {
    /// This manager acts from now on, starting with these drones.
    Leading(Vec<Drone>),
    Cycle(Box<Cycle>),
    NotLeading,
}

/// What one cycle has committed.
pub(crate) struct Cycle {
    pub(crate) changes: Changes,
    pub(crate) report: Report,
    pub(crate) overview: Overview,
    pub(crate) recent: Arc<Recent>,
}

#[derive(Default)]
pub(crate) struct StatusCache {
    /// It is set only by the first cycle, as until then the costs would read as zero.
    pub(crate) is_leading: bool,
    pub(crate) drones: BTreeMap<DroneId, Drone>,
    /// How many drones have ended since this manager took the lead.
    pub(crate) ended: u64,
    pub(crate) report: Report,
    pub(crate) overview: Overview,
    pub(crate) recent: Arc<Recent>,
}

impl StatusCache {
    pub(crate) fn take(&mut self, update: StatusUpdate) {
        match update {
            StatusUpdate::Leading(drones) => {
                self.drones = drones.into_iter().map(|drone| (drone.id.clone(), drone)).collect();
            }
            StatusUpdate::Cycle(cycle) => self.take_cycle(*cycle),
            StatusUpdate::NotLeading => *self = Self::default(),
        }
    }

    fn take_cycle(&mut self, Cycle { changes, report, overview, recent }: Cycle) {
        self.is_leading = true;
        self.ended += changes.forgotten.len() as u64;
        for drone in changes.forgotten {
            self.drones.remove(&drone.id);
        }
        self.drones.extend(
            changes
                .changed
                .into_iter()
                .map(|drone| (drone.id.clone(), Arc::unwrap_or_clone(drone))),
        );
        (self.report, self.overview, self.recent) = (report, overview, recent);
    }

    /// What the batch system has shown, unless that is too long ago to be true.
    pub(crate) fn load(&self) -> Option<&Load> {
        self.overview.load.as_ref().filter(|_| Time::now() <= self.overview.fresh_until)
    }

    /// Why the manager cannot size the pool just now, if it cannot.
    pub(crate) fn why_not_ready(&self) -> Option<&'static str> {
        match () {
            () if !self.is_leading => Some("this manager is not the one that acts"),
            () if Time::now() > self.overview.fresh_until => {
                Some("there is no fresh view of the batch system")
            }
            () => None,
        }
    }
}
