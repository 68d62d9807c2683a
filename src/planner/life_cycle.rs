//! The life cycle: what one drone does next, given what is known of it.
//!
//! Demand makes the other three moves: it requests drones, drains available ones, and takes back
//! those that were draining only for lack of it.

use dronekeeper_api::{Drainer, MachineState, NodeStatus};

use super::facts::{Facts, Seen};
use super::tracked::{LaunchState, Step};
use super::{Reason, State};

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Wait,
    Enter(State, Reason),
    Do(Step),
    Forget,
    /// Forget it before its launch.
    CallOff,
    /// Stop its termination, which is under way, if that can still be done.
    CutOff,
}

pub(super) fn next(facts: &Facts<'_>) -> Next {
    match (on_whole_reads(facts), facts.of_partial_read()) {
        (Next::Wait, Some(facts)) => to_protect_jobs(&facts),
        (next, _) => next,
    }
}

/// The moves that need only the nodes. They cannot cost a job, and waiting for the queue could.
fn to_protect_jobs(facts: &Facts<'_>) -> Next {
    use Next::{Do, Enter, Wait};
    use State::{Available, Booting, Drained, Draining, Integrating, Terminating};

    match facts.tracked.drone.state {
        _ if facts.tracked.is_in_flight() => Wait,
        Integrating | Available if let Some(reason) = facts.must_take_no_more_jobs() => {
            Enter(Draining, reason)
        }
        Booting | Integrating | Available if facts.needs_reservation() => {
            facts.when(facts.may_reserve(), Step::Reserve)
        }
        Draining | Drained | Terminating if facts.must_spare_a_job() => Do(Step::Undrain),
        Draining | Drained if facts.needs_drain() && !facts.was_resumed() => Do(Step::Drain),
        _ => Wait,
    }
}

fn on_whole_reads(facts: &Facts<'_>) -> Next {
    use Next::{CallOff, CutOff, Do, Enter, Forget, Wait};
    use State::{Available, Booting, Drained, Draining, Integrating, Requested, Terminating};

    let (drone, tracked) = (&facts.tracked.drone, facts.tracked);
    let same_reason = || drone.reason.clone();
    match drone.state {
        // A call that has left can still wait within its site, for a login, a session or a listing.
        Terminating if facts.has_outlived_its_last_look() => CutOff,
        _ if tracked.is_in_flight() => Wait,

        // Only the site can tell, at the last moment, that it has not started after all.
        _ if facts.must_be_withdrawn() => Do(Step::Withdraw),

        Requested if facts.is_called_off() => CallOff,
        _ if let Some(reason) = facts.newly_forced() => Enter(Terminating, reason),

        // A termination can be held up for hours, so the node is looked at before every try.
        Terminating if !facts.is_gone() => match () {
            // It is listed again, and is adopted anew so that it gets its whole time-out.
            () if drone.is_unproven() && facts.was_taken_for_gone() && !drone.is_forced() => Forget,
            () if drone.may_be_anothers()
                && !drone.is_forced()
                && drone.reason != Reason::Ambiguous =>
            {
                Forget
            }
            () if facts.must_spare_a_job() => Do(Step::Undrain),
            () if facts.needs_drain() && !facts.cannot_wait_for_a_drain() => Do(Step::Drain),
            () => facts.when(facts.may_terminate(), Step::Terminate),
        },
        Terminating if facts.keeps_no_records => Forget,
        Terminating if drone.is_slot && facts.may_vacate() => Forget,
        Terminating if drone.is_slot => Wait,
        Terminating if facts.is_record_gone() => Forget,
        Terminating => facts.when(facts.may_remove_record(), Step::Remove),
        _ if tracked.terminated => Enter(Terminating, Reason::NeverStarted),
        _ if facts.is_gone() => Enter(Terminating, Reason::MachineGone(facts.site_says())),
        _ if facts.awaits_proof() => Wait,

        // Every other way out leads through a drain, even for a node that seems absent or dead:
        // it could turn up, and get a job, between our last read and the termination.
        Requested | Booting | Integrating | Available if let Some(reason) = facts.must_go() => {
            Enter(Draining, reason)
        }

        Requested if drone.listed || drone.seen_as_node => Enter(Booting, Reason::Found),
        Requested => {
            facts.when(tracked.launch == LaunchState::Due || facts.may_relaunch(), Step::Launch)
        }

        Booting if tracked.machine == Some(MachineState::Running) || drone.joined.is_some() => {
            Enter(Integrating, Reason::Running)
        }
        Booting | Integrating | Available if facts.needs_record() => Do(Step::Integrate),
        // This comes before any undrain, which would open the node to jobs of any length.
        Booting | Integrating | Available if facts.needs_reservation() => {
            facts.when(facts.may_reserve(), Step::Reserve)
        }
        Booting => Wait,

        Integrating => match facts.node {
            // An adopted drone is never taken back: its termination may be under way.
            Seen::Present(node)
                if node.drainer == Some(Drainer::Us) && facts.is_newly_adopted() =>
            {
                Enter(Draining, Reason::StillDrained)
            }
            Seen::Present(node) if node.drainer == Some(Drainer::Us) => {
                facts.when(facts.may_undrain(), Step::Undrain)
            }
            Seen::Present(node) if node.status == NodeStatus::Available => {
                Enter(Available, Reason::Joined)
            }
            _ => Wait,
        },

        Available if facts.drainer() == Some(Drainer::Us) => {
            Enter(Integrating, Reason::StillDrained)
        }
        Available => Wait,

        Draining | Drained if let Some(reason) = facts.newly_ordered() => {
            Enter(drone.state, reason)
        }
        Draining | Drained if facts.was_resumed() => Enter(Integrating, Reason::Resumed),
        // Without a record it could show only by a whole time-out that it has no job.
        Draining if facts.was_ordered_out_before_joining() && facts.needs_record() => {
            Do(Step::Integrate)
        }
        Draining if facts.must_spare_a_job() => Do(Step::Undrain),
        Draining if facts.needs_drain() => Do(Step::Drain),
        Draining if facts.is_empty() => Enter(Drained, same_reason()),
        // Someone could resume it, and the next job must not outlast it either.
        Draining => facts.when(facts.needs_reservation() && facts.may_reserve(), Step::Reserve),

        Drained if matches!(facts.node, Seen::Unknown) => Wait,
        Drained if !facts.is_empty() => Enter(Draining, same_reason()),
        Drained if facts.may_end() => Enter(Terminating, same_reason()),
        Drained => Wait,
    }
}
