//! Observers: each reads one system in bulk, again and again, and sends the answer or the failure
//! to the leader.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dronekeeper_api::{
    BatchSystem, Listing, MachineState, Mark, Name, ReadError, Scope, Site, back_off,
};
use futures_util::FutureExt;
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::lease::{LeaseError, LeaseKeeper, LeaseTerms};
use super::{Message, RunError};
use crate::planner::{Event, SiteId};
use crate::registry::Fence;
use crate::tardis::TardisWatch;

/// The longest pause between failed reads, unless `interval` is longer. Backing off spares a system
/// that is down, and this limit lets its return be seen soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Observer {
    pub(super) interval: Duration,
    pub(super) mark: watch::Receiver<Option<Mark>>,
    pub(super) sender: mpsc::Sender<Message>,
}

/// The checks for a second manager or a TARDIS, which go with each read of the batch system.
pub(super) struct RivalChecks {
    pub(super) lease: Arc<Mutex<LeaseKeeper>>,
    pub(super) terms: LeaseTerms,
    pub(super) tardis: Arc<Mutex<TardisWatch>>,
    /// Whether the leader may plan. It is false until the first attempt to read the leases, and
    /// while a rival is known.
    ///
    /// A failed attempt sets it too, unless an earlier read has shown a rival. An operator's forced
    /// ends need no read, and must go on while the batch system is down.
    pub(super) is_alone: Arc<AtomicBool>,
    /// Guards the calls on the lease. A manager that has lost the lead would otherwise end the
    /// lease of its successor, which has the same registry.
    pub(super) fence: Fence,
}

/// The mark for `cluster`. Fails if the drones bear the `known` mark of another cluster: their
/// nodes would all be absent from this one, and they would be ended as lost.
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
            // If another manager may be at work on the same machines, the read is marked as
            // partial. On a partial read the planner launches and ends nothing, but still protects
            // jobs.
            let why_not_alone = why_not_alone.or(rival_checks.tardis.lock().await.why_not_alone());
            snapshot.partial = why_not_alone.or(snapshot.partial);
            Ok(snapshot)
        };
        self.repeat(read, Event::Snapshot, &read_now).await;
    }

    /// Keeps the lease, if that is due. `Ok(Some(why))` means that no lease can be kept, so a rival
    /// would go unnoticed. A living rival or the loss of the lead also halts the leader.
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

    /// Lists a site again and again, once the mark is known by which it finds our machines.
    pub(super) async fn site(
        mut self,
        site_id: SiteId,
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
                Event::Listing(site_id, listing)
            };
            self.repeat(|| site.list(&mark), as_event, &Notify::new()).await;
        }
    }

    /// Reads once in each `interval`, or less often after failures. `read_now` cuts the wait short.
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
            // Rest for half as long as the read took, so that polling never keeps a slow system
            // busy.
            sleep(took / 2).await;
            let due = began + back_off(self.interval, failures, LONGEST_PAUSE);
            let _early_or_not = timeout_at(due, read_now.notified()).await;
        }
    }
}
