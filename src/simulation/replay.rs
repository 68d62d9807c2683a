//! Replays a job history, one polling interval at a time, skipping those that bring the planner no news.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, Time};
use dronekeeper_simulated::{ClusterRules, Job, World};
use parking_lot::Mutex;

use super::audit::Audit;
use super::backlog::Backlog;
use super::bill::Bill;
use super::cluster::OwnNode;
use super::figures::Figures;
use super::timeline::{Sample, Timeline};
use super::{carry_out, join_partitions};
use crate::planner::{
    Action, Charge, DemandPolicy, Drone, Event, Planner, Policy, QueuePolicy, SavedState,
    UnbilledRuns, WaitingJobs, rounded,
};

/// Jobs that nothing has started for this long never will be. It outlasts a monthly budget.
const GIVE_UP_AFTER: Duration = Duration::from_hours(32 * 24);

/// What is replayed.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) own_nodes: &'a [OwnNode],
    pub(crate) rules: &'a ClusterRules,
    /// In the order of their submission.
    pub(crate) jobs: &'a [Job],
    pub(crate) is_audited: bool,
}

pub(crate) struct Replay {
    pub(crate) figures: Figures,
    /// Why the jobs that never started were still waiting.
    pub(crate) never_started: Vec<WaitingJobs>,
    pub(crate) bill: Bill,
    /// If the set-up asked for one.
    pub(crate) audit: Option<Audit>,
    pub(super) timeline: Timeline,
}

impl Policy {
    /// Slurm's power saving wakes nodes for waiting jobs much as queue demand would, and no more
    /// than there are. Zones are left out, as none ever runs short in a replay.
    pub(crate) fn for_replay(&self) -> Self {
        let mut policy = self.clone();
        let places = policy.machine_types.iter_mut().flat_map(|it| &mut it.terms.places);
        places.for_each(|place| place.zone = None);
        if policy.is_power_saving() {
            let wait_if_starts_within = Some(Duration::ZERO);
            policy.demand = DemandPolicy::Queue(QueuePolicy {
                wait_if_starts_within,
                ..QueuePolicy::default()
            });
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

/// Uses all cores. `progress` hears the index of a set-up, and how many of its jobs have ended.
pub(crate) fn replay_all(
    setups: &[Setup<'_>],
    progress: impl Fn(usize, u64) + Sync,
) -> Vec<Replay> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let work = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(&setup) = setups.get(index)
        {
            let replay = Run::new(setup).complete(|completed| progress(index, completed));
            done.lock().insert(index, replay);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(setups.len());
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    done.into_inner().into_values().collect()
}

pub(super) struct Run<'a> {
    setup: Setup<'a>,
    planner: Planner,
    world: World,
    now: Time,
    /// When the planner must look again, although nothing has happened.
    deadline: Option<Time>,
    /// Whether drones are set aside. Tests turn that off, to show that it changes nothing.
    pub(super) sets_drones_aside: bool,
    /// When drones that are set aside must be taken back.
    due_back: BTreeSet<(Time, DroneId)>,
    backlog: Backlog,
    result: Replay,
}

impl<'a> Run<'a> {
    pub(super) fn new(setup: Setup<'a>) -> Self {
        let Setup { policy, own_nodes, rules, jobs, is_audited } = setup;
        let now = jobs.first().map(|job| job.submitted).unwrap_or_default();
        let gate = policy.gate.as_ref().map(|gate| gate.partition.clone());
        let all_hardware = policy.machine_types.iter().map(|it| &*it.hardware);
        let knows_gpu_types = all_hardware.chain(own_nodes.iter().map(|it| &it.1)).any(|it| {
            it.gpu_type.is_some() || it.generic.iter().any(|generic| generic.resource.is_gpu())
        });
        let submitted = Vec::from(jobs).into_iter().map(move |mut job| {
            if job.shape.gpus.kind.is_some() && !knows_gpu_types {
                Arc::make_mut(&mut job.shape).gpus.kind = None;
            }
            as_submitted(job, gate.as_ref())
        });
        let mut world = World::new(now, submitted);
        world.keep_history();
        for (name, hardware, partitions) in own_nodes.iter().cloned() {
            world.add_own_node(name, hardware, partitions);
        }
        join_partitions(&mut world, policy);
        world.change_rules(|it| it.clone_from(rules));
        let (runs, saved) = (UnbilledRuns::new(), SavedState::default());
        Self {
            setup,
            planner: Planner::new(policy.clone(), Vec::new(), runs, saved, 0, now),
            world,
            now,
            deadline: Some(now),
            sets_drones_aside: true,
            due_back: BTreeSet::new(),
            backlog: Backlog::default(),
            result: Replay {
                figures: Figures::default(),
                never_started: Vec::new(),
                bill: Bill::default(),
                audit: is_audited.then(|| Audit::new(jobs.len())),
                timeline: Timeline::new(now, policy.interval),
            },
        }
    }

    pub(super) fn complete(mut self, mut progress: impl FnMut(u64)) -> Replay {
        let Setup { policy, rules, jobs, .. } = self.setup;
        let last_submitted = jobs.last().map_or(self.now, |job| job.submitted);
        let reserved_until = rules.reservations.values().map(|it| it.period.end).max();
        let (mut last_busy, mut reported) = (self.now, 0);
        loop {
            self.cycle();
            let (now, completed) = (self.now, self.world.tally().completed);
            if std::mem::replace(&mut reported, completed) != completed {
                progress(completed);
            }
            if now <= last_submitted || self.world.allocated_cores() > 0 {
                last_busy = now;
            } else if self.planner.stop_keeping_warm() {
                self.deadline = Some(now);
            }
            let is_hopeless = completed < jobs.len() as u64
                && now > last_busy.max(reserved_until.unwrap_or_default()) + GIVE_UP_AFTER;
            let is_over = now > last_busy && self.is_at_rest();
            let due_back = self.due_back.first().map(|(time, _)| *time);
            let next =
                [self.deadline, due_back, self.world.next_event()].into_iter().flatten().min();
            let next = match next.filter(|_| !is_hopeless && !is_over) {
                Some(next) => next,
                // Jobs that could start may be hidden behind those that never will.
                None if self.backlog.hides_jobs() => {
                    self.show_whole_queue();
                    (self.deadline, last_busy) = (Some(now), now);
                    now
                }
                None => return self.finish(),
            };
            // Nothing is noticed before the next read.
            let cycles = next.since(now).as_millis().div_ceil(policy.interval.as_millis()).max(1);
            self.now = now + policy.interval.saturating_mul(cycles.try_into().unwrap_or(u32::MAX));
        }
    }

    pub(super) fn show_whole_queue(&mut self) {
        self.backlog.disable(&mut self.world);
    }

    fn cycle(&mut self) {
        let now = self.now;
        self.world.advance(now);
        self.backlog.refill(&mut self.world);
        let mut news = self.world.take_news();
        // The replay can end only when the planner sees all drones.
        self.sets_drones_aside &= self.world.tally().completed < self.setup.jobs.len() as u64;
        while self.due_back.first().is_some_and(|(time, _)| *time <= now || !self.sets_drones_aside)
            && let Some((_, drone)) = self.due_back.pop_first()
        {
            news.drones.extend(self.world.take_back(drone.as_name()));
        }
        let is_due = self.deadline.is_some_and(|deadline| deadline <= now);
        if is_due || news.is_worth_a_read || !news.drones.is_empty() {
            news.drones.iter().for_each(|drone| self.planner.take_back(drone));
            self.read();
            self.plan_and_act();
            self.backlog.sort_out(&mut self.world, &self.planner, self.setup.policy);
            self.set_drones_aside();
        }

        let (supply, cost_per_hour) = self.planner.supply();
        let demand = self.world.allocated_cores() + self.world.waiting_cores();
        let Replay { figures, timeline, .. } = &mut self.result;
        figures.peak_cores = figures.peak_cores.max(supply);
        timeline
            .record(now, Sample { demand: demand as f64, supply: supply as f64, cost_per_hour });
    }

    fn read(&mut self) {
        for (index, site) in self.setup.policy.sites.iter_enumerated() {
            let listing = self.world.listing(&site.name);
            self.planner.observe(Event::Listing(index, Ok(listing)), self.now);
        }
        self.planner.observe(Event::Snapshot(Ok(self.world.snapshot())), self.now);
        self.world.forget_jobs_ended_before(self.now + Duration::from_millis(1));
    }

    fn plan_and_act(&mut self) {
        let (now, plan) = (self.now, self.planner.plan(self.now));
        plan.changes.forgotten.into_iter().for_each(|drone| self.note_end(drone));
        self.note_charges(plan.changes.bill.charges);
        let is_upkeep = |action: &Action| matches!(action, Action::Offer(_) | Action::Tidy(_));
        // A manager would plan again at each outcome. That seldom changes anything before the next read.
        self.deadline = match plan.actions.iter().all(is_upkeep) {
            true => plan.deadline_without_faults,
            false => Some(now),
        };
        for action in plan.actions {
            self.planner.observe(carry_out(action, &mut self.world, self.setup.policy), now);
        }
    }

    fn set_drones_aside(&mut self) {
        let least = self.world.least_need();
        self.planner.set_aside(self.now, |drone, until| {
            let is_aside = self.sets_drones_aside && self.world.set_aside(drone, least);
            self.due_back.extend(until.filter(|_| is_aside).map(|time| (time, drone.clone())));
            is_aside
        });
    }

    /// All jobs have ended, and what is left of the pool is its minimum.
    fn is_at_rest(&self) -> bool {
        let least = self.setup.policy.pool.min_cores;
        let cores = || self.planner.drones().map(|drone| u64::from(drone.hardware.cores));
        let all: u64 = cores().sum();
        let is_empty = self.world.waiting_cores() == 0;
        is_empty && self.planner.supply().0 == all && cores().all(|one| all - one < least)
    }

    fn note_end(&mut self, drone: Arc<Drone>) {
        self.result.figures.drones_launched += 1;
        if let Some(audit) = &mut self.result.audit {
            audit.note_end(drone, self.now);
        }
    }

    fn note_charges(&mut self, charges: Vec<Charge>) {
        if let Some(audit) = &mut self.result.audit {
            charges.iter().for_each(|charge| audit.note_charge(charge));
        }
        self.result.bill.add(charges);
    }

    fn finish(mut self) -> Replay {
        let living: Vec<_> = self.planner.drones().cloned().map(Arc::new).collect();
        living.into_iter().for_each(|drone| self.note_end(drone));
        self.note_charges(self.planner.unbilled_charges(self.now));

        let (jobs, tally, mut result) = (self.setup.jobs, self.world.tally(), self.result);
        let starts = tally.starts.as_deref().unwrap_or_default();
        if let Some(audit) = &mut result.audit {
            starts.iter().for_each(|&(id, start)| audit.note_start(id, start));
        }
        let wait = |&(id, start): &(u64, Time)| start.since(jobs[id as usize - 1].submitted);
        let figures = Figures {
            jobs_completed: tally.completed,
            jobs_never_started: jobs.len() as u64 - tally.completed,
            used_core_hours: rounded(tally.used_core_seconds / 3600.0),
            ..result.figures
        };
        Replay {
            figures: figures.with_waits(starts.iter().map(wait).collect()).with_bill(&result.bill),
            never_started: self.planner.status().waiting(),
            ..result
        }
    }
}

/// A history names the partition that a job ran in. If that is the gate's, its owner had asked for another.
fn as_submitted(mut job: Job, gate: Option<&Name>) -> Job {
    if let Some(gate) = gate.filter(|gate| job.shape.partitions.contains(gate)) {
        let own = job.shape.partitions.iter().filter(|name| *name != gate).cloned().collect();
        Arc::make_mut(&mut job.shape).partitions = own;
    }
    job
}
