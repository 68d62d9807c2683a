//! Carries the calls of Slurm's power-save programs to the manager, which may run as another user.
//!
//! It owns the spool: a folder with one file for each call. `dronekeeper slurm resume` and its
//! siblings put a [`Call`] there, and the manager reads it back as the planner's `Hook`.

mod access;
mod call;
mod spool;

pub(crate) use self::call::Call;
pub(crate) use self::spool::{CallFile, Spool, SpoolError};
