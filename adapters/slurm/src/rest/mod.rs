//! slurmrestd, as a second way to the same controller.

mod call;
mod config;
mod edits;
mod jobs;
mod nodes;
mod reservations;
mod token;
mod values;

use std::time::Duration;

use dronekeeper_api::{Name, ReadError, Snapshot, Time};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::call::Failure;
pub(crate) use self::config::RestConfig;
use self::jobs::JobsReply;
use self::nodes::{NodesReply, PartitionsReply};
use self::token::Tokens;
use crate::config::Ratio;
use crate::partitions::Partitions;
use crate::queue::Queue;
use crate::records::Records;
use crate::removal::NodesOfJobs;
use crate::settings::Settings;

/// The versions `v0.0.N` in the order in which they are tried. The newest is not the first, as it
/// does not say which jobs are exclusive.
const VERSIONS: [u32; 8] = [44, 45, 43, 42, 41, 40, 39, 38];
/// The first that can be asked for `FUTURE` records.
const FIRST_WITH_FLAGS: u32 = 40;

pub(crate) struct Rest {
    http: reqwest::Client,
    base: String,
    tokens: Tokens,
    versions: Vec<u32>,
    /// How long it is passed over after a failure, so that a hung server costs few time-outs.
    pause: Duration,
    /// Negotiated when first needed, and again after any failure, which may be an upgrade.
    server: Mutex<Option<Server>>,
    /// The last failure, and until when it is passed over.
    failure: Mutex<Option<(ReadError, Time)>>,
}

#[derive(Debug, Clone, Deserialize)]
struct Server {
    #[serde(skip)]
    version: u32,
    release: String,
    cluster: Option<Name>,
}

impl Server {
    fn release(&self) -> Option<(u32, u32)> {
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

impl Rest {
    async fn server(&self) -> Result<Server, Failure> {
        if let Some(server) = self.server.lock().clone() {
            return Ok(server);
        }
        let mut first_error = None;
        for &version in &self.versions {
            match self.get::<Ping>(version, "ping").await {
                Ok(ping) => {
                    return Ok(self
                        .server
                        .lock()
                        .insert(Server { version, ..ping.meta.slurm })
                        .clone());
                }
                Err(Failure::NotServed(_)) => {}
                // Some versions need slurmdbd, which others beside them do not.
                Err(error @ Failure::Answered(_)) => first_error = first_error.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            Failure::NotServed(match self.versions[..] {
                [only] => format!("v0.0.{only}"),
                _ => "any version from v0.0.38 to v0.0.45".to_owned(),
            })
        }))
    }

    async fn read<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        let reply = self.get(self.server().await?.version, route).await;
        reply.inspect_err(|_| *self.server.lock() = None)
    }

    /// The cluster's name, and its release.
    pub(crate) async fn identity(&self) -> Result<(Name, String), ReadError> {
        let Server { version, release, cluster } = self.server().await?;
        let nameless = || {
            ReadError::Unavailable(format!("slurmrestd v0.0.{version} does not name its cluster"))
        };
        Ok((cluster.filter(|name| !name.is_empty()).ok_or_else(nameless)?, release))
    }

    /// What `check` says of it. A ping alone would not try the token.
    pub(crate) async fn describe(&self) -> Result<String, ReadError> {
        self.read::<PartitionsReply>("partitions").await?;
        let Server { version, release, .. } = self.server().await?;
        Ok(format!("Slurm {release}, API v0.0.{version}"))
    }

    pub(crate) async fn nodes(
        &self,
        signature: &str,
        ratios: &[Ratio],
    ) -> Result<Option<Snapshot>, ReadError> {
        let began = Time::now();
        let nodes = match self.read::<NodesReply>("nodes").await {
            // So v0.0.38 speaks of a cluster without nodes. An error proves nothing, and `sinfo` will tell.
            Err(Failure::Answered(words)) if words.starts_with(crate::edit::NO_SUCH_NODE) => {
                return Ok(None);
            }
            reply => reply?.into_nodes(signature, ratios),
        };
        Ok(Some(Snapshot { began, unfiltered: true, nodes, ..Snapshot::default() }))
    }

    pub(crate) async fn queue(
        &self,
        settings: &Settings,
    ) -> Result<Option<(Time, Queue)>, ReadError> {
        let began = Time::now();
        Ok(Some((began, self.read::<JobsReply>("jobs").await?.into_queue(began, settings)?)))
    }

    pub(crate) async fn nodes_of_jobs(&self) -> Result<Option<NodesOfJobs>, ReadError> {
        Ok(Some(self.read::<JobsReply>("jobs").await?.into_nodes()))
    }

    /// Whose token it has.
    pub(crate) async fn user(&self) -> Result<Option<String>, ReadError> {
        Ok(self.tokens.get().await.map_err(Failure::NotDelivered)?.user)
    }

    pub(crate) async fn partitions(&self) -> Result<Option<Partitions>, ReadError> {
        Ok(Some(self.read::<PartitionsReply>("partitions").await?.into_partitions()))
    }

    pub(crate) async fn records(&self) -> Result<Option<Records>, ReadError> {
        if self.server().await?.version < FIRST_WITH_FLAGS {
            return Ok(None);
        }
        let route = "nodes?flags=ALL&flags=DETAIL&flags=MIXED&flags=FUTURE";
        Ok(Some(self.read::<NodesReply>(route).await?.into_records()))
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.failure.lock().as_ref().is_some_and(|(_, until)| Time::now() < *until)
    }

    /// Takes note of how a read went, and logs each turn for the better or the worse.
    pub(crate) fn note(&self, error: Option<&ReadError>) {
        let now = error.map(|error| (error.clone(), Time::now() + self.pause));
        match (std::mem::replace(&mut *self.failure.lock(), now), error) {
            (None, Some(error)) => tracing::warn!("{error}; trying Slurm's commands instead"),
            (Some(_), None) => tracing::info!("slurmrestd answers again"),
            _ => {}
        }
    }

    /// For when the commands fail too, and so are no better. Returns its own last failure.
    pub(crate) fn end_rest(&self) -> Option<ReadError> {
        let mut failure = self.failure.lock();
        let (error, until) = failure.as_mut()?;
        *until = Time::default();
        Some(error.clone())
    }
}
