//! The queries and orders that the command line and the HTTP API share.
//!
//! This folder keeps no state. It takes a request, with the registry or a list of drones, and
//! returns a view to print or send. An order is only written to the registry, where the leader
//! finds it.
//!
//! Scripts rely on the JSON fields of the views. The stored forms are no such contract, which is
//! why a `Drone` is never shown as it is.

pub(crate) mod bill;
pub(crate) mod csv;
pub(crate) mod drones;
pub(crate) mod history;
pub(crate) mod orders;
pub(crate) mod usage;

use dronekeeper_api::excerpt;

use crate::registry::RegistryError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OperationError {
    #[error("there is no {kind} `{name}`")]
    Unknown { kind: &'static str, name: String },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

impl OperationError {
    fn unknown(kind: &'static str, name: &str) -> Self {
        Self::Unknown { kind, name: excerpt(name) }
    }
}
