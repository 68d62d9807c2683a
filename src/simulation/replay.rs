//! Replays a job history, one polling interval at a time, skipping those in which nothing happens.

use std::time::Duration;

use dronekeeper_api::Time;
use dronekeeper_simulated::{ClusterRules, Job, Waiting, World};
use serde::Serialize;

use super::bill::Bill;
use super::timeline::{Sample, Timeline};
use super::{carry_out, join_partitions};
use crate::config::{BatchConfig, Config};
use crate::planner::{
    Changes, DemandPolicy, Event, Planner, Policy, QueuePolicy, SavedState, UnbilledRuns,
    WaitingJobs, rounded,
};

/// Jobs that nothing has started for this long never will be. It outlasts a monthly budget.
const GIVE_UP_AFTER: Duration = Duration::from_hours(32 * 24);

/// What a replay measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    pub(crate) jobs_completed: u64,
    pub(crate) jobs_never_started: u64,
    pub(crate) mean_wait_s: f64,
    pub(crate) p95_wait_s: f64,
    pub(crate) max_wait_s: f64,
    pub(crate) used_core_hours: f64,
    pub(crate) billed_core_hours: f64,
    pub(crate) cost: f64,
    pub(crate) dearest_month_cost: f64,
    pub(crate) drones_launched: u64,
    pub(crate) peak_cores: u64,
}

pub(crate) struct Replay {
    pub(crate) figures: Figures,
    /// Why the jobs that never started were still waiting.
    pub(crate) never_started: Vec<WaitingJobs>,
    pub(crate) bill: Bill,
    pub(super) timeline: Timeline,
}

impl Policy {
    /// Slurm's power saving wakes nodes for waiting jobs much as queue demand would, and no more
    /// than there are.
    pub(crate) fn for_replay(&self) -> Self {
        let mut policy = self.clone();
        if policy.is_power_saving() {
            policy.demand = DemandPolicy::Queue(QueuePolicy::default());
            for machine_type in policy
                .machine_types
                .iter_mut()
                .filter(|machine_type| !machine_type.nodes.is_empty())
            {
                let slots = machine_type.nodes.len() as u64;
                machine_type.quota.drones =
                    Some(machine_type.quota.drones.unwrap_or(slots).min(slots));
            }
        }
        policy
    }
}

/// Replays `jobs`, which are in the order of their submission. `progress` hears how many have ended.
pub(crate) fn replay(
    config: &Config,
    policy: &Policy,
    rules: &ClusterRules,
    jobs: &[Job],
    mut progress: impl FnMut(u64),
) -> Replay {
    let start = jobs.first().map(|job| job.submitted).unwrap_or_default();
    // The world takes its jobs with it.
    let mut world = World::new(start, Vec::from(jobs).into_iter());
    world.keep_waits();
    if let BatchConfig::Simulated(cluster) = &config.batch_system {
        cluster.furnish(&mut world);
    }
    join_partitions(&mut world, policy);
    world.change_rules(|it| it.clone_from(rules));
    let mut run = Run {
        planner: Planner::new(
            policy.clone(),
            Vec::new(),
            UnbilledRuns::new(),
            SavedState::default(),
            0,
            start,
        ),
        policy,
        world,
        figures: Figures::default(),
        bill: Bill::default(),
        timeline: Timeline::new(start, policy.interval),
    };

    let last_submitted = jobs.last().map_or(start, |job| job.submitted);
    let reserved_until = rules.reservations.values().map(|it| it.period.end).max().unwrap_or(start);
    let (mut now, mut last_busy) = (start, start);
    loop {
        let deadline = run.cycle(now);
        let completed = run.world.tally().completed;
        progress(completed);
        if now <= last_submitted || run.world.allocated_cores() > 0 {
            last_busy = now;
        }
        let is_hopeless =
            completed < jobs.len() as u64 && now > last_busy.max(reserved_until) + GIVE_UP_AFTER;
        let is_over = now > last_busy && run.is_at_rest();
        let Some(next) = deadline
            .into_iter()
            .chain(run.world.next_event())
            .min()
            .filter(|_| !is_hopeless && !is_over)
        else {
            break;
        };
        // Nothing is noticed before the next read.
        let cycles = next.since(now).as_millis().div_ceil(policy.interval.as_millis()).max(1);
        now = now + policy.interval.saturating_mul(cycles.try_into().unwrap_or(u32::MAX));
    }
    run.finish(jobs.len() as u64, now)
}

struct Run<'a> {
    planner: Planner,
    policy: &'a Policy,
    world: World,
    figures: Figures,
    bill: Bill,
    timeline: Timeline,
}

impl Run<'_> {
    /// Reads, plans and acts. Returns when the planner must look again.
    fn cycle(&mut self, now: Time) -> Option<Time> {
        self.world.advance(now);
        for (index, site) in self.policy.sites.iter_enumerated() {
            self.planner.observe(Event::Listing(index, Ok(self.world.listing(&site.name))), now);
        }
        self.planner.observe(Event::Snapshot(Ok(self.world.snapshot())), now);

        let mut has_acted = false;
        let deadline = loop {
            let plan = self.planner.plan(now);
            self.take_changes(plan.changes);
            if plan.actions.is_empty() {
                break plan.deadline;
            }
            has_acted = true;
            for action in plan.actions {
                self.planner.observe(carry_out(action, &mut self.world, self.policy), now);
            }
        };

        let billed = || self.planner.drones().filter(|drone| drone.machine_ended.is_none());
        let supply = billed().map(|drone| u64::from(drone.hardware.cores)).sum();
        let waiting: u64 = self
            .world
            .waiting()
            .map(|Waiting { job, count, .. }| job.shape.total().cores.saturating_mul(count))
            .sum();
        let demand = self.world.allocated_cores().saturating_add(waiting);
        let cost_per_hour = billed().map(|drone| drone.price_per_hour).sum();
        self.figures.peak_cores = self.figures.peak_cores.max(supply);
        self.timeline
            .record(now, Sample { demand: demand as f64, supply: supply as f64, cost_per_hour });
        if has_acted { Some(now) } else { deadline }
    }

    /// All jobs have ended, and what is left of the pool is its minimum.
    fn is_at_rest(&self) -> bool {
        let least = self.policy.pool.min_cores;
        let cores = || self.planner.drones().map(|drone| u64::from(drone.hardware.cores));
        let all: u64 = cores().sum();
        self.world.waiting().next().is_none() && cores().all(|one| all - one < least)
    }

    fn take_changes(&mut self, changes: Changes) {
        self.figures.drones_launched += changes.forgotten.len() as u64;
        self.bill.add(changes.bill.charges);
    }

    fn finish(mut self, jobs: u64, now: Time) -> Replay {
        self.figures.drones_launched += self.planner.drones().count() as u64;
        self.bill.add(self.planner.unbilled_charges(now));
        let total = self.bill.total();
        let tally = self.world.tally().clone();
        let mut waits = tally.waits.unwrap_or_default();
        waits.sort();
        let percentile = |percent: usize| {
            let rank = (waits.len() * percent).div_ceil(100).saturating_sub(1);
            waits.get(rank).map_or(0.0, Duration::as_secs_f64)
        };
        let figures = Figures {
            jobs_completed: tally.completed,
            jobs_never_started: jobs - tally.completed,
            mean_wait_s: waits.iter().sum::<Duration>().as_secs_f64() / waits.len().max(1) as f64,
            p95_wait_s: percentile(95),
            max_wait_s: percentile(100),
            used_core_hours: rounded(tally.used_core_seconds / 3600.0),
            billed_core_hours: rounded(total.core_hours),
            cost: rounded(total.cost),
            dearest_month_cost: self
                .bill
                .months()
                .iter()
                .map(|it| it.amounts.cost)
                .fold(0.0, f64::max),
            ..self.figures
        };
        Replay {
            figures,
            never_started: self.planner.status().waiting(),
            bill: self.bill,
            timeline: self.timeline,
        }
    }
}
