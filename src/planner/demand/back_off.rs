//! Notices jobs that do not start although drones stand idle for them.
//!
//! Some causes cannot be seen from outside: a licence, a topology, a partition that does not take
//! the drone. Without this, such a job would keep the pool, and the bill, up for ever.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobShape, Name, Time};
use serde::{Deserialize, Serialize};

use crate::planner::clock::Clock;
use crate::planner::packing::ShapeOutcome;
use crate::planner::tunables::{LONGEST_SHAPE_BACK_OFF, back_off};
use crate::planner::{Memory, Planner};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::planner) struct ShapeBackOff {
    strikes: u32,
    pub(in crate::planner) until: Time,
    /// The job that did not start. The back-off ends when it leaves the queue.
    pub(in crate::planner) job: Name,
}

/// The shapes that drones stand idle for.
#[derive(Debug, Default)]
pub(super) struct Vigil(BTreeMap<Arc<JobShape>, Watch>);

/// How things have stood for a shape, and since when.
#[derive(Debug)]
struct Watch {
    first_id: Name,
    count: u64,
    idle_drones: u64,
    since: Time,
}

impl Memory {
    /// Tells until when a shape of the current queue is backed off.
    pub(super) fn back_offs(&self) -> impl FnMut(&Arc<JobShape>) -> Option<Time> {
        // Spelling out a shape is slow, and a million groups may share a few.
        let mut by_address = HashMap::<_, _, foldhash::fast::RandomState>::default();
        move |shape| {
            if self.backed_off.is_empty() {
                return None;
            }
            let look_up = || Some(self.backed_off.get(&shape.to_string())?.until);
            *by_address.entry(Arc::as_ptr(shape)).or_insert_with(look_up)
        }
    }

    fn strike(&mut self, shape: &JobShape, job: &Name, patience: Duration, now: Time) {
        let entry = self.backed_off.entry(shape.to_string()).or_default();
        entry.strikes += 1;
        entry.until = now + back_off(patience * 4, entry.strikes, LONGEST_SHAPE_BACK_OFF);
        entry.job = job.clone();
    }
}

impl Planner {
    pub(super) fn watch_shapes(
        &mut self,
        shapes: &[ShapeOutcome],
        idle_timeout: Duration,
        clock: &Clock,
    ) {
        let patience = idle_timeout.max(self.policy.scheduler_patience());
        let mut before = std::mem::take(&mut self.outlook.vigil.0);
        for outcome in shapes.iter().filter(|outcome| outcome.idle_drones > 0) {
            let ShapeOutcome { shape, first_id, count, idle_drones, awaits_drones } =
                outcome.clone();
            // A job that starts, or a drone that arrives, gives the scheduler a new chance.
            let stands_still = |last: &Watch| {
                last.first_id == first_id && count >= last.count && idle_drones <= last.idle_drones
            };
            let since =
                before.remove(&shape).filter(stands_still).map_or(clock.now, |last| last.since);
            if !awaits_drones && clock.reached(since + patience) {
                self.memory.strike(&shape, &first_id, patience, clock.now);
                clock.wake_in(self.policy.interval);
            } else {
                self.outlook.vigil.0.insert(shape, Watch { first_id, count, idle_drones, since });
            }
        }
    }

    /// With utilisation demand, the sign is a pool that has to be seeded for the same job again.
    pub(super) fn watch_seed(&mut self, clock: &Clock) {
        let seeded = self.outlook.waiting.iter().find(|waiting| waiting.verdict.is_launching());
        let Some(seeded) = seeded else { return };
        // An array keeps its id while its tasks start.
        let same_job = self.snapshot.jobs.iter().filter(|group| group.first_id == seeded.first_id);
        let (first_id, count) = (seeded.first_id.clone(), same_job.map(|group| group.count).sum());
        let watch = Watch { first_id, count, idle_drones: 0, since: clock.now };
        let before = std::mem::take(&mut self.outlook.vigil.0);
        if before
            .get(&seeded.shape)
            .is_some_and(|last| last.first_id == watch.first_id && count >= last.count)
        {
            self.memory.strike(
                &seeded.shape,
                &seeded.first_id,
                self.policy.timeouts.join,
                clock.now,
            );
        }
        self.outlook.vigil.0.insert(seeded.shape.clone(), watch);
    }

    /// Ends the back-offs whose jobs have left the queue.
    pub(super) fn pardon_shapes(&mut self) {
        let backed_off = &mut self.memory.backed_off;
        let mut gone: HashSet<Name, foldhash::fast::RandomState> =
            backed_off.values().map(|entry| entry.job.clone()).collect();
        for group in &self.snapshot.jobs {
            if gone.is_empty() {
                return;
            }
            gone.remove(&group.first_id);
        }
        backed_off.retain(|_, entry| !gone.contains(&entry.job));
    }
}
