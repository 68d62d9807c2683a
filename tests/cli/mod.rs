//! The command line, without real servers.

mod config;
mod manager;
mod nodes;
mod simulate;
