//! The one task that owns the planner and the registry. It awaits no system but the registry.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Mark, Scope, Time};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dispatcher::Dispatcher;
use super::journal::{self, Line};
use super::observer::Watch;
use super::porter::Porter;
use super::{Message, POLL, RunError, Stop, Systems, resume};
use crate::config::Config;
use crate::planner::{Event, Planner, Report};
use crate::registry::{Commit, Fence, Registry, RegistryError};

/// How long a stopping manager waits for actions under way; less than a lease lasts. What is cut
/// off is looked up later.
const STOP_GRACE: Duration = Duration::from_secs(7);
const PRUNE_EVERY: Duration = Duration::from_hours(1);
/// Senders wait once this many messages are queued.
const INBOX: usize = 1024;

struct Leader {
    planner: Planner,
    registry: Registry,
    dispatcher: Dispatcher,
    mark: watch::Sender<Option<Mark>>,
    scope: watch::Sender<Scope>,
    /// The report that is in the registry, and the one that this process has logged.
    stored_report: Report,
    logged_report: Report,
    pending: Commit,
    receipts: Vec<oneshot::Sender<()>>,
    keep_history: Duration,
    next_poll: Time,
    next_pruning: Time,
}

/// Acts until a stop is requested. On any error all observers and actions end with it.
pub(super) async fn lead(
    config: &Config,
    systems: &Systems,
    mut registry: Registry,
    fence: Fence,
    stop: &mut Stop,
) -> Result<(), RunError> {
    let stored = registry.load().await?;
    let (stored_report, drones) = (stored.report.clone(), journal::drones(stored.drones.len()));
    let (planner, mark) = resume(config, stored, systems)?;
    tracing::info!("manager {} starts with {drones}", config.name);

    let (sender, mut inbox) = mpsc::channel(INBOX);
    let (mark, scope) = (watch::Sender::new(mark), watch::Sender::new(planner.scope()));
    let watch =
        Watch { interval: config.policy.interval, mark: mark.subscribe(), sender: sender.clone() };
    let mut observers = JoinSet::new();
    for (index, site) in systems.sites.iter().enumerate() {
        observers.spawn(watch.clone().site(index, site.clone()));
    }
    let news = Arc::new(Notify::new());
    if let Some(spool) = config.spool.clone() {
        let (batch, news, sender) = (systems.batch.clone(), news.clone(), sender.clone());
        observers
            .spawn(Porter { spool, interval: config.policy.interval, batch, news, sender }.run());
    }
    observers.spawn(watch.batch_system(
        config.name.clone(),
        systems.batch.clone(),
        scope.subscribe(),
        news,
    ));
    let mut leader = Leader {
        planner,
        registry,
        dispatcher: Dispatcher::new(systems.clone(), &config.policy, fence, sender),
        mark,
        scope,
        stored_report,
        logged_report: Report::default(),
        pending: Commit::default(),
        receipts: Vec::new(),
        keep_history: config.keep_history,
        next_poll: Time::now(),
        next_pruning: Time::now(),
    };

    let mut deadline = None;
    loop {
        let wake = deadline.map_or(leader.next_poll, |at: Time| at.min(leader.next_poll));
        let mut messages = Vec::new();
        tokio::select! {
            biased;
            () = stop.requested() => break,
            _ = inbox.recv_many(&mut messages, INBOX) => {}
            () = sleep(wake.since(Time::now())) => {}
        }
        let has_news = !messages.is_empty();
        messages.into_iter().try_for_each(|message| leader.take(message))?;
        if leader.take_orders().await? || has_news || leader.is_due(deadline) {
            deadline = leader.cycle().await?;
        }
    }

    observers.abort_all();
    // Whatever fails now, the manager was asked to stop and must not stand by again.
    if let Err(error) = leader.finish(inbox).await {
        tracing::warn!("{error}; the next start will look up what became of the last actions");
    }
    tracing::info!("stopped, leaving {} running", journal::drones(leader.planner.drones().count()));
    Ok(())
}

impl Leader {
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
            Message::Fenced => return Err(RunError::Fenced),
        }
        Ok(())
    }

    async fn take_orders(&mut self) -> Result<bool, RegistryError> {
        let now = Time::now();
        if now >= self.next_poll {
            self.next_poll = now + POLL;
            for (number, order) in self.registry.poll_orders().await? {
                self.planner.observe(Event::Order(order), now);
                self.pending.orders_taken.push(number);
            }
        }
        Ok(!self.pending.orders_taken.is_empty())
    }

    /// Systems that hang send no news, and that must show too.
    fn is_due(&self, deadline: Option<Time>) -> bool {
        let now = Time::now();
        deadline.is_some_and(|at| at <= now)
            || self.planner.has_gone_stale(&self.logged_report, now)
    }

    /// Plans, commits, and only then acts.
    async fn cycle(&mut self) -> Result<Option<Time>, RegistryError> {
        let now = Time::now();
        let plan = self.planner.plan(now);
        let report = self.planner.report(now);
        self.pending.changes = plan.changes;
        self.pending.report = (report != self.stored_report).then(|| report.clone());
        if now >= self.next_pruning {
            self.next_pruning = now + PRUNE_EVERY;
            self.pending.forget_before = Some(now - self.keep_history);
        }
        self.commit(now).await?;

        journal::alarms(&self.logged_report, &report).for_each(Line::log);
        (self.logged_report, self.stored_report) = (report.clone(), report);
        self.scope.send_replace(self.planner.scope());
        let mark = self.mark.borrow().clone();
        plan.actions.into_iter().for_each(|action| self.dispatcher.send(action, mark.as_ref()));
        Ok(plan.deadline)
    }

    /// If this fails the lead ends, so that nothing is done that the registry does not know.
    async fn commit(&mut self, now: Time) -> Result<(), RegistryError> {
        let commit = std::mem::take(&mut self.pending);
        self.registry.commit(&commit, now).await?;
        for receipt in self.receipts.drain(..) {
            let _porter_has_stopped = receipt.send(());
        }
        journal::transitions(&commit.changes.transitions).for_each(Line::log);
        Ok(())
    }

    /// Records the outcomes of the actions under way, and starts no others.
    async fn finish(&mut self, mut inbox: mpsc::Receiver<Message>) -> Result<(), RunError> {
        self.dispatcher.close();
        let last_outcomes = async {
            while let Some(message) = inbox.recv().await {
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
        self.pending.changes = self.planner.take_changes();
        self.commit(Time::now()).await?;
        Ok(self.registry.resign().await?)
    }
}
