//! Operators' orders, and the pauses that they leave in force.

use std::collections::BTreeMap;
use std::fmt;

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::examples;
use super::{Drone, Planner, Policy, Reason};

/// An operator's word. It names its drones, so that one that was kept for long hits no others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    /// These frozen drones really are lost.
    ConfirmLost(Vec<DroneId>),
    Drain(Vec<DroneId>),
    /// End these now, whatever runs on them.
    Force(Vec<DroneId>),
    /// Launch nothing at this site, or anywhere.
    Pause(Option<Name>),
    Unpause(Option<Name>),
    /// Pause everywhere, and drain every drone that there is or that turns up.
    WindDown,
    /// The same, but end them now, whatever runs on them.
    ForcedWindDown,
}

/// What a drone keeps of the order to end it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ordered {
    pub(super) by: Name,
    pub(super) is_forced: bool,
}

/// Launches are paused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Pause {
    /// Without one, at all sites.
    pub(crate) site: Option<Name>,
    pub(crate) by: Name,
    pub(crate) since: Time,
    /// All drones are being drained, too.
    pub(crate) winding_down: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pauses {
    all: Option<Pause>,
    sites: BTreeMap<Name, Pause>,
    /// The wind-down that `all` stands for is by force.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_forced: bool,
}

impl Order {
    pub(crate) fn drones(&self) -> &[DroneId] {
        match self {
            Self::ConfirmLost(drones) | Self::Drain(drones) | Self::Force(drones) => drones,
            Self::Pause(_) | Self::Unpause(_) | Self::WindDown | Self::ForcedWindDown => &[],
        }
    }

    pub(crate) fn is_wind_down(&self) -> bool {
        matches!(self, Self::WindDown | Self::ForcedWindDown)
    }
}

impl fmt::Display for Order {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<Name> = self.drones().iter().map(|id| id.as_name().clone()).collect();
        let drones = examples(&names);
        match self {
            Self::ConfirmLost(_) => write!(out, "take {drones} for lost"),
            Self::Drain(_) => write!(out, "drain {drones}"),
            Self::Force(_) => write!(out, "end {drones} by force"),
            Self::Pause(Some(site)) => write!(out, "pause launches at {site}"),
            Self::Pause(None) => write!(out, "pause all launches"),
            Self::Unpause(Some(site)) => write!(out, "unpause launches at {site}"),
            Self::Unpause(None) => write!(out, "unpause all launches"),
            Self::WindDown => write!(out, "wind the pool down"),
            Self::ForcedWindDown => write!(out, "wind the pool down by force"),
        }
    }
}

impl Ordered {
    pub(super) fn reason(&self) -> Reason {
        if self.is_forced {
            Reason::Forced(self.by.clone())
        } else {
            Reason::Ordered(self.by.clone())
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.site {
            _ if self.winding_down => write!(out, "the pool is winding down")?,
            Some(site) => write!(out, "launches at {site} are paused")?,
            None => write!(out, "all launches are paused")?,
        }
        write!(out, ", by order of {} since {}", self.by, self.since)
    }
}

impl Pauses {
    pub(super) fn of(&self, site: &Name) -> Option<&Pause> {
        self.all.as_ref().or_else(|| self.sites.get(site))
    }

    /// A site that is no longer configured could never be unpaused.
    pub(super) fn keep_to(&mut self, policy: &Policy) {
        self.sites.retain(|site, _| policy.site_named(site).is_some());
    }

    pub(super) fn in_force(&self) -> impl Iterator<Item = &Pause> {
        self.all.iter().chain(self.sites.values())
    }
}

impl Planner {
    pub(super) fn take_order(&mut self, order: Order, by: Name, now: Time) {
        // One that lifts a pause was given for that, and says nothing of any script.
        if let Order::Unpause(site) = &order
            && self.memory.pauses.in_force().next().is_none()
        {
            self.trust_joinings(site.as_ref());
        }
        let pause = |site, winding_down| Pause { site, by: by.clone(), since: now, winding_down };
        let pauses = &mut self.memory.pauses;
        match order {
            Order::ConfirmLost(drones) => self.confirm_lost(&drones),
            Order::Drain(drones) => self.order_out(&drones, &Ordered { by, is_forced: false }),
            Order::Force(drones) => {
                self.abandon_orphans(&drones, &by, now);
                self.order_out(&drones, &Ordered { by, is_forced: true });
            }
            Order::Pause(None) => drop(pauses.all.get_or_insert(pause(None, false))),
            Order::Pause(Some(site)) => {
                pauses.sites.entry(site.clone()).or_insert(pause(Some(site), false));
            }
            Order::WindDown => pauses.all = Some(pause(None, true)),
            Order::ForcedWindDown => {
                (pauses.all, pauses.is_forced) = (Some(pause(None, true)), true)
            }
            Order::Unpause(None) => *pauses = Pauses::default(),
            Order::Unpause(Some(freed)) => {
                // The other sites stay paused.
                if let Some(all) = pauses.all.take_if(|all| !all.winding_down) {
                    for site in &self.policy.sites {
                        let own = Pause { site: Some(site.name.clone()), ..all.clone() };
                        pauses.sites.entry(site.name.clone()).or_insert(own);
                    }
                }
                pauses.sites.remove(&freed);
            }
        }
    }

    pub(super) fn launches_are_stopped_at(&self, site: &Name) -> bool {
        self.is_registry_full || self.memory.pauses.of(site).is_some()
    }

    pub(super) fn is_wound_down_by_force(&self) -> bool {
        self.memory.pauses.is_forced
    }

    pub(crate) fn paused_sites(&self) -> Vec<usize> {
        let sites = &self.policy.sites;
        (0..sites.len())
            .filter(|&site| self.memory.pauses.of(&sites[site].name).is_some())
            .collect()
    }

    /// A wind-down also covers the drones that are adopted while it lasts.
    pub(super) fn wind_down(&mut self) {
        if let Some(pause) = self.memory.pauses.all.as_ref().filter(|all| all.winding_down) {
            let order = Ordered { by: pause.by.clone(), is_forced: self.memory.pauses.is_forced };
            let rest = self.drones().filter(|drone| match order.is_forced {
                true => !drone.is_forced() && !drone.may_be_anothers(),
                false => drone.ordered.is_none(),
            });
            self.order_out(&rest.map(|drone| drone.id.clone()).collect::<Vec<_>>(), &order);
        }
    }

    fn order_out(&mut self, drones: &[DroneId], order: &Ordered) {
        let is_news = |drone: &Drone| {
            drone.ordered.as_ref().is_none_or(|old| order.is_forced && !old.is_forced)
        };
        for id in drones {
            // An orphan keeps the order for when its site is put back.
            let tracked = self.drones.get_mut(id).filter(|tracked| is_news(&tracked.drone));
            let drone = tracked.map(|it| it.edit()).or_else(|| self.orphans.edit(id));
            if let Some(drone) = drone.filter(|drone| is_news(drone)) {
                drone.ordered = Some(order.clone().into());
            }
        }
    }
}
