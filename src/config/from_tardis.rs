//! The `from_tardis` section: what a site that ran TARDIS keeps of it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Invalid, Name, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TlsConfig;
use super::api::socket_address;

/// What a site that ran TARDIS keeps of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FromTardis {
    /// Its SQLite registry, whose drones a new registry takes over.
    pub(crate) registry: Option<PathBuf>,
    pub(crate) rest: Option<RestConfig>,
    /// Where to serve its Prometheus gauges.
    gauges: Option<String>,
}

/// Its REST API.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RestConfig {
    listen: String,
    pub(crate) users: Vec<User>,
    pub(crate) tls: Option<TlsConfig>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct User {
    pub(crate) name: Name,
    /// From `dronekeeper hash-password`.
    pub(crate) password_hash: Secret,
    #[serde(default)]
    pub(crate) scopes: Vec<Name>,
}

impl FromTardis {
    pub(super) fn resolve(&mut self, folder: &Path) -> Result<(), Invalid> {
        self.registry = self.registry.take().map(|file| folder.join(file).components().collect());
        self.rest.iter_mut().flat_map(|rest| &mut rest.tls).for_each(|tls| tls.resolve(folder));
        self.rest_address().and(self.gauges_address()).map(drop)
    }

    pub(crate) fn rest_address(&self) -> Result<Option<SocketAddr>, Invalid> {
        let address = self.rest.as_ref().map(|rest| socket_address("listen", &rest.listen));
        address.transpose().map_err(|error| error.within(&["rest"]))
    }

    pub(crate) fn gauges_address(&self) -> Result<Option<SocketAddr>, Invalid> {
        self.gauges.as_ref().map(|address| socket_address("gauges", address)).transpose()
    }
}
