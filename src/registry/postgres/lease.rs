//! The lease that makes one of several managers the leader.
//!
//! It runs on the database's clock. Each new leader raises the epoch, which its predecessor then
//! fails to match.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_postgres::Client;

use super::connection::in_time;
use crate::registry::fence::Lease;
use crate::registry::{Fault, this_process};

/// A standby asks every second, so it takes over within this and a second.
const TERM: Duration = Duration::from_secs(10);
/// The leader gives up this much early, in case its clock runs slower than the database's.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Term {
    client: Arc<Client>,
    pub(super) epoch: i64,
    /// From before the last renewal was sent, so never later than the database has it.
    renewed: Mutex<Instant>,
}

impl Term {
    pub(super) async fn begin(client: &Arc<Client>) -> Result<Option<Self>, Fault> {
        let take = "UPDATE dronekeeper.lease \
                    SET holder = $1, epoch = epoch + 1, expires = clock_timestamp() + make_interval(secs => $2) \
                    WHERE expires <= clock_timestamp() RETURNING epoch";
        let renewed = Mutex::new(Instant::now());
        let row = in_time(client.query_opt(take, &[&this_process(), &TERM.as_secs_f64()])).await?;
        row.map(|row| Ok(Self { client: client.clone(), epoch: row.try_get(0)?, renewed }))
            .transpose()
    }

    pub(super) async fn renew(&self) -> Result<(), Fault> {
        let sent = Instant::now();
        // An action that found the lease run out was abandoned, so this term must not go on.
        if !self.is_current() || !self.expire_in(TERM).await? || !self.is_current() {
            return Err(Fault::Deposed);
        }
        *self.renewed.lock() = sent;
        Ok(())
    }

    /// False if the lease is no longer ours.
    pub(super) async fn expire_in(&self, span: Duration) -> Result<bool, Fault> {
        let update = "UPDATE dronekeeper.lease SET expires = clock_timestamp() + make_interval(secs => $2) \
                      WHERE epoch = $1 AND expires > clock_timestamp()";
        Ok(in_time(self.client.execute(update, &[&self.epoch, &span.as_secs_f64()])).await? == 1)
    }
}

#[async_trait]
impl Lease for Term {
    async fn confirm(&self) -> bool {
        let select =
            "SELECT FROM dronekeeper.lease WHERE epoch = $1 AND expires > clock_timestamp()";
        matches!(in_time(self.client.query_opt(select, &[&self.epoch])).await, Ok(Some(_)))
    }

    fn is_current(&self) -> bool {
        self.renewed.lock().elapsed() < TERM - MARGIN
    }
}
