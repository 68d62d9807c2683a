//! Why jobs wait: all of them in sum, or one in detail.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dronekeeper_api::{Forecast, JobGroup, JobShape, Name, Snapshot, Time, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::planner::demand::DemandReport;
use crate::planner::gate::{Wait, Waits};
use crate::planner::model::Policy;
use crate::planner::packing::{self, SiteObstacle, Verdict, Verdicts, fits_placeholders};

/// Jobs of one shape that wait for the same reason.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub(crate) struct WaitingJobs {
    pub(crate) count: u64,
    pub(crate) first_job: Name,
    pub(crate) request: String,
    pub(crate) code: &'static str,
    pub(crate) reason: String,
    pub(crate) obstacles: Vec<Obstacle>,
    /// About the first job.
    #[serde(flatten)]
    pub(crate) scheduler: SchedulerView,
}

/// What the batch system itself says of a waiting job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SchedulerView {
    /// Why it waits, in the batch system's own words.
    pub(crate) batch_system_reason: Option<String>,
    /// When it is expected to start if no drone is added, and all jobs run to their time limits.
    pub(crate) expected_start: Option<Time>,
}

/// What stops a job at one machine type that could run it. A type can have several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Obstacle {
    site: Name,
    machine_type: Name,
    reason: String,
}

impl SchedulerView {
    fn of(Forecast { reason, start, .. }: &Forecast) -> Self {
        let batch_system_reason = (!reason.is_empty()).then(|| printable(reason));
        Self { batch_system_reason, expected_start: *start }
    }

    /// `None` if the batch system says nothing.
    pub(crate) fn words(&self) -> Option<String> {
        let start = self.expected_start.map(|start| format!("expected to start at {start}"));
        let parts: Vec<String> = self.batch_system_reason.iter().cloned().chain(start).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

fn obstacles(verdict: &Verdict) -> Vec<Obstacle> {
    let describe = |it: &SiteObstacle| Obstacle {
        site: it.site.clone(),
        machine_type: it.machine_type.clone(),
        reason: printable(&it.to_string()),
    };
    verdict.obstacles().iter().map(describe).collect()
}

/// The queue, as demand last saw it. It is cheap to clone, so that a job can be explained on another
/// thread, and only when someone asks.
#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) verdicts: Arc<Verdicts>,
    waits: Arc<Waits>,
    /// The reason that is given for the jobs that demand does not look at.
    otherwise: &'static str,
    burst_partition: Option<Name>,
}

/// Why a job has no drone yet.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Explanation {
    pub(crate) job: String,
    /// If not, it runs, has ended or never was.
    pub(crate) waiting: bool,
    pub(crate) request: Option<String>,
    /// How many jobs that could run are served before it.
    pub(crate) ahead: u64,
    /// The tasks of an array can wait for different reasons.
    pub(crate) reasons: Vec<Cause>,
    /// Set while no machine is rented for it, as waiting costs less.
    pub(crate) wait: Option<Wait>,
    #[serde(flatten)]
    pub(crate) scheduler: SchedulerView,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Cause {
    pub(crate) count: u64,
    pub(crate) code: Name,
    pub(crate) reason: String,
    pub(crate) obstacles: Vec<Obstacle>,
}

impl Cause {
    pub(crate) fn expects_drones(&self) -> bool {
        [Verdict::Launching, Verdict::DronesComing].iter().any(|it| it.code() == self.code)
    }
}

impl Status<'_> {
    pub(crate) fn waiting(&self) -> Vec<WaitingJobs> {
        let waiting = self.demand_report.waiting.iter().map(|waiting| WaitingJobs {
            count: waiting.count,
            first_job: waiting.first_id.clone(),
            request: waiting.shape.to_string(),
            code: waiting.verdict.code(),
            reason: waiting.verdict.to_string(),
            obstacles: obstacles(&waiting.verdict),
            scheduler: SchedulerView::of(&waiting.forecast),
        });
        waiting.collect()
    }

    pub(crate) fn queue(&self) -> Queue {
        let DemandReport { snapshot, verdicts, .. } = self.demand_report;
        let otherwise = match self.policy.is_power_saving() {
            true => "Slurm decides which nodes to wake for it",
            false => "the pool follows its drones' utilisation, not the queue",
        };
        let waits = self.gate.waits().clone();
        Queue {
            snapshot: snapshot.clone(),
            verdicts: verdicts.clone(),
            waits,
            otherwise,
            burst_partition: self.policy.gate.as_ref().map(|gate| gate.partition.clone()),
        }
    }
}

/// What keeps jobs from starting, for as long as nothing else changes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hindrance {
    /// `None` for the jobs that demand does not look at.
    code: Option<&'static str>,
    obstacles: BTreeSet<packing::Obstacle>,
    fits_an_empty_pool: bool,
}

impl Hindrance {
    /// The gate keeps the jobs off all drones.
    pub(crate) fn is_gate(&self) -> bool {
        self.obstacles.iter().any(|it| matches!(it, packing::Obstacle::NotAdmitted(_)))
    }
}

impl Queue {
    /// The jobs that have no place, and will not get one just by waiting. They are the last of their
    /// group, after so many others.
    pub(crate) fn hindered(
        &self,
        policy: &Policy,
    ) -> impl Iterator<Item = (&JobGroup, u64, Hindrance)> {
        let mut passed = BTreeMap::<&JobShape, u64>::new();
        self.snapshot.jobs.iter().filter_map(move |group| {
            let before = passed.entry(&group.shape).or_default();
            let position = std::mem::replace(before, *before + group.count);
            let last = self.verdicts_on(group, position, group.count).pop();
            let (verdict, count) = last.unwrap_or((None, group.count));
            let is_lasting = verdict.as_ref().is_none_or(Verdict::is_lasting);
            let fits_an_empty_pool = is_lasting.then(|| fits_placeholders(&group.shape, policy))?;
            let obstacles = verdict.iter().flat_map(Verdict::obstacles);
            let obstacles =
                obstacles.map(|it| &it.obstacle).filter(|it| !it.is_a_lesson()).cloned().collect();
            let code = verdict.as_ref().map(Verdict::code);
            Some((group, group.count - count, Hindrance { code, obstacles, fits_an_empty_pool }))
        })
    }

    /// An array's task stands for its whole array, and a component for its heterogeneous job.
    pub(crate) fn explain(&self, job: &str) -> Explanation {
        let job = job.trim().trim_start_matches('#');
        let id = job.split(['_', '+']).next().unwrap_or(job);
        // HTCondor's users name the first job of a cluster by the cluster alone.
        let first_of_cluster = format!("{id}.0");
        let groups = &self.snapshot.jobs;
        let (mut first, mut causes) = (None, BTreeMap::<Option<Verdict>, u64>::new());
        let mut wait = None;
        for (index, group) in groups.iter().enumerate() {
            for (offset, count) in positions(group, id).chain(positions(group, &first_of_cluster)) {
                let before = || groups[..index].iter();
                let runnable = before().filter(|other| other.blocked.is_none());
                let own = if group.blocked.is_none() { offset } else { 0 };
                first.get_or_insert_with(|| {
                    (group, runnable.map(|other| other.count).sum::<u64>() + own)
                });
                wait = wait.or(self.waits.get(&index).copied());
                let alike = before().filter(|other| other.shape == group.shape);
                let position = alike.map(|other| other.count).sum::<u64>() + offset;
                for (verdict, count) in self.verdicts_on(group, position, count) {
                    *causes.entry(verdict).or_default() += count;
                }
            }
        }
        let cause = |(verdict, count): (Option<Verdict>, u64)| Cause {
            count,
            code: verdict.as_ref().map_or("not_demand", Verdict::code).into(),
            obstacles: verdict.as_ref().map(obstacles).unwrap_or_default(),
            reason: verdict.map_or(self.otherwise.to_owned(), |it| printable(&it.to_string())),
        };
        Explanation {
            job: printable(job),
            waiting: first.is_some(),
            request: first.map(|(group, _)| self.request_of(group)),
            ahead: first.map_or(0, |(_, ahead)| ahead),
            reasons: causes.into_iter().map(cause).collect(),
            wait,
            scheduler: first
                .map(|(group, _)| SchedulerView::of(&group.forecast))
                .unwrap_or_default(),
        }
    }

    /// A shape has the drones' partition before its job is admitted, which would mislead the job's owner.
    fn request_of(&self, group: &JobGroup) -> String {
        let is_its_own =
            |name: &&Name| group.gate.is_admitted || Some(*name) != self.burst_partition.as_ref();
        let partitions = group.shape.partitions.iter().filter(is_its_own).cloned().collect();
        printable(&JobShape { partitions, ..JobShape::clone(&group.shape) }.to_string())
    }

    /// The verdicts on `count` jobs of a group, the first of which has `position` jobs of its class
    /// before it. Each comes with how many of the jobs it holds for.
    fn verdicts_on(
        &self,
        group: &JobGroup,
        position: u64,
        count: u64,
    ) -> Vec<(Option<Verdict>, u64)> {
        let Some(runs) = self.verdicts.get(&group.shape) else {
            return vec![(group.blocked.as_deref().cloned().map(Verdict::Blocked), count)];
        };
        let mut end = 0;
        let overlaps = runs.iter().filter_map(|(verdict, length)| {
            let start = end;
            end += length;
            let shared = end.min(position + count).saturating_sub(start.max(position));
            (shared > 0).then(|| (Some(verdict.clone()), shared))
        });
        overlaps.collect()
    }
}

/// For each entry of the job in the group: how many jobs come before it, and how many tasks it has.
fn positions<'a>(group: &'a JobGroup, id: &'a str) -> impl Iterator<Item = (u64, u64)> + 'a {
    let members = group.members().scan(0, |offset, (member, count): (&str, u64)| {
        *offset += count;
        Some((member, *offset - count, count))
    });
    members.filter(move |(member, ..)| *member == id).map(|(_, offset, count)| (offset, count))
}
