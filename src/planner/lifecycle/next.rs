//! The life cycle as a table: what one drone does next, given what is known of it.
//!
//! The first arm that matches wins. The fleet makes the few moves that are not here. It creates a
//! drone as `Requested`, or adopts one as `Booting`. When a site accepts a launch, it moves the drone
//! to `Booting`. And it applies each plan's proposal, which drains, closes and opens available
//! drones, and undrains those that were draining only for lack of demand.

use dronekeeper_api::{Drainer, MachineState, NodeStatus};

use super::facts::{Facts, Seen};
use super::must_leave::{must_leave, must_take_no_more_jobs, newly_bound_to_leave, newly_forced};
use crate::planner::fleet::LaunchState;
use crate::planner::model::{Reason, State, Step, is_set_aside};

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Wait,
    Enter(State, Reason),
    Do(Step),
    /// Move the drone to the history.
    Forget,
    /// Forget the drone before its launch, and give this as the reason.
    CallOff(&'static str),
    /// Stop the drone's termination, which is under way, if that can still be done.
    Abort,
}

pub(super) fn next(facts: &Facts<'_>) -> Next {
    match (on_whole_reads(facts), facts.of_partial_read()) {
        (Next::Wait, Some(facts)) => on_partial_reads(&facts),
        (next, _) => next,
    }
}

fn do_if(is_due: bool, step: Step) -> Next {
    if is_due { Next::Do(step) } else { Next::Wait }
}

fn on_whole_reads(facts: &Facts<'_>) -> Next {
    use Next::{Abort, CallOff, Do, Enter, Forget, Wait};
    use State::{Available, Booting, Drained, Draining, Integrating, Requested, Terminating};

    let (drone, actions) = (facts.drone(), facts.entry.actions());
    let same_reason = || drone.reason.clone();
    match drone.state {
        // A termination that we have sent can still wait within its adapter, for a login, a session
        // or a listing. If the node gets a job meanwhile, the call must not go through.
        Terminating if facts.must_abort_termination() => Abort,
        _ if actions.is_in_flight() => Wait,

        // A queued machine can start at any moment, and get a job. Unlike a termination, a
        // withdrawal lets the site check at the last moment that it has not.
        _ if facts.must_be_withdrawn() => Do(Step::Withdraw),

        Requested if let Some(why) = facts.why_called_off() => CallOff(why),
        _ if let Some(reason) = newly_forced(facts) => Enter(Terminating, reason),

        // A termination can be held up for hours, so the node is looked at before every try.
        Terminating if !facts.is_gone() => match () {
            // The machine was taken for gone, and is listed again. Once the drone is forgotten, the
            // machine is adopted anew, and so gets its whole time-out.
            () if drone.is_unproven() && facts.was_taken_for_gone() && !drone.is_forced() => Forget,
            // The id may mean someone else's machine by now, so we let go of it and end nothing.
            () if drone.may_be_foreign()
                && !drone.is_forced()
                && drone.reason != Reason::Ambiguous =>
            {
                Forget
            }
            () if facts.must_spare_a_job() => Do(Step::Undrain),
            () if facts.needs_drain() && !facts.cannot_wait_for_a_drain() => Do(Step::Drain),
            () => do_if(facts.may_terminate(), Step::Terminate),
        },
        // The machine is gone. What is left is the node's record, unless it is a slot's.
        Terminating if facts.keeps_no_records() => Forget,
        Terminating if drone.is_slot && facts.may_leave_slot() => Forget,
        Terminating if drone.is_slot => Wait,
        Terminating if facts.is_record_gone() => Forget,
        Terminating if facts.needs_drain_before_removal() => Do(Step::Drain),
        Terminating => do_if(facts.may_remove_record(), Step::Remove),

        // In any earlier state, a confirmed end can only have been a withdrawal.
        _ if actions.was_terminated() => Enter(Terminating, Reason::NeverStarted),
        _ if facts.is_gone() => Enter(Terminating, Reason::MachineGone(facts.site_says())),
        _ if facts.awaits_proof() => Wait,

        // Every other way out leads through a drain, even for a node that seems absent or dead:
        // it could turn up, and get a job, between our last read and the termination.
        Requested | Booting | Integrating | Available if let Some(reason) = must_leave(facts) => {
            Enter(Draining, reason)
        }

        Requested if drone.listed || drone.seen_as_node => Enter(Booting, Reason::Found),
        Requested => {
            do_if(actions.launch() == LaunchState::Due || facts.may_relaunch(), Step::Launch)
        }

        Booting if facts.entry.machine().is(MachineState::Running) || drone.joined.is_some() => {
            Enter(Integrating, Reason::Running)
        }
        Booting | Integrating | Available if facts.needs_record() => Do(Step::Integrate),
        // This comes before any undrain, which would open the node to jobs of any length.
        Booting | Integrating | Available if facts.needs_reservation() => {
            do_if(facts.may_reserve(), Step::Reserve)
        }
        Booting => Wait,

        Integrating => match facts.present() {
            // A manager whose registry was lost may have drained this node, and sent its termination
            // too. So the node is never opened to jobs.
            Some(node) if node.drainer == Some(Drainer::Us) && facts.is_newly_adopted() => {
                Enter(Draining, Reason::StillDrained)
            }
            Some(node) if node.drainer == Some(Drainer::Us) => {
                do_if(facts.may_undrain(), Step::Undrain)
            }
            Some(node) if node.status == NodeStatus::Available => Enter(Available, Reason::Joined),
            Some(node) if is_set_aside(node) && !drone.is_slot => Enter(Available, Reason::Joined),
            _ => Wait,
        },

        Available if drone.is_closed() => do_if(facts.needs_drain(), Step::Drain),
        Available if facts.drainer() == Some(Drainer::Us) => {
            Enter(Integrating, Reason::StillDrained)
        }
        Available => Wait,

        Draining | Drained if let Some(reason) = newly_bound_to_leave(facts) => {
            Enter(drone.state, reason)
        }
        Draining | Drained if facts.was_resumed() => Enter(Integrating, Reason::Resumed),
        // A node that has a drained record gets no job as it joins, and can end at once.
        Draining if facts.must_leave_before_joining() && facts.needs_record() => {
            Do(Step::Integrate)
        }
        Draining if facts.must_leave_before_joining() && facts.has_open_record() => {
            Do(Step::DrainRecord)
        }
        Draining if facts.must_spare_a_job() => Do(Step::Undrain),
        Draining if facts.needs_drain() => Do(Step::Drain),
        Draining if let Some(step) = facts.step_for_jobs() => Do(step),
        Draining if facts.is_empty() => Enter(Drained, same_reason()),
        // Someone could resume the node, and its next job must not outlast the machine either.
        Draining => do_if(facts.needs_reservation() && facts.may_reserve(), Step::Reserve),

        Drained if matches!(facts.node, Seen::Unknown) => Wait,
        Drained if !facts.is_empty() => Enter(Draining, same_reason()),
        Drained if facts.may_end() => Enter(Terminating, same_reason()),
        Drained => Wait,
    }
}

/// The moves that are made even if the read's queue is partial. They need only the nodes and cost no
/// job that is not lost anyway, whereas waiting for a whole read could.
fn on_partial_reads(facts: &Facts<'_>) -> Next {
    use Next::{Do, Enter, Wait};
    use State::{Available, Booting, Drained, Draining, Integrating, Terminating};

    match facts.drone().state {
        _ if facts.entry.actions().is_in_flight() => Wait,
        Integrating | Available if let Some(reason) = must_take_no_more_jobs(facts) => {
            Enter(Draining, reason)
        }
        Booting | Integrating | Available if facts.needs_reservation() => {
            do_if(facts.may_reserve(), Step::Reserve)
        }
        Draining | Drained | Terminating if facts.must_spare_a_job() => Do(Step::Undrain),
        Draining | Drained if facts.needs_drain() && !facts.was_resumed() => Do(Step::Drain),
        Draining if let Some(step) = facts.step_for_jobs() => Do(step),
        _ => Wait,
    }
}
