//! What lasts as long as the process, whether it leads or not: its signals, its log, its heartbeat,
//! its web server and the threads that read the systems.

use dronekeeper_api::printable;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::RunError;
use super::setup::{ReloadError, Setup, WebSetup};
use crate::planner::{Alarm, AlarmKind};
use crate::tardis::TardisApi;
use crate::telemetry::log::Log;
use crate::telemetry::{ActionMetrics, Heartbeat, StatusUpdate};
use crate::web::Server;

pub(super) enum ControlSignal {
    Stop,
    Reload,
}

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

impl Signals {
    pub(super) fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hang_up: signal(SignalKind::hangup())?,
        })
    }

    pub(super) async fn next(&mut self) -> ControlSignal {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => ControlSignal::Stop,
            _ = self.interrupt.recv() => ControlSignal::Stop,
            _ = self.hang_up.recv() => ControlSignal::Reload,
        }
    }
}

/// The batch system is read on one thread, and the sites on another. The allocator keeps freed memory
/// for the thread that first asked for it. So if the reads moved between threads, each would keep room
/// for the snapshots and listings, which are the largest things that the manager holds.
pub(crate) struct Readers {
    pub(crate) batch_system: Handle,
    pub(crate) sites: Handle,
}

pub(super) struct Service {
    pub(super) heartbeat: Heartbeat,
    pub(super) actions: ActionMetrics,
    /// The alarm of a refused reload. It stands until a reload succeeds.
    pub(super) reload_alarm: Option<Alarm>,
    pub(super) readers: Readers,
    server: Option<(Server, TardisApi)>,
    log: Log,
}

impl Service {
    pub(super) fn start(setup: &Setup, log: Log, readers: Readers) -> Result<Self, RunError> {
        let (heartbeat, actions) = (Heartbeat::default(), ActionMetrics::default());
        let start = |WebSetup { native, tardis }| {
            let tardis = TardisApi::new(tardis);
            let server =
                Server::start(native, tardis.listeners(), heartbeat.clone(), actions.clone());
            server.map(|server| (server, tardis))
        };
        // A server that fails to start drops its own runtime. Tokio panics at that in async code,
        // unless the thread is allowed to block.
        let server = tokio::task::block_in_place(|| setup.web.clone().map(start));
        Ok(Self {
            server: server.transpose()?,
            heartbeat,
            actions,
            reload_alarm: None,
            readers,
            log,
        })
    }

    pub(super) fn has_server(&self) -> bool {
        self.server.is_some()
    }

    /// Sends an update to the web server. Without a server the update, which may copy every drone,
    /// is not even made.
    pub(super) fn publish(&self, update: impl FnOnce() -> StatusUpdate) {
        if let Some((server, _)) = &self.server {
            server.publish(update());
        }
    }

    pub(super) fn switch_to(&mut self, setup: &mut Setup, next: Setup) {
        *setup = next;
        self.reload_alarm = None;
        self.log.set_level(setup.config.settings.log_level());
        if let Some(((server, tardis), web)) = self.server.as_ref().zip(setup.web.clone()) {
            server.set_settings(web.native);
            tardis.set_settings(web.tardis);
        }
        setup.config.warnings().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("reloaded the configuration");
    }

    pub(super) fn refuse_reload(&mut self, error: &ReloadError) {
        let message = printable(&format!("not reloaded, so the old configuration stays: {error}"));
        tracing::error!("{message}");
        self.reload_alarm = Some(Alarm { kind: AlarmKind::Reload, subject: "".into(), message });
    }
}
