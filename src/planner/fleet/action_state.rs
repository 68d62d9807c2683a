//! What has been done to a drone since the planner started, and what may still come of it.

use std::time::Duration;

use dronekeeper_api::Time;

use crate::planner::model::tunables::{LONGEST_BACK_OFF, LONGEST_THROTTLE};
use crate::planner::model::{Retry, Step};

/// What is known of a requested drone's launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LaunchState {
    /// The launch has certainly had no effect so far.
    Due,
    /// The launch may have made a machine.
    Uncertain,
    /// The launch may have made a machine, and will not be tried again.
    GivenUp,
}

/// The fields that have a method of the same name are described there.
#[derive(Debug, Clone)]
pub(crate) struct ActionState {
    pub(super) launch: LaunchState,
    pub(super) asked: Time,
    pub(super) last_call: Option<Retry<Step>>,
    pub(super) is_deferred: bool,
    /// The drone is the first of a call that ends several machines, and so stands for that call.
    pub(super) heads_its_call: bool,
    pub(super) site_changed: Time,
    pub(super) node_changed: Time,
    /// The drone's `unconfirmed_until` before the call under way, to be put back if that is answered.
    pub(super) earlier_unconfirmed: Option<Time>,
    pub(super) reserved: Option<Time>,
    pub(super) may_be_ending_until: Time,
    pub(super) has_record: bool,
    pub(super) has_instance_id: bool,
    pub(super) was_drained: bool,
    pub(super) was_terminated: bool,
}

impl ActionState {
    pub(super) fn new(created: Time, now: Time) -> Self {
        Self {
            launch: LaunchState::Due,
            asked: created,
            last_call: None,
            is_deferred: false,
            heads_its_call: false,
            site_changed: now,
            node_changed: Time::default(),
            earlier_unconfirmed: None,
            reserved: None,
            may_be_ending_until: Time::default(),
            has_record: false,
            has_instance_id: false,
            was_drained: false,
            was_terminated: false,
        }
    }

    pub(super) fn carry_on_from(&mut self, before: &Self) {
        (self.was_terminated, self.was_drained) = (before.was_terminated, before.was_drained);
        self.may_be_ending_until = before.may_be_ending_until;
    }

    pub(super) fn begin(&mut self, step: Step) {
        self.is_deferred &= self.last_step() == Some(step);
        self.heads_its_call = false;
        self.last_call = Some(Retry::begin(step, self.call_to_repeat(step).cloned()));
    }

    pub(crate) fn launch(&self) -> LaunchState {
        self.launch
    }

    /// When the launch was last sent.
    pub(crate) fn asked(&self) -> Time {
        self.asked
    }

    pub(crate) fn last_call(&self) -> Option<&Retry<Step>> {
        self.last_call.as_ref()
    }

    pub(crate) fn last_step(&self) -> Option<Step> {
        self.last_call().map(Retry::step)
    }

    /// The site refused the last call only for now, as it does when it throttles.
    pub(crate) fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// The earliest time for `step`, if it would repeat the last call.
    pub(crate) fn next_try(&self, step: Step, interval: Duration) -> Option<Time> {
        let longest = if self.is_deferred { LONGEST_THROTTLE } else { LONGEST_BACK_OFF };
        // To the batch system these two are the same call.
        let is_second_drain = step == Step::Drain && self.last_step() == Some(Step::DrainRecord);
        let step = if is_second_drain { Step::DrainRecord } else { step };
        self.call_to_repeat(step)?.next_try(step, interval, longest)
    }

    /// A reservation that still stands is made again only because its time has moved.
    /// That is no repeat, and a job could start in the meantime if it had to wait.
    fn call_to_repeat(&self, step: Step) -> Option<&Retry<Step>> {
        let has_moved = step == Step::Reserve && self.has_done(step) && self.reserved.is_some();
        self.last_call().filter(|_| !has_moved)
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.last_call().is_some_and(Retry::is_in_flight)
    }

    pub(crate) fn is_in_flight_with(&self, step: Step) -> bool {
        self.is_in_flight() && self.last_step() == Some(step)
    }

    pub(super) fn is_in_flight_at_site(&self) -> bool {
        self.is_in_flight()
            && matches!(self.last_step(), Some(Step::Launch | Step::Withdraw | Step::Terminate))
    }

    /// True for one drone of each withdrawal or termination that is under way.
    pub(crate) fn heads_a_call_under_way(&self) -> bool {
        self.is_in_flight() && self.heads_its_call
    }

    /// Whether the last call was `step`, and went well.
    pub(crate) fn has_done(&self, step: Step) -> bool {
        self.last_call().is_some_and(|last| last.has_done(step))
    }

    pub(crate) fn is_removing_record(&self) -> bool {
        self.last_step() == Some(Step::Remove)
    }

    /// A listing that began before this time does not show our last call to the site.
    pub(crate) fn site_changed(&self) -> Time {
        self.site_changed
    }

    /// A snapshot that began before this time does not show our last change to the node.
    pub(crate) fn node_changed(&self) -> Time {
        self.node_changed
    }

    /// The cut-off that the batch system has confirmed, or is being told.
    pub(crate) fn reserved(&self) -> Option<Time> {
        self.reserved
    }

    /// A manager whose disk is full ends drones without storing that. So the previous manager may
    /// have sent this drone's termination, which could land until this time.
    pub(crate) fn may_be_ending_until(&self) -> Time {
        self.may_be_ending_until
    }

    /// We have made the node's record, with the machine's present address.
    pub(crate) fn has_record(&self) -> bool {
        self.has_record
    }

    /// The batch system has been told which instance fills the drone's slot.
    pub(crate) fn has_instance_id(&self) -> bool {
        self.has_instance_id
    }

    /// The batch system has confirmed our drain of the node.
    pub(crate) fn was_drained(&self) -> bool {
        self.was_drained
    }

    /// The site has confirmed our termination or withdrawal of the machine.
    pub(crate) fn was_terminated(&self) -> bool {
        self.was_terminated
    }
}
