//! What the manager keeps in the batch system besides its drones' nodes, and when it sees to that.
//!
//! [`Placeholders`] and [`Tidying`] each own the schedule of one periodic call, and store nothing.
//! They take that call's outcomes, and return the call when it is due. Each call states all that
//! should exist, so that the batch system's adapter can mend any difference.

mod periodic;
mod placeholders;
mod tidying;

pub(super) use self::placeholders::Placeholders;
pub(super) use self::tidying::{Tidying, slot_time_limits};
