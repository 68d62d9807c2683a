//! What comes out of the planner.

use dronekeeper_api::{
    DroneId, GateEdit, Launch, MachineRef, Name, NodeEnd, NodeSpec, Offers, Removal, Signal, Upkeep,
};

use super::{Event, SiteId};

/// One call to a site or to the batch system. It leaves its dispatcher no choices.
///
/// Its name as a `&str` is a label of the metrics.
#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Action {
    Launch(SiteId, Launch),
    /// End these machines only if they are still in the site's queue.
    Withdraw(SiteId, Vec<MachineRef>),
    Terminate(SiteId, Vec<MachineRef>),
    /// Make or update the records of these nodes.
    Integrate(Vec<(DroneId, NodeSpec)>),
    /// Keep jobs off these nodes from their cut-offs on.
    Reserve(Vec<(DroneId, NodeEnd)>),
    /// Drain these nodes, and give this as the reason.
    Drain(Vec<(DroneId, Name)>, String),
    Undrain(Vec<(DroneId, Name)>),
    /// Signal the jobs that could outlast the machines of these nodes.
    Signal(Vec<(DroneId, NodeEnd)>, Signal),
    /// Requeue those jobs.
    Requeue(Vec<(DroneId, NodeEnd)>),
    /// Requeue the jobs that a notice has killed on these nodes.
    RequeueKilled(Vec<(DroneId, Removal)>),
    /// Delete the records of these nodes.
    Remove(Vec<(DroneId, Removal)>),
    /// Admit these jobs to the drones, or take that back.
    EditGate(Vec<GateEdit>),
    /// Keep exactly these placeholders.
    Offer(Offers),
    /// Keep exactly these records, reservations and time limits of ours.
    Tidy(Upkeep),
    /// Set these slots down, and give this as the reason.
    #[strum(serialize = "bench")]
    SetDown(Vec<Removal>, String),
    /// Put these slots back into service.
    Restore(Vec<Name>),
}

impl Action {
    /// The site that is called, or `None` for the batch system.
    pub(crate) fn site(&self) -> Option<SiteId> {
        match self {
            Self::Launch(site, _) | Self::Withdraw(site, _) | Self::Terminate(site, _) => {
                Some(*site)
            }
            _ => None,
        }
    }

    pub(crate) fn verb(&self) -> &'static str {
        self.into()
    }

    /// Some actions are unsafe until their plan is stored: after a crash, nobody would look for a
    /// launch's machines, or wait for an undrain to land. If the plan cannot be stored, such an
    /// action is dropped, and the planner is given this event in its place.
    pub(crate) fn held_back(&self) -> Option<Event> {
        Some(Event::HeldBack(match self {
            Self::Launch(_, launch) => launch.drones().collect(),
            Self::Undrain(nodes) => nodes.iter().map(|(drone, _)| drone.clone()).collect(),
            _ => return None,
        }))
    }
}

/// One drone's part in an [`Action`]. It displays as the words after "could not".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Step {
    Launch,
    Integrate,
    #[strum(to_string = "reserve the node from its machine's end")]
    Reserve,
    Drain,
    /// The record that we have made is drained before its machine has registered.
    #[strum(to_string = "drain")]
    DrainRecord,
    Undrain,
    #[strum(to_string = "signal the jobs")]
    Signal,
    #[strum(to_string = "requeue the jobs")]
    Requeue,
    #[strum(to_string = "requeue the jobs that were killed")]
    RequeueKilled,
    Withdraw,
    Terminate,
    #[strum(to_string = "remove the node's record")]
    Remove,
}
