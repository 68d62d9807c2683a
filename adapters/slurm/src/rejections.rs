//! Says why new nodes are turned away.
//!
//! A node that registers with too little memory, or without its GPUs, keeps its hidden `FUTURE`
//! record. No `sinfo` shows it, and it would seem simply never to have joined.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{Name, Time};
use parking_lot::Mutex;

use crate::client::Client;
use crate::records::records;

/// The look costs a whole read of the records, and only serves the log.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// When to look again, and the nodes that have been logged.
#[derive(Default)]
pub(crate) struct Rejections(Mutex<(Time, BTreeSet<Name>)>);

impl Rejections {
    pub(crate) async fn log_new(&self, client: &Client) {
        let state = || self.0.lock();
        if Time::now() < state().0 {
            return;
        }
        let mut records = records(client).await.unwrap_or_default();
        records.retain(|_, record| record.future && record.rejection.is_some());
        let next = (Time::now() + LOOK_EVERY, records.keys().cloned().collect());
        let (_, logged) = std::mem::replace(&mut *state(), next);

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
