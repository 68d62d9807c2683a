//! Takes the output of Slurm's commands, and returns values. It owns no state, and does no I/O.
//!
//! Each parser stands beside the `command` whose output it reads, as the two must agree on the
//! columns. `rest` fills the same rows (`NodeRow`, `JobRow`, `RequestRow`) from JSON, so what a
//! node's or a job's fields mean is decided here alone.

pub(crate) mod accounting;
pub(crate) mod admin_comments;
pub(crate) mod allocations;
mod array_tasks;
pub(crate) mod constraint;
pub(crate) mod gres;
pub(crate) mod groups;
pub(crate) mod job_details;
pub(crate) mod job_nodes;
pub(crate) mod job_partitions;
pub(crate) mod job_row;
pub(crate) mod killed_jobs;
pub(crate) mod licences;
pub(crate) mod members;
pub(crate) mod nodes;
pub(crate) mod partitions;
pub(crate) mod queue;
pub(crate) mod reasons;
pub(crate) mod records;
pub(crate) mod request;
mod request_columns;
pub(crate) mod reservations;
pub(crate) mod rows;
pub(crate) mod running_jobs;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod squeue;
mod started;
mod state;
pub(crate) mod table;
mod task_rules;
pub(crate) mod visibility;
