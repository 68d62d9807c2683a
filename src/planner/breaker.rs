//! Keeps a machine type that fails from being tried over and over.
//!
//! Each round of failures doubles a pause. After a few the breaker is open: one probe at a time
//! goes through, and the first that does well closes it.

use dronekeeper_api::Time;
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::tunables::{FAILURES_TO_OPEN_BREAKER, LONGEST_SHAPE_BACK_OFF, PROVEN_AFTER};
use super::{Memory, Planner, Policy, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// The site did not take a launch. One that it takes mends this.
    Refusal,
    /// A machine never joined, or died young. Only one that serves mends this.
    Dud,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Breaker {
    /// Refusals count once a round, duds one by one.
    failures: u32,
    rounds: u32,
    has_duds: bool,
    failed_at: Time,
    pub(super) retry_at: Time,
    pub(super) cause: String,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.failures >= FAILURES_TO_OPEN_BREAKER
    }

    /// Whether a drone asked for at `asked` knew of the last failure.
    pub(super) fn is_probe(&self, asked: Time) -> bool {
        asked > self.failed_at
    }
}

impl Memory {
    /// The clock may have been set back since this was stored, and no pause may grow by that.
    pub(super) fn bring_back_to(&mut self, now: Time, policy: &Policy) {
        for breaker in self.breakers.values_mut() {
            breaker.failed_at = breaker.failed_at.min(now);
            breaker.retry_at = breaker.retry_at.min(now + policy.retry_after(breaker.rounds));
        }
        for shape in self.backed_off.values_mut() {
            shape.until = shape.until.min(now + LONGEST_SHAPE_BACK_OFF);
        }
    }

    pub(super) fn breaker(&self, policy: &Policy, kind: usize) -> Option<&Breaker> {
        if self.breakers.is_empty() { None } else { self.breakers.get(&policy.full_name(kind)) }
    }

    pub(super) fn failed(
        &mut self,
        policy: &Policy,
        kind: Option<usize>,
        fault: Fault,
        cause: String,
        asked: Time,
        now: Time,
    ) {
        let Some(kind) = kind else { return };
        let breaker = self.breakers.entry(policy.full_name(kind)).or_default();
        let is_new_round = breaker.rounds == 0 || breaker.is_probe(asked);
        if is_new_round {
            breaker.rounds += 1;
            breaker.failed_at = now;
            breaker.retry_at = now + policy.retry_after(breaker.rounds);
        }
        breaker.failures += u32::from(is_new_round || fault == Fault::Dud);
        breaker.has_duds |= fault == Fault::Dud;
        breaker.cause = cause;
    }

    pub(super) fn launch_accepted(&mut self, policy: &Policy, kind: Option<usize>, asked: Time) {
        self.close_if(policy, kind, |breaker| !breaker.has_duds && breaker.is_probe(asked));
    }

    fn served(&mut self, policy: &Policy, kind: Option<usize>, asked: Time) {
        self.close_if(policy, kind, |breaker| breaker.is_probe(asked));
    }

    fn close_if(&mut self, policy: &Policy, kind: Option<usize>, holds: impl Fn(&Breaker) -> bool) {
        if let Some(kind) = kind.filter(|&kind| self.breaker(policy, kind).is_some_and(&holds)) {
            self.breakers.remove(&policy.full_name(kind));
        }
    }
}

impl Planner {
    /// Tells the breakers which new drones have served, and which were duds.
    pub(super) fn judge_machine_types(&mut self, clock: &Clock) {
        let (policy, is_fresh) = (&self.policy, self.batch.is_fresh(clock.now, &self.policy));
        for tracked in self.drones.values_mut().filter(|t| !t.blamed && t.drone.batch.is_some()) {
            let (drone, kind) = (&tracked.drone, tracked.machine_type);
            let is_young = drone.joined.is_none_or(|at| clock.now.since(at) < policy.timeouts.join);
            let is_dead = tracked.node(&self.snapshot).is_some_and(|node| node.dead);
            let cause = match drone.state {
                // The batch system takes minutes to notice, so the drone may seem to have served.
                State::Available if is_dead && is_young => Some("new nodes are dying".to_owned()),
                State::Draining | State::Drained | State::Terminating
                    if drone.reason.is_trouble() && is_young && !tracked.proven =>
                {
                    Some(drone.reason.to_string())
                }
                State::Booting | State::Integrating
                    if is_fresh && tracked.is_overdue(policy, clock) =>
                {
                    Some("drones are not joining".to_owned())
                }
                _ => None,
            };
            let trial = PROVEN_AFTER.min(policy.timeouts.join).min(policy.timeouts.lost);
            if let Some(cause) = cause {
                tracked.blamed = true;
                self.memory.failed(policy, kind, Fault::Dud, cause, tracked.asked, clock.now);
            } else if !tracked.proven
                && !tracked.silent.is_growing()
                && drone
                    .joined
                    .is_some_and(|at| drone.state > State::Available || clock.reached(at + trial))
            {
                tracked.proven = true;
                self.memory.served(policy, kind, tracked.asked);
            }
        }
    }
}
