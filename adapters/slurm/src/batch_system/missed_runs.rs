//! Fetches from the accounting the jobs that the controller has forgotten between two reads.

use std::time::Duration;

use dronekeeper_api::{Snapshot, Time};
use parking_lot::Mutex;

use crate::client::Client;
use crate::parse::settings::Settings;

/// The bill must not make the view of the pool stale.
const PATIENCE: Duration = Duration::from_secs(20);

/// Up to when the manager has been shown every job, if it cares.
#[derive(Default)]
pub(super) struct MissedRuns(Mutex<Option<Time>>);

impl MissedRuns {
    pub(super) fn recall_since(&self, time: Time) {
        *self.0.lock() = Some(time);
    }

    /// To be called for each whole read. A failure is not tried again, as the drones may have been
    /// billed by then.
    pub(super) async fn add_to(
        &self,
        snapshot: &mut Snapshot,
        client: &Client,
        settings: &Settings,
    ) {
        let Some(last) = self.0.lock().replace(snapshot.began) else { return };
        let span = Time::now().since(last);
        if !settings.has_accounting || settings.min_job_age.is_none_or(|age| span < age) {
            return;
        }
        let failure = match tokio::time::timeout(PATIENCE, client.ended_jobs(span)).await {
            Ok(Ok(jobs)) => {
                return jobs
                    .into_iter()
                    .for_each(|job| job.add_runs_to(&mut snapshot.runs, &snapshot.nodes));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "sacct takes too long".to_owned(),
        };
        tracing::warn!("the bill may lack jobs that have ended since {last}: {failure}");
    }
}
