//! Shows that the manager's loop turns: to systemd, and to `/healthz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use dronekeeper_api::Time;
use sd_notify::NotifyState;

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// Longer than any wait for the registry.
const STOPPED_AFTER: Duration = Duration::from_secs(60);

/// When it last beat; 0 before the first time.
#[derive(Clone, Default)]
pub(crate) struct Heartbeat(Arc<AtomicI64>);

fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

impl Heartbeat {
    fn last(&self) -> Time {
        Time::from_millis(self.0.load(Ordering::Relaxed))
    }

    /// The first beat says that the start has succeeded.
    pub(crate) fn beat(&self) {
        let (last, now) = (self.last(), Time::now());
        if now.since(last) >= BEAT_EVERY {
            self.0.store(now.as_millis(), Ordering::Relaxed);
            tell_systemd(if last == Time::default() {
                NotifyState::Ready
            } else {
                NotifyState::Watchdog
            });
        }
    }

    pub(crate) fn is_beating(&self) -> bool {
        Time::now().since(self.last()) < STOPPED_AFTER
    }
}
