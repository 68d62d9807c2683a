//! What each drone does next, and the batching of those steps into actions.
//!
//! This folder owns no state. It takes the fleet, the reads and the limits, has the fleet make each
//! move that the facts allow, and returns the calls that the drones then need.
//!
//! `next.rs` is the table of moves. It asks its questions of `facts/`, where most of the safety
//! rules are. The reasons for which a drone must leave, whatever demand says, are in `must_leave.rs`.

mod batching;
mod facts;
mod must_leave;
mod next;

use dronekeeper_api::DroneId;

pub(super) use self::batching::batch;
use self::facts::Facts;
use self::next::Next;
use super::fleet::{Fleet, FleetEntry};
use super::limits::Limits;
use super::model::{Clock, Policy, State, Step};
use super::reads::Reads;

/// What the life cycle reads besides the drone.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) policy: &'a Policy,
    pub(super) reads: &'a Reads,
    pub(super) limits: &'a Limits,
    pub(super) clock: &'a Clock,
}

/// A plan advances the drones twice: before the pool is sized, so that demand sees them as they
/// are, and afterwards, to act on what demand has changed.
#[derive(Clone, Copy)]
pub(super) enum Pass<'a> {
    /// Ends no drone that demand could still undrain.
    KeepReusable,
    /// Looks only at the drones that had something to do in the first pass, or have changed since.
    MayTerminate { first: &'a Moves },
}

/// What the drones wait for after a pass.
#[derive(Default)]
pub(super) struct Moves {
    pub(super) steps: Vec<(DroneId, Step)>,
    /// The drones whose terminations are under way, and must be stopped if they still can be.
    pub(super) aborts: Vec<DroneId>,
    /// The drones that had anything to do, in the order of their ids.
    active: Vec<DroneId>,
}

/// Moves every drone as far as the facts allow.
pub(super) fn advance(fleet: &mut Fleet, pass: Pass<'_>, inputs: Inputs<'_>) -> Moves {
    let decide = |entry: &FleetEntry| next::next(&Facts::of(entry, inputs));
    let decisions = candidates(fleet, pass).map(|entry| (entry, decide(entry)));
    let decisions: Vec<(DroneId, Next)> = decisions
        .filter(|(_, next)| *next != Next::Wait)
        .map(|(entry, next)| (entry.drone().id.clone(), next))
        .collect();

    let mut moves = Moves::default();
    for (id, mut next) in decisions {
        while let Next::Enter(state, reason) = &next {
            if matches!(pass, Pass::KeepReusable)
                && *state == State::Terminating
                && reason.may_undrain()
            {
                break;
            }
            let entered = fleet.enter(&id, *state, reason.clone(), inputs.clock.now);
            next = entered.map_or(Next::Wait, decide);
        }
        match next {
            Next::Wait | Next::Enter(..) => {}
            Next::Do(step) => moves.steps.push((id.clone(), step)),
            Next::Abort => moves.aborts.push(id.clone()),
            Next::CallOff(why) => fleet.forget_unlaunched(&id, why),
            Next::Forget => fleet.forget(&id),
        }
        moves.active.push(id);
    }
    moves
}

/// A drone that had nothing to do a moment ago, and that demand has left alone, still has nothing
/// to do. Passing over those saves a large pool half the work.
fn candidates<'a>(fleet: &'a Fleet, pass: Pass<'a>) -> impl Iterator<Item = &'a FleetEntry> {
    let mut active = match pass {
        Pass::KeepReusable => None,
        Pass::MayTerminate { first } => Some(first.active.iter().peekable()),
    };
    fleet.entries().filter(move |entry| {
        let (Some(active), id) = (&mut active, &entry.drone().id) else { return true };
        while active.next_if(|earlier| *earlier < id).is_some() {}
        entry.has_changed() || active.peek() == Some(&id)
    })
}
