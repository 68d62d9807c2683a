//! A drone, together with what has been seen of it and done to it since the planner started.
//!
//! Only the drone is stored, and with it its running time-outs. After a restart all other evidence
//! is gathered afresh, which can only make a drone live longer.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{MachineState, Name, Node, Place, Removal, Snapshot, Time};

use super::action_state::{ActionState, LaunchState};
use super::machine::MachineEvidence;
use super::node::{NodeEvidence, Sighting};
use super::{LaunchRecord, Probation};
use crate::planner::model::{
    BreakerKey, Clock, Drone, MachineType, MachineTypeId, Policy, Reason, SiteId, State, Timers,
    Transition,
};

#[derive(Debug, Clone)]
pub(crate) struct FleetEntry {
    /// Shared with the commit that stores it, which spares a copy. Change it through `edit` or `set`.
    pub(super) drone: Arc<Drone>,
    /// The drone differs from the registry's copy.
    is_dirty: bool,
    pub(super) site: SiteId,
    pub(super) machine_type: Option<MachineTypeId>,
    breaker: Option<BreakerKey>,

    pub(super) machine: MachineEvidence,
    pub(super) node: NodeEvidence,
    pub(super) timers: Timers,
    pub(super) actions: ActionState,
    pub(super) probation: Probation,
}

/// What the other folders may read.
impl FleetEntry {
    pub(crate) fn drone(&self) -> &Drone {
        &self.drone
    }

    pub(crate) fn site(&self) -> SiteId {
        self.site
    }

    /// `None` if the drone matches no machine type, or its type is no longer configured.
    pub(crate) fn machine_type(&self) -> Option<MachineTypeId> {
        self.machine_type
    }

    pub(crate) fn machine_type_in<'a>(&self, policy: &'a Policy) -> Option<&'a MachineType> {
        self.machine_type.map(|machine_type| &policy[machine_type])
    }

    /// Where the drone was launched, if we did that and its machine type still has the place.
    pub(crate) fn place<'a>(&self, policy: &'a Policy) -> Option<&'a Place> {
        let name = self.drone.launch_group.as_ref()?.place.as_ref()?;
        self.machine_type_in(policy)?.terms.places.iter().find(|place| place.name == *name)
    }

    pub(crate) fn zone<'a>(&self, policy: &'a Policy) -> Option<&'a Name> {
        self.place(policy)?.zone.as_ref()
    }

    /// The breaker that this drone counts for or against, if we launched it.
    pub(crate) fn breaker(&self) -> Option<&BreakerKey> {
        self.breaker.as_ref()
    }

    pub(crate) fn machine(&self) -> &MachineEvidence {
        &self.machine
    }

    pub(crate) fn node(&self) -> &NodeEvidence {
        &self.node
    }

    pub(crate) fn timers(&self) -> &Timers {
        &self.timers
    }

    pub(crate) fn actions(&self) -> &ActionState {
        &self.actions
    }

    pub(crate) fn probation(&self) -> Probation {
        self.probation
    }

    /// Whether the drone has changed since the last commit.
    pub(crate) fn has_changed(&self) -> bool {
        self.is_dirty
    }

    /// The drone's node, if the last snapshot shows it beyond doubt. Pass that very snapshot.
    pub(crate) fn node_in<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Node> {
        match self.node.sighting {
            Sighting::Present(index) => snapshot.nodes.get(index),
            _ => None,
        }
    }

    /// The site has listed the machine, and no longer does.
    pub(super) fn has_dropped_off_the_list(&self) -> bool {
        self.drone.listed && self.machine.is_unlisted()
    }

    /// The site says that the machine has ended, or has confirmed our termination.
    ///
    /// Setting a node down kills its jobs, so nothing less than this is ground for doing so. A
    /// machine that is merely unlisted may still be running them.
    pub(crate) fn is_certainly_gone(&self) -> bool {
        self.machine.is(MachineState::Ended) || self.actions.was_terminated
    }

    /// As far as we know, the machine has not started.
    pub(crate) fn is_waiting_to_start(&self) -> bool {
        let is_new =
            self.drone.state <= State::Booting && self.actions.launch != LaunchState::GivenUp;
        self.machine.state().map_or(is_new, |state| state == MachineState::Queued)
    }

    /// The machine should have left its site's queue by now, or its node be taking jobs.
    pub(crate) fn is_overdue(&self, policy: &Policy, clock: &Clock) -> bool {
        let machine_type = self.machine_type_in(policy);
        if self.machine.is(MachineState::Queued) {
            let patience = machine_type.and_then(|it| it.terms.start_within);
            return clock.reached(self.drone.since + patience.unwrap_or(policy.timeouts.join));
        }
        let boot_time = machine_type.map(|it| it.boot_time).unwrap_or_default();
        let start = match self.drone.joined {
            Some(_) => self.drone.since,
            None => self.actions.site_changed.max(self.machine.last_queued()) + boot_time,
        };
        // A launch may wait for long behind other calls, and that is no fault of the machine.
        !self.actions.is_in_flight_at_site() && clock.reached(start + policy.timeouts.join)
    }

    /// The node has been cleaning up after one job for longer than that should take.
    pub(crate) fn is_stuck_completing(&self, policy: &Policy) -> bool {
        self.timers.completing.covers(policy.least_patience().min(policy.timeouts.held))
    }

    /// Whether further reads could move the drone, even if they show nothing new.
    pub(crate) fn awaits_reads(&self) -> bool {
        let is_waiting_for_jobs = self.drone.state == State::Draining
            && self.actions.was_drained
            && self.drone.idle_since.is_none()
            && self.drone.joined.is_some();
        self.drone.state != State::Available && !is_waiting_for_jobs || self.timers.any_is_running()
    }

    /// When all the drone's jobs must have ended, if its site will take the machine away.
    pub(crate) fn cut_off(&self, policy: &Policy) -> Option<Time> {
        policy.node_end(&self.drone, self.machine_type_in(policy)).map(|end| end.at)
    }

    /// When the drone has been in service for its machine type's `lifetime`.
    pub(crate) fn end_of_lifetime(&self, policy: &Policy) -> Option<Time> {
        Some(self.drone.joined? + self.machine_type_in(policy)?.lifetime?)
    }

    /// When the drone must be drained: at the end of its lifetime, or ahead of its machine's end.
    pub(crate) fn drain_due(&self, policy: &Policy) -> Option<Time> {
        let ahead = self.machine_type_in(policy).map(|it| it.terms.drain_ahead).unwrap_or_default();
        let before_expiry = self.drone.expires.map(|expires| expires - ahead);
        let times = [self.end_of_lifetime(policy), before_expiry, self.cut_off(policy)];
        times.into_iter().flatten().min()
    }

    /// What the batch system must be told when the machine has gone, so that it can requeue the
    /// jobs that died with it.
    pub(crate) fn removal(&self, snapshot: &Snapshot, policy: &Policy) -> Removal {
        let was_taken = matches!(self.drone.reason, Reason::MachineGone(_) | Reason::Forced(_));
        let has_jobs = self.node_in(snapshot).is_some_and(|node| node.busy);
        let first_killed = self.node.first_killed;
        let notice = self.drone.harmful_notice(first_killed.unwrap_or(snapshot.began));
        let since_notice = notice.map(|it| it.harmful_since(snapshot.began));
        let times = [first_killed, since_notice, was_taken.then(|| self.machine.last_running())];
        let lost_after = times.into_iter().flatten().min();
        Removal {
            name: self.drone.node_name().clone(),
            requeue: has_jobs && self.is_certainly_gone(),
            lost_after: lost_after.filter(|_| self.drone.joined.is_some()),
            signal: notice.and_then(|it| it.signal_sent(policy)),
        }
    }
}

/// What only the fleet may do.
impl FleetEntry {
    pub(super) fn new(drone: Drone, site: SiteId, policy: &Policy, now: Time) -> Self {
        let name = drone.machine_type.as_ref();
        let machine_type = name.and_then(|name| policy.machine_type_named(site, name));
        let launched = machine_type.zip(drone.launch_group.as_ref());
        Self {
            is_dirty: true,
            site,
            machine_type,
            breaker: launched.map(|(it, group)| policy.breaker_key(it, group.place.as_ref())),
            machine: MachineEvidence::new(now),
            node: NodeEvidence::default(),
            timers: drone.timers.as_deref().copied().unwrap_or_default(),
            actions: ActionState::new(drone.created, now),
            probation: Probation::Pending,
            drone: Arc::new(drone),
        }
    }

    /// A drone from the registry. Whatever was committed may or may not have been carried out.
    pub(super) fn recovered(drone: Drone, site: SiteId, policy: &Policy, now: Time) -> Self {
        let has_unique_id = drone.is_inherited && policy[site].has_unique_ids;
        let mut entry = Self { is_dirty: false, ..Self::new(drone, site, policy, now) };
        entry.set(|drone| &mut drone.has_unique_id, has_unique_id);
        // It comes with a copy of its own, which would be kept for each of very many drones.
        if let Some(shared) = entry.machine_type_in(policy).map(|it| &it.hardware)
            && *shared == entry.drone.hardware
        {
            Arc::make_mut(&mut entry.drone).hardware = shared.clone();
        }
        // The boot script that such a drone has had is not known, and is taken to be the present one.
        if let Some((machine_type, stored)) =
            entry.machine_type_in(policy).zip(entry.drone.spec_hash.as_ref())
            && machine_type.is_spec_without_boot_digest(stored)
        {
            entry.edit().spec_hash = Some(machine_type.spec_hash.clone());
        }
        entry.actions.launch = LaunchState::Uncertain;
        if entry.drone.joined.is_some() {
            entry.actions.may_be_ending_until = now + policy.longest_call();
        }
        if entry.drone.state >= State::Draining {
            // If it leaves for a failure, the previous planner has counted that already.
            entry.probation = Probation::Failed;
        }
        entry
    }

    /// The one function that changes a drone's state.
    pub(super) fn enter(&mut self, state: State, reason: Reason, now: Time) -> Transition {
        let from = self.drone.state;
        debug_assert!(from.may_become(state), "{} went from {from} to {state}", self.drone.id);
        if reason == Reason::StillDrained {
            // The node may have registered anew, with a slurmctld that has lost its reservation.
            self.actions.reserved = None;
        }
        self.actions.was_drained &= state >= State::Draining;
        if matches!(reason, Reason::MachineGone(_)) {
            self.note_machine_ended(now);
        }
        let is_unreached = state == State::Terminating && !self.actions.was_terminated;
        let drone = self.edit();
        drone.is_unreached = is_unreached;
        (drone.state, drone.reason, drone.since) = (state, reason, now);
        Transition::of(drone, Some(state))
    }

    /// Stops the drone's costs, unless they have stopped already.
    pub(super) fn note_machine_ended(&mut self, now: Time) {
        let ended = self.drone.machine_ended.unwrap_or(now);
        self.set(|drone| &mut drone.machine_ended, Some(ended));
    }

    /// Sets a stored field. The drone is committed only if that changes it.
    pub(super) fn set<T: PartialEq>(&mut self, field: fn(&mut Drone) -> &mut T, value: T) {
        let field = field(Arc::make_mut(&mut self.drone));
        self.is_dirty |= *field != value;
        *field = value;
    }

    /// The drone will be committed, whatever the caller does to it.
    pub(super) fn edit(&mut self) -> &mut Drone {
        self.is_dirty = true;
        Arc::make_mut(&mut self.drone)
    }

    /// The drone, if it must be committed. Its timers are copied into it first if they have run on
    /// by more than `timer_step`.
    pub(super) fn take_change(&mut self, timer_step: Duration) -> Option<Arc<Drone>> {
        let stored = self.drone.timers.as_deref().copied().unwrap_or_default();
        if self.timers.have_moved_from(&stored, timer_step) {
            self.edit().timers = self.timers.any_is_running().then(|| self.timers.into());
        }
        std::mem::take(&mut self.is_dirty).then(|| self.drone.clone())
    }

    pub(super) fn launch_record(&self) -> LaunchRecord {
        LaunchRecord {
            site: self.site,
            breaker: self.breaker.clone(),
            asked: self.actions.asked,
            spec_hash: self.drone.spec_hash.clone(),
        }
    }
}
