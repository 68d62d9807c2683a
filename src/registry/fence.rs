//! Keeps a manager that has lost the lead from acting.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;

/// The right to act, for a limited time.
#[async_trait]
pub(super) trait Lease: Send + Sync {
    /// Asks the database whether it is still ours.
    async fn confirm(&self) -> bool;
    /// Whether, by our own clock, it cannot have run out yet.
    fn is_current(&self) -> bool;
}

/// Without a lease it is always open: a file's lock lasts as long as the process.
#[derive(Clone, Default)]
pub(crate) struct Fence(pub(super) Option<Arc<dyn Lease>>);

impl Fence {
    /// Runs `action` for as long as this process leads. `None` if it was abandoned.
    pub(crate) async fn guard<T>(&self, action: impl Future<Output = T>) -> Option<T> {
        let Some(lease) = &self.0 else { return Some(action.await) };
        if !lease.confirm().await {
            return None;
        }
        // A process that was frozen wakes in the middle of an action of several calls. The lease
        // is looked at before each step, so that the next call is never made.
        let mut action = pin!(action);
        poll_fn(|context| {
            if lease.is_current() {
                action.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }
}
