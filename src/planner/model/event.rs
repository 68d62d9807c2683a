//! What goes into the planner.

use dronekeeper_api::{DroneId, Listing, Machine, Name, Outcome, ReadError, Snapshot};

use super::{Hook, Order, SiteId};

/// Something that happened outside.
#[derive(Debug, Clone)]
pub(crate) enum Event {
    /// A read of the batch system.
    Snapshot(Result<Snapshot, ReadError>),
    /// A read of a site.
    Listing(SiteId, Result<Listing, ReadError>),
    /// The outcome for each drone of a launch.
    Launched(Vec<(DroneId, Outcome<Machine>)>),
    /// The action for these drones was not made. Their site was paused while the action waited for
    /// its turn, or the plan could not be stored first.
    HeldBack(Vec<DroneId>),
    /// The outcome for each drone of any other action.
    Finished(Vec<(DroneId, Outcome)>),
    /// The outcome for each job that was to be admitted, or taken back.
    GateEdited(Vec<(Name, Outcome)>),
    /// The outcome of an offer of placeholders.
    Offered(Outcome),
    /// The outcome of a tidying.
    Tidied(Outcome),
    /// The registry is new, or has lost data. So it may lack some of what this month has cost.
    RegistryIncomplete,
    /// Whether the registry's disk is full.
    RegistryFull(bool),
    /// The outcome for each slot that was to be set down or restored.
    SlotsChanged(Vec<(Name, Outcome)>),
    Hook(Hook),
    /// An operator's order, and who gave it.
    Order(Order, Name),
}
