//! The command line, without real servers.

mod api;
pub(crate) mod config;
pub(crate) mod manager;
mod nodes;
mod orders;
mod power_save;
mod reload;
mod rest;
mod simulate;
pub(crate) mod tardis;
