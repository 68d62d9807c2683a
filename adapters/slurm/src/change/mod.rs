//! The changes that the manager asks of Slurm, each a series of reads and edits.
//!
//! Each function takes the `Client` and the nodes to change, and returns `Outcome`s. A function reads
//! what it needs from Slurm, so it is safe to repeat after a failure. Only `set_aside` and `comments` keep any state.

pub(crate) mod comments;
pub(crate) mod gate;
pub(crate) mod nodes;
mod owner;
pub(crate) mod placeholders;
pub(crate) mod power;
pub(crate) mod removal;
pub(crate) mod requeue;
pub(crate) mod reservations;
pub(crate) mod set_aside;
pub(crate) mod upkeep;

pub(crate) use self::owner::Owner;
