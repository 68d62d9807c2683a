//! A drone, as the registry keeps it.

use std::fmt;
use std::sync::Arc;

use clap::ValueEnum;
use dronekeeper_api::{DroneId, Hardware, MachineRef, Name, Names, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::evidence::Timers;
use super::orders::Ordered;
use super::{MachineType, Policy, Reason};

/// The life cycle, in order.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    /// The intent is recorded. The site may or may not have a machine.
    Requested,
    /// The site has a machine.
    Booting,
    /// The machine runs, and its node does not take jobs yet.
    Integrating,
    Available,
    /// Its node is to take no more jobs.
    Draining,
    /// One read has shown that it has none. A second will end it.
    Drained,
    /// Its machine and then its node's record are being removed. There is no way back.
    Terminating,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Requested => "requested",
            Self::Booting => "booting",
            Self::Integrating => "integrating",
            Self::Available => "available",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Terminating => "terminating",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drone {
    pub(crate) id: DroneId,
    pub(crate) site: Name,
    /// `None` for an adopted machine that matches no type.
    pub(crate) machine_type: Option<Name>,
    pub(crate) state: State,
    /// Why it is in this state. From `draining` on, that is why it is being given up.
    pub(crate) reason: Reason,
    pub(crate) since: Time,
    pub(crate) created: Time,
    /// Counts up in the order in which drones were planned, which packing must repeat.
    pub(crate) serial: u64,
    pub(crate) hardware: Hardware,
    pub(crate) price_per_hour: f64,
    /// `None` if it was adopted.
    pub(crate) batch: Option<Arc<Batch>>,
    pub(crate) remote_id: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Name>,
    /// Its node's name, if that is not its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<Name>,
    /// Its node is a slot: Slurm declares it, and says when it needs a machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_slot: bool,
    /// TARDIS started it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_inherited: bool,
    /// It is inherited, and its remote id can mean no other machine. That follows from its site,
    /// and is stored for the commands, which have only the registry to go by.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_unique_id: bool,
    /// Why its slot no longer needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dismissed: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ordered: Option<Box<Ordered>>,
    /// What its machine type was when it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) make: Option<Name>,
    /// Its site has listed it.
    pub(crate) listed: bool,
    /// It is terminating, and no call is known to have had a chance of ending it: none was made while
    /// its site listed it, or the last one was refused, or it has been listed since that one failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unreached: bool,
    /// Its site has shown it running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_run: bool,
    /// The names by which running jobs refer to its node, where they do not use the node's own.
    #[serde(default, skip_serializing_if = "<[Name]>::is_empty")]
    pub(crate) daemons: Names,
    /// Its running time-outs, as last stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timers: Option<Box<Timers>>,
    /// The batch system has shown its node, in whatever state.
    pub(crate) seen_as_node: bool,
    /// When its node was first fit for jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) joined: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) idle_since: Option<Time>,
    /// When its site will end it, whatever runs on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) freeze: Option<Freeze>,
    /// An undrain or a new record, sent but never confirmed, could still take effect until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) late_change_until: Option<Time>,
}

/// The launch that a drone is part of: what a retry must repeat.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) first: DroneId,
    pub(crate) count: u32,
    pub(crate) accept_fewer: bool,
    pub(crate) place: Option<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) joins_drained: bool,
}

/// The drone vanished from the batch system together with suspiciously many others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Freeze {
    Frozen,
    /// An operator has said that it really is lost.
    Confirmed,
}

impl Drone {
    /// A drone that has no type yet.
    pub(crate) fn requested(
        id: DroneId,
        site: Name,
        serial: u64,
        reason: Reason,
        now: Time,
    ) -> Self {
        Self {
            id,
            site,
            machine_type: None,
            state: State::Requested,
            reason,
            since: now,
            created: now,
            serial,
            hardware: Hardware::default(),
            price_per_hour: 0.0,
            batch: None,
            remote_id: None,
            address: None,
            node: None,
            is_slot: false,
            is_inherited: false,
            has_unique_id: false,
            dismissed: None,
            ordered: None,
            make: None,
            listed: false,
            is_unreached: false,
            has_run: false,
            daemons: Names::default(),
            timers: None,
            seen_as_node: false,
            joined: None,
            idle_since: None,
            expires: None,
            freeze: None,
            late_change_until: None,
        }
    }

    pub(super) fn become_a(&mut self, kind: &MachineType) {
        self.machine_type = Some(kind.name.clone());
        self.make = Some(kind.make.clone());
        self.hardware = kind.hardware.clone();
        self.price_per_hour = kind.price_per_hour;
    }

    pub(super) fn was_not_launched(&mut self, why: &str) {
        (self.reason, self.price_per_hour) = (Reason::Refused(why.into()), 0.0);
    }

    /// The clock may have been set back since the drone was stored, and no wait may grow by that.
    pub(super) fn bring_back_to(&mut self, now: Time, policy: &Policy) {
        let latest = now + policy.longest_call();
        self.late_change_until = self.late_change_until.map(|until| until.min(latest));
        let optional = [&mut self.joined, &mut self.idle_since].into_iter().flatten();
        for time in optional.chain([&mut self.since, &mut self.created]) {
            *time = now.min(*time);
        }
    }

    pub(crate) fn node_name(&self) -> &Name {
        self.node.as_ref().unwrap_or(self.id.as_name())
    }

    pub(crate) fn machine(&self) -> MachineRef {
        MachineRef {
            drone: self.id.clone(),
            remote_id: self.remote_id.clone(),
            node: self.node_name().clone(),
            is_slot: self.is_slot,
            is_inherited: self.is_inherited,
            unproven_since: self.may_be_anothers().then_some(self.created),
            joins_drained: false,
            machine_type: self.machine_type.clone(),
            hardware: self.hardware.clone(),
        }
    }

    /// Neither did this registry launch it, nor has our cluster ever shown it. It is given longer
    /// to become a node than one whose past we know.
    pub(crate) fn is_unproven(&self) -> bool {
        self.batch.is_none() && !self.seen_as_node
    }

    /// It is unproven and bears no mark either. All that is known of it is an id from TARDIS's
    /// registry, which may mean another machine by now. So only an order that names it ends it.
    pub(crate) fn may_be_anothers(&self) -> bool {
        self.is_unproven() && self.is_inherited && !self.has_unique_id
    }

    pub(crate) fn is_forced(&self) -> bool {
        self.ordered.as_ref().is_some_and(|order| order.is_forced)
    }

    pub(super) fn is_dismissed_by_slurm(&self) -> bool {
        matches!(self.dismissed, Some(Reason::Suspended | Reason::ResumeTimedOut))
    }

    /// How much of its life lies between `from` and `to`.
    pub(crate) fn hours(&self, from: Time, to: Time) -> f64 {
        to.since(self.created.max(from)).as_secs_f64() / 3600.0
    }

    pub(crate) fn cost(&self, from: Time, to: Time) -> f64 {
        self.hours(from, to) * self.price_per_hour
    }
}
