//! The command line, without real servers.

mod advice;
mod api;
mod backup;
mod config;
pub(crate) mod manager;
pub(crate) mod manual;
mod money;
mod nodes;
mod orders;
mod power_save;
mod reload;
mod rest;
mod simulate;
pub(crate) mod tardis;
mod upgrade;
