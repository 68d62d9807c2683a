//! Which new drones stand in for one that the scheduler has planned another job on.
//!
//! Backfill may take a new drone for a job that is due much later. The job that it was launched for
//! then gets a second. But backfill may want as many as it can get, so there is no third: the job
//! counts on the second whatever is planned there, and is backed off if it does not start.

use std::collections::BTreeSet;

use dronekeeper_api::{DroneId, Time};

use super::PoolView;
use crate::planner::model::PerMachineType;

#[derive(Default)]
pub(super) struct Replacements(BTreeSet<DroneId>);

impl Replacements {
    pub(super) fn has(&self, drone: &DroneId) -> bool {
        self.0.contains(drone)
    }

    /// Adds the drones that were requested after a planned one of their type had joined, as long as
    /// that one has had no job.
    pub(super) fn review(&mut self, pool: &PoolView<'_>) {
        self.0.retain(|id| pool.fleet.get(id).is_some());
        let mut taken_since: PerMachineType<Option<Time>> =
            pool.policy.machine_types.iter().map(|_| None).collect();
        for (entry, _) in pool.supply().serving().filter(|(_, node)| node.planned) {
            let drone = entry.drone();
            if let Some(id) = entry.machine_type().filter(|_| drone.idle_since == drone.joined) {
                taken_since[id] = taken_since[id].into_iter().chain(drone.joined).min();
            }
        }
        if taken_since.iter().any(Option::is_some) {
            let later = pool.fleet.entries().filter(|entry| {
                let since = entry.machine_type().and_then(|id| taken_since[id]);
                since.is_some_and(|since| entry.drone().created >= since)
            });
            self.0.extend(later.map(|entry| entry.drone().id.clone()));
        }
    }
}
