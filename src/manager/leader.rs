//! The one task that owns the planner and the registry. It awaits no system but the registry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dronekeeper_api::{Mark, Outcome, Scope, Time};
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use super::commenter::Commenter;
use super::dispatcher::Dispatcher;
use super::hook_reader::HookReader;
use super::journal::{self, Line};
use super::lease::{Holder, LeaseKeeper, LeaseTerms};
use super::observer::{Observer, RivalChecks};
use super::service::{ControlSignal, Service, Signals};
use super::setup::{Mismatch, ReloadError, Setup};
use super::sink_supervisor::SinkSupervisor;
use super::{Message, POLL, RunError, resume};
use crate::planner::{Alarm, AlarmKind, Drone, Event, Plan, Planner, Report, SavedState};
use crate::registry::{Commit, Fence, Registry, RegistryError};
use crate::tardis::TardisWatch;
use crate::telemetry::{Cycle, Recorder, StatusUpdate};

/// How long a stopping manager waits for the actions under way. It is shorter than the lease on a
/// shared registry lasts. The next start looks up what became of an action that was abandoned.
const STOP_GRACE: Duration = Duration::from_secs(7);
/// How long it waits to give up its lease in the batch system. If that fails, the next manager ends
/// the lease.
const RELEASE_GRACE: Duration = Duration::from_secs(2);
/// How long it waits to delete its reservations after a forced wind-down.
const TIDY_GRACE: Duration = Duration::from_secs(7);
const PRUNE_EVERY: Duration = Duration::from_hours(1);
/// Senders wait once this many messages are queued.
const INBOX: usize = 1024;
/// A site's listing or the outcome of a launch starts a plan only after a delay: this many times
/// the duration of the last plan, and at most one `interval`. Otherwise a large pool would be
/// planned anew for each site and each call.
const SITE_NEWS_WAITS: u32 = 10;

/// The state of the loop under one configuration. A reload replaces it.
struct Leader<'a> {
    planner: Planner,
    registry: &'a mut Registry,
    service: &'a mut Service,
    observers: JoinSet<()>,
    inbox: mpsc::Receiver<Message>,
    dispatcher: Dispatcher,
    sinks: SinkSupervisor,
    /// Set if the jobs are to get comments.
    commenter: Option<Commenter>,
    /// Set if there is a web server, which alone shows the recent past.
    recorder: Option<Recorder>,
    mark: watch::Sender<Option<Mark>>,
    scope: watch::Sender<Scope>,
    /// See [`RivalChecks::is_alone`].
    is_alone: Arc<AtomicBool>,
    /// The report as it was last committed.
    stored_report: Report,
    /// The report whose alarms this leader has logged. It starts empty, so that the alarms that
    /// stand are logged again after a start or a reload.
    logged_report: Report,
    /// What the next commit will write.
    pending: Commit,
    backlog: Backlog,
    /// The hook reader waits on these for the next commit.
    receipts: Vec<oneshot::Sender<()>>,
    /// To be logged once `pending` is committed.
    lines: Vec<Line>,
    keep_history: Duration,
    next_poll: Time,
    next_pruning: Time,
    last_plan_took: Duration,
}

/// Plans and acts, across reloads, until a signal asks the manager to stop. On an error, all
/// observers and actions are aborted.
pub(super) async fn lead(
    setup: &mut Setup,
    mut registry: Registry,
    fence: &Fence,
    service: &mut Service,
    signals: &mut Signals,
) -> Result<(), RunError> {
    let me = Holder::this_process(&setup.config.settings.registry);
    let lease = Arc::new(Mutex::new(LeaseKeeper::new(me)));
    let tardis = Arc::new(Mutex::new(TardisWatch::of(&setup.config)));
    let (is_alone, mut earlier) = (Arc::new(AtomicBool::new(false)), None);
    loop {
        let terms = LeaseTerms::of(&setup.config.policy);
        let rival_checks = RivalChecks {
            lease: lease.clone(),
            terms,
            tardis: tardis.clone(),
            is_alone: is_alone.clone(),
            fence: fence.clone(),
        };
        let mut leader =
            Leader::begin(setup, &mut registry, rival_checks, earlier.take(), service).await?;
        let Some(next) = leader.serve(setup, signals).await? else {
            // The manager was asked to stop, so any failure from here on is only logged. Returning
            // it could make the manager stand by again instead of exiting.
            let last_upkeep = is_alone
                .load(Ordering::Relaxed)
                .then(|| leader.planner.give_up_slot_time_limits())
                .flatten();
            let finished = leader.finish().await;
            let left = journal::drones(leader.planner.drones().count());
            drop(leader);
            if let Some(upkeep) = last_upkeep.filter(|_| finished.is_ok()) {
                let tidied =
                    timeout(TIDY_GRACE, fence.guard(setup.systems.batch.tidy(&upkeep))).await;
                if !matches!(tidied, Ok(Some(Outcome::Done(())))) {
                    tracing::warn!("the reservations of this manager could not all be deleted");
                }
            }
            let release = async { lease.lock().await.end(&*setup.systems.batch).await };
            let _runs_out_by_itself = timeout(RELEASE_GRACE, release).await;
            if let Err(error) = finished.and(registry.resign().await.map_err(RunError::from)) {
                tracing::warn!(
                    "{error}; the next start will look up what became of the last actions"
                );
            }
            tracing::info!("stopped, leaving {left} running");
            return Ok(());
        };
        // The next planner starts from the registry. `finish` commits how far each time-out has
        // run, so that a reload does not restart them.
        leader.finish().await?;
        // The drones may have changed since the new file was checked, so it is checked again.
        let fits = leader.planner.fits(&next.config.policy).map_err(Mismatch::from);
        earlier = Some(leader.into_planner());
        match fits {
            Ok(()) => service.switch_to(setup, next),
            Err(error) => service.refuse_reload(&error.into()),
        }
    }
}

impl<'a> Leader<'a> {
    async fn begin(
        Setup { config, systems, sinks, .. }: &Setup,
        registry: &'a mut Registry,
        rival_checks: RivalChecks,
        before_reload: Option<Planner>,
        service: &'a mut Service,
    ) -> Result<Self, RunError> {
        let stored = registry.load().await?;
        let (stored_report, drones) = (stored.report.clone(), journal::drones(stored.drones.len()));
        let mut observers = JoinSet::new();
        let sinks = SinkSupervisor::start(
            sinks,
            &stored,
            registry.last_step().await?,
            config,
            &mut observers,
        );
        let recorder = service.has_server().then(|| Recorder::recover(stored.recent.as_deref()));
        let is_new = stored.mark.is_none();
        let billed_since = stored.billed_since.is_none().then(Time::now);
        // A first start cannot be told from a start after the registry was lost.
        let is_incomplete =
            stored.saved_state == SavedState::default() || registry.loss().is_some();
        if let Some(time) = stored.drones.iter().map(Drone::unbilled_since).min() {
            systems.batch.recall_runs_since(time);
        }
        let (mut planner, mark) = resume(config, stored, systems)?;
        match before_reload {
            Some(earlier) => planner.carry_on_from(earlier),
            None if is_incomplete => planner.observe(Event::RegistryIncomplete, Time::now()),
            None => {}
        }
        tracing::info!("manager {} starts with {drones}", config.name);
        if is_new {
            tracing::info!("the registry is new, so it has no history and no spending");
        }
        service.publish(|| StatusUpdate::Leading(planner.drones().cloned().collect()));

        let (sender, inbox) = mpsc::channel(INBOX);
        let (mark, scope) = (watch::Sender::new(mark), watch::Sender::new(planner.scope()));
        let (interval, read_now) = (config.policy.interval, Arc::new(Notify::new()));
        let observer = Observer { interval, mark: mark.subscribe(), sender: sender.clone() };
        for (index, site) in systems.sites.iter_enumerated() {
            let name = config.policy.sites[index].name.clone();
            let listings = observer.clone().site(index, name, site.clone(), systems.batch.clone());
            observers.spawn_on(listings, &service.readers.sites);
        }
        if let Some(spool) = config.spool.clone() {
            let (batch, read_now, sender) =
                (systems.batch.clone(), read_now.clone(), sender.clone());
            observers.spawn(HookReader { spool, interval, batch, read_now, sender }.run());
        }
        let (batch, fence) = (systems.batch.clone(), rival_checks.fence.clone());
        let (name, is_alone) = (config.name.clone(), rival_checks.is_alone.clone());
        let reads = observer.batch_system(name, batch, scope.subscribe(), read_now, rival_checks);
        observers.spawn_on(reads, &service.readers.batch_system);
        let commenter = config.batch_system.wants_comments().then(|| {
            Commenter::start(systems.batch.clone(), fence.clone(), interval, &mut observers)
        });
        let metrics = service.actions.clone();
        Ok(Self {
            dispatcher: Dispatcher::new(systems.clone(), &config.policy, metrics, fence, sender),
            sinks,
            commenter,
            recorder,
            planner,
            registry,
            service,
            observers,
            inbox,
            mark,
            scope,
            is_alone,
            stored_report,
            logged_report: Report::default(),
            pending: Commit { billed_since, ..Commit::default() },
            backlog: Backlog::default(),
            receipts: Vec::new(),
            lines: Vec::new(),
            keep_history: config.keep_history,
            next_poll: Time::now(),
            next_pruning: Time::now(),
            last_plan_took: Duration::ZERO,
        })
    }

    fn into_planner(self) -> Planner {
        self.planner
    }

    /// Runs the loop. Returns the new setup after a reload, or `None` if the manager is to stop.
    async fn serve(
        &mut self,
        setup: &Setup,
        signals: &mut Signals,
    ) -> Result<Option<Setup>, RunError> {
        let (mut deadline, mut reload) = (Some(Time::now()), None);
        loop {
            self.service.heartbeat.beat();
            let wake = deadline.map_or(self.next_poll, |at: Time| at.min(self.next_poll));
            let mut messages = Vec::new();
            tokio::select! {
                biased;
                signal = signals.next() => match signal {
                    ControlSignal::Stop => return Ok(None),
                    ControlSignal::Reload => (deadline, reload) = (Some(Time::now()), self.prepare_reload(setup)),
                },
                _ = self.inbox.recv_many(&mut messages, INBOX) => {}
                () = sleep(wake.since(Time::now())) => {}
            }
            let can_wait = |message: &_| {
                matches!(message, Message::Event(Event::Listing(..) | Event::Launched(_)))
            };
            let has_news = !messages.iter().all(can_wait);
            if messages.iter().any(can_wait) {
                let wait = setup.config.policy.interval.min(self.last_plan_took * SITE_NEWS_WAITS);
                deadline = deadline.into_iter().chain([Time::now() + wait]).min();
            }
            messages.into_iter().try_for_each(|message| self.take(message))?;
            let is_time = |(_, latest): &mut (Setup, Time)| {
                self.dispatcher.is_idle() || *latest <= Time::now()
            };
            if let Some((next, _)) = reload.take_if(is_time) {
                return Ok(Some(next));
            }
            if self.take_orders().await? || has_news || self.is_due(deadline) {
                deadline = self.cycle().await?;
            }
        }
    }

    /// Reads the file again. Returns the new setup, and the time by which to switch to it; or
    /// `None`, with an alarm, if it is refused.
    ///
    /// Switching abandons the actions under way, so the leader first waits for the dispatcher to be
    /// idle, for at most `timeouts.command`. A reload is refused while commits wait in the backlog,
    /// as the next planner starts from the registry and would miss them.
    fn prepare_reload(&mut self, setup: &Setup) -> Option<(Setup, Time)> {
        let next = match self.backlog.is_empty() {
            true => setup.reload(|config| Ok(self.planner.fits(&config.policy)?)),
            false => Err(ReloadError::Unstored),
        };
        let next = next.inspect_err(|error| self.service.refuse_reload(error)).ok()?;
        Some((next, Time::now() + setup.config.policy.timeouts.command))
    }

    fn take(&mut self, message: Message) -> Result<(), RunError> {
        match message {
            Message::Event(event) => self.planner.observe(event, Time::now()),
            Message::Hooks(hooks, receipt) => {
                hooks
                    .into_iter()
                    .for_each(|hook| self.planner.observe(Event::Hook(hook), Time::now()));
                self.receipts.push(receipt);
            }
            Message::Marked(mark) => {
                self.pending.mark = Some(mark.clone());
                self.mark.send_replace(Some(mark));
            }
            Message::Halt(error) => return Err(error),
        }
        Ok(())
    }

    /// Hands new orders to the planner, at most once in each [`POLL`]. Returns whether any order
    /// awaits its commit.
    async fn take_orders(&mut self) -> Result<bool, RegistryError> {
        let now = Time::now();
        if now >= self.next_poll {
            self.next_poll = now + POLL;
            let open = self.registry.poll_orders().await?.into_iter();
            for given in open.filter(|given| !self.backlog.has_taken_order(given.number)) {
                self.lines.push(journal::order(&given.order, &given.giver));
                self.planner.observe(Event::Order(given.order, given.giver.into()), now);
                self.pending.orders_taken.push(given.number);
            }
        }
        Ok(!self.pending.orders_taken.is_empty())
    }

    /// Whether to plan although no message has come: at the planner's deadline, or when a system's
    /// last read has gone stale. A system that hangs sends nothing, and must still raise its alarm.
    fn is_due(&self, deadline: Option<Time>) -> bool {
        let now = Time::now();
        deadline.is_some_and(|at| at <= now)
            || self.planner.status().has_gone_stale(&self.logged_report, now)
    }

    /// Plans, commits, and only then acts. Returns when to plan next if nothing else happens.
    async fn cycle(&mut self) -> Result<Option<Time>, RegistryError> {
        let (now, began) = (Time::now(), Instant::now());
        let was_stored = self.backlog.is_empty();
        let is_full = self.registry.is_short_of_space() || !was_stored;
        self.planner.observe(Event::RegistryFull(is_full), now);
        let plan = match self.is_alone.load(Ordering::Relaxed) {
            true => self.planner.plan(now),
            false => Plan { changes: self.planner.take_last_changes(), ..Plan::default() },
        };
        let mut report = self.planner.status().report(now);
        self.last_plan_took = began.elapsed();
        report.alarms.extend(self.sinks.alarms());
        if let Some(commenter) = &self.commenter {
            report.alarms.extend(commenter.alarm());
            if self.planner.status().is_sized(now) {
                commenter.show(self.planner.status().queue());
            }
        }
        let loss = |message| Alarm { kind: AlarmKind::RegistryLoss, subject: "".into(), message };
        report.alarms.extend(self.registry.loss().map(loss));
        let alarms: Vec<Line> = journal::alarms(&self.logged_report, &report).collect();
        self.logged_report = report.clone();
        report.alarms.extend(self.service.reload_alarm.clone());
        self.pending.changes = plan.changes;
        self.pending.report = (report != self.stored_report).then(|| report.clone());
        if now >= self.next_pruning {
            self.next_pruning = now + PRUNE_EVERY;
            // History that a sink has not had yet is kept, however old it is.
            let oldest_owed = match self.sinks.delivered() {
                Some(step) => self.registry.events_after(step).await?.first().map(|event| event.at),
                None => None,
            };
            self.pending.forget_before =
                oldest_owed.into_iter().chain([now - self.keep_history]).min();
        }
        self.stored_report = report;
        // The reserve of a full disk is kept for the drones.
        let recorder = self.recorder.as_mut().filter(|_| !is_full);
        let is_pruning = self.pending.forget_before.is_some();
        self.pending.recent =
            recorder.filter(|it| it.is_due(now) || is_pruning).and_then(|it| it.take_record(now));
        self.commit(alarms, now).await?;

        self.scope.send_replace(self.planner.scope());
        self.dispatcher.hold_back(self.planner.paused_sites());
        self.dispatcher.cut_off(plan.aborts);
        let mark = self.mark.borrow().clone();
        // If this very commit found the disk full, the planner did not know that when it planned.
        // Its launches and undrains are not stored, so after a crash nobody would look for their
        // effects. They are held back, and the planner runs again at once.
        let has_just_filled = !is_full && !self.backlog.is_empty();
        for action in plan.actions {
            match has_just_filled.then(|| action.held_back()).flatten() {
                Some(event) => self.planner.observe(event, now),
                None => self.dispatcher.send(action, mark.as_ref()),
            }
        }
        Ok(if has_just_filled { Some(now) } else { plan.deadline })
    }

    /// Commits `pending`, and then tells the sinks, the hook reader, the log and the web server.
    ///
    /// An error ends the lead, so that no action leaves that the registry does not know of. The
    /// exception is a full disk: the commit then waits in the backlog, and the planner takes no
    /// step that would have to be looked up after a crash.
    async fn commit(&mut self, alarms: Vec<Line>, now: Time) -> Result<(), RegistryError> {
        let commit =
            Commit { sinks: self.sinks.take_progress(), ..std::mem::take(&mut self.pending) };
        self.backlog.store(self.registry, &commit, now).await?;
        self.sinks.announce(&self.stored_report.alarms, !commit.changes.transitions.is_empty());
        for receipt in self.receipts.drain(..) {
            let _reader_has_stopped = receipt.send(());
        }
        let mut lines = std::mem::take(&mut self.lines);
        lines.extend(journal::transitions(&commit.changes.transitions).chain(alarms));
        lines.iter().for_each(Line::log);
        if let Some(recorder) = &mut self.recorder {
            let (overview, report) =
                (self.planner.status().overview(now), self.stored_report.clone());
            let decisions = lines.iter().map(|line| line.decided(now)).collect();
            recorder.record(&overview, &report.alarms, decisions, now);
            let cycle =
                Cycle { changes: commit.changes, report, overview, recent: recorder.recent() };
            self.service.publish(|| StatusUpdate::Cycle(cycle.into()));
        }
        Ok(())
    }

    /// Records the outcomes of the actions under way, and starts no others.
    async fn finish(&mut self) -> Result<(), RunError> {
        self.observers.shutdown().await;
        self.dispatcher.close();
        let last_outcomes = async {
            while let Some(message) = self.inbox.recv().await {
                self.take(message)?;
            }
            Ok::<_, RunError>(())
        };
        match timeout(STOP_GRACE, last_outcomes).await {
            Ok(result) => result?,
            Err(_) => tracing::warn!(
                "some actions were cut off; the next start will look up what became of them"
            ),
        }
        self.dispatcher.abandon().await;
        self.pending.changes = self.planner.take_last_changes();
        self.pending.recent = self.recorder.as_mut().and_then(|it| it.take_record(Time::now()));
        Ok(self.commit(Vec::new(), Time::now()).await?)
    }
}
