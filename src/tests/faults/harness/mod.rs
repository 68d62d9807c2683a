//! Plays a script: stands in for the manager around the real planner, and delays, loses and
//! delivers the messages between it and the systems.
//!
//! It owns the virtual clock, the registry, and the queue of what happens next. It takes a script's
//! steps, and returns the checker's verdict on each.

mod administrator;
mod steps;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{DroneId, JobEnd, Listing, Outcome, ReadError, Snapshot, Time};
use dronekeeper_simulated::{PowerCall, World};

use super::checker::{Bounds, Checker, DemandRules, MoneyRules, Verdict};
use super::script::{Crash, Fault};
use super::systems::{HOSTILE, Systems, Target, answer, drones_of, target_of};
use crate::config::{BatchConfig, Config};
use crate::manager::journal::{self, Line};
use crate::planner::{
    Action, Changes, Drone, Event, Hook, HookCall, Order, Planner, Policy, Report, SavedState,
    SiteId, UnbilledRuns,
};
use crate::simulation::join_partitions;

/// 2026-01-10, so that no jump of the clock reaches another month.
const START: Time = Time::from_millis(1_768_003_200_000);
/// No multiple of an interval, or a drone that is in and out of use by turns could always seem out.
const CHECK_BOUNDS_EVERY: Duration = Duration::from_secs(61);
const QUICK: Duration = Duration::from_millis(100);

type Stored = (BTreeMap<DroneId, Drone>, SavedState, UnbilledRuns);

enum Scheduled {
    Read(Target),
    /// A call reaches its system. The answer goes to that generation of the manager, or is lost.
    Call(Action, Option<u32>),
    /// A termination has waited for its login, and leaves if that generation of the manager still
    /// runs.
    LoggedIn(Action, u32),
    Deliver(Event, u32),
    Deadline,
    Start,
    /// A reload, which is repeated after this long.
    Reload(Duration),
    CheckBounds,
}

pub(super) struct Harness {
    systems: Systems,
    checker: Checker,
    bounds: Bounds,
    demand_rules: DemandRules,
    money_rules: MoneyRules,
    now: Time,
    queue: BTreeMap<(Time, u64), Scheduled>,
    scheduled: u64,
    submitted: u64,

    /// `None` while the manager is down.
    planner: Option<Planner>,
    /// Counts the manager's crashes and reloads. An answer to an earlier generation is dropped.
    generation: u32,
    /// How far the manager's clock is ahead, in milliseconds.
    skew: i64,
    crash: Option<Crash>,
    deadline: Option<Time>,
    registry: Stored,
    /// While the disk is full, `registry` has what the manager knows, and this what is stored.
    on_the_full_disk: Option<Stored>,
    /// The manager learns of a full disk only when a commit fails.
    has_met_the_full_disk: bool,
    /// The sites of the terminations under way, and when each will have its answer.
    terminations: Vec<(SiteId, Time)>,
    spool: VecDeque<Hook>,
    orders: VecDeque<Order>,

    timeline: Option<String>,
    report: Report,
}

impl Harness {
    pub(super) fn new(config: &Config, seed: u64, keep_timeline: bool) -> Self {
        let mut world = World::new(START, std::iter::empty());
        if let BatchConfig::Simulated(cluster) = &config.batch_system {
            cluster.furnish(&mut world);
            cluster.declare_slots(&mut world);
        }
        join_partitions(&mut world, &config.policy);
        let mut harness = Self {
            systems: Systems::new(world, config.policy.clone(), seed),
            checker: Checker::new(config.policy.clone()),
            bounds: Bounds::default(),
            demand_rules: DemandRules::default(),
            money_rules: MoneyRules::default(),
            now: START,
            queue: BTreeMap::new(),
            scheduled: 0,
            submitted: 0,
            planner: None,
            generation: 0,
            skew: 0,
            crash: None,
            deadline: None,
            registry: Default::default(),
            on_the_full_disk: None,
            has_met_the_full_disk: false,
            terminations: Vec::new(),
            spool: VecDeque::new(),
            orders: VecDeque::new(),
            timeline: keep_timeline.then(String::new),
            report: Report::default(),
        };
        harness.after(Duration::ZERO, Scheduled::Start);
        harness.after(Duration::ZERO, Scheduled::CheckBounds);
        for target in config.policy.sites.keys().map(Some).chain([None]) {
            harness.after(Duration::ZERO, Scheduled::Read(target));
        }
        harness
    }

    pub(super) fn timeline(self) -> String {
        self.timeline.unwrap_or_default()
    }

    fn log(&mut self, line: impl FnOnce(&Self) -> String) {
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

    fn after(&mut self, delay: Duration, item: Scheduled) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay, self.scheduled), item);
    }

    fn wait(&mut self, span: Duration) -> Verdict {
        let end = self.now + span;
        while let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((now, _), item) = entry.remove_entry();
            self.now = now;
            self.money_rules.count(&self.systems, now)?;
            self.systems.advance(now);
            let expired = std::mem::take(&mut self.systems.expired_busy);
            expired.iter().try_for_each(|drone| self.checker.expired_under_a_job(drone))?;
            self.call_hooks()?;
            match item {
                Scheduled::Read(Some(site)) => self.read(Some(site)),
                Scheduled::Read(None) => {
                    self.check_demand()?;
                    self.money_rules.watch_jobs(&self.systems)?;
                    self.read(None);
                }
                Scheduled::Call(action, generation) => self.call(action, generation)?,
                Scheduled::LoggedIn(action, generation) if generation == self.generation => {
                    self.checker.leaves(&action)?;
                    self.call(action, Some(generation))?;
                }
                Scheduled::Deliver(event, generation) if generation == self.generation => {
                    self.deliver(event)?
                }
                Scheduled::Deadline if self.deadline == Some(now) => self.plan()?,
                Scheduled::LoggedIn(..) | Scheduled::Deliver(..) | Scheduled::Deadline => {}
                Scheduled::Start => {
                    self.start();
                    self.demand_rules.note_start(now);
                    self.give([])?;
                }
                Scheduled::Reload(every) => {
                    self.reload();
                    self.after(every, Scheduled::Reload(every));
                }
                Scheduled::CheckBounds => {
                    self.bounds.check(&self.systems, &self.registry.0, now)?;
                    self.after(CHECK_BOUNDS_EVERY, Scheduled::CheckBounds);
                }
            }
        }
        self.now = end;
        self.systems.advance(end);
        Ok(())
    }

    /// Whether a system is faulty, or the manager is kept from launching.
    fn is_in_trouble(&self) -> bool {
        let mut targets = self.systems.policy.sites.keys().map(Some).chain([None]);
        targets.any(|target| self.systems.is_faulty(target))
            || !self.systems.limits.is_empty()
            || self.on_the_full_disk.is_some()
            || self.checker.is_any_site_paused()
    }

    fn check_demand(&mut self) -> Verdict {
        if self.is_in_trouble() {
            self.money_rules.note_trouble();
            self.demand_rules.note_trouble(&self.systems.policy, self.now);
        }
        // The bounds on demand take an idle drone for waste.
        if !self.systems.policy.warm.is_empty() {
            self.demand_rules.note_trouble(&self.systems.policy, self.now);
        }
        if self.planner.is_none() {
            self.demand_rules.note_start(self.now);
        }
        self.demand_rules.check(&self.systems, &self.registry.0, self.now)
    }

    /// Calls wait in the spool for as long as the manager is down.
    fn call_hooks(&mut self) -> Verdict {
        for (at, call) in self.systems.world.take_power_calls() {
            let (call, nodes) = match call {
                PowerCall::Resume(nodes) => (HookCall::Resume, nodes),
                PowerCall::Suspend(node) => (HookCall::Suspend, vec![node]),
                PowerCall::ResumeFail(node) => (HookCall::ResumeFail, vec![node]),
            };
            if !self.systems.strikes(None, Fault::LosesHooks) {
                self.scheduled += 1;
                let jobs = [(self.scheduled.to_string().into(), nodes.clone())].into();
                let given = Time::from_millis(at.as_millis() + self.skew);
                self.spool.push_back(Hook { call, given, nodes, jobs });
            }
        }
        while let Some(hook) = self.spool.pop_front_if(|_| self.planner.is_some()) {
            self.deliver(Event::Hook(hook))?;
        }
        Ok(())
    }

    /// An order stays open until a manager has lived through taking it.
    fn give<const N: usize>(&mut self, orders: [Order; N]) -> Verdict {
        self.orders.extend(orders);
        while let Some(order) = self
            .orders
            .front()
            .filter(|_| self.planner.is_some() && self.on_the_full_disk.is_none())
        {
            self.deliver(Event::Order(order.clone(), "root".into()))?;
            self.orders.pop_front_if(|_| self.planner.is_some());
        }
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
        let is_moved = target.is_some_and(|site| self.systems.moved.contains(&site));
        let fails = hangs || is_moved || self.systems.strikes(target, Fault::Fails);
        let event = match target {
            Some(site) if fails => Event::Listing(site, Err(error())),
            None if fails => Event::Snapshot(Err(error())),
            Some(site) => {
                let mut listing = Listing { began, ..self.systems.listing(site, self.now) };
                let ends = listing
                    .machines
                    .iter_mut()
                    .flat_map(|it| it.expires.iter_mut().chain(&mut it.notice));
                ends.for_each(|end| *end = Time::from_millis(end.as_millis() + self.skew));
                Event::Listing(site, Ok(listing))
            }
            None => {
                let snapshot = Snapshot { began, ..self.systems.snapshot() };
                Event::Snapshot(Ok(with_skew(snapshot, self.skew)))
            }
        };
        let delay = match () {
            () if hangs => timeout * 4,
            () if self.systems.strikes(target, Fault::Late) => self.up_to(interval * 3),
            () => QUICK,
        };
        if self.planner.is_some() {
            self.after(delay, Scheduled::Deliver(event, self.generation));
        }
        self.after(if hangs { delay } else { interval }, Scheduled::Read(target));
    }

    /// No call takes effect later than `timeouts.command` after it has timed out.
    fn dispatch(&mut self, mut action: Action) -> Verdict {
        let (target, timeout) = (target_of(&action), self.systems.policy.timeouts.command);
        if let Action::Reserve(ends) = &mut action {
            let ends = ends.iter_mut().map(|(_, end)| &mut end.at);
            ends.for_each(|at| *at = Time::from_millis(at.as_millis() - self.skew));
        }
        let is_termination = matches!(action, Action::Terminate(..) | Action::Withdraw(..));
        let generation = self.generation;
        let unknown = answer(&action, Outcome::Unknown("timed out".to_owned()));
        let answered_after = if let Some(outcome) = self.systems.idle_answer(&action) {
            self.after(QUICK, Scheduled::Deliver(answer(&action, outcome), generation));
            QUICK
        } else if matches!(action, Action::Terminate(..))
            && self.systems.strikes(target, Fault::SlowLogin)
        {
            let delay = self.up_to(timeout - QUICK);
            self.after(delay, Scheduled::LoggedIn(action, generation));
            delay + QUICK
        } else if self.systems.strikes(target, Fault::LosesCalls) {
            self.after(timeout, Scheduled::Deliver(unknown, generation));
            timeout
        } else {
            let is_slow = self.systems.strikes(target, Fault::Slow);
            let delay = if is_slow { self.up_to(timeout * 2) } else { QUICK };
            let is_answered = delay < timeout && !self.systems.strikes(target, Fault::LosesReplies);
            if !is_answered {
                self.after(timeout, Scheduled::Deliver(unknown, generation));
            }
            self.after(delay, Scheduled::Call(action, is_answered.then_some(generation)));
            if is_answered { delay + QUICK } else { timeout }
        };
        let site = target.filter(|_| is_termination);
        site.map_or(Ok(()), |site| self.begin_termination(site, answered_after))
    }

    /// Notes a termination, and fails if the site has more under way than its `concurrency`. A real
    /// dispatcher would queue the extra call, and the read that justified it would grow old.
    fn begin_termination(&mut self, site: SiteId, takes: Duration) -> Verdict {
        self.terminations.retain(|(_, until)| self.now < *until);
        self.terminations.push((site, self.now + takes));
        let calls = self.terminations.iter().filter(|(at, _)| *at == site).count();
        match calls > self.systems.policy.sites[site].limits.concurrency {
            true => Err("rule 1: a termination was left to queue, and its evidence to age".into()),
            false => Ok(()),
        }
    }

    /// As the dispatcher does, for the calls that have not left yet.
    fn cut_off(&mut self, drones: &[DroneId]) {
        let is_cut_off = |_: &_, item: &mut Scheduled| {
            matches!(item, Scheduled::LoggedIn(action, generation)
                if *generation == self.generation && drones_of(action).iter().any(|it| drones.contains(it)))
        };
        for ((due, _), item) in self.queue.extract_if(.., is_cut_off).collect::<Vec<_>>() {
            let Scheduled::LoggedIn(action, generation) = item else { continue };
            self.terminations
                .retain(|&(site, until)| (Some(site), until) != (target_of(&action), due + QUICK));
            self.log(|_| "  a termination is cut off".to_owned());
            let unknown = answer(&action, Outcome::Unknown("it was cut off".to_owned()));
            self.after(QUICK, Scheduled::Deliver(unknown, generation));
        }
    }

    fn call(&mut self, action: Action, generation: Option<u32>) -> Verdict {
        self.checker.takes_effect(&action, &self.systems.world)?;
        let event = self.systems.apply(action, self.now);
        if let Some(generation) = generation {
            self.after(QUICK, Scheduled::Deliver(event, generation));
        }
        Ok(())
    }

    fn deliver(&mut self, event: Event) -> Verdict {
        let now = self.managers_time();
        let Some(planner) = &mut self.planner else { return Ok(()) };
        self.checker.observe(&event, now, &self.systems.world);
        planner.observe(event, now);
        self.plan()
    }

    fn plan(&mut self) -> Verdict {
        let now = self.managers_time();
        let Some(planner) = &mut self.planner else { return Ok(()) };
        let is_full = self.on_the_full_disk.is_some();
        let knew_it = self.has_met_the_full_disk && is_full;
        planner.observe(Event::RegistryFull(knew_it), now);
        let (mut plan, report) = (planner.plan(now), planner.status().report(now));
        self.has_met_the_full_disk = knew_it || is_full && plan.changes != Changes::default();
        if self.has_met_the_full_disk && !knew_it {
            plan.actions
                .retain(|it| it.held_back().map(|held| planner.observe(held, now)).is_none());
        }
        let crash = self.crash.take_if(|_| {
            plan.actions.iter().any(|action| !matches!(action, Action::Offer(_) | Action::Tidy(_)))
        });
        if crash == Some(Crash::BeforeCommit) {
            self.checker.last_read_was_lost();
            self.kill();
            return Ok(());
        }
        self.commit(&plan.changes, report);
        self.checker.planned(&plan, &self.registry.0, &self.report, &self.systems.world, now)?;
        self.money_rules.planned(&plan, &self.registry.0, &self.systems.policy, now)?;

        let stored = &self.on_the_full_disk.as_ref().unwrap_or(&self.registry).0;
        let launches = plan.actions.iter().filter(|action| matches!(action, Action::Launch(..)));
        if !launches.flat_map(drones_of).all(|drone| stored.contains_key(&drone)) {
            return Err("rule 3: a launch left before it was stored".to_owned());
        }

        if let Some(pause) = plan
            .deadline
            .map(|deadline| deadline.since(now))
            .filter(|&pause| pause < self.systems.policy.interval)
        {
            self.deadline = Some(self.now + pause);
            self.after(pause, Scheduled::Deadline);
        }
        if !plan.aborts.is_empty() {
            self.cut_off(&plan.aborts);
        }
        if crash != Some(Crash::AfterCommit) {
            plan.actions.into_iter().try_for_each(|action| self.dispatch(action))?;
        }
        if crash.is_some() {
            // The next manager must find out by its time-outs what became of the calls.
            self.demand_rules.note_trouble(&self.systems.policy, self.now);
            self.money_rules.note_trouble();
            self.kill();
        }
        Ok(())
    }

    fn commit(&mut self, changes: &Changes, report: Report) {
        let (drones, saved_state, runs) = &mut self.registry;
        for ((drone, start, job), run) in &changes.bill.runs {
            let stored = runs.entry(drone.clone()).or_default();
            stored.retain(|old| (&old.start, &old.job.id) != (start, job));
            stored.extend(run.clone());
        }
        runs.retain(|_, runs| !runs.is_empty());
        changes.forgotten.iter().for_each(|drone| drop(drones.remove(&drone.id)));
        drones.extend(changes.changed.iter().map(|drone| (drone.id.clone(), Drone::clone(drone))));
        if let Some(changed) = &changes.saved_state {
            *saved_state = changed.clone();
        }
        let before = std::mem::replace(&mut self.report, report);
        if self.timeline.is_some() {
            let lines: Vec<Line> = journal::transitions(&changes.transitions)
                .chain(journal::alarms(&before, &self.report))
                .collect();
            for line in lines {
                self.log(|_| match line {
                    Line::Info(line) => format!("  {line}"),
                    Line::Warning(line) | Line::Error(line) => format!("! {line}"),
                });
            }
        }
    }

    fn kill(&mut self) {
        if self.planner.take().is_some() {
            self.log(|_| "  the manager dies".to_owned());
            self.generation += 1;
            let downtime = Duration::from_secs(1) + self.up_to(self.systems.policy.interval * 2);
            self.after(downtime, Scheduled::Start);
            let Policy { interval, timeouts, .. } = self.systems.policy;
            self.bounds.allow(downtime + interval * 2 + timeouts.join.min(timeouts.lost) / 4);
            // The next manager waits for the last one's calls before it ends a machine.
            self.money_rules.note_outage(self.now + downtime + interval * 2 + timeouts.command * 2);
            if let Some(stored) = &self.on_the_full_disk {
                self.money_rules.note_gap();
                self.checker.rolled_back(&self.registry.0, &stored.0);
                self.registry = stored.clone();
                // Nothing could be stored of the time-outs either.
                self.bounds.begin_anew();
            }
        }
    }

    /// Reloads, unless a call is under way or the disk is full. A real manager would wait in the
    /// first case, and refuse in the second.
    fn reload(&mut self) {
        let generation = self.generation;
        let is_awaited = |item: &Scheduled| match item {
            Scheduled::Call(_, answered) => *answered == Some(generation),
            Scheduled::Deliver(Event::Snapshot(_) | Event::Listing(..), _) => false,
            Scheduled::LoggedIn(_, to) | Scheduled::Deliver(_, to) => *to == generation,
            _ => false,
        };
        let may_reload = self.on_the_full_disk.is_none() && !self.queue.values().any(is_awaited);
        if let Some(mut earlier) = self.planner.take_if(|_| may_reload) {
            self.commit(&earlier.take_last_changes(), self.report.clone());
            self.generation += 1;
            let report = self.report.clone();
            self.start();
            self.report = report;
            self.planner.as_mut().unwrap().carry_on_from(earlier);
            self.bounds.allow(self.systems.policy.interval);
        }
    }

    /// Starts a planner. The stored state goes through JSON first, as it would in a real registry.
    fn start(&mut self) {
        let stored = serde_json::to_string(&(
            self.registry.0.values().collect::<Vec<_>>(),
            &self.registry.1,
            &self.registry.2,
        ))
        .unwrap();
        let (drones, saved_state, runs) = serde_json::from_str(&stored).unwrap();
        let (policy, seed) = (self.systems.policy.clone(), self.systems.random.u64(..));
        self.planner =
            Some(Planner::new(policy, drones, runs, saved_state, seed, self.managers_time()));
        (self.terminations, self.has_met_the_full_disk) = (Vec::new(), false);
        self.checker.restarted();
        self.report = Report::default();
    }
}

/// The snapshot with its times as a manager would get them whose clock is `skew` milliseconds ahead.
fn with_skew(mut snapshot: Snapshot, skew: i64) -> Snapshot {
    let shift = |time: &mut Time| *time = Time::from_millis(time.as_millis() + skew);
    for group in &mut snapshot.jobs {
        shift(&mut group.eligible_since);
        if group.forecast.start.is_some() {
            Arc::make_mut(&mut group.forecast).start.iter_mut().for_each(shift);
        }
    }
    for run in &mut snapshot.runs {
        run.start.iter_mut().for_each(shift);
        if let JobEnd::Ended(end) | JobEnd::By(end) = &mut run.end {
            shift(end);
        }
    }
    for reservation in &mut snapshot.rules.reservations {
        [&mut reservation.start, &mut reservation.end].into_iter().for_each(shift);
    }
    snapshot
}
