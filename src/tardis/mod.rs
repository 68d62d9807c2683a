//! What serves a site that comes from TARDIS. See docs/tardis.md.
//!
//! - [`translate`] takes the files of COBalD and TARDIS, and returns a native configuration.
//! - [`takeover`] takes TARDIS's registry, and returns the drones that a new registry starts with.
//! - [`TardisWatch`] notices a TARDIS that still runs beside this manager.
//! - [`TardisApi`] returns listeners for TARDIS's REST API and gauges, which `web` serves.
//!
//! TARDIS's names for a drone's states are in `sinks::tardis_names`, as the sinks use them too.

mod api;
mod config;
mod drone;
pub(crate) mod takeover;
mod watch;

pub(crate) use self::api::{TardisApi, TardisApiSettings};
pub(crate) use self::config::translate;
pub(crate) use self::watch::TardisWatch;
