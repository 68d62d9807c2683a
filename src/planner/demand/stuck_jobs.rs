//! Notices jobs that do not start although drones stand idle for them, and backs them off.
//!
//! Some causes cannot be seen from outside: a licence, a topology, a partition that does not take
//! the drone. Without this, such a job would keep the pool, and the bill, up for ever.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobShape, Name, Snapshot, Time, back_off};
use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use crate::planner::model::tunables::LONGEST_SHAPE_BACK_OFF;
use crate::planner::model::{Clock, Policy, ShapeKey};
use crate::planner::packing::{ClassOutcome, Waiting};

pub(crate) struct StuckJobs {
    /// The shapes that drones stand idle for.
    watched: BTreeMap<Arc<JobShape>, Watch>,
    backed_off: BTreeMap<ShapeKey, BackOff>,
}

/// How things have stood for a shape, and since when.
struct Watch {
    first_id: Name,
    count: u64,
    idle_drones: u64,
    since: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackOff {
    /// How many times the job has failed to start. Each doubles the pause.
    #[serde(rename = "strikes")]
    count: u32,
    pub(crate) until: Time,
    /// The job that did not start. The back-off ends when it leaves the queue.
    pub(crate) job: Name,
    /// What the job asks for, in words. Release 0.1.0 had these as the key, and not here.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
}

impl StuckJobs {
    pub(super) fn recover(mut backed_off: BTreeMap<ShapeKey, BackOff>, now: Time) -> Self {
        // The clock may have been set back since these were stored. No pause may grow by that.
        for entry in backed_off.values_mut() {
            entry.until = entry.until.min(now + LONGEST_SHAPE_BACK_OFF);
        }
        Self { watched: BTreeMap::new(), backed_off }
    }

    pub(super) fn carry_on_from(&mut self, earlier: Self) {
        self.watched = earlier.watched;
    }

    pub(super) fn saved(&self) -> BTreeMap<ShapeKey, BackOff> {
        self.backed_off.clone()
    }

    /// Each back-off, with what its jobs ask for.
    pub(crate) fn back_offs(&self) -> impl Iterator<Item = (&str, &BackOff)> {
        self.backed_off.iter().map(|(key, it)| (it.request.as_deref().unwrap_or(key.as_str()), it))
    }

    pub(super) fn has_back_offs(&self) -> bool {
        !self.backed_off.is_empty()
    }

    pub(super) fn backed_off_until(&self, shape: &JobShape) -> Option<Time> {
        Some(self.backed_off.get(&ShapeKey::of(shape))?.until)
    }

    /// With queue demand, a job is stuck if it has counted on idle drones for `idle_timeout`, and
    /// nothing has moved in that time.
    pub(super) fn watch_queue(
        &mut self,
        classes: &[ClassOutcome],
        idle_timeout: Duration,
        policy: &Policy,
        clock: &Clock,
    ) {
        let patience = idle_timeout.max(policy.scheduler_patience());
        let mut before = std::mem::take(&mut self.watched);
        for outcome in classes.iter().filter(|outcome| outcome.idle_drones > 0) {
            let ClassOutcome { shape, first_id, count, idle_drones, awaits_drones } =
                outcome.clone();
            // A job that starts, or a drone that arrives, gives the scheduler a new chance.
            let stands_still = |last: &Watch| {
                last.first_id == first_id && count >= last.count && idle_drones <= last.idle_drones
            };
            let since =
                before.remove(&shape).filter(stands_still).map_or(clock.now, |last| last.since);
            if !awaits_drones && clock.reached(since + patience) {
                self.back_off(&shape, &first_id, patience, clock.now);
                // The next plan finds the drones unclaimed, and can drain them.
                clock.wake_in(policy.interval);
            } else {
                self.watched.insert(shape, Watch { first_id, count, idle_drones, since });
            }
        }
    }

    /// With utilisation demand, a job is stuck if an idle pool launches for it a second time.
    /// `launched_for` is the job that this plan launches for.
    pub(super) fn watch_first_job(
        &mut self,
        launched_for: &Waiting,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        let Waiting { shape, first_id, .. } = launched_for;
        // An array keeps its id while its tasks start, so its progress shows only in the count.
        let same_job = snapshot.jobs.iter().filter(|group| group.first_id == *first_id);
        let count = same_job.map(|group| group.count).sum();
        let before = std::mem::take(&mut self.watched);
        if before.get(shape).is_some_and(|last| last.first_id == *first_id && count >= last.count) {
            self.back_off(shape, first_id, policy.timeouts.join, now);
        }
        let watch = Watch { first_id: first_id.clone(), count, idle_drones: 0, since: now };
        self.watched.insert(shape.clone(), watch);
    }

    /// Ends the back-offs whose jobs have left the queue.
    pub(super) fn clear_finished(&mut self, snapshot: &Snapshot) {
        self.migrate_keys(snapshot);
        let mut gone: HashSet<Name, RandomState> =
            self.backed_off.values().map(|entry| entry.job.clone()).collect();
        for group in &snapshot.jobs {
            if gone.is_empty() {
                return;
            }
            gone.remove(&group.first_id);
        }
        self.backed_off.retain(|_, entry| !gone.contains(&entry.job));
    }

    /// Release 0.1.0 stored a back-off under its shape's description, which leaves some fields
    /// out. The whole shape is known only from the job, so this migration waits for a snapshot.
    fn migrate_keys(&mut self, snapshot: &Snapshot) {
        let old: Vec<_> = self.backed_off.extract_if(.., |_, it| it.request.is_none()).collect();
        for (description, entry) in old {
            let mut groups = snapshot.jobs.iter().filter(|group| group.first_id == entry.job);
            if let Some(group) = groups.find(|it| it.shape.to_string() == description.as_str()) {
                let request = Some(description.as_str().to_owned());
                self.backed_off.insert(ShapeKey::of(&group.shape), BackOff { request, ..entry });
            }
        }
    }

    /// The first pause is four times as long as the wait that was wasted on the job.
    fn back_off(&mut self, shape: &JobShape, job: &Name, wasted: Duration, now: Time) {
        let entry = self.backed_off.entry(ShapeKey::of(shape)).or_default();
        entry.count += 1;
        entry.until = now + back_off(wasted * 4, entry.count, LONGEST_SHAPE_BACK_OFF);
        (entry.job, entry.request) = (job.clone(), Some(shape.to_string()));
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::Need;
    use serde_json::json;

    use super::*;
    use crate::planner::test_pool::{START, job_group, minutes};

    #[test]
    fn a_back_off_from_the_first_release_goes_on_until_its_job_leaves_the_queue() {
        let until = START + minutes(20);
        let stored = json!({"4 cores": {"strikes": 2, "until": until, "job": "1"}});
        let mut stuck_jobs = StuckJobs::recover(serde_json::from_value(stored).unwrap(), START);
        let shape = JobShape::of_tasks(4, Need { cores: 1, ..Need::default() });
        let queue = Snapshot { jobs: vec![job_group(shape.clone(), 1)], ..Snapshot::default() };
        for _ in 0..2 {
            let shown = stuck_jobs.back_offs().map(|(request, it)| (request, it.count));
            assert_eq!(shown.collect::<Vec<_>>(), [("4 cores", 2)]);
            stuck_jobs.clear_finished(&queue);
            assert_eq!(stuck_jobs.backed_off_until(&shape), Some(until));
        }
        stuck_jobs.clear_finished(&Snapshot::default());
        assert!(!stuck_jobs.has_back_offs());
    }
}
