//! The planner's vocabulary: plain data, and the rules that follow from the data alone.
//!
//! It owns no state and imports no other part of the planner. Every other folder speaks in these
//! types, and so does the rest of the program.

mod action;
mod alarm;
mod catalogue;
mod clock;
mod drone;
mod ends;
mod event;
mod ids;
mod keys;
mod listed_price;
mod money;
mod most_drones;
mod node;
mod notice;
mod order;
mod outline;
mod policy;
mod proposal;
mod reason;
mod retry;
mod slot;
mod state;
mod timers;
pub(super) mod tunables;
mod warm;

pub(crate) use self::action::Action;
pub(super) use self::action::Step;
pub(crate) use self::alarm::{Alarm, AlarmKind, examples};
pub(crate) use self::catalogue::{OpenKeys, default_weight, typical_price};
pub(super) use self::clock::Clock;
pub(crate) use self::drone::{Drone, Freeze, LaunchGroup, Transition};
pub(crate) use self::event::Event;
pub(crate) use self::ids::{MachineTypeId, PerMachineType, PerSite, SiteId};
pub(super) use self::keys::{BreakerKey, JobKey, MachineTypeKey, ShapeKey};
use self::listed_price::ListedPrice;
pub(crate) use self::money::{Budget, GatePolicy, MayBurst, Objection, WaitingPolicy, rounded};
pub(super) use self::node::{could_be_open, is_open, is_set_aside};
pub(crate) use self::notice::{Interruption, Notice};
pub(crate) use self::order::{Order, Ordered, Pause};
pub(crate) use self::outline::Outline;
pub(super) use self::policy::Controller;
pub(crate) use self::policy::{
    DemandPolicy, MachineType, Policy, PoolSize, QueuePolicy, Quota, SitePolicy, Timeouts,
    UtilisationPolicy,
};
pub(super) use self::proposal::{LaunchRequest, LaunchTarget, Proposal};
pub(crate) use self::reason::Reason;
pub(super) use self::retry::Retry;
pub(super) use self::slot::is_alive;
pub(crate) use self::slot::{ClaimError, Hook, HookCall};
pub(crate) use self::state::State;
pub(super) use self::timers::{Timer, Timers};
pub(crate) use self::warm::WarmPolicy;
