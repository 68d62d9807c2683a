//! The running service: waits for its turn to lead, and leads until it is stopped or deposed.

mod dispatcher;
pub(crate) mod journal;
mod leader;
mod observer;
mod porter;

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Mark, Name, Site, Time};
use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::sleep;

pub(crate) use self::observer::mark_for;
use crate::config::Config;
use crate::planner::{Drone, Event, Hook, Planner, UnknownSite};
use crate::registry::{Fence, Registry, RegistryError, Stored};

/// How often the registry is asked for new orders, or for the lead.
const POLL: Duration = Duration::from_secs(1);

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
    #[error("an action was abandoned, as the lease could not be confirmed")]
    Fenced,
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] std::io::Error),
}

enum Message {
    /// The batch system has told its name, which completes the mark.
    Marked(Mark),
    Event(Event),
    /// With a receipt to give once what they change is committed.
    Hooks(Vec<Hook>, oneshot::Sender<()>),
    Fenced,
}

/// SIGTERM or SIGINT.
struct Stop(Signal, Signal);

impl Stop {
    async fn requested(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

/// Makes the planner that carries on from `stored`, and says which mark its drones bear.
pub(crate) fn resume(
    config: &Config,
    stored: Stored,
    systems: &Systems,
) -> Result<(Planner, Option<Mark>), Mismatch> {
    let mark = stored.mark.clone().filter(|_| !stored.drones.is_empty());
    if let Some(other) = mark.as_ref().filter(|mark| mark.manager != config.name) {
        return Err(Mismatch::Name(other.manager.clone()));
    }
    if let Some(mark) = &stored.mark {
        for (site, adapter) in config.policy.sites.iter().zip(&systems.sites) {
            let known = stored.drones.iter().filter(|drone| drone.site == site.name);
            adapter.recall(mark, &known.map(Drone::machine).collect::<Vec<_>>());
        }
    }
    let planner = Planner::empty(config.policy.clone(), fastrand::u64(..), Time::now());
    Ok((planner.recover(stored.drones, stored.memory)?, mark))
}

/// Manages drones until SIGTERM or SIGINT, and leaves them running.
pub(crate) async fn run(config: &Config, systems: Systems) -> Result<(), RunError> {
    let mut stop = Stop(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let location = &config.settings.registry;
    // A registry that cannot be opened at the start is more likely misconfigured than away.
    let mut opened = Some(Registry::create(location).await?);
    let mut last_trouble = String::new();
    loop {
        let turn = async {
            let mut registry = match opened.take() {
                Some(registry) => registry,
                None => sleep(POLL).then(|()| Registry::create(location)).await?,
            };
            let fence = wait_for_the_lead(&mut registry).await?;
            Ok::<_, RunError>((registry, fence))
        };
        let result = tokio::select! {
            () = stop.requested() => return Ok(()),
            turn = turn => turn,
        };
        let result = match result {
            Ok((registry, fence)) => {
                last_trouble.clear();
                leader::lead(config, &systems, registry, fence, &mut stop).await
            }
            Err(error) => Err(error),
        };
        let trouble = match result {
            Err(RunError::Registry(error)) if location.is_shared() && error.is_passing() => {
                error.to_string()
            }
            Err(error @ RunError::Fenced) => error.to_string(),
            ended => return ended,
        };
        if trouble != last_trouble {
            tracing::error!("not acting: {trouble}");
            last_trouble = trouble;
        }
    }
}

async fn wait_for_the_lead(registry: &mut Registry) -> Result<Fence, RegistryError> {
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
        sleep(POLL).await;
    }
}
