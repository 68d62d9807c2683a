//! The `api` section.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use dronekeeper_api::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BatchConfig;

/// The HTTP API, the dashboard and the metrics.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ApiConfig {
    /// An address and a port.
    #[serde(default = "default_listen")]
    listen: String,
    /// Holds the bearer token.
    pub(crate) token_file: Option<PathBuf>,
    /// Holds a second token, which only reads.
    pub(crate) read_token_file: Option<PathBuf>,
    pub(crate) tls: Option<TlsConfig>,
}

/// PEM files.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TlsConfig {
    /// The certificate, and then its chain.
    pub(crate) cert_file: PathBuf,
    pub(crate) key_file: PathBuf,
}

fn default_listen() -> String {
    "127.0.0.1:9615".to_owned()
}

impl ApiConfig {
    pub(super) fn resolve(&mut self, folder: &Path, batch: &BatchConfig) -> Result<(), Invalid> {
        self.tls.iter_mut().for_each(|tls| tls.resolve(folder));
        for file in self.token_file.iter_mut().chain(&mut self.read_token_file) {
            *file = folder.join(&file).components().collect();
        }
        // Without a `token_file`, a token is made up and printed. That is allowed only for a
        // simulated cluster on loopback, as a real manager's log must hold no token.
        let is_demo =
            self.address()?.ip().is_loopback() && matches!(batch, BatchConfig::Simulated(_));
        Invalid::unless(self.token_file.is_some() || is_demo, "token_file", "is required")
    }

    pub(crate) fn address(&self) -> Result<SocketAddr, Invalid> {
        socket_address("listen", &self.listen)
    }
}

impl TlsConfig {
    pub(super) fn resolve(&mut self, folder: &Path) {
        for file in [&mut self.cert_file, &mut self.key_file] {
            *file = folder.join(&file).components().collect();
        }
    }
}

pub(super) fn socket_address(key: &str, text: &str) -> Result<SocketAddr, Invalid> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
    address.map_err(|_| {
        Invalid::new(key, "must be an address and a port, such as 127.0.0.1:9615 or [::]:9615")
    })
}
