//! Finds a version of the API that both the server and dronekeeper speak.

use dronekeeper_api::Name;
use serde::Deserialize;

use super::connection::{Connection, Failure};

/// The versions `v0.0.N`, in the order in which they are tried. 44 comes before 45, as 45 does not
/// say which jobs are exclusive.
pub(super) const VERSIONS: [u32; 8] = [44, 45, 43, 42, 41, 40, 39, 38];

/// What the server says of itself, and the API version in which it answered.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Server {
    #[serde(skip)]
    pub(super) version: u32,
    /// Slurm's release, such as `24.11.5`.
    pub(super) release: String,
    pub(super) cluster: Option<Name>,
}

impl Server {
    pub(super) fn release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.release.split('.').map_while(|number| number.parse().ok());
        numbers.next().zip(numbers.next())
    }
}

#[derive(Deserialize)]
struct Ping {
    meta: Meta,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(alias = "Slurm")]
    slurm: Server,
}

/// Takes the first of `versions` in which the server answers a ping.
pub(super) async fn negotiate(
    connection: &Connection,
    versions: &[u32],
) -> Result<Server, Failure> {
    let mut first_error = None;
    for &version in versions {
        match connection.get::<Ping>(version, "ping").await {
            Ok(ping) => return Ok(Server { version, ..ping.meta.slurm }),
            Err(Failure::NotServed(_)) => {}
            // Some versions fail without slurmdbd, while others of the same server work.
            Err(error @ Failure::Answered(_)) => first_error = first_error.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        Failure::NotServed(match versions {
            [only] => format!("v0.0.{only}"),
            _ => "any version from v0.0.38 to v0.0.45".to_owned(),
        })
    }))
}
