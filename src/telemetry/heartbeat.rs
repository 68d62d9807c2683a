//! Shows systemd and `/healthz` that the manager's loop is still running.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use dronekeeper_api::Time;
use sd_notify::NotifyState;

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// Without a beat for this long, `/healthz` fails. It is longer than any wait for the registry.
const STOPPED_AFTER: Duration = Duration::from_secs(60);

/// The time of the last beat in milliseconds, or 0 before the first.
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

    /// The first beat tells systemd that the service is ready, and later ones feed its watchdog.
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
