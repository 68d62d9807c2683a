//! The pauses that operators' orders leave in force. A wind-down is a pause of all sites that also
//! drains every drone.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time};
use serde::{Deserialize, Serialize};

use crate::planner::model::{Order, Ordered, Pause, Policy};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pauses {
    all: Option<Pause>,
    sites: BTreeMap<Name, Pause>,
    /// The wind-down that `all` stands for is by force.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_forced: bool,
}

impl Pauses {
    /// A pause of a site that is no longer configured could never be lifted.
    pub(super) fn drop_unknown_sites(&mut self, policy: &Policy) {
        self.sites.retain(|site, _| policy.site_named(site).is_some());
    }

    pub(super) fn take_order(&mut self, order: &Order, by: &Name, policy: &Policy, now: Time) {
        let pause = |site, winding_down| Pause { site, by: by.clone(), since: now, winding_down };
        match order {
            Order::Pause(None) => {
                self.all.get_or_insert(pause(None, false));
            }
            Order::Pause(Some(site)) => {
                self.sites.entry(site.clone()).or_insert(pause(Some(site.clone()), false));
            }
            Order::WindDown => self.all = Some(pause(None, true)),
            Order::ForcedWindDown => (self.all, self.is_forced) = (Some(pause(None, true)), true),
            Order::Unpause(None) => *self = Self::default(),
            Order::Unpause(Some(freed)) => {
                // A pause of all sites becomes one for each, so that the others stay paused.
                if let Some(all) = self.all.take_if(|all| !all.winding_down) {
                    for site in &policy.sites {
                        let own = Pause { site: Some(site.name.clone()), ..all.clone() };
                        self.sites.entry(site.name.clone()).or_insert(own);
                    }
                }
                self.sites.remove(freed);
            }
            Order::ConfirmLost(_) | Order::Drain(_) | Order::Force(_) | Order::Spent { .. } => {}
        }
    }

    pub(crate) fn of(&self, site: &Name) -> Option<&Pause> {
        self.all.as_ref().or_else(|| self.sites.get(site))
    }

    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Pause> {
        self.all.iter().chain(self.sites.values())
    }

    /// During a wind-down: the order that every drone gets.
    pub(crate) fn wind_down(&self) -> Option<Ordered> {
        let pause = self.all.as_ref().filter(|all| all.winding_down)?;
        Some(Ordered { by: pause.by.clone(), is_forced: self.is_forced })
    }

    pub(crate) fn is_wound_down_by_force(&self) -> bool {
        self.is_forced
    }
}
