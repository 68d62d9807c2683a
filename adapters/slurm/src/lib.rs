//! Slurm as the batch system, through its commands or slurmrestd; and as a site for pilots.
//!
//! Each module imports only those above it.
//!
//! | Module | What it does |
//! |---|---|
//! | `parse` | Turns the output of Slurm's commands into values, without I/O |
//! | `rules` | Applies partitions, reservations and limits to the waiting jobs, without I/O |
//! | `edit` | Describes a change to nodes or reservations, without I/O |
//! | `rest` | Gets the same values from slurmrestd, and sends edits to it |
//! | `client` | Makes every read and edit, through slurmrestd or else a command |
//! | `change` | Changes that take several reads and edits, such as removing a node |
//! | `setup` | Reads slurm.conf, and compares it with what the manager needs |
//! | `pilots` | The `slurm` site, whose drones are jobs on another cluster |
//! | `batch_system` | The `BatchSystem` trait, in terms of the above |
//! | `config` | The keys of `batch_system`, from which the adapter is built |

mod batch_system;
mod change;
mod client;
mod config;
mod edit;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod parse;
mod pilots;
#[cfg(test)]
mod properties;
mod rest;
mod rules;
pub mod setup;

pub use crate::config::SlurmConfig;
pub use crate::pilots::PilotConfig;
