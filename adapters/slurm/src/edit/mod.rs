//! One change to nodes or to a reservation, as plain data. It owns no state, and does no I/O.
//!
//! `change` makes these values, and `client` sends each through slurmrestd or `scontrol`. This module
//! also has their spelling for `scontrol`, and says what Slurm's answers to them mean.

mod nodes;
mod outcomes;
mod reservations;

pub(crate) use self::nodes::{LIST_LENGTH, NodeEdit, is_one_node, list};
pub(crate) use self::outcomes::{
    FirstFailure, NO_SUCH_NODE, NO_SUCH_RESERVATION, NO_SUCH_TRANSITION, complains_of,
    done_despite, scontrol_outcome,
};
pub(crate) use self::reservations::{Purpose, ReservationEdit};
