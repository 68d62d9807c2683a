//! Puts TARDIS's drones into a new registry, in one commit with the mark that says it is done.

use dronekeeper_api::{Mark, Time};
use tokio::time::sleep;

use super::journal::{self, Line};
use super::{POLL, RunError, Setup, check_fit};
use crate::planner::{Changes, Drone, Transition};
use crate::registry::{Commit, Registry, RegistryError};
use crate::tardis;
use crate::telemetry::Heartbeat;

pub(super) async fn prepare(
    setup: &Setup,
    registry: &mut Registry,
    heartbeat: &Heartbeat,
) -> Result<Option<Commit>, RunError> {
    let config = &setup.config;
    if config.from_tardis.registry.is_none() {
        return Ok(None);
    }
    let mut stored = registry.load().await?;
    stored.drones = tardis::takeover::pending(config, &stored)?;
    if stored.drones.is_empty() {
        return Ok(None);
    }
    check_fit(config, &stored)?;
    let mut last_trouble = None;
    let cluster = loop {
        match setup.systems.batch.cluster().await {
            Ok(cluster) => break cluster,
            Err(error) if last_trouble.as_ref() == Some(&error) => {}
            Err(error) => tracing::error!(
                "the takeover waits for the batch system: {}",
                last_trouble.insert(error)
            ),
        }
        heartbeat.beat();
        sleep(POLL * 5).await;
    };
    let transitions = stored
        .drones
        .iter()
        .map(|drone: &Drone| Transition::of(drone, Some(drone.state)))
        .collect();
    let changes = Changes {
        changed: stored.drones.into_iter().map(Into::into).collect(),
        transitions,
        ..Changes::default()
    };
    Ok(Some(Commit {
        changes,
        mark: Some(Mark { manager: config.name.clone(), cluster }),
        ..Commit::default()
    }))
}

/// Unless another manager has been quicker.
pub(super) async fn commit(
    takeover_commit: Option<Commit>,
    registry: &mut Registry,
) -> Result<(), RegistryError> {
    if let Some(commit) = takeover_commit
        && registry.load().await?.mark.is_none()
    {
        registry.commit(&commit, Time::now()).await?;
        journal::transitions(&commit.changes.transitions).for_each(|line: Line| line.log());
    }
    Ok(())
}
