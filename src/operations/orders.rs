//! Turns what an operator asks for into orders, and records them.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::OperationError;
use super::drones::{Filter, check_site};
use crate::planner::{Drone, Freeze, LostSite, Order, Policy};
use crate::registry::{Registry, Stored};

#[derive(Debug, Clone)]
pub(crate) enum Request {
    /// Each of `drones` is a drone's id, or its node's name.
    Drain {
        drones: Vec<String>,
        filter: Filter,
        force: bool,
    },
    Pause {
        site: Option<String>,
    },
    Unpause {
        site: Option<String>,
    },
    WindDown {
        force: bool,
    },
    /// What this month has cost so far: the whole pool, or one account.
    Spent {
        amount: f64,
        account: Option<String>,
    },
}

/// The order is on disk.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub(crate) struct Receipt {
    /// The drones that are to go.
    pub(crate) drones: Vec<DroneId>,
    /// The frozen drones that are now taken for lost.
    pub(crate) confirmed: Vec<DroneId>,
    /// If not, the order is kept until one starts.
    pub(crate) manager_running: bool,
}

impl Request {
    /// Checks the request against the stored drones, and writes its orders to the registry.
    pub(crate) async fn give(
        &self,
        registry: &mut Registry,
        policy: &Policy,
        giver: &str,
    ) -> Result<Receipt, OperationError> {
        let (earlier, stored) = (registry.orders().await?, registry.load().await?);
        let mut is_winding_down = stored.report.pauses.iter().any(|pause| pause.winding_down);
        for open in earlier.iter().filter(|given| given.taken.is_none()) {
            is_winding_down =
                open.order.is_wind_down() || is_winding_down && open.order != Order::Unpause(None);
        }
        if is_winding_down && matches!(self, Self::Unpause { site: Some(_) }) {
            let why = "the pool is winding down; only an unpause of all sites ends that";
            return Err(OperationError::Invalid(why.to_owned()));
        }
        let (orders, mut receipt) = self.resolve(&stored, policy)?;
        for order in orders {
            registry.give_order(&order, giver, Time::now()).await?;
        }
        receipt.manager_running = registry.leader().await?.is_some();
        Ok(receipt)
    }

    fn resolve(
        &self,
        stored: &Stored,
        policy: &Policy,
    ) -> Result<(Vec<Order>, Receipt), OperationError> {
        let known = |site: &Option<String>| {
            site.as_deref()
                .map(|name| check_site(policy, &stored.report, name).map(|()| Name::new(name)))
                .transpose()
        };
        let (mut orders, mut receipt) = (Vec::new(), Receipt::default());
        match self {
            Self::Drain { drones, filter, force } => {
                filter.check(policy, &stored.report, stored.drones.iter())?;
                receipt.drones = select(&stored.drones, drones, filter, *force)?;
                let order = if *force { Order::Force } else { Order::Drain };
                orders.extend(unless_empty(order, &receipt.drones));
            }
            Self::Pause { site } => orders.push(Order::Pause(known(site)?)),
            Self::Unpause { site } => {
                let site = known(site)?;
                receipt.confirmed = ids(&stored.drones, |drone| {
                    drone.freeze == Some(Freeze::Frozen)
                        && site.as_ref().is_none_or(|at| *at == drone.site)
                });
                orders.push(Order::Unpause(site));
                orders.extend(unless_empty(Order::ConfirmLost, &receipt.confirmed));
            }
            Self::Spent { amount, account } => {
                if !(0.0..=1e15).contains(amount) {
                    return Err(OperationError::Invalid(
                        "the amount must be a number from 0 up".to_owned(),
                    ));
                }
                let account = account.as_deref().map(Name::new);
                orders.push(Order::Spent { amount: *amount, account, at: Time::now() });
            }
            Self::WindDown { force } => {
                // A drone whose site is gone from the configuration, or now leads elsewhere, is
                // left out. Its machine cannot be ended, so forcing it would only delete the last
                // record of that machine.
                let is_orphan = |drone: &Drone| {
                    stored.report.sites.iter().all(|site| site.name != drone.site)
                        && policy.site_named(&drone.site).is_none()
                        || matches!(
                            stored.saved_state.site_identities().site_of(drone, policy),
                            Err(LostSite::Moved(..))
                        )
                };
                receipt.drones = ids(&stored.drones, |it| !it.may_be_foreign() && !is_orphan(it));
                orders.push(if *force { Order::ForcedWindDown } else { Order::WindDown });
                orders.extend(unless_empty(Order::Force, &receipt.drones).filter(|_| *force));
            }
        }
        Ok((orders, receipt))
    }
}

fn unless_empty(order: fn(Vec<DroneId>) -> Order, drones: &[DroneId]) -> Option<Order> {
    (!drones.is_empty()).then(|| order(drones.to_vec()))
}

fn ids(drones: &[Drone], is_wanted: impl Fn(&Drone) -> bool) -> Vec<DroneId> {
    drones.iter().filter(|drone| is_wanted(drone)).map(|drone| drone.id.clone()).collect()
}

fn select(
    all: &[Drone],
    names: &[String],
    filter: &Filter,
    force: bool,
) -> Result<Vec<DroneId>, OperationError> {
    let has_filter = filter.site.is_some() || filter.machine_type.is_some();
    if has_filter != names.is_empty() {
        let why = "name either drones, or a site or a machine type";
        return Err(OperationError::Invalid(why.to_owned()));
    }
    if has_filter {
        return Ok(ids(all, |drone| filter.admits(drone) && !(force && drone.may_be_foreign())));
    }
    // Several drones can have had the same node name. `all` is in the order of creation, so the
    // newest drone wins.
    let by_node = all.iter().map(|drone| (drone.node_name().as_str(), &drone.id));
    let by_id = all.iter().map(|drone| (drone.id.as_name().as_str(), &drone.id));
    let known: BTreeMap<&str, &DroneId> = by_node.chain(by_id).collect();
    let find = |name: &String| {
        known.get(name.as_str()).copied().ok_or_else(|| OperationError::unknown("drone", name))
    };
    Ok(names.iter().map(find).collect::<Result<BTreeSet<_>, _>>()?.into_iter().cloned().collect())
}
