//! Records each call about a drone when it begins, and takes in how it turned out.

use dronekeeper_api::{DroneId, Machine, MachineState, Outcome, Refusal, RefusalKind, Time};

use super::{Fault, Fleet, FleetEntry, FleetEvent, LaunchState};
use crate::planner::model::tunables::MOST_REFUSALS_KEPT;
use crate::planner::model::{Policy, Reason, State, Step, Timers};

impl Fleet {
    /// Notes that this plan takes `step` for a drone, and returns the drone.
    pub(crate) fn begin(
        &mut self,
        id: &DroneId,
        step: Step,
        policy: &Policy,
        now: Time,
    ) -> Option<&FleetEntry> {
        let entry = self.entries.get_mut(id)?;
        entry.begin(step, policy, now);
        Some(entry)
    }

    /// Notes that this plan has the drone's node reserved from `cut_off` on.
    pub(crate) fn begin_reserving(&mut self, id: &DroneId, cut_off: Time) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.actions.begin(Step::Reserve);
            entry.actions.reserved = Some(cut_off);
        }
    }

    /// The nodes that were reserved from `cut_off` on are about to be released.
    pub(crate) fn forget_reservations_from(&mut self, cut_off: Time) {
        for entry in self.entries.values_mut() {
            entry.actions.reserved.take_if(|reserved| *reserved == cut_off);
        }
    }

    /// Notes that this plan withdraws or terminates the machines of `drones`, in one call.
    pub(crate) fn begin_ending(
        &mut self,
        drones: &[DroneId],
        step: Step,
        policy: &Policy,
        now: Time,
    ) {
        for (position, id) in drones.iter().enumerate() {
            let Some(entry) = self.entries.get_mut(id) else { continue };
            entry.begin(step, policy, now);
            entry.actions.heads_its_call = position == 0;
        }
    }

    /// The drone's launch will not be sent again. The drone stays, as a machine may yet turn up.
    pub(crate) fn give_up_launch(&mut self, id: &DroneId) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.actions.launch = LaunchState::GivenUp;
        }
    }

    pub(crate) fn take_launched(
        &mut self,
        mut outcomes: Vec<(DroneId, Outcome<Machine>)>,
        policy: &Policy,
        now: Time,
    ) {
        let kept_for = policy.timeouts.join + policy.timeouts.held;
        self.refused.retain(|_, at| now < *at + kept_for);
        // If only part of a launch succeeded, the refusal must reach the breaker last. Otherwise a
        // success would close the breaker again, and the full site would be asked at once.
        outcomes.sort_by_key(|(_, outcome)| !matches!(outcome, Outcome::Done(_)));
        for (id, outcome) in outcomes {
            self.take_launch_outcome(id, outcome, policy, now);
        }
    }

    fn take_launch_outcome(
        &mut self,
        id: DroneId,
        outcome: Outcome<Machine>,
        policy: &Policy,
        now: Time,
    ) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.finish(outcome.problem(), now);
        let (launch, problem) = (entry.launch_record(), outcome.problem().unwrap_or_default());
        let may_exist = entry.actions.launch != LaunchState::Due || entry.drone.listed;
        let is_overdue = now >= entry.drone.created + policy.timeouts.join;

        match outcome {
            Outcome::Done(machine) => {
                self.events.push(FleetEvent::Accepted(launch.site));
                // A place in the site's queue is no machine yet.
                if machine.state != MachineState::Queued {
                    self.events.push(FleetEvent::Delivered(launch));
                }
                entry.learn(machine);
                if entry.drone.state == State::Requested {
                    self.enter(&id, State::Booting, Reason::Launched, now);
                }
            }
            Outcome::Refused(refusal) if refusal.kind == RefusalKind::Throttled && !is_overdue => {
                self.events.push(FleetEvent::Throttled(launch, problem));
            }
            // The refusal of a retry says nothing of the first try, which may have made a machine.
            Outcome::Refused(_) if may_exist => entry.actions.launch = LaunchState::GivenUp,
            Outcome::Refused(refusal) => {
                let fault = entry.fault_of(&refusal);
                self.events.push(FleetEvent::Failed(launch, fault, problem.clone()));
                self.forget_unlaunched(&id, &problem);
                // A script can fail after it has made the machine. If the site lists this id after
                // all, the machine is then known to be ours.
                if self.refused.len() < MOST_REFUSALS_KEPT {
                    self.refused.insert(id, now);
                }
            }
            Outcome::Unknown(_) => {
                entry.actions.launch =
                    if is_overdue { LaunchState::GivenUp } else { LaunchState::Uncertain };
                self.events.push(FleetEvent::Failed(launch, Fault::Refusal, problem));
            }
        }
    }

    /// The calls for these drones were never sent, so the next plan decides on them afresh.
    pub(crate) fn take_held_back(&mut self, drones: &[DroneId], now: Time) {
        for id in drones {
            if let Some(entry) = self.entries.get_mut(id) {
                entry.finish(None, now);
            }
        }
    }

    /// Takes the outcomes of any action but a launch.
    pub(crate) fn take_finished(
        &mut self,
        outcomes: Vec<(DroneId, Outcome)>,
        policy: &Policy,
        now: Time,
    ) {
        for (id, outcome) in outcomes {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.take_outcome(&outcome, policy, now);
            }
        }
    }
}

impl FleetEntry {
    fn begin(&mut self, step: Step, policy: &Policy, now: Time) {
        self.actions.begin(step);
        match step {
            Step::Launch => self.actions.asked = now,
            Step::Integrate | Step::Undrain => {
                self.actions.has_instance_id |=
                    step == Step::Integrate && self.drone.joined.is_some();
                // Both open the node to jobs. The time until which that could happen is stored with
                // the plan, as the manager may die before it hears the outcome.
                self.actions.earlier_unconfirmed = self.drone.unconfirmed_until;
                self.set(|drone| &mut drone.unconfirmed_until, Some(now + policy.longest_call()));
            }
            Step::Withdraw | Step::Terminate if self.machine.state().is_some() => {
                self.set(|drone| &mut drone.is_unreached, false);
            }
            Step::Withdraw | Step::Terminate | Step::Reserve | Step::Drain | Step::Remove => {}
            Step::DrainRecord | Step::Signal | Step::Requeue | Step::RequeueKilled => {}
        }
    }

    /// Ends the call under way, and returns its step. From now on, only reads that begin later are
    /// believed about what the call may have changed.
    fn finish(&mut self, problem: Option<String>, now: Time) -> Option<Step> {
        let call = self.actions.last_call.as_mut()?;
        call.finish(problem, now);
        let step = call.step();
        match step {
            // A termination may fail because the machine is gone. If each such failure restarted the
            // count of listings that lack the machine, the drone would never be found gone.
            Step::Terminate if call.problem().is_some() => {}
            Step::Launch | Step::Withdraw | Step::Terminate => {
                self.actions.site_changed = now;
                self.machine.forget_misses();
            }
            // No read of the nodes shows a reservation that has not begun.
            Step::Reserve => {}
            // Jobs only leave the node, so an earlier read errs on the safe side.
            Step::Signal | Step::Requeue | Step::RequeueKilled => {}
            Step::Integrate | Step::Drain | Step::DrainRecord | Step::Undrain | Step::Remove => {
                self.actions.node_changed = now;
            }
        }
        if step == Step::Launch {
            self.timers = Timers::default();
        }
        Some(step)
    }

    fn take_outcome(&mut self, outcome: &Outcome, policy: &Policy, now: Time) {
        let Some(step) = self.finish(outcome.problem(), now) else { return };
        let is_done = self.actions.has_done(step);
        match step {
            Step::Withdraw | Step::Terminate => {
                self.actions.was_terminated = is_done;
                if is_done {
                    self.note_machine_ended(now);
                }
                self.actions.is_deferred =
                    matches!(outcome, Outcome::Refused(it) if it.kind == RefusalKind::Throttled);
                if step == Step::Terminate && matches!(outcome, Outcome::Refused(_)) {
                    self.set(|drone| &mut drone.is_unreached, true);
                }
            }
            Step::Reserve if !is_done => self.actions.reserved = None,
            Step::Drain => self.actions.was_drained = is_done,
            Step::Integrate | Step::Undrain => {
                self.actions.has_record |= step == Step::Integrate && is_done;
                let until = match outcome {
                    Outcome::Unknown(_) => Some(now + policy.timeouts.command),
                    Outcome::Done(()) | Outcome::Refused(_) => self.actions.earlier_unconfirmed,
                };
                self.set(|drone| &mut drone.unconfirmed_until, until);
            }
            // A second signal could kill a job that is writing its checkpoint, so none is sent in doubt.
            Step::Signal if !matches!(outcome, Outcome::Refused(_)) => {
                self.edit_notice(|notice| notice.was_signalled = true);
            }
            Step::Requeue if is_done => self.edit_notice(|notice| notice.was_requeued = true),
            Step::Launch | Step::Reserve | Step::DrainRecord | Step::Remove => {}
            Step::Signal | Step::Requeue | Step::RequeueKilled => {}
        }
    }

    /// A site that refuses an all-or-nothing launch of several machines may still have room for
    /// fewer. So the long pause for lack of capacity is taken only if the launch asked for one
    /// machine, or would have accepted any number.
    fn fault_of(&self, refusal: &Refusal) -> Fault {
        let group = self.drone.launch_group.as_ref();
        let would_take_one = group.is_some_and(|group| group.accept_fewer || group.count == 1);
        match (refusal.kind, group.filter(|group| group.is_for_one_job)) {
            (RefusalKind::NoCapacity, _) if would_take_one => Fault::NoCapacity,
            (RefusalKind::NoCapacity | RefusalKind::OverQuota, Some(group)) => {
                Fault::NoRoomFor(group.count)
            }
            _ => Fault::Refusal,
        }
    }
}
