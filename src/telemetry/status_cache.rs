//! The web thread's copy of the manager's state, which the leader updates after each commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dronekeeper_api::{DroneId, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::timeline::{Sample, Timeline};
use crate::planner::{Changes, Drone, Overview, Queue, Report};

const MOST_DECISIONS: usize = 100;

pub(crate) enum StatusUpdate {
    /// This manager acts from now on, starting with these drones.
    Leading(Vec<Drone>),
    Cycle(Box<Cycle>),
    NotLeading,
}

/// What one cycle has committed.
pub(crate) struct Cycle {
    pub(crate) at: Time,
    pub(crate) changes: Changes,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) report: Report,
    pub(crate) overview: Overview,
    pub(crate) queue: Queue,
}

/// A line of the log.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub(crate) struct Decision {
    pub(crate) at: Time,
    /// `info`, `warning` or `error`.
    pub(crate) level: &'static str,
    pub(crate) message: String,
}

#[derive(Default)]
pub(crate) struct StatusCache {
    pub(crate) is_leading: bool,
    pub(crate) drones: BTreeMap<DroneId, Drone>,
    /// How many drones have ended since this manager took the lead.
    pub(crate) ended: u64,
    pub(crate) report: Report,
    pub(crate) overview: Overview,
    pub(crate) queue: Queue,
    /// The newest first.
    pub(crate) decisions: VecDeque<Decision>,
    timeline: Timeline,
}

impl StatusCache {
    pub(crate) fn take(&mut self, update: StatusUpdate) {
        match update {
            StatusUpdate::Leading(drones) => {
                self.is_leading = true;
                self.drones = drones.into_iter().map(|drone| (drone.id.clone(), drone)).collect();
            }
            StatusUpdate::Cycle(cycle) => self.take_cycle(*cycle),
            StatusUpdate::NotLeading => *self = Self::default(),
        }
    }

    fn take_cycle(&mut self, Cycle { at, changes, decisions, report, overview, queue }: Cycle) {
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
        decisions.into_iter().for_each(|decision| self.decisions.push_front(decision));
        self.decisions.truncate(MOST_DECISIONS);
        if at <= overview.fresh_until {
            let Overview { demand_cores, supply_cores, .. } = overview;
            self.timeline.record(Sample { at, demand_cores, supply_cores });
        }
        (self.report, self.overview, self.queue) = (report, overview, queue);
    }

    pub(crate) fn timeline(&self) -> &[Sample] {
        &self.timeline.samples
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
