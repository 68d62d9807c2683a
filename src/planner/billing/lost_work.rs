//! The work that is lost when a site takes a machine back.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Time};

use super::{Ledger, Run};
use crate::planner::model::{Interruption, Policy};

impl Ledger {
    /// The core-hours that the jobs have had which did not finish, on all their drones. A job that has
    /// several of the `interrupted` drones counts for the first.
    pub(crate) fn lost_work(
        &mut self,
        interrupted: Vec<(DroneId, Interruption)>,
        policy: &Policy,
        now: Time,
    ) -> BTreeMap<DroneId, f64> {
        let mut lost: BTreeMap<DroneId, f64> =
            interrupted.iter().map(|(id, _)| (id.clone(), 0.0)).collect();
        if lost.is_empty() {
            return lost;
        }
        let key = |run: &Run| (run.start, run.job.id.clone());
        let mut jobs = BTreeMap::new();
        for (drone, Interruption { notice, due }) in &interrupted {
            let is_cut_short = |run: &&Run| {
                let was_killed =
                    |end| run.killed_by.is_some_and(|it| notice.has_killed(end, it, policy));
                run.end.is_none_or(|end| end >= *due || was_killed(end))
            };
            let runs = self.runs.get(drone).into_iter().flatten();
            for run in runs.filter(is_cut_short) {
                jobs.entry(key(run)).or_insert(drone);
            }
        }
        let counted = std::mem::take(&mut self.lost_jobs);
        for run in self.runs.values().flatten() {
            let key = key(run);
            if let Some(sum) =
                jobs.get(&key).filter(|_| !counted.contains(&key)).and_then(|&id| lost.get_mut(id))
            {
                *sum += run.cores * run.end.unwrap_or(now).hours_since(run.start);
            }
            if jobs.contains_key(&key) || counted.contains(&key) {
                self.lost_jobs.insert(key);
            }
        }
        lost
    }
}
