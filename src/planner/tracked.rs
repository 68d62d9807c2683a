//! A drone together with what has been seen of it and done to it since the manager started.
//!
//! Only the drone is stored, and with it its running time-outs. After a restart all other evidence
//! is gathered afresh, which can only make a drone live longer.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{MachineState, Name, Time};

use super::clock::Clock;
use super::evidence::Timers;
use super::{Drone, MachineType, Policy, Reason, State, Transition};

/// Where the last snapshot has a drone's node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Sighting {
    /// There is no snapshot yet, or a filter may hide the node.
    #[default]
    Unknown,
    /// Several nodes claim the drone, or several drones the node.
    Ambiguous,
    /// The node is not listed, but jobs run on it.
    Working,
    /// The node is not listed, and a daemon or a slot that could be its own is at work.
    MayBeWorking,
    Absent,
    /// At this index.
    Present(usize),
}

/// The kinds of action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Launch,
    Integrate,
    Reserve,
    Drain,
    Undrain,
    Withdraw,
    Terminate,
    Remove,
}

impl Step {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Integrate => "integrate",
            Self::Reserve => "reserve the node from its machine's end",
            Self::Drain => "drain",
            Self::Undrain => "undrain",
            Self::Withdraw => "withdraw",
            Self::Terminate => "terminate",
            Self::Remove => "remove the node's record",
        }
    }
}

/// The last action on a drone.
#[derive(Debug, Clone)]
pub(super) struct Attempt {
    pub(super) step: Step,
    /// How many times in a row it has been made.
    pub(super) count: u32,
    /// `None` while it is under way.
    pub(super) finished: Option<Time>,
    pub(super) problem: Option<String>,
    /// Its problem is only that the time has not come.
    pub(super) is_deferred: bool,
    /// It is the first drone of a call that ends several, and so stands for that call.
    pub(super) heads_its_call: bool,
}

/// What is known of a requested drone's launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LaunchState {
    /// It has certainly had no effect so far.
    Due,
    /// It may have had an effect.
    Uncertain,
    /// It may have had an effect, and will not be tried again.
    GivenUp,
}

#[derive(Debug, Clone)]
pub(super) struct Tracked {
    /// Shared with the commit that stores it, which spares a copy.
    pub(super) drone: Arc<Drone>,
    /// The drone differs from the registry's copy.
    pub(super) dirty: bool,
    /// It had something to do before demand was met, and is looked at again afterwards.
    pub(super) has_moves: bool,
    /// Indices into the policy.
    pub(super) site: usize,
    pub(super) machine_type: Option<usize>,
    /// Its breaker's name, if we launched it.
    pub(super) origin: Option<Name>,

    /// What the last good listing said, if it had the machine.
    pub(super) machine: Option<MachineState>,
    pub(super) note: Option<Name>,
    /// The further machines that claim to be this drone, with their ids if the site gives any.
    pub(super) twins: Box<[Option<Name>]>,
    /// Good listings in a row that lacked it, all begun after our last word with the site.
    pub(super) missed: u32,
    /// When a listing last showed it in the site's queue.
    pub(super) last_queued: Time,
    /// When one last showed it running, or else when the manager started.
    pub(super) last_running: Time,

    pub(super) sighting: Sighting,
    /// While it is ambiguous: where the last snapshot has the nodes that could be its own.
    pub(super) candidates: Box<[usize]>,
    /// Another drone's machine fills its slot too.
    pub(super) shares_slot: bool,
    pub(super) timers: Timers,
    /// A digest of the job that `timers.completing` is about.
    pub(super) completing_job: Option<u64>,
    /// The cut-off that the batch system has confirmed, or is being told.
    pub(super) reserved: Option<Time>,
    /// A manager whose disk is full ends drones without storing that. So the last one may have sent
    /// this drone's termination, which could land until then.
    pub(super) may_be_ending_until: Time,

    pub(super) launch: LaunchState,
    /// When its launch was last sent.
    pub(super) asked: Time,
    pub(super) attempt: Option<Attempt>,
    /// Reads that began before these times do not show what we have done since.
    pub(super) site_changed: Time,
    pub(super) node_changed: Time,
    /// What `drone.late_change_until` was before the action under way.
    pub(super) earlier_late_change: Option<Time>,
    /// Since the start, we have made its record, drained it, terminated it.
    pub(super) has_record: bool,
    pub(super) was_drained: bool,
    pub(super) terminated: bool,
    /// The batch system has been told which instance fills its slot.
    pub(super) was_named: bool,
    /// It has counted for or against its machine type's breaker.
    pub(super) proven: bool,
    pub(super) blamed: bool,
}

impl Tracked {
    pub(super) fn new(drone: Drone, site: usize, policy: &Policy, now: Time) -> Self {
        let name = drone.machine_type.as_ref();
        let machine_type = name.and_then(|name| policy.machine_type_named(site, name));
        let launched = machine_type.zip(drone.batch.as_ref());
        Self {
            dirty: true,
            has_moves: false,
            site,
            machine_type,
            origin: launched.map(|(kind, batch)| policy.origin(kind, batch.place.as_ref())),
            machine: None,
            note: None,
            twins: Box::default(),
            missed: 0,
            last_queued: Time::default(),
            last_running: now,
            sighting: Sighting::Unknown,
            candidates: Box::default(),
            timers: drone.timers.as_deref().copied().unwrap_or_default(),
            shares_slot: false,
            completing_job: None,
            reserved: None,
            may_be_ending_until: Time::default(),
            launch: LaunchState::Due,
            asked: drone.created,
            attempt: None,
            site_changed: now,
            node_changed: Time::default(),
            earlier_late_change: None,
            has_record: false,
            was_drained: false,
            terminated: false,
            was_named: false,
            proven: false,
            blamed: false,
            drone: Arc::new(drone),
        }
    }

    /// A drone from the registry. Whatever was committed may or may not have been carried out.
    pub(super) fn recovered(mut drone: Drone, site: usize, policy: &Policy, now: Time) -> Self {
        let had_unique_id = drone.has_unique_id;
        drone.has_unique_id = drone.is_inherited && policy.sites[site].has_unique_ids;
        Self {
            dirty: drone.has_unique_id != had_unique_id,
            launch: LaunchState::Uncertain,
            blamed: drone.state >= State::Draining,
            may_be_ending_until: drone
                .joined
                .map_or_else(Time::default, |_| now + policy.longest_call()),
            ..Self::new(drone, site, policy, now)
        }
    }

    pub(super) fn carry_on_from(&mut self, before: &Self) {
        (self.terminated, self.was_drained) = (before.terminated, before.was_drained);
        self.may_be_ending_until = before.may_be_ending_until;
    }

    pub(super) fn kind<'a>(&self, policy: &'a Policy) -> Option<&'a MachineType> {
        self.machine_type.map(|kind| &policy.machine_types[kind])
    }

    /// Copies its time-outs into the drone, if they have run on by more than `step`.
    pub(super) fn store_timers(&mut self, step: Duration) {
        let stored = self.drone.timers.as_deref().copied().unwrap_or_default();
        if self.timers.have_moved_from(&stored, step) {
            self.edit().timers = self.timers.any_is_running().then(|| self.timers.into());
        }
    }

    /// Its node has been cleaning up after one job for longer than that should take.
    pub(super) fn is_stuck_completing(&self, policy: &Policy) -> bool {
        self.timers.completing.covers(policy.scheduler_patience().min(policy.timeouts.held))
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.finished.is_none())
    }

    pub(super) fn is_in_flight_with(&self, step: Step) -> bool {
        self.is_in_flight() && self.attempt.as_ref().is_some_and(|last| last.step == step)
    }

    /// Whether the last action was `step`, and went well.
    pub(super) fn has_done(&self, step: Step) -> bool {
        let went_well = |last: &Attempt| last.finished.is_some() && last.problem.is_none();
        self.attempt.as_ref().is_some_and(|last| last.step == step && went_well(last))
    }

    /// Whether further reads could move it, even if they show nothing new.
    pub(super) fn awaits_reads(&self) -> bool {
        let is_waiting_for_jobs = self.drone.state == State::Draining
            && self.was_drained
            && self.drone.idle_since.is_none()
            && self.drone.joined.is_some();
        self.drone.state != State::Available && !is_waiting_for_jobs || self.timers.any_is_running()
    }

    /// It should have started, or been taking jobs, by now.
    pub(super) fn is_overdue(&self, policy: &Policy, clock: &Clock) -> bool {
        if self.machine == Some(MachineState::Queued) {
            let patience = self.kind(policy).and_then(|kind| kind.terms.start_within);
            return clock.reached(self.drone.since + patience.unwrap_or(policy.timeouts.join));
        }
        let boot_time = self.kind(policy).map(|kind| kind.boot_time);
        let start = match self.drone.joined {
            Some(_) => self.drone.since,
            None => self.site_changed.max(self.last_queued) + boot_time.unwrap_or_default(),
        };
        // A launch may queue for long behind others, and that is no fault of the machine.
        !self.is_in_flight_at_site() && clock.reached(start + policy.timeouts.join)
    }

    /// As far as we know, its machine has not started.
    pub(super) fn is_waiting_to_start(&self) -> bool {
        let is_new = self.drone.state <= State::Booting && self.launch != LaunchState::GivenUp;
        self.machine.map_or(is_new, |state| state == MachineState::Queued)
    }

    pub(super) fn is_removing_record(&self) -> bool {
        self.attempt.as_ref().is_some_and(|last| last.step == Step::Remove)
    }

    pub(super) fn begin(&mut self, step: Step) {
        let before = self.attempt.take().filter(|last| last.step == step);
        let first = Attempt {
            step,
            count: 1,
            finished: None,
            problem: None,
            is_deferred: false,
            heads_its_call: false,
        };
        self.attempt = Some(before.map_or(first, |last| Attempt {
            count: last.count + 1,
            finished: None,
            heads_its_call: false,
            ..last
        }));
    }

    /// Sets a stored field, and notes if that changes it.
    pub(super) fn set<T: PartialEq>(&mut self, field: fn(&mut Drone) -> &mut T, value: T) {
        let field = field(Arc::make_mut(&mut self.drone));
        self.dirty |= *field != value;
        *field = value;
    }

    pub(super) fn edit(&mut self) -> &mut Drone {
        self.dirty = true;
        Arc::make_mut(&mut self.drone)
    }

    pub(super) fn enter(&mut self, state: State, reason: Reason, now: Time) -> Transition {
        if reason == Reason::StillDrained {
            // It may have joined anew, at a controller that has forgotten its reservation.
            self.reserved = None;
        }
        let is_unreached = state == State::Terminating && !self.terminated;
        let drone = self.edit();
        drone.is_unreached = is_unreached;
        (drone.state, drone.reason, drone.since) = (state, reason, now);
        self.was_drained &= state >= State::Draining;
        self.transition(Some(state))
    }

    pub(super) fn transition(&self, to: Option<State>) -> Transition {
        Transition::of(&self.drone, to)
    }
}
