//! The world as a perfect read of the batch system would show it, but for the rules that are hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Allowance, Allowances, Blocked, Forecast, GateStatus, JobEnd, JobGroup, JobRun, Measure, Name,
    Names, Reservation, Rules, Snapshot,
};

use crate::scheduler::SHOWN_AFTER_END;
use crate::{Job, Period, Rule, UserLimits, World};

/// Slurm's `bf_interval`. The simulated scheduler is never slower, as it runs after every change.
pub const SCHEDULER_PASS: Duration = Duration::from_secs(30);

const NOT_ADMITTED: &str = "Job's user not permitted to use this partition";
const MAINTENANCE: &str = "ReqNodeNotAvail, Reserved for maintenance";

impl World {
    /// The cluster as a perfect read would show it.
    pub fn snapshot(&self) -> Snapshot {
        let shows_plans = self.rules.shows(Rule::Backfill);
        let nodes = self.nodes.shown().map(|(_, record)| {
            record.as_node(self.rules.is_reserved(&record.name, self.now), shows_plans)
        });
        Snapshot {
            began: self.now,
            unfiltered: true,
            nodes: nodes.collect(),
            jobs: self.groups(),
            runs: self.runs(),
            rules: Box::new(Rules {
                reservations: self.reservations(),
                allowances: self.allowances(),
                offered_partitions: self.offered_partitions(),
                scheduler_pass: Some(SCHEDULER_PASS),
                longest_job: None,
            }),
            ..Snapshot::default()
        }
    }

    /// The jobs that run, and those that have ended lately.
    pub fn runs(&self) -> Vec<JobRun> {
        let records = self.nodes.shown().map(|(_, record)| record);
        if self.scheduler.keeps_history() {
            // The own nodes may be many, and only a gate goes by what runs on them.
            let wanted = records.filter(|record| !record.is_own || self.gate.is_some());
            return wanted.flat_map(|record| &record.runs).cloned().collect();
        }
        let is_recent = |run: &&JobRun| run.end >= JobEnd::Ended(self.now - SHOWN_AFTER_END);
        records.flat_map(|record| &record.runs).filter(is_recent).cloned().collect()
    }

    fn groups(&self) -> Vec<JobGroup> {
        let mut by_class = BTreeMap::new();
        let groups = self.scheduler.shown.iter().map(|(&id, job)| {
            let alike =
                by_class.entry((&job.shape, &job.owner)).or_insert_with(|| self.group_like(job));
            JobGroup {
                ids: smol_str::format_smolstr!("{id}").as_str().into(),
                priority: u32::try_from(id).map_or(0, |id| u32::MAX - id),
                eligible_since: job.submitted,
                forecast: self.forecast(id, alike).unwrap_or_else(|| alike.forecast.clone()),
                ..alike.clone()
            }
        });
        JobGroup::in_order(groups.collect())
    }

    /// What all jobs of this one's shape and owner have in common.
    fn group_like(&self, job: &Job) -> JobGroup {
        let rules = &self.rules;
        let is_admitted = self.gate.as_ref().is_some_and(|gate| gate.is_admitted(&job.shape));
        let has_no_other_partition = is_admitted && job.shape.partitions.len() == 1;
        let as_admitted = self.gate.as_ref().map(|gate| gate.edited(job, true));
        let job = as_admitted.as_ref().unwrap_or(job);
        let shape = match rules.shows(Rule::Partitions) {
            true => rules.admitted(job),
            false => Some(job.shape.clone()),
        };
        let (room, limit) = self.scheduler.left_for(&job.owner.user, rules).room_for(&job.shape);
        let meets_maintenance = rules.shows(Rule::Reservations)
            && rules.reserves_all(Period::of_job(&job.shape, self.now));
        let (reason, is_blocked) = match () {
            () if shape.is_none() => (NOT_ADMITTED, true),
            () if room == 0 && rules.shows(Rule::Limits) => (limit, true),
            () if meets_maintenance => (MAINTENANCE, false),
            () => ("Priority", false),
        };
        let (reason, shape) =
            (Name::new_static(reason), shape.unwrap_or_else(|| job.shape.clone()));
        JobGroup {
            owner: job.owner.clone(),
            gate: GateStatus { is_admitted, has_opted_out: false, has_no_other_partition },
            blocked: is_blocked.then(|| Blocked::Limit(reason.clone()).into()),
            forecast: Arc::new(Forecast { reason, ..Forecast::default() }),
            ..JobGroup::single("", shape, job.submitted)
        }
    }

    /// The forecast of a job for which the last pass found a start.
    fn forecast(&self, id: u64, alike: &JobGroup) -> Option<Arc<Forecast>> {
        let expected = self.scheduler.expected.get(&id)?;
        let reason = match &alike.forecast.reason {
            reason if reason == "Priority" && expected.is_next => Name::new_static("Resources"),
            reason => reason.clone(),
        };
        let kept = expected.nodes.iter().filter_map(|&node| self.nodes.by_id(node));
        let mut nodes: Vec<Name> = kept.map(|record| record.name.clone()).collect();
        nodes.sort_unstable();
        let forecast = Forecast {
            reason,
            start: Some(expected.start),
            nodes: nodes.into(),
            ..Forecast::default()
        };
        self.rules.shows(Rule::Backfill).then(|| Arc::new(forecast))
    }

    fn reservations(&self) -> Vec<Reservation> {
        let shown = self.rules.reservations.iter().filter(|_| self.rules.shows(Rule::Reservations));
        let report = |(name, reservation): (&Name, &crate::Reservation)| Reservation {
            name: name.clone(),
            start: reservation.period.start,
            end: reservation.period.end,
            nodes: self.records_shown().filter(|node| reservation.has(node)).cloned().collect(),
            new_nodes: reservation.nodes.is_none().then(Names::default),
            ..Reservation::default()
        };
        shown.map(report).collect()
    }

    fn allowances(&self) -> Allowances {
        let (mut allowances, most) = (Allowances::default(), self.rules.user_limits);
        if most == UserLimits::default() || !self.rules.shows(Rule::Limits) {
            return allowances;
        }
        let owners: BTreeSet<_> = self.scheduler.shown.values().map(|job| &job.owner).collect();
        // A user with several accounts is several owners, who all draw on the same limits.
        let mut by_user = BTreeMap::new();
        for owner in owners {
            let indices = by_user.entry(&owner.user).or_insert_with(|| {
                let left = self.scheduler.left_for(&owner.user, &self.rules);
                let limits = [
                    ("MaxJobsPerUser=", Measure::Jobs, most.jobs.zip(left.jobs)),
                    ("MaxTRESPerUser=cpu=", Measure::Cores, most.cores.zip(left.cores)),
                ];
                let first = allowances.limits.len();
                allowances.limits.extend(limits.into_iter().filter_map(|(key, measure, limit)| {
                    let (most, left) = limit?;
                    let name = smol_str::format_smolstr!("{key}{most}");
                    Some(Allowance { name, measure, left, partition: None })
                }));
                first..allowances.limits.len()
            });
            allowances.by_owner.insert(owner.clone(), indices.clone().collect());
        }
        allowances
    }

    fn offered_partitions(&self) -> BTreeMap<Name, Names> {
        let of_type = |(key, machine_type): &(Name, Name)| {
            if let Some(gate) = &self.gate {
                return Some((key.clone(), [gate.partition.clone()].into()));
            }
            let mut known = self.partitions.iter().filter(|((_, name), _)| name == machine_type);
            let (_, partitions) = known.next()?;
            // Two sites may give one name to types that join different partitions.
            let is_sure = !partitions.is_empty() && known.all(|(_, other)| other == partitions);
            is_sure.then(|| (key.clone(), partitions.clone()))
        };
        let shown = self.offered.iter().filter(|_| self.rules.shows(Rule::Partitions));
        shown.filter_map(of_type).collect()
    }
}
