//! The running service. One task owns the planner and the registry, and never awaits the network.

mod dispatcher;
mod journal;
mod observer;

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Mark, Name, Scope, Site, Time};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::dispatcher::Dispatcher;
pub(crate) use self::journal::drones;
pub(crate) use self::observer::mark_for;
use crate::planner::{Drone, Event, Planner, Policy, Report, UnknownSite};
use crate::registry::{Commit, Registry, RegistryError, Stored};

/// How often the registry is looked at for new orders.
const ORDER_POLL: Duration = Duration::from_secs(1);
/// How long a stopping manager waits for actions under way. What is cut off is looked up later.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// Senders wait once this many messages are queued.
const INBOX: usize = 1024;

/// The systems that a manager talks to; the sites in the policy's order.
#[derive(Clone)]
pub(crate) struct Systems {
    pub(crate) batch: Arc<dyn BatchSystem>,
    pub(crate) sites: Vec<Arc<dyn Site>>,
}

/// The registry and the configuration do not belong together.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error(transparent)]
    Site(#[from] UnknownSite),
    #[error("the registry has drones of the manager `{0}`; keep that `name` until they have ended")]
    Name(Name),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] std::io::Error),
}

enum Message {
    /// The batch system has told its name, which completes the mark.
    Marked(Mark),
    Event(Event),
}

/// Makes the planner that carries on from `stored`, and says which mark its drones bear.
pub(crate) fn resume(
    name: &Name,
    policy: &Policy,
    stored: Stored,
    systems: &Systems,
) -> Result<(Planner, Option<Mark>), Mismatch> {
    let mark = stored.mark.filter(|_| !stored.drones.is_empty());
    if let Some(other) = mark.as_ref().filter(|mark| mark.manager != *name) {
        return Err(Mismatch::Name(other.manager.clone()));
    }
    for (site, adapter) in policy.sites.iter().zip(&systems.sites) {
        let known = stored.drones.iter().filter(|drone| drone.site == site.name);
        adapter.recall(&known.map(Drone::machine).collect::<Vec<_>>());
    }
    let planner = Planner::empty(policy.clone(), fastrand::u64(..), Time::now());
    Ok((planner.recover(stored.drones, stored.memory)?, mark))
}

/// Manages drones until SIGTERM or SIGINT, and leaves them running.
pub(crate) async fn run(
    name: &Name,
    policy: &Policy,
    mut registry: Registry,
    systems: Systems,
) -> Result<(), RunError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stored = registry.load()?;
    let stored_report = stored.report.clone();
    tracing::info!("manager {name} starts with {}", journal::drones(stored.drones.len()));
    let (planner, mark) = resume(name, policy, stored, &systems)?;

    let (sender, mut inbox) = mpsc::channel(INBOX);
    let (mark, scope) = (watch::Sender::new(mark), watch::Sender::new(planner.scope()));
    let mut observers = JoinSet::new();
    let watch = observer::Watch {
        interval: policy.interval,
        mark: mark.subscribe(),
        sender: sender.clone(),
    };
    observers.spawn(watch.clone().batch_system(
        name.clone(),
        systems.batch.clone(),
        scope.subscribe(),
    ));
    for (index, site) in systems.sites.iter().enumerate() {
        observers.spawn(watch.clone().site(index, site.clone()));
    }
    let dispatcher = Dispatcher::new(systems, policy, sender);
    drop(watch);

    let mut manager = Manager {
        planner,
        registry,
        dispatcher,
        mark,
        scope,
        report: stored_report,
        logged: Report::default(),
        pending: Commit::default(),
    };
    let mut deadline = None;
    loop {
        let pause = deadline.map_or(ORDER_POLL, |at: Time| at.since(Time::now()).min(ORDER_POLL));
        let mut messages = Vec::new();
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = inbox.recv_many(&mut messages, INBOX) => {}
            () = sleep(pause) => {}
        }
        let has_news = !messages.is_empty();
        messages.into_iter().for_each(|message| manager.take(message));
        if manager.take_orders()? || has_news || manager.is_due(deadline) {
            deadline = manager.cycle()?;
        }
    }

    observers.abort_all();
    manager.dispatcher.close();
    let last_outcomes = async {
        while let Some(message) = inbox.recv().await {
            manager.take(message);
        }
    };
    if timeout(STOP_GRACE, last_outcomes).await.is_err() {
        tracing::warn!(
            "some actions were cut off; the next start will look up what became of them"
        );
    }
    manager.pending.changes = manager.planner.take_changes();
    manager.commit(Time::now())?;
    tracing::info!(
        "stopped, leaving {} running",
        journal::drones(manager.planner.drones().count())
    );
    Ok(())
}

struct Manager {
    planner: Planner,
    registry: Registry,
    dispatcher: Dispatcher,
    mark: watch::Sender<Option<Mark>>,
    scope: watch::Sender<Scope>,
    /// The report in the registry, and the one that this process has logged.
    report: Report,
    logged: Report,
    pending: Commit,
}

impl Manager {
    fn take(&mut self, message: Message) {
        match message {
            Message::Event(event) => self.planner.observe(event, Time::now()),
            Message::Marked(mark) => {
                self.pending.mark = Some(mark.clone());
                self.mark.send_replace(Some(mark));
            }
        }
    }

    fn take_orders(&mut self) -> Result<bool, RegistryError> {
        for (number, order) in self.registry.open_orders()? {
            self.planner.observe(Event::Order(order), Time::now());
            self.pending.orders_taken.push(number);
        }
        Ok(!self.pending.orders_taken.is_empty())
    }

    /// Systems that hang send no news, and that must show too.
    fn is_due(&self, deadline: Option<Time>) -> bool {
        let now = Time::now();
        deadline.is_some_and(|at| at <= now) || self.planner.has_gone_stale(&self.report, now)
    }

    /// Plans, commits, and only then acts.
    fn cycle(&mut self) -> Result<Option<Time>, RegistryError> {
        let now = Time::now();
        let plan = self.planner.plan(now);
        let report = self.planner.report(now);
        self.pending.changes = plan.changes;
        self.pending.report = (report != self.report).then(|| report.clone());
        self.commit(now)?;

        journal::alarms(&self.logged, &report);
        (self.logged, self.report) = (report.clone(), report);
        self.scope.send_replace(self.planner.scope());
        let mark = self.mark.borrow().clone();
        plan.actions.into_iter().for_each(|action| self.dispatcher.send(action, mark.as_ref()));
        Ok(plan.deadline)
    }

    /// If this fails the manager exits, so that nothing is done that the registry does not know.
    fn commit(&mut self, now: Time) -> Result<(), RegistryError> {
        let commit = std::mem::take(&mut self.pending);
        self.registry.commit(&commit, now)?;
        journal::transitions(&commit.changes.transitions);
        Ok(())
    }
}
