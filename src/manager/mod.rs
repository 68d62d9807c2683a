//! The running service: waits for its turn to lead, and leads until it is stopped or loses the
//! lead.
//!
//! It owns the tasks around the planner: the observers that read, the dispatcher that acts, the
//! sinks' workers, and the one loop that plans and commits (`leader.rs`). [`run`] takes a
//! [`Setup`], which is a checked configuration with its adapters, and returns when the process
//! should exit. The commands use `setup.rs` too, to load a file and to build a planner from the
//! registry.

mod backlog;
mod commenter;
mod dispatcher;
mod hook_reader;
pub(crate) mod journal;
mod leader;
mod lease;
mod observer;
mod service;
mod setup;
mod sink_supervisor;
mod takeover;

use std::time::Duration;

use dronekeeper_api::Mark;
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::sleep;

pub(crate) use self::lease::Holder;
use self::lease::LeaseError;
pub(crate) use self::observer::mark_for;
pub(crate) use self::service::Readers;
use self::service::{ControlSignal, Service, Signals};
use self::setup::ReloadError;
#[cfg(fuzzing)]
pub(crate) use self::setup::parse_config;
pub(crate) use self::setup::{
    Mismatch, Setup, Systems, build_web, check_fit, check_name, load_config, resume, salvage_config,
};
use crate::planner::{Event, Hook};
use crate::registry::{Fence, Registry, RegistryError, Stored};
use crate::tardis::takeover::TakeoverError;
use crate::telemetry::log::Log;
use crate::telemetry::{Heartbeat, StatusUpdate};
use crate::web::ListenError;

/// How often the registry is asked for new orders, or for the lead.
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Takeover(#[from] TakeoverError),
    #[error(transparent)]
    Lease(LeaseError),
    #[error("an action was abandoned, as the lease could not be confirmed")]
    Fenced,
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] std::io::Error),
}

/// What the other tasks send to the leader's loop.
enum Message {
    /// The batch system has told its cluster's name. With the manager's name, that makes the mark
    /// by which the sites know our machines.
    Marked(Mark),
    Event(Event),
    /// Calls of Slurm's power-save programs. The leader answers on the channel once it has
    /// committed what they change, and only then are their files deleted.
    Hooks(Vec<Hook>, oneshot::Sender<()>),
    /// The lead must end, for this reason.
    Halt(RunError),
}

/// Manages drones until SIGTERM or SIGINT, and leaves them running.
pub(crate) async fn run(mut setup: Setup, log: Log, readers: Readers) -> Result<(), RunError> {
    let mut signals = Signals::listen()?;
    let location = &setup.config.settings.registry.clone();
    // At the start, a registry that cannot be opened is more likely misconfigured than down, so the
    // manager exits. Later, it waits out a passing failure of a shared registry.
    let mut opened = Some(Registry::create(location).await?);
    let mut service = Service::start(&setup, log, readers)?;
    let mut last_trouble = String::new();
    loop {
        let turn = async {
            let mut registry = match opened.take() {
                Some(registry) => registry,
                None => sleep(POLL).then(|()| Registry::create(location)).await?,
            };
            let takeover_commit =
                takeover::prepare(&setup, &mut registry, &service.heartbeat).await?;
            let fence = wait_for_the_lead(&mut registry, &service.heartbeat).await?;
            takeover::commit(takeover_commit, &mut registry).await?;
            Ok::<_, RunError>((registry, fence))
        };
        let turn = tokio::select! {
            biased;
            turn = turn => Ok(turn),
            signal = signals.next() => Err(signal),
        };
        let result = match turn {
            Ok(Ok((registry, fence))) => {
                last_trouble.clear();
                leader::lead(&mut setup, registry, &fence, &mut service, &mut signals).await
            }
            Ok(Err(error)) => Err(error),
            Err(ControlSignal::Stop) => return Ok(()),
            Err(ControlSignal::Reload) => {
                match reload_while_standing_by(&setup).await {
                    Ok(next) => service.switch_to(&mut setup, next),
                    Err(error) => service.refuse_reload(&error),
                }
                continue;
            }
        };
        service.publish(|| StatusUpdate::NotLeading);
        let trouble = match result {
            Err(RunError::Registry(error)) if location.is_shared() && error.is_passing() => {
                error.to_string()
            }
            Err(error @ RunError::Fenced) => error.to_string(),
            ended => return ended,
        };
        service.heartbeat.beat();
        if trouble != last_trouble {
            tracing::error!("not acting: {trouble}");
            last_trouble = trouble;
        }
    }
}

async fn reload_while_standing_by(setup: &Setup) -> Result<Setup, ReloadError> {
    let stored = match Registry::open_existing(&setup.config.settings.registry).await? {
        Some(mut registry) => registry.load().await?,
        None => Stored::default(),
    };
    setup.reload(|config| check_fit(config, &stored))
}

async fn wait_for_the_lead(
    registry: &mut Registry,
    heartbeat: &Heartbeat,
) -> Result<Fence, RegistryError> {
    let mut last_leader = None;
    loop {
        if let Some(fence) = registry.try_to_lead().await? {
            return Ok(fence);
        }
        if let Some(leader) =
            registry.leader().await?.filter(|leader| Some(leader) != last_leader.as_ref())
        {
            tracing::info!("standing by while another manager acts ({leader})");
            last_leader = Some(leader);
        }
        heartbeat.beat();
        sleep(POLL).await;
    }
}
