//! Plays a script: a manager that can crash, and the messages between it and the systems.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Drainer, DroneId, JobShape, Listing, Name, Need, Outcome, ReadError, Snapshot, Time,
};
use dronekeeper_simulated::{Job, World};

use super::checker::{Checker, Verdict};
use super::script::{Crash, Fault, Mishap, Step};
use super::systems::{HOSTILE, Systems, Target, answer, target_of};
use crate::config::{BatchConfig, Config};
use crate::manager::journal::{self, Line};
use crate::planner::{Action, Changes, Drone, Event, Freeze, Memory, Order, Planner, Report};

/// 2026-01-10, so that no jump of the clock reaches another month.
const START: Time = Time::from_millis(1_768_003_200_000);
/// Enough for the longest back-off, and for all jobs to run on the smallest pool.
const TIME_TO_SETTLE: Duration = Duration::from_hours(24);
const QUICK: Duration = Duration::from_millis(100);

enum Happening {
    Read(Target),
    /// A call reaches its system. Its answer goes to that life of the manager, if any.
    Call(Action, Option<u32>),
    Deliver(Event, u32),
    Deadline,
    Start,
}

pub(super) struct Stage {
    systems: Systems,
    checker: Checker,
    now: Time,
    agenda: BTreeMap<(Time, u64), Happening>,
    scheduled: u64,
    submitted: u64,

    /// `None` while the manager is down.
    planner: Option<Planner>,
    life: u32,
    /// How far the manager's clock is ahead, in milliseconds.
    skew: i64,
    crash: Option<Crash>,
    deadline: Option<Time>,
    registry: (BTreeMap<DroneId, Drone>, Memory),

    timeline: Option<String>,
    report: Report,
}

impl Stage {
    pub(super) fn new(config: &Config, seed: u64, narrate: bool) -> Self {
        let mut world = World::new(START, std::iter::empty());
        if let BatchConfig::Simulated(cluster) = &config.batch_system {
            cluster.furnish(&mut world);
        }
        let mut stage = Self {
            systems: Systems::new(world, config.policy.clone(), seed),
            checker: Checker::new(config.policy.clone()),
            now: START,
            agenda: BTreeMap::new(),
            scheduled: 0,
            submitted: 0,
            planner: None,
            life: 0,
            skew: 0,
            crash: None,
            deadline: None,
            registry: Default::default(),
            timeline: narrate.then(String::new),
            report: Report::default(),
        };
        stage.after(Duration::ZERO, Happening::Start);
        for target in (0..config.policy.sites.len()).map(Some).chain([None]) {
            stage.after(Duration::ZERO, Happening::Read(target));
        }
        stage
    }

    pub(super) fn timeline(self) -> String {
        self.timeline.unwrap_or_default()
    }

    fn narrate(&mut self, line: impl FnOnce(&Self) -> String) {
        if let Some(mut timeline) = self.timeline.take() {
            let seconds = self.now.since(START).as_secs();
            writeln!(
                timeline,
                "{}:{:02}:{:02} {}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60,
                line(self)
            )
            .unwrap();
            self.timeline = Some(timeline);
        }
    }

    fn target(&self, name: &Name) -> Target {
        (name != "batch").then(|| self.systems.policy.site_named(name).unwrap())
    }

    pub(super) fn perform(&mut self, line: &str, step: &Step) -> Verdict {
        if !matches!(step, Step::Wait(_) | Step::Show) {
            self.narrate(|_| format!("> {line}"));
        }
        match step {
            &Step::Jobs { count, cores, nodes, runtime } => {
                let each = Need { cores, memory_mib: 0, gpus: 0 };
                let shape =
                    Arc::new(JobShape { min_nodes: nodes, ..JobShape::of_tasks(nodes, each) });
                (0..count).for_each(|_| {
                    self.systems.world.submit(Job {
                        submitted: self.now,
                        shape: shape.clone(),
                        runtime,
                    })
                });
                self.submitted += u64::from(count);
            }
            Step::Wait(span) => return self.wait(*span),
            Step::Fault(target, fault, chance) => {
                self.systems.faults.insert((self.target(target), *fault), *chance);
            }
            Step::Mend(target) => self.mend(self.target(target)),
            Step::Limit(site, machines) => {
                self.systems.limits.insert(self.target(site).unwrap(), *machines);
            }
            Step::Mishap(mishap, count, site) => {
                self.befall(*mishap, *count, self.target(site).unwrap())
            }
            Step::Resume => self.resume(),
            Step::Stranger(site) => {
                let drone = DroneId::new(site, self.systems.random.u64(..));
                self.systems.world.launch(
                    site,
                    drone.clone(),
                    None,
                    Default::default(),
                    Duration::ZERO,
                );
                self.systems.world.kill_daemon(&drone);
                self.checker.strangers.insert(drone);
            }
            Step::Crash(Crash::Now) => self.kill(),
            Step::Crash(Crash::LosingTheRegistry) => {
                self.kill();
                self.checker.registry_lost(self.registry.0.keys());
                self.registry = Default::default();
            }
            Step::Crash(later) => self.crash = Some(*later),
            Step::Clock(jump) => {
                if *jump < 0 {
                    self.kill();
                }
                self.skew += jump;
            }
            Step::Unpause => return self.unpause(),
            Step::Show => self.narrate(|stage| stage.truth()),
            Step::Settle => return self.settle(),
        }
        Ok(())
    }

    fn truth(&self) -> String {
        let machines: usize = (0..self.systems.policy.sites.len())
            .map(|site| self.systems.machines(site).len())
            .sum();
        let (world, drones) = (&self.systems.world, self.registry.0.len());
        let (tally, waiting) = (world.tally(), world.waiting().map(|(_, jobs)| jobs).sum::<u64>());
        let mut line = format!(
            "= machines: {machines}, drones: {drones}; jobs waiting: {waiting}, completed: {}, interrupted: {}",
            tally.completed, tally.interrupted
        );
        for jobs in self.planner.iter().flat_map(Planner::waiting) {
            write!(line, "\n        = {} of {}: {}", jobs.count, jobs.request, jobs.reason)
                .unwrap();
        }
        line
    }

    fn mend(&mut self, target: Target) {
        self.systems
            .faults
            .retain(|&(of, fault), _| of != target || fault >= Fault::ReportsAddresses);
        self.systems.limits.retain(|&site, _| Some(site) != target);
    }

    fn befall(&mut self, mishap: Mishap, count: usize, site: usize) {
        let mut machines = self.systems.machines(site);
        self.systems.random.shuffle(&mut machines);
        for drone in machines.into_iter().take(count).map(|machine| machine.drone) {
            match mishap {
                Mishap::Reclaim => self.systems.end(&drone, self.now),
                Mishap::Stop => self.systems.world.stop(&drone),
                Mishap::KillDaemon => self.systems.world.kill_daemon(&drone),
                Mishap::Undrain => self.systems.world.set_drainer(drone.as_name(), None),
                Mishap::Hold => {
                    self.systems.world.set_drainer(drone.as_name(), Some(Drainer::Other))
                }
            }
        }
    }

    /// An administrator who resumes a node that has been held for so long that it is about to be
    /// ended can lose a job on it. This one does not try.
    fn resume(&mut self) {
        for node in self.systems.world.snapshot().nodes {
            if node.drainer == Some(Drainer::Other) && !self.checker.may_be_ending(&node.name) {
                self.systems.world.set_drainer(&node.name, None);
            }
        }
    }

    fn unpause(&mut self) -> Verdict {
        let frozen = self.registry.0.values().filter(|drone| drone.freeze == Some(Freeze::Frozen));
        self.deliver(Event::Order(Order::ConfirmLost(
            frozen.map(|drone| drone.id.clone()).collect(),
        )))
    }

    fn settle(&mut self) -> Verdict {
        self.systems.faults.retain(|&(_, fault), _| fault >= Fault::ReportsAddresses);
        self.systems.limits.clear();
        self.crash = None;
        let (end, mut unrest) = (self.now + TIME_TO_SETTLE, Ok(()));
        while self.now < end {
            self.wait(self.systems.policy.timeouts.join)?;
            // The operator ends the machines that the manager reports and will not end.
            let reported = self.registry.0.values().filter(|drone| drone.is_unproven());
            for drone in reported.map(|drone| drone.id.clone()).collect::<Vec<_>>() {
                self.systems.end(&drone, self.now);
            }
            unrest = self.checker.at_rest(&self.systems, &self.registry.0, self.submitted);
            if unrest.is_ok() {
                self.narrate(|stage| stage.truth());
                break;
            }
        }
        unrest
    }

    fn after(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), happening);
    }

    fn wait(&mut self, span: Duration) -> Verdict {
        let end = self.now + span;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((now, _), happening) = entry.remove_entry();
            self.now = now;
            self.systems.advance(now);
            match happening {
                Happening::Read(target) => self.read(target),
                Happening::Call(action, life) => self.call(action, life)?,
                Happening::Deliver(event, life) if life == self.life => self.deliver(event)?,
                Happening::Deadline if self.deadline == Some(now) => self.plan()?,
                Happening::Deliver(..) | Happening::Deadline => {}
                Happening::Start => self.start(),
            }
        }
        self.now = end;
        self.systems.advance(end);
        Ok(())
    }

    fn managers_time(&self) -> Time {
        Time::from_millis(self.now.as_millis() + self.skew)
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.systems.random.f64())
    }

    fn read(&mut self, target: Target) {
        let (interval, timeout) =
            (self.systems.policy.interval, self.systems.policy.timeouts.command);
        let (began, error) = (self.managers_time(), || ReadError::Unavailable(HOSTILE.to_owned()));
        let hangs = self.systems.strikes(target, Fault::Hangs);
        let fails = hangs || self.systems.strikes(target, Fault::Fails);
        let event = match target {
            Some(site) if fails => Event::Listing(site, Err(error())),
            None if fails => Event::Snapshot(Err(error())),
            Some(site) => {
                Event::Listing(site, Ok(Listing { began, ..self.systems.listing(site, self.now) }))
            }
            None => {
                let mut snapshot = Snapshot { began, ..self.systems.snapshot() };
                for group in &mut snapshot.jobs {
                    group.eligible_since =
                        Time::from_millis(group.eligible_since.as_millis() + self.skew);
                }
                Event::Snapshot(Ok(snapshot))
            }
        };
        let delay = match () {
            () if hangs => timeout * 4,
            () if self.systems.strikes(target, Fault::Late) => self.up_to(interval * 3),
            () => QUICK,
        };
        if self.planner.is_some() {
            self.after(delay, Happening::Deliver(event, self.life));
        }
        self.after(if hangs { delay } else { interval }, Happening::Read(target));
    }

    /// No call takes effect later than `timeouts.command` after it has timed out.
    fn dispatch(&mut self, action: Action) {
        let (target, timeout) = (target_of(&action), self.systems.policy.timeouts.command);
        let unknown = Happening::Deliver(
            answer(&action, Outcome::Unknown("timed out".to_owned())),
            self.life,
        );
        if let Some(kind) = self.systems.refusal(&action) {
            return self.after(
                QUICK,
                Happening::Deliver(
                    answer(&action, Outcome::refused(kind, "says the provider")),
                    self.life,
                ),
            );
        }
        if self.systems.strikes(target, Fault::LosesCalls) {
            return self.after(timeout, unknown);
        }
        let delay =
            if self.systems.strikes(target, Fault::Slow) { self.up_to(timeout * 2) } else { QUICK };
        let is_answered = delay < timeout && !self.systems.strikes(target, Fault::LosesReplies);
        if !is_answered {
            self.after(timeout, unknown);
        }
        self.after(delay, Happening::Call(action, is_answered.then_some(self.life)));
    }

    fn call(&mut self, action: Action, life: Option<u32>) -> Verdict {
        self.checker.takes_effect(&action, &self.systems.world)?;
        let event = self.systems.apply(action, self.now);
        if let Some(life) = life {
            self.after(QUICK, Happening::Deliver(event, life));
        }
        Ok(())
    }

    fn deliver(&mut self, event: Event) -> Verdict {
        let now = self.managers_time();
        let Some(planner) = &mut self.planner else { return Ok(()) };
        self.checker.told(&event, now, &self.systems.world);
        planner.observe(event, now);
        self.plan()
    }

    fn plan(&mut self) -> Verdict {
        let now = self.managers_time();
        let Some(planner) = &mut self.planner else { return Ok(()) };
        let (plan, report) = (planner.plan(now), planner.report(now));
        let crash = self
            .crash
            .take_if(|_| plan.actions.iter().any(|action| !matches!(action, Action::Offer(_))));
        if crash == Some(Crash::BeforeCommit) {
            self.kill();
            return Ok(());
        }
        self.commit(&plan.changes, report);
        self.checker.planned(&plan, &self.registry.0, &self.report, &self.systems.world, now)?;

        if let Some(pause) = plan
            .deadline
            .map(|deadline| deadline.since(now))
            .filter(|&pause| pause < self.systems.policy.interval)
        {
            self.deadline = Some(self.now + pause);
            self.after(pause, Happening::Deadline);
        }
        if crash != Some(Crash::AfterCommit) {
            plan.actions.into_iter().for_each(|action| self.dispatch(action));
        }
        if crash.is_some() {
            self.kill();
        }
        Ok(())
    }

    fn commit(&mut self, changes: &Changes, report: Report) {
        let (drones, memory) = &mut self.registry;
        changes.forgotten.iter().for_each(|drone| drop(drones.remove(&drone.id)));
        drones.extend(changes.changed.iter().map(|drone| (drone.id.clone(), drone.clone())));
        if let Some(changed) = &changes.memory {
            *memory = changed.clone();
        }
        let before = std::mem::replace(&mut self.report, report);
        if self.timeline.is_some() {
            let lines: Vec<Line> = journal::transitions(&changes.transitions)
                .chain(journal::alarms(&before, &self.report))
                .collect();
            for line in lines {
                self.narrate(|_| match line {
                    Line::Info(line) => format!("  {line}"),
                    Line::Warning(line) | Line::Error(line) => format!("! {line}"),
                });
            }
        }
    }

    fn kill(&mut self) {
        if self.planner.take().is_some() {
            self.narrate(|_| "  the manager dies".to_owned());
            self.life += 1;
            let downtime = Duration::from_secs(1) + self.up_to(self.systems.policy.interval * 2);
            self.after(downtime, Happening::Start);
        }
    }

    /// What it starts from has been through the registry's own encoding.
    fn start(&mut self) {
        let stored = serde_json::to_string(&(
            self.registry.0.values().collect::<Vec<_>>(),
            &self.registry.1,
        ))
        .unwrap();
        let (drones, memory) = serde_json::from_str(&stored).unwrap();
        let planner = Planner::empty(
            self.systems.policy.clone(),
            self.systems.random.u64(..),
            self.managers_time(),
        );
        self.planner = Some(planner.recover(drones, memory).unwrap());
        self.checker.restarted();
        self.report = Report::default();
    }
}
