//! Carries the calls of Slurm's power-save programs to the manager, which may be another user.

mod access;
mod call;
mod spool;

pub(crate) use self::call::Call;
pub(crate) use self::spool::{CallFile, Spool, SpoolError};
