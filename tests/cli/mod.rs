//! The command line, without real servers.

mod config;
mod manager;
mod nodes;
mod power_save;
mod rest;
mod simulate;
