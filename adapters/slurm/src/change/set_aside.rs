//! Has Slurm look again at the jobs that it has set aside for lack of nodes.
//!
//! When the records that a waiting job needs are deleted, the scheduler gives it the reason
//! `BadConstraints` and priority 0, and no longer tries it. Slurm takes such jobs up again only
//! within half a minute after the nodes' features have changed, and a new record without a feature
//! is no such change.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, Snapshot};
use parking_lot::Mutex;

use crate::client::Client;
use crate::edit::{LIST_LENGTH, list};

const REASON: &str = "BadConstraints";

/// The ids of the waiting jobs that have been seen set aside. A job stays here while it waits, as
/// Slurm may set it aside again between a read and the next new record.
#[derive(Default)]
pub(crate) struct SetAside(Mutex<BTreeSet<Name>>);

impl SetAside {
    pub(crate) fn note(&self, snapshot: &Snapshot) {
        if snapshot.partial.is_some() {
            return;
        }
        let mut known = self.0.lock();
        let mut found = BTreeSet::new();
        for group in &snapshot.jobs {
            let is_set_aside = group.forecast.reason == REASON;
            if is_set_aside || !known.is_empty() && group.blocked.is_none() {
                let ids = group.members().map(|(id, _)| id);
                found.extend(ids.filter(|id| is_set_aside || known.contains(*id)).map(Name::new));
            }
        }
        *known = found;
    }

    /// To be called when there are new records.
    ///
    /// Any update of a job gives it its priority back, if its reason is `BadConstraints` at that very
    /// moment. So, unlike `scontrol release`, this cannot undo a hold that someone has set since the
    /// queue was read. `DelayBoot` is the field that is updated because it matters only to nodes that
    /// reboot to change their features, and is 0 by default.
    pub(crate) async fn take_up(&self, client: &Client) {
        let jobs = self.0.lock().clone();
        for batch in jobs.iter().collect::<Vec<_>>().chunks(LIST_LENGTH) {
            let keys = vec![list("JobId", batch.iter().copied()), "DelayBoot=0".to_owned()];
            // A job that has gone meanwhile gives an error, and the others are still updated.
            if let Some(problem) = client.scontrol("update", keys).await.problem() {
                tracing::info!("not all jobs with {REASON} were taken up again: {problem}");
            }
        }
    }
}
