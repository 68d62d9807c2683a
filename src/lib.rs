//! dronekeeper lends a batch system machines that it does not own. See docs/architecture.md.

mod cli;
mod config;
#[cfg(fuzzing)]
pub mod fuzz;
mod hooks;
mod manager;
mod planner;
mod registry;
mod simulation;

pub use cli::main;
