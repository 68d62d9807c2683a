//! Takes in how actions turned out.

use dronekeeper_api::{DroneId, Machine, MachineState, Outcome, RefusalKind, Time};

use super::breaker::Fault;
use super::evidence::Timers;
use super::tracked::{LaunchState, Step, Tracked};
use super::tunables::{LONGEST_THROTTLE, MOST_REFUSALS_KEPT, back_off};
use super::{Planner, Reason, State};

impl Planner {
    pub(super) fn take_launched(
        &mut self,
        mut outcomes: Vec<(DroneId, Outcome<Machine>)>,
        now: Time,
    ) {
        let kept_for = self.policy.timeouts.join + self.policy.timeouts.held;
        self.memory.refused.retain(|_, at| now < *at + kept_for);
        // Of a partial launch, the refusal must have the last word with the breaker.
        outcomes.sort_by_key(|(_, outcome)| !matches!(outcome, Outcome::Done(_)));
        for (id, outcome) in outcomes {
            let Some(tracked) = self.drones.get_mut(&id) else { continue };
            tracked.finish(outcome.problem(), now);
            let (site, asked) = (tracked.site, tracked.asked);
            let may_exist = tracked.launch != LaunchState::Due || tracked.drone.listed;
            let is_overdue = now >= tracked.drone.created + self.policy.timeouts.join;
            let problem = outcome.problem().unwrap_or_default();

            match outcome {
                Outcome::Done(machine) => {
                    // A place in a queue is no machine yet.
                    if machine.state != MachineState::Queued {
                        self.memory.delivered(tracked);
                    }
                    tracked.learn(machine);
                    self.transitions.push(tracked.enter(State::Booting, Reason::Launched, now));
                    self.sites[site].throttles = 0;
                }
                Outcome::Refused(refusal)
                    if refusal.kind == RefusalKind::Throttled && !is_overdue =>
                {
                    self.memory.last_refusals.insert(tracked.drone.site.clone(), (now, problem));
                    let site = &mut self.sites[site];
                    if asked >= site.throttled_until {
                        site.throttles += 1;
                        site.throttled_until =
                            now + back_off(self.policy.interval, site.throttles, LONGEST_THROTTLE);
                    }
                }
                // The refusal of a retry says nothing of the first attempt.
                Outcome::Refused(_) if may_exist => tracked.launch = LaunchState::GivenUp,
                Outcome::Refused(refusal) => {
                    // A no to all or nothing leaves open whether there is less to be had.
                    let batch = tracked.drone.batch.as_ref();
                    let took_any =
                        batch.is_some_and(|batch| batch.accept_fewer || batch.count == 1);
                    let is_full = took_any && refusal.kind == RefusalKind::NoCapacity;
                    let fault = if is_full { Fault::NoCapacity } else { Fault::Refusal };
                    tracked.edit().was_not_launched(&problem);
                    self.memory.failed(tracked, fault, problem, &self.policy, now);
                    self.forget(&id, now);
                    // A script can fail after it has made the machine. If the site lists this id
                    // after all, it is known to be ours.
                    if self.memory.refused.len() < MOST_REFUSALS_KEPT {
                        self.memory.refused.insert(id, now);
                    }
                }
                Outcome::Unknown(_) => {
                    tracked.launch =
                        if is_overdue { LaunchState::GivenUp } else { LaunchState::Uncertain };
                    self.memory.failed(tracked, Fault::Refusal, problem, &self.policy, now);
                }
            }
        }
    }

    pub(super) fn take_held_back(&mut self, drones: &[DroneId], now: Time) {
        for id in drones {
            self.drones.get_mut(id).and_then(|tracked| tracked.finish(None, now));
        }
    }

    pub(super) fn take_finished(&mut self, outcomes: Vec<(DroneId, Outcome)>, now: Time) {
        for (id, outcome) in outcomes {
            let Some(tracked) = self.drones.get_mut(&id) else { continue };
            match tracked.finish(outcome.problem(), now) {
                Some(step @ (Step::Withdraw | Step::Terminate)) => {
                    tracked.terminated = tracked.has_done(step);
                    if step == Step::Terminate && matches!(outcome, Outcome::Refused(_)) {
                        tracked.set(|drone| &mut drone.is_unreached, true);
                    }
                    let is_deferred = matches!(&outcome, Outcome::Refused(no) if no.kind == RefusalKind::Throttled);
                    tracked.attempt.iter_mut().for_each(|last| last.is_deferred = is_deferred);
                }
                Some(Step::Reserve) if !tracked.has_done(Step::Reserve) => tracked.reserved = None,
                Some(Step::Drain) => tracked.was_drained = tracked.has_done(Step::Drain),
                Some(Step::Integrate | Step::Undrain) => {
                    tracked.has_record |= tracked.has_done(Step::Integrate);
                    let until = match outcome {
                        Outcome::Unknown(_) => Some(now + self.policy.timeouts.command),
                        Outcome::Done(()) | Outcome::Refused(_) => tracked.earlier_late_change,
                    };
                    tracked.set(|drone| &mut drone.late_change_until, until);
                }
                _ => {}
            }
        }
    }
}

impl Tracked {
    /// Ends the action under way. An action may name a drone twice; then any problem counts.
    fn finish(&mut self, problem: Option<String>, now: Time) -> Option<Step> {
        let attempt = self.attempt.as_mut()?;
        if attempt.finished.replace(now).is_none() || problem.is_some() {
            attempt.problem = problem;
        }
        match attempt.step {
            Step::Launch => {
                (self.site_changed, self.missed) = (now, 0);
                self.timers = Timers::default();
            }
            // A termination that fails because the machine is gone must not restart the count.
            Step::Terminate if attempt.problem.is_some() => {}
            Step::Withdraw | Step::Terminate => (self.site_changed, self.missed) = (now, 0),
            // No read of the nodes shows a reservation that has not begun.
            Step::Reserve => {}
            Step::Integrate | Step::Drain | Step::Undrain | Step::Remove => self.node_changed = now,
        }
        Some(attempt.step)
    }
}
