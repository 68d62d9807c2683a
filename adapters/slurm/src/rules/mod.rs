//! Takes the queue and what has been read of the cluster's rules, and works out where each waiting job
//! may run and how many may start. It owns no state, and does no I/O.
//!
//! A rule that cannot be judged, such as a group that the commands' host does not know, lets the job
//! through. The planner then learns from a job that does not start.

mod admission;
mod allowances;
mod limits;
pub(crate) mod placeholders;
mod policy;
pub(crate) mod reservations;
mod terms;

pub(crate) use self::admission::admit;
pub(crate) use self::allowances::allowances;
pub(crate) use self::policy::Policy;
