//! The reads and edits that slurmrestd offers, and whether it is to be asked at all just now.

use std::time::Duration;

use dronekeeper_api::{Name, Outcome, ReadError, RefusalKind, Snapshot, Time};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::accounting::{self, AssociationsReply, QosReply};
use super::connection::{Connection, Failure};
use super::edits;
use super::jobs::JobsReply;
use super::licences::LicencesReply;
use super::nodes::NodesReply;
use super::partitions::PartitionsReply;
use super::reservations::ReservationsReply;
use super::version::{Server, negotiate};
use crate::edit::{NO_SUCH_NODE, NodeEdit, ReservationEdit};
use crate::parse::accounting::Accounting;
use crate::parse::job_nodes::JobNodes;
use crate::parse::licences::Licences;
use crate::parse::nodes::Ratio;
use crate::parse::partitions::Partitions;
use crate::parse::queue::Queue;
use crate::parse::records::Records;
use crate::parse::reservations::Reservations;
use crate::parse::settings::Settings;

/// The first API version that can be asked for `FUTURE` records.
const FIRST_WITH_FLAGS: u32 = 40;

/// One slurmrestd. A read or an edit returns `None` if this server cannot serve it, and the caller
/// then runs a command instead.
pub(crate) struct Rest {
    connection: Connection,
    /// The API versions to try, in order.
    versions: Vec<u32>,
    /// How long the server is left alone after a failed read, so that a hung server does not cost a
    /// time-out in every cycle.
    pause: Duration,
    /// Negotiated when first needed, and again after a failed read, whose cause may be an upgrade.
    server: Mutex<Option<Server>>,
    /// Why the last read failed, if it did, and when the pause ends.
    failure: Mutex<Option<(ReadError, Time)>>,
}

impl Rest {
    pub(super) fn new(connection: Connection, versions: Vec<u32>, pause: Duration) -> Self {
        Self { connection, versions, pause, server: Mutex::default(), failure: Mutex::default() }
    }

    async fn server(&self) -> Result<Server, Failure> {
        if let Some(server) = self.server.lock().clone() {
            return Ok(server);
        }
        let server = negotiate(&self.connection, &self.versions).await?;
        Ok(self.server.lock().insert(server).clone())
    }

    async fn read<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        let reply = self.connection.get(self.server().await?.version, route).await;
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

    /// The release and the API version, for `dronekeeper check`. The partitions are read first, as a
    /// ping alone would not test the token.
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
            // v0.0.38 gives this error for a cluster without nodes. An error does not prove that all
            // nodes are gone, so leave the answer to `sinfo`.
            Err(Failure::Answered(words)) if words.starts_with(NO_SUCH_NODE) => {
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

    pub(crate) async fn job_nodes(&self) -> Result<Option<JobNodes>, ReadError> {
        Ok(Some(self.read::<JobsReply>("jobs").await?.into_job_nodes()))
    }

    /// The user whose token we send.
    pub(crate) async fn user(&self) -> Result<Option<String>, ReadError> {
        Ok(self.connection.tokens.get().await.map_err(Failure::NotDelivered)?.user)
    }

    pub(crate) async fn partitions(&self) -> Result<Option<Partitions>, ReadError> {
        Ok(Some(self.read::<PartitionsReply>("partitions").await?.into_partitions()))
    }

    pub(crate) async fn licences(&self) -> Result<Option<Licences>, ReadError> {
        Ok(Some(self.read::<LicencesReply>("licenses").await?.into_licences()))
    }

    /// A failure here is slurmdbd's as a rule, and says nothing of the server's other routes.
    pub(crate) async fn accounting(&self, cluster: &str) -> Result<Accounting, ReadError> {
        let version = self.server().await?.version;
        let qos: QosReply = self.connection.get_accounting(version, "qos").await?;
        let route = format!("associations?cluster={cluster}");
        let associations: AssociationsReply =
            self.connection.get_accounting(version, &route).await?;
        Ok(accounting::combine(qos, associations))
    }

    pub(crate) async fn records(&self) -> Result<Option<Records>, ReadError> {
        if self.server().await?.version < FIRST_WITH_FLAGS {
            return Ok(None);
        }
        let route = "nodes?flags=ALL&flags=DETAIL&flags=MIXED&flags=FUTURE";
        Ok(Some(self.read::<NodesReply>(route).await?.into_records()))
    }

    pub(crate) async fn reservations(&self) -> Result<Option<Reservations>, ReadError> {
        let reply = self.read::<ReservationsReply>("reservations").await?;
        Ok(Some(reply.into_reservations(Time::now())))
    }

    /// A refusal means that nothing was changed.
    pub(crate) async fn edit_nodes(&self, edit: &NodeEdit<'_>) -> Option<Outcome> {
        match self.server().await {
            Ok(server) => edits::edit_nodes(&self.connection, &server, edit).await,
            Err(failure) => Some(Outcome::refused(RefusalKind::Invalid, &failure.to_string())),
        }
    }

    pub(crate) async fn edit_reservations(&self, edits: &[ReservationEdit]) -> Option<Outcome> {
        edits::edit_reservations(&self.connection, &self.server().await.ok()?, edits).await
    }

    /// Whether a read has failed lately, so that the commands are to be used instead.
    pub(crate) fn is_paused(&self) -> bool {
        self.failure.lock().as_ref().is_some_and(|(_, until)| Time::now() < *until)
    }

    /// Starts a pause if a read has failed. Logs the first failure, and the first success after it.
    pub(crate) fn note_read(&self, error: Option<&ReadError>) {
        let now = error.map(|error| (error.clone(), Time::now() + self.pause));
        match (std::mem::replace(&mut *self.failure.lock(), now), error) {
            (None, Some(error)) => tracing::warn!("{error}; trying Slurm's commands instead"),
            (Some(_), None) => tracing::info!("slurmrestd answers again"),
            _ => {}
        }
    }

    /// Lets the next read try slurmrestd again, as the commands have failed too. Returns slurmrestd's
    /// last failure.
    pub(crate) fn end_pause(&self) -> Option<ReadError> {
        let mut failure = self.failure.lock();
        let (error, until) = failure.as_mut()?;
        *until = Time::default();
        Some(error.clone())
    }
}
