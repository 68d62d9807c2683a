//! A drone, as the registry keeps it.

use std::sync::Arc;

use dronekeeper_api::{DroneId, Hardware, MachineRef, Name, Names, Time};
use serde::{Deserialize, Serialize};

use super::{ListedPrice, MachineType, Notice, Ordered, Policy, Reason, State, Timers};

/// This is stored as JSON. A new field needs a default, and a renamed one `#[serde(rename)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drone {
    pub(crate) id: DroneId,
    pub(crate) site: Name,
    /// `None` for an adopted machine that matches no type.
    pub(crate) machine_type: Option<Name>,
    pub(crate) state: State,
    /// Why the drone is in this state. From `draining` on, that is why it is being given up.
    pub(crate) reason: Reason,
    /// When the drone entered this state.
    pub(crate) since: Time,
    pub(crate) created: Time,
    /// Counts up in the order in which drones were planned. Later plans pack jobs onto the drones
    /// in the same order, so that they reach the same result and launch nothing more.
    pub(crate) serial: u64,
    pub(crate) hardware: Arc<Hardware>,
    /// It is 0 while [`Self::known_price`] is `None`.
    pub(crate) price_per_hour: f64,
    /// Set if the price is the site's, and not a written one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) listed_price: Option<Box<ListedPrice>>,
    /// `None` if the drone was adopted or inherited, and so not launched from this registry.
    #[serde(rename = "batch")]
    pub(crate) launch_group: Option<Arc<LaunchGroup>>,
    /// The site's own id for the machine.
    pub(crate) remote_id: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Name>,
    /// The name of the drone's node, if that is not the drone's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<Name>,
    /// The node is a slot: Slurm declares it, and says when it needs a machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_slot: bool,
    /// TARDIS started the machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_inherited: bool,
    /// The drone is inherited, and its site never reuses a remote id. That follows from the
    /// configuration, and is stored for the commands that have only the registry to go by.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_unique_id: bool,
    /// Why the slot no longer needs this drone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dismissed: Option<Box<Reason>>,
    /// An operator's order to end the drone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ordered: Option<Box<Ordered>>,
    /// The [`MachineType::spec_hash`] that the drone was made under.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "make")]
    pub(crate) spec_hash: Option<Name>,
    /// The site has listed the machine at least once.
    pub(crate) listed: bool,
    /// The drone is terminating, and no call is known to have had a chance of ending its machine.
    /// Either none was made while the site listed the machine, or the last one was refused, or the
    /// last one failed and the machine has been listed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unreached: bool,
    /// The site has shown the machine running at least once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_run: bool,
    /// The names by which running jobs refer to the node, where they do not use the node's own.
    #[serde(default, skip_serializing_if = "<[Name]>::is_empty")]
    pub(crate) daemons: Names,
    /// The running time-outs, as last stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timers: Option<Box<Timers>>,
    /// The batch system has shown the node, in whatever state.
    pub(crate) seen_as_node: bool,
    /// When the node was first fit for jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) joined: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) idle_since: Option<Time>,
    /// When the site will end the machine, whatever runs on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) notice: Option<Box<Notice>>,
    /// The last notice that the site has taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) withdrawn_notice: Option<Box<Notice>>,
    /// It replaces a drone under notice, and until then is kept for that drone's jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) awaits_jobs_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) freeze: Option<Freeze>,
    /// An undrain or a new node record was sent and never confirmed, and could still take effect
    /// until this time. A read from before then does not prove that the node stays drained.
    #[serde(skip_serializing_if = "Option::is_none", rename = "late_change_until")]
    pub(crate) unconfirmed_until: Option<Time>,
    /// When the machine was found gone. The drone costs nothing from then on, although it stays
    /// until its node's record has been deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) machine_ended: Option<Time>,
    /// What the drone has cost until this time has been charged to its jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) billed_until: Option<Time>,
}

/// The launch that a drone is part of. A retry repeats it exactly, so that the site can tell that
/// it is the same launch and make no second set of machines.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaunchGroup {
    /// The ids of the group's drones count up from this one.
    pub(crate) first: DroneId,
    pub(crate) count: u32,
    pub(crate) accept_fewer: bool,
    pub(crate) place: Option<Name>,
    /// The machines were asked to join drained.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) joins_drained: bool,
    /// The machines are the nodes of one job, and of no use unless all of them come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_for_one_job: bool,
}

/// The drone vanished from the batch system together with suspiciously many others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Freeze {
    Frozen,
    /// An operator has said that the drone really is lost.
    Confirmed,
}

impl Drone {
    /// A drone that has no machine type yet.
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
            hardware: Arc::default(),
            price_per_hour: 0.0,
            listed_price: None,
            launch_group: None,
            remote_id: None,
            address: None,
            node: None,
            is_slot: false,
            is_inherited: false,
            has_unique_id: false,
            dismissed: None,
            ordered: None,
            spec_hash: None,
            listed: false,
            is_unreached: false,
            has_run: false,
            daemons: Names::default(),
            timers: None,
            seen_as_node: false,
            joined: None,
            idle_since: None,
            expires: None,
            notice: None,
            withdrawn_notice: None,
            awaits_jobs_until: None,
            freeze: None,
            unconfirmed_until: None,
            machine_ended: None,
            billed_until: None,
        }
    }

    /// The drone is supply like any other, but its node is drained until it is opened again.
    pub(crate) fn is_closed(&self) -> bool {
        self.state == State::Available && self.reason == Reason::Closed
    }

    /// Copies what the drone must remember of its machine type, which may change or go later.
    pub(crate) fn set_machine_type(&mut self, machine_type: &MachineType) {
        self.machine_type = Some(machine_type.name.clone());
        self.spec_hash = Some(machine_type.spec_hash.clone());
        self.hardware = machine_type.hardware.clone();
        self.set_price(machine_type, machine_type.dearest_listed_place());
    }

    /// Moves stored times that lie in the future back to `now`. The clock may have been set back
    /// since the drone was stored, and every wait would otherwise grow by that much.
    /// Returns whether any of those from which time-outs count has changed.
    pub(in crate::planner) fn clamp_times(&mut self, now: Time, policy: &Policy) -> bool {
        let latest = now + policy.longest_call();
        self.unconfirmed_until = self.unconfirmed_until.map(|until| until.min(latest));
        let optional = [&mut self.joined, &mut self.idle_since].into_iter().flatten();
        let mut has_changed = false;
        for time in optional.chain([&mut self.since, &mut self.created]).filter(|it| **it > now) {
            (*time, has_changed) = (now, true);
        }
        has_changed
    }

    pub(crate) fn node_name(&self) -> &Name {
        self.node.as_ref().unwrap_or(self.id.as_name())
    }

    /// How the drone is named to its site.
    pub(crate) fn machine(&self) -> MachineRef {
        MachineRef {
            drone: self.id.clone(),
            remote_id: self.remote_id.clone(),
            node: self.node_name().clone(),
            is_slot: self.is_slot,
            is_inherited: self.is_inherited,
            unproven_since: self.may_be_foreign().then_some(self.created),
            notice: self.notice.as_ref().map(|notice| notice.ends),
            joins_drained: false,
            burst_partition: None,
            machine_type: self.machine_type.clone(),
            hardware: Hardware::clone(&self.hardware),
        }
    }

    /// The drone was not launched from this registry, and our cluster has never shown its node. It
    /// is given longer to become a node than a drone whose past we know.
    pub(crate) fn is_unproven(&self) -> bool {
        self.launch_group.is_none() && !self.seen_as_node
    }

    /// The drone is unproven, and its machine bears no mark of ours either. All that we have is an
    /// id from TARDIS's registry, which the site may have given to someone else's machine since.
    /// So only an order that names the drone ends it.
    pub(crate) fn may_be_foreign(&self) -> bool {
        self.is_unproven() && self.is_inherited && !self.has_unique_id
    }

    /// An operator has ordered the drone to end at once, whatever runs on it.
    pub(crate) fn is_forced(&self) -> bool {
        self.ordered.as_ref().is_some_and(|order| order.is_forced)
    }

    /// Slurm itself has given up the drone's slot, as opposed to the planner.
    pub(in crate::planner) fn is_dismissed_by_slurm(&self) -> bool {
        matches!(self.dismissed.as_deref(), Some(Reason::Suspended | Reason::ResumeTimedOut))
    }

    pub(in crate::planner) fn was_told_to_join_drained(&self) -> bool {
        self.launch_group.as_ref().is_some_and(|group| group.joins_drained)
    }

    /// `time`, or the machine's end if that is earlier.
    pub(crate) fn paid_until(&self, time: Time) -> Time {
        self.machine_ended.map_or(time, |ended| ended.min(time))
    }

    /// How much of the time from the drone's request to its machine's end lies between `from` and `to`.
    pub(crate) fn hours(&self, from: Time, to: Time) -> f64 {
        self.paid_until(to).hours_since(self.created.max(from))
    }

    /// What the drone costs now.
    pub(crate) fn cost_per_hour(&self) -> f64 {
        if self.machine_ended.is_some() { 0.0 } else { self.price_per_hour }
    }

    /// From when on the drone's costs have not been charged to any job.
    pub(crate) fn unbilled_since(&self) -> Time {
        self.billed_until.unwrap_or(self.created)
    }
}

/// One entry of a drone's history.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Transition {
    pub(crate) drone: DroneId,
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    /// `None` when the drone has ended.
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
