//! dronekeeper lends a batch system machines that it does not own. See docs/architecture.md.

mod cli;
mod config;
mod desk;
#[cfg(fuzzing)]
pub mod fuzz;
mod hooks;
mod manager;
mod planner;
mod registry;
mod simulation;
mod sinks;
mod takeover;
mod tardis_words;
mod telemetry;
mod web;

pub use cli::main;
