//! Puts TARDIS's drones into a new registry.
//!
//! The drones and the mark go into one commit, and a registry with a mark takes nothing over. So a
//! crash can neither lose the drones nor have them taken over twice.

use dronekeeper_api::{Mark, Time};
use tokio::time::sleep;

use super::journal::{self, Line};
use super::{POLL, RunError, Setup, check_fit};
use crate::planner::{Changes, Drone, Transition};
use crate::registry::{Commit, Registry, RegistryError};
use crate::tardis;
use crate::telemetry::Heartbeat;

/// Returns the commit that takes over TARDIS's drones, or `None` if there are none to take. It
/// waits until the batch system answers, as the mark needs the cluster's name.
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

/// Stores the commit from [`prepare`], unless another manager has led and marked the registry
/// since.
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
