//! What the fleet has learned that concerns the other owners.

use std::sync::Arc;

use dronekeeper_api::{Name, Time};

use super::FleetEntry;
use crate::planner::model::{BreakerKey, Drone, MachineTypeId, SiteId};

/// The planner hands these on in order, before its next stage begins.
#[derive(Debug)]
pub(crate) enum FleetEvent {
    /// The site took a launch, if only into its queue.
    Accepted(SiteId),
    /// The site asks for fewer calls, in these words. The launch will be tried again.
    Throttled(LaunchRecord, String),
    /// The site has supplied a machine.
    Delivered(LaunchRecord),
    /// A new drone has passed its probation.
    Served(LaunchRecord),
    /// A launch or a new drone has failed, in these words.
    Failed(LaunchRecord, Fault, String),
    /// The site has given notice for this drone's machine.
    Notice(LaunchRecord),
    /// A node that was told to join drained has been seen for the first time. If it is open, its
    /// script ignored that.
    FirstSeen { machine_type: MachineTypeId, is_open: bool },
    /// This drone has ended, and its slot is without a machine.
    LeftSlot(Box<FleetEntry>),
    /// This drone has moved to the history.
    Ended(Arc<Drone>),
}

/// What a breaker or a throttle needs to know of a drone's launch.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LaunchRecord {
    pub(crate) site: SiteId,
    /// `None` if the drone was adopted, or its machine type is no longer configured.
    pub(crate) breaker: Option<BreakerKey>,
    /// When the launch was last sent.
    pub(crate) asked: Time,
    pub(crate) spec_hash: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The site refused a launch, or gave no clear answer.
    Refusal,
    /// The site has no room for even one machine, or has kept one in its queue for too long.
    NoCapacity,
    /// The site has no room for the nodes of one job, which are so many. It may have for fewer.
    NoRoomFor(u32),
    /// A machine never joined, or died young.
    BadMachine,
}
