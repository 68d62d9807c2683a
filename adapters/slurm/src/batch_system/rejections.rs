//! Logs why Slurm rejects the registration of new nodes.
//!
//! A node that registers with too little memory, or without its GPUs, keeps its hidden `FUTURE`
//! record. `sinfo` does not show that record, so the node would seem never to have tried to join.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{Name, Time};
use parking_lot::Mutex;

use crate::client::Client;

/// Each look reads all records, and serves only the log, so it is not done in every cycle.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// When to look again, and the nodes that have been logged.
#[derive(Default)]
pub(super) struct Rejections(Mutex<(Time, BTreeSet<Name>)>);

impl Rejections {
    pub(super) async fn log_new(&self, client: &Client) {
        if Time::now() < self.0.lock().0 {
            return;
        }
        let mut records = client.records().await.unwrap_or_default();
        records.retain(|_, record| record.future && record.rejection.is_some());
        let next = (Time::now() + LOOK_EVERY, records.keys().cloned().collect());
        let (_, logged) = std::mem::replace(&mut *self.0.lock(), next);

        let mut by_reason: BTreeMap<String, BTreeSet<Name>> = BTreeMap::new();
        for (name, record) in records.into_iter().filter(|(name, _)| !logged.contains(name)) {
            by_reason.entry(record.rejection.unwrap_or_default()).or_default().insert(name);
        }
        for (reason, names) in by_reason {
            let (count, example) = (names.len(), names.first().cloned().unwrap_or_default());
            tracing::warn!(
                "Slurm has turned away {count} of the new nodes, such as {example}: {reason}"
            );
        }
    }
}
