//! Watches each drone that we launched until it has shown whether its machine type works.

use dronekeeper_api::{MachineState, printable};

use super::{Fault, Fleet, FleetEntry, FleetEvent};
use crate::planner::model::tunables::PROBATION;
use crate::planner::model::{Clock, Policy, Reason, State};
use crate::planner::reads::Reads;

/// How a drone has counted for its machine type's breaker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Probation {
    Pending,
    /// The drone has served. It can still fail if its node dies young.
    Passed,
    /// The drone counts no further. It has counted against the breaker, or was leaving already when
    /// the planner started.
    Failed,
}

impl Fleet {
    /// Finds out which new drones have served, and which have failed.
    pub(crate) fn review_probation(&mut self, reads: &Reads, policy: &Policy, clock: &Clock) {
        // The drones of one launch are neighbours, and a breaker needs their good news only once.
        let (mut last_delivered, mut last_served) = (None, None);
        for entry in self.entries.values_mut().filter(|entry| entry.counts_for_breaker()) {
            let is_pending = entry.probation == Probation::Pending;
            if is_pending && entry.machine.is(MachineState::Running) {
                let launch = entry.launch_record();
                if last_delivered.replace(launch.clone()).is_none_or(|last| last != launch) {
                    self.events.push(FleetEvent::Delivered(launch));
                }
            }
            if let Some(cause) = entry.failure(reads, policy, clock) {
                entry.probation = Probation::Failed;
                let is_queued = entry.machine.is(MachineState::Queued);
                let fault = if is_queued { Fault::NoCapacity } else { Fault::BadMachine };
                self.events.push(FleetEvent::Failed(entry.launch_record(), fault, cause));
                (last_delivered, last_served) = (None, None);
            } else if is_pending && entry.has_served(policy, clock) {
                entry.probation = Probation::Passed;
                let launch = entry.launch_record();
                if last_served.replace(launch.clone()).is_none_or(|last| last != launch) {
                    self.events.push(FleetEvent::Served(launch));
                }
            }
        }
    }
}

impl FleetEntry {
    /// An adopted drone, or one that an operator has ordered out, says nothing of its machine type.
    fn counts_for_breaker(&self) -> bool {
        self.probation != Probation::Failed
            && self.drone.launch_group.is_some()
            && self.drone.ordered.is_none()
    }

    /// How the drone has failed in a way that speaks against its machine type, if it has.
    fn failure(&self, reads: &Reads, policy: &Policy, clock: &Clock) -> Option<String> {
        let drone = &self.drone;
        if let Some(notice) = &drone.notice {
            // A notice is no failure. But a site that gives one for each new machine, long ahead, would
            // have the pool launch and drain for ever.
            let is_from_the_start =
                drone.joined.is_none() && notice.ends > notice.given + policy.timeouts.join;
            return is_from_the_start.then(|| "its site gives notice before it has joined".into());
        }
        let is_young = drone.joined.is_none_or(|at| clock.now.since(at) < policy.timeouts.join);
        match drone.state {
            State::Booting if self.machine.is(MachineState::Queued) => {
                self.is_overdue(policy, clock).then(|| {
                    let note = self.machine.note().map(|words| format!(" ({})", printable(words)));
                    format!("did not start within start_within{}", note.unwrap_or_default())
                })
            }
            State::Booting | State::Integrating => {
                let is_fresh = reads.batch_system().is_fresh(clock.now, policy);
                (is_fresh && self.is_overdue(policy, clock))
                    .then(|| "drones are not joining".into())
            }
            // The batch system takes minutes to notice a dead node, so the drone may have passed.
            State::Available => {
                let is_dead = self.node_in(reads.snapshot()).is_some_and(|node| node.dead);
                // Any node is out of service for a moment when the controller restarts.
                let is_held = self.timers.held.covers(policy.least_patience());
                match () {
                    () if is_young && is_dead => Some("new nodes are dying".into()),
                    () if is_young && is_held => Some("new nodes go out of service".into()),
                    () => None,
                }
            }
            // A drone that was withdrawn for being overdue has failed above. A withdrawal for any
            // other cause says nothing of the machine type.
            State::Terminating if drone.reason == Reason::NeverStarted => None,
            State::Draining | State::Drained | State::Terminating => {
                let is_pending = self.probation == Probation::Pending;
                (is_pending && is_young && drone.reason.blames_machine_type())
                    .then(|| drone.reason.to_string())
            }
            State::Requested => None,
        }
    }

    /// The node has worked for the whole probation, or until the drone left for another reason.
    fn has_served(&self, policy: &Policy, clock: &Clock) -> bool {
        let period = PROBATION.min(policy.timeouts.join).min(policy.timeouts.lost);
        let is_over =
            |joined| self.drone.state > State::Available || clock.reached(joined + period);
        // A node looks well for minutes after its machine has gone.
        let is_in_doubt = self.timers.silent.is_running()
            || self.timers.held.is_running()
            || self.machine.was_missed();
        !is_in_doubt && self.drone.joined.is_some_and(is_over)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::NodeStatus;

    use super::*;
    use crate::planner::test_pool::{TestPool, available, minutes, policy};

    fn after_three_minutes(is_reserved: bool) -> Probation {
        let mut pool = TestPool::new(policy(), available(1));
        (pool.node().status, pool.node().reserved) = (NodeStatus::NotAvailable, is_reserved);
        pool.read_for(minutes(3));
        pool.fleet.review_probation(&pool.reads, &pool.policy, &Clock::new(pool.now));
        pool.entry().probation()
    }

    #[test]
    fn a_new_node_that_goes_out_of_service_speaks_against_its_type_unless_it_is_reserved() {
        assert_eq!([false, true].map(after_three_minutes), [Probation::Failed, Probation::Passed]);
    }
}
