//! What operators ask and order, the same from the command line and over HTTP.
//!
//! The fields of these types are a contract, and the registry's own forms are not.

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
