//! The commits that could not be written because the registry's disk is full.
//!
//! A full disk must not leave idle machines running, so the manager goes on ending them. Its
//! commits wait here meanwhile. Once there is room, they are stored in order, each with the time at
//! which it was made.

use std::collections::VecDeque;

use dronekeeper_api::Time;

use crate::registry::{Commit, Registry, RegistryError};

#[derive(Default)]
pub(super) struct Backlog(VecDeque<(Commit, Time)>);

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a waiting commit has acted on this order. The registry still lists the order as
    /// open, so without this check the planner would get it again at each poll.
    pub(super) fn has_taken_order(&self, number: i64) -> bool {
        self.0.iter().any(|(commit, _)| commit.orders_taken.contains(&number))
    }

    /// Stores the waiting commits, and then `commit`. A full disk is no error: whatever could not
    /// be stored goes on waiting.
    pub(super) async fn store(
        &mut self,
        registry: &mut Registry,
        commit: &Commit,
        now: Time,
    ) -> Result<(), RegistryError> {
        let all = async {
            while let Some((earlier, at)) = self.0.front() {
                registry.commit(earlier, *at).await?;
                self.0.pop_front();
            }
            registry.commit(commit, now).await
        };
        match all.await {
            Err(error) if error.is_disk_full() => self.push(commit.clone(), now),
            result => result?,
        }
        Ok(())
    }

    /// Queues `commit`. The planner's state, the report, the sinks' progress and the recent past are each stored
    /// whole, so their older copies are dropped. Otherwise a long outage would fill the memory with
    /// them.
    fn push(&mut self, commit: Commit, now: Time) {
        for (earlier, _) in &mut self.0 {
            earlier.changes.saved_state.take_if(|_| commit.changes.saved_state.is_some());
            earlier.report.take_if(|_| commit.report.is_some());
            earlier.sinks.take_if(|_| commit.sinks.is_some());
            earlier.recent.take_if(|_| commit.recent.is_some());
        }
        self.0.push_back((commit, now));
        self.0.retain(|(commit, _)| *commit != Commit::default());
    }
}
