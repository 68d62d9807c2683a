//! dronekeeper lends a batch system machines that it does not own. See docs/architecture.md.

mod cli;
mod config;
#[cfg(fuzzing)]
pub mod fuzz;
mod hooks;
mod manager;
mod operations;
mod planner;
mod registry;
mod simulation;
mod sinks;
mod tardis;
mod telemetry;
#[cfg(test)]
mod tests;
mod web;

pub use cli::main;
