//! What goes into the planner, and what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{
    DroneId, Launch, Listing, Machine, MachineRef, Name, NodeEnd, NodeSpec, Offer, Outcome,
    ReadError, Removal, Snapshot, Time, Upkeep,
};
use serde::{Deserialize, Serialize};

use super::breaker::Breaker;
use super::demand::ShapeBackOff;
use super::orders::Pauses;
use super::power::Slots;
use super::spending::Spent;
use super::{Drone, Hook, Order, Reason, State};

/// Something that happened outside. Sites go by their index in the policy.
#[derive(Debug, Clone)]
pub(crate) enum Event {
    Snapshot(Result<Snapshot, ReadError>),
    Listing(usize, Result<Listing, ReadError>),
    /// For each drone of a launch.
    Launched(Vec<(DroneId, Outcome<Machine>)>),
    /// Their action was not made: its site was paused while it waited for its turn, or it could
    /// not be stored first.
    HeldBack(Vec<DroneId>),
    /// For each drone of any other action.
    Finished(Vec<(DroneId, Outcome)>),
    Offered(Outcome),
    Tidied(Outcome),
    /// Whether the registry's disk is full.
    RegistryFull(bool),
    /// For each node that was to be benched or restored.
    SlotsChanged(Vec<(Name, Outcome)>),
    Hook(Hook),
    /// With who gave it.
    Order(Order, Name),
}

/// Something to be done. It leaves its dispatcher no choices.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    Launch(usize, Launch),
    Withdraw(usize, Vec<MachineRef>),
    Terminate(usize, Vec<MachineRef>),
    Integrate(Vec<(DroneId, NodeSpec)>),
    Reserve(Vec<(DroneId, NodeEnd)>),
    Drain(Vec<(DroneId, Name)>, String),
    Undrain(Vec<(DroneId, Name)>),
    Remove(Vec<(DroneId, Removal)>),
    Offer(Vec<Offer>),
    Tidy(Upkeep),
    Bench(Vec<Removal>, String),
    Restore(Vec<Name>),
}

impl Action {
    /// Its site's index, unless it is for the batch system; and a word for it.
    pub(crate) fn kind(&self) -> (Option<usize>, &'static str) {
        match self {
            Self::Launch(site, _) => (Some(*site), "launch"),
            Self::Withdraw(site, _) => (Some(*site), "withdraw"),
            Self::Terminate(site, _) => (Some(*site), "terminate"),
            Self::Integrate(_) => (None, "integrate"),
            Self::Reserve(_) => (None, "reserve"),
            Self::Drain(..) => (None, "drain"),
            Self::Undrain(_) => (None, "undrain"),
            Self::Remove(_) => (None, "remove"),
            Self::Offer(_) => (None, "offer"),
            Self::Tidy(_) => (None, "tidy"),
            Self::Bench(..) => (None, "bench"),
            Self::Restore(_) => (None, "restore"),
        }
    }

    /// What to tell the planner in its place, if it is unsafe until its plan is stored. After a
    /// crash, nobody would look for the launch's machines, or wait for the undrain to land.
    pub(crate) fn held_back(&self) -> Option<Event> {
        Some(Event::HeldBack(match self {
            Self::Launch(_, launch) => launch.drones().collect(),
            Self::Undrain(nodes) => nodes.iter().map(|(drone, _)| drone.clone()).collect(),
            _ => return None,
        }))
    }
}

/// One entry of a drone's history.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Transition {
    pub(crate) drone: DroneId,
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    /// `None` when it leaves for the history.
    pub(crate) to: Option<State>,
    pub(crate) reason: Reason,
}

impl Transition {
    pub(crate) fn of(drone: &Drone, to: Option<State>) -> Self {
        let Drone { id, site, machine_type, reason, .. } = drone;
        Self {
            drone: id.clone(),
            site: site.clone(),
            machine_type: machine_type.clone(),
            to,
            reason: reason.clone(),
        }
    }

    pub(crate) fn state_name(&self) -> String {
        self.to.map_or_else(|| "ended".to_owned(), |state| state.to_string())
    }
}

/// What the planner keeps across restarts besides the drones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    /// The utilisation controller's output, in cores.
    pub(super) demand: f64,
    pub(super) spent: Spent,
    /// By origin; only those that are failing.
    pub(super) breakers: BTreeMap<Name, Breaker>,
    /// By site: when it last refused a launch, and in what words.
    pub(super) last_refusals: BTreeMap<Name, (Time, String)>,
    /// The drones whose launch was lately refused, and when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) refused: BTreeMap<DroneId, Time>,
    /// By the shape's description.
    pub(super) backed_off: BTreeMap<String, ShapeBackOff>,
    /// The machine types, as `site/type`, whose last node should have joined drained and did not;
    /// each with what its `joins_drained` was then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) joined_open: BTreeMap<String, bool>,
    /// The limits on sleeping nodes were deleted, so a job of any length may have woken one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) lacks_limits: bool,
    pub(super) slots: Slots,
    pub(super) pauses: Pauses,
    /// By site, as last configured.
    pub(super) whereabouts: BTreeMap<Name, Name>,
}

/// What must be in the registry before any action leaves.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Changes {
    pub(crate) changed: Vec<Arc<Drone>>,
    pub(crate) forgotten: Vec<Arc<Drone>>,
    pub(crate) transitions: Vec<Transition>,
    pub(crate) memory: Option<Memory>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    pub(crate) changes: Changes,
    pub(crate) actions: Vec<Action>,
    /// The drones whose termination is under way, and must be stopped if it still can be.
    pub(crate) cut_off: Vec<DroneId>,
    /// Until then, planning again changes nothing unless the world does.
    pub(crate) deadline: Option<Time>,
}
