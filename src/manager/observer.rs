//! Observers: each reads one system in bulk, again and again, and passes on whatever comes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Listing, MachineState, Mark, Name, ReadError, Scope, Site};
use futures_util::FutureExt;
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::lease::{LeaseError, LeaseKeeper, LeaseTerms};
use super::{Message, RunError};
use crate::planner::{Event, back_off};
use crate::registry::Fence;
use crate::tardis::TardisWatch;

/// A system that is down is spared, yet its return is seen within a minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Observer {
    pub(super) interval: Duration,
    pub(super) mark: watch::Receiver<Option<Mark>>,
    pub(super) sender: mpsc::Sender<Message>,
}

/// What must hold before the batch system is read.
pub(super) struct RivalChecks {
    pub(super) lease: Arc<Mutex<LeaseKeeper>>,
    pub(super) terms: LeaseTerms,
    pub(super) tardis: Arc<Mutex<TardisWatch>>,
    /// Whether the leader may plan. Forced ends need no read, and go on while the batch system is
    /// down. So a failed look allows them, unless an earlier one has shown a rival.
    pub(super) is_alone: Arc<AtomicBool>,
    /// A deposed leader must not take the lease from its successor.
    pub(super) fence: Fence,
}

/// The mark for `cluster`, which must be the one that the drones bear. In any other cluster they
/// would all seem lost.
pub(crate) fn mark_for(
    manager: &Name,
    cluster: Name,
    known: Option<&Mark>,
) -> Result<Mark, ReadError> {
    match known.filter(|known| known.cluster != cluster) {
        None => Ok(Mark { manager: manager.clone(), cluster }),
        Some(known) => Err(ReadError::Unavailable(format!(
            "this is the cluster `{cluster}`, but the drones belong to `{}`",
            known.cluster
        ))),
    }
}

impl Observer {
    pub(super) async fn batch_system(
        self,
        manager: Name,
        batch: Arc<dyn BatchSystem>,
        scope: watch::Receiver<Scope>,
        read_now: Arc<Notify>,
        rival_checks: RivalChecks,
    ) {
        let read = || async {
            let known = self.mark.borrow().clone();
            let look = async {
                let mark = mark_for(&manager, batch.cluster().await?, known.as_ref())?;
                Ok::<_, ReadError>((mark, self.keep_lease(&*batch, &rival_checks).await?))
            };
            let looked = look.await;
            let has_rival = rival_checks.lease.lock().await.has_rival();
            rival_checks.is_alone.store(!has_rival, Ordering::Relaxed);
            let (mark, why_not_alone) = looked?;
            if known.is_none() {
                // It fails only when the manager is stopping.
                let _ = self.sender.send(Message::Marked(mark)).await;
            }
            let scope = *scope.borrow();
            let mut snapshot = batch.read(scope).await?;
            // Another manager may be at work on the same machines. A partial read launches and
            // ends nothing, and still lets the planner protect jobs.
            let why_not_alone = why_not_alone.or(rival_checks.tardis.lock().await.why_not_alone());
            snapshot.partial = why_not_alone.or(snapshot.partial);
            Ok(snapshot)
        };
        self.repeat(read, Event::Snapshot, &read_now).await;
    }

    /// Returns why a rival would go unnoticed, if one would.
    async fn keep_lease(
        &self,
        batch: &dyn BatchSystem,
        RivalChecks { lease, terms, fence, .. }: &RivalChecks,
    ) -> Result<Option<ReadError>, ReadError> {
        let mut lease = lease.lock().await;
        if !lease.is_due(*terms) {
            return Ok(lease.why_not_alone());
        }
        let halt = match fence.guard(lease.keep(batch, *terms)).await {
            Some(Ok(())) => return Ok(lease.why_not_alone()),
            Some(Err(LeaseError::Unreadable(error))) => return Err(error),
            Some(Err(error @ LeaseError::MayBeTaken(_))) => {
                return Err(ReadError::Unavailable(error.to_string()));
            }
            Some(Err(error @ LeaseError::Taken(_))) => RunError::Lease(error),
            None => RunError::Fenced,
        };
        let error = ReadError::Unavailable(halt.to_string());
        // It fails only when the manager is stopping.
        let _ = self.sender.send(Message::Halt(halt)).await;
        Err(error)
    }

    pub(super) async fn site(
        mut self,
        index: usize,
        name: Name,
        site: Arc<dyn Site>,
        batch: Arc<dyn BatchSystem>,
    ) {
        let known = self.mark.wait_for(Option::is_some).await.ok().and_then(|mark| mark.clone());
        if let Some(mark) = known {
            let as_event = |listing: Result<Listing, ReadError>| {
                if let Ok(Listing { machines, .. }) = &listing {
                    let running =
                        machines.iter().filter(|machine| machine.state == MachineState::Running);
                    batch.notice(&name, &mut running.map(|machine| &machine.drone));
                }
                Event::Listing(index, listing)
            };
            self.repeat(|| site.list(&mark), as_event, &Notify::new()).await;
        }
    }

    /// `news` cuts a pause short.
    async fn repeat<T, Read: Future<Output = Result<T, ReadError>>>(
        &self,
        read: impl Fn() -> Read,
        as_event: impl Fn(Result<T, ReadError>) -> Event,
        read_now: &Notify,
    ) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let result = AssertUnwindSafe(read()).catch_unwind().await;
            let result = result
                .unwrap_or_else(|_| Err(ReadError::Unreadable("the adapter panicked".to_owned())));
            failures = if result.is_ok() { 0 } else { failures + 1 };
            let took = began.elapsed();
            if self.sender.send(Message::Event(as_event(result))).await.is_err() {
                return;
            }
            // A slow system gets a rest in proportion, so that polling never keeps it busy.
            sleep(took / 2).await;
            let due = began + back_off(self.interval, failures, LONGEST_PAUSE);
            let _early_or_not = timeout_at(due, read_now.notified()).await;
        }
    }
}
