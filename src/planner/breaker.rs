//! Keeps a machine type that fails, in one of its places, from being tried over and over.
//!
//! Each round of failures doubles a pause. After a few the breaker is open: one probe at a time
//! goes through, and the first that does well closes it.

use dronekeeper_api::{MachineState, Name, Place, Time, printable};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::headroom::Limit;
use super::tracked::{LaunchState, Tracked};
use super::tunables::{FAILURES_TO_OPEN_BREAKER, LONGEST_SHAPE_BACK_OFF, PROVEN_AFTER};
use super::{Memory, Planner, Policy, Reason, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// The site did not take a launch. One that it takes mends this.
    Refusal,
    /// The same, and asking again soon would be in vain.
    NoCapacity,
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
    /// What the drone that failed last was made from.
    make: Option<Name>,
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
            breaker.retry_at = breaker
                .retry_at
                .min(now + policy.retry_after(breaker.rounds).max(policy.no_capacity_pause()));
        }
        self.slots.bring_back_to(now, policy);
        self.refused.values_mut().for_each(|at| *at = now.min(*at));
        for shape in self.backed_off.values_mut() {
            shape.until = shape.until.min(now + LONGEST_SHAPE_BACK_OFF);
        }
    }

    pub(super) fn failed(
        &mut self,
        tracked: &Tracked,
        fault: Fault,
        cause: String,
        policy: &Policy,
        now: Time,
    ) {
        if fault != Fault::Dud {
            self.last_refusals.insert(tracked.drone.site.clone(), (now, cause.clone()));
        }
        let Some(origin) = tracked.origin.clone() else { return };
        let breaker = self.breakers.entry(origin).or_default();
        let is_new_round = breaker.rounds == 0 || breaker.is_probe(tracked.asked);
        if is_new_round {
            let least = if fault == Fault::NoCapacity {
                policy.no_capacity_pause()
            } else {
                policy.interval
            };
            breaker.rounds += 1;
            breaker.failed_at = now;
            breaker.retry_at = now + policy.retry_after(breaker.rounds).max(least);
        }
        breaker.failures += u32::from(is_new_round || fault == Fault::Dud);
        breaker.has_duds |= fault == Fault::Dud;
        breaker.cause = cause;
        breaker.make.clone_from(&tracked.drone.make);
    }

    pub(super) fn breaker_of(&self, tracked: &Tracked) -> Option<&Breaker> {
        self.breakers.get(tracked.origin.as_ref()?)
    }

    /// The site has delivered a machine, which mends all but duds.
    pub(super) fn delivered(&mut self, tracked: &Tracked) {
        if self.breaker_of(tracked).is_some_and(|breaker| !breaker.has_duds) {
            self.served(tracked);
        }
    }

    fn served(&mut self, tracked: &Tracked) {
        if self.breaker_of(tracked).is_some_and(|breaker| breaker.is_probe(tracked.asked)) {
            self.breakers.retain(|origin, _| Some(origin) != tracked.origin.as_ref());
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Gate {
    Open,
    /// One probe may pass: a drone, or all the drones of one job.
    Ajar,
    Shut(Limit),
}

impl Planner {
    /// The first of a type's places that may be asked now. If none may, the first of all.
    pub(super) fn best_place(&self, kind: usize, clock: &Clock) -> (Option<&Place>, Gate) {
        let places = &self.policy.machine_types[kind].terms.places;
        if self.memory.breakers.is_empty() {
            return (places.first(), Gate::Open);
        }
        let gate = |place: Option<&Place>| {
            self.gate(self.policy.origin(kind, place.map(|place| &place.name)), clock)
        };
        let mut gates = places.iter().map(|place| (Some(place), gate(Some(place))));
        gates
            .find(|(_, gate)| !matches!(gate, Gate::Shut(_)))
            .unwrap_or_else(|| (places.first(), gate(places.first())))
    }

    /// Whether a type has changed since it last failed.
    pub(super) fn is_untried(&self, kind: usize) -> bool {
        let make = Some(&self.policy.machine_types[kind].make);
        let mut breakers =
            self.policy.origins(kind).filter_map(|origin| self.memory.breakers.get(&origin));
        breakers.all(|breaker| breaker.make.as_ref() != make)
    }

    fn gate(&self, origin: Name, clock: &Clock) -> Gate {
        let Some(breaker) = self.memory.breakers.get(&origin) else { return Gate::Open };
        let is_pending_probe = |tracked: &Tracked| {
            tracked.origin.as_ref() == Some(&origin)
                && breaker.is_probe(tracked.asked)
                && tracked.drone.state <= State::Available
                && tracked.launch != LaunchState::GivenUp
                && !tracked.blamed
                && !tracked.proven
        };
        if !clock.reached(breaker.retry_at) {
            Gate::Shut(Limit::Failing {
                origin,
                cause: breaker.cause.as_str().into(),
                until: breaker.retry_at,
            })
        } else if !breaker.is_open() {
            Gate::Open
        } else if self.tracked().any(is_pending_probe) {
            Gate::Shut(Limit::Probing(origin))
        } else {
            Gate::Ajar
        }
    }

    /// Tells the breakers which new drones have served, and which were duds.
    pub(super) fn judge_machine_types(&mut self, clock: &Clock) {
        let (policy, is_fresh) = (&self.policy, self.batch.is_fresh(clock.now, &self.policy));
        let is_on_trial = |tracked: &Tracked| {
            !tracked.blamed && tracked.drone.batch.is_some() && tracked.drone.ordered.is_none()
        };
        for tracked in self.drones.values_mut().filter(|tracked| is_on_trial(tracked)) {
            let (drone, is_queued) =
                (&tracked.drone, tracked.machine == Some(MachineState::Queued));
            if !tracked.proven && tracked.machine == Some(MachineState::Running) {
                self.memory.delivered(tracked);
            }
            let is_young = drone.joined.is_none_or(|at| clock.now.since(at) < policy.timeouts.join);
            let is_dead = tracked.node(&self.snapshot).is_some_and(|node| node.dead);
            let cause = match drone.state {
                State::Booting if is_queued => tracked.is_overdue(policy, clock).then(|| {
                    let cause =
                        tracked.note.as_ref().map(|words| format!(" ({})", printable(words)));
                    format!("did not start within start_within{}", cause.unwrap_or_default())
                }),
                // The batch system takes minutes to notice, so the drone may seem to have served.
                State::Available if is_dead && is_young => Some("new nodes are dying".to_owned()),
                // One that was withdrawn for being overdue has been blamed by now.
                State::Terminating if drone.reason == Reason::NeverStarted => None,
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
                let fault = if is_queued { Fault::NoCapacity } else { Fault::Dud };
                self.memory.failed(tracked, fault, cause, policy, clock.now);
            } else if !tracked.proven
                && !tracked.timers.silent.is_growing()
                && drone
                    .joined
                    .is_some_and(|at| drone.state > State::Available || clock.reached(at + trial))
            {
                tracked.proven = true;
                self.memory.served(tracked);
            }
        }
    }
}
