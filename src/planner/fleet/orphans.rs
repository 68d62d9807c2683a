//! Drones whose site has left the configuration, or now leads to another account or cluster.
//!
//! Their machines can be neither listed nor ended. That must not keep the manager from the other
//! sites, so they are set aside under an alarm, and go on counting as spent money and taken cores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dronekeeper_api::{DroneId, Name};
use serde::{Deserialize, Serialize};

use crate::planner::model::{Drone, Policy, SiteId};

/// The configuration would cut drones off from their machines.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LostSite {
    #[error(
        "the registry has drones at site `{0}`, which is not configured; put the site back with \
         `quota: {{drones: 0}}` until they have ended"
    )]
    Dropped(Name),
    #[error(
        "the drones of site `{0}` are at `{1}`, and the site now leads elsewhere; keep it as it was \
         until they have ended, and give the new one another name"
    )]
    Moved(Name, Name),
}

/// By site: the identity that the site had when its drones were last in reach.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SiteIdentities(BTreeMap<Name, Name>);

impl SiteIdentities {
    /// The site of `policy` that still leads to the drone's machine.
    pub(crate) fn site_of(&self, drone: &Drone, policy: &Policy) -> Result<SiteId, LostSite> {
        let name = || drone.site.clone();
        let site = policy.site_named(&drone.site).ok_or_else(|| LostSite::Dropped(name()))?;
        match self.0.get(&drone.site) {
            Some(was) if !still_holds(was, &policy[site].identity) => {
                Err(LostSite::Moved(name(), was.clone()))
            }
            _ => Ok(site),
        }
    }

    /// Every manager stores the identities with its first plan, so this means that none has run.
    pub(in crate::planner) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A `*` at the end of an identity stands for a part that may still be filled in.
fn still_holds(was: &str, is: &str) -> bool {
    was.strip_suffix('*').map_or(was == is, |settled| is.starts_with(settled))
}

#[derive(Debug)]
pub(super) struct Orphans {
    drones: BTreeMap<DroneId, (Drone, LostSite)>,
    /// Those that differ from the registry's copy.
    changed: BTreeSet<DroneId>,
    site_identities: SiteIdentities,
}

impl Orphans {
    pub(super) fn new(site_identities: SiteIdentities) -> Self {
        Self { drones: BTreeMap::new(), changed: BTreeSet::new(), site_identities }
    }

    pub(super) fn add(&mut self, drone: Drone, cause: LostSite) {
        self.drones.insert(drone.id.clone(), (drone, cause));
    }

    pub(super) fn remove(&mut self, id: &DroneId) -> Option<Drone> {
        self.drones.remove(id).map(|(drone, _)| drone)
    }

    pub(super) fn has(&self, id: &DroneId) -> bool {
        self.drones.contains_key(id)
    }

    pub(super) fn drones(&self) -> impl Iterator<Item = &Drone> {
        self.drones.values().map(|(drone, _)| drone)
    }

    pub(super) fn with_causes(&self) -> impl Iterator<Item = &(Drone, LostSite)> {
        self.drones.values()
    }

    pub(super) fn edit(&mut self, id: &DroneId) -> Option<&mut Drone> {
        let (drone, _) = self.drones.get_mut(id)?;
        self.changed.insert(id.clone());
        Some(drone)
    }

    pub(super) fn take_changed(&mut self) -> Vec<Arc<Drone>> {
        let changed = std::mem::take(&mut self.changed);
        changed.iter().filter_map(|id| Some(self.drones.get(id)?.0.clone().into())).collect()
    }

    pub(super) fn cause_at(&self, site: &Name) -> Option<&LostSite> {
        self.with_causes().find(|(drone, _)| drone.site == *site).map(|(_, cause)| cause)
    }

    pub(super) fn site_identities(&self) -> &SiteIdentities {
        &self.site_identities
    }

    /// Records each site's present identity. A site with orphans keeps its old one, so that they
    /// are recognised when the site is put back as it was.
    pub(super) fn update_site_identities(&mut self, policy: &Policy) {
        let mut identities = std::mem::take(&mut self.site_identities.0);
        identities.retain(|site, _| self.cause_at(site).is_some());
        for site in &policy.sites {
            identities.entry(site.name.clone()).or_insert_with(|| site.identity.clone());
        }
        self.site_identities.0 = identities;
    }
}
