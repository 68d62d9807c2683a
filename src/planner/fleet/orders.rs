//! Marks the drones that an operator has ordered out. The life cycle then ends them.

use dronekeeper_api::{DroneId, Name};

use super::Fleet;
use crate::planner::model::{Drone, Order, Ordered, Policy, Reason};

impl Fleet {
    /// Takes the orders that name drones. The others are for the limits and the ledger.
    pub(crate) fn take_order(&mut self, order: &Order, by: &Name, policy: &Policy) {
        let ordered = |is_forced| Ordered { by: by.clone(), is_forced };
        match order {
            Order::ConfirmLost(drones) => self.confirm_lost(drones),
            Order::Drain(drones) => self.order_out(drones, &ordered(false)),
            Order::Force(drones) => {
                self.abandon_orphans(drones, by, policy);
                self.order_out(drones, &ordered(true));
            }
            _ => {}
        }
    }

    /// Orders every drone out. Each plan of a wind-down does this, so that it also covers the
    /// drones that are adopted while it lasts. Force spares a machine that may be someone else's.
    pub(crate) fn wind_down(&mut self, order: &Ordered) {
        let rest = self.drones().filter(|drone| match order.is_forced {
            true => !drone.is_forced() && !drone.may_be_foreign(),
            false => drone.ordered.is_none(),
        });
        self.order_out(&rest.map(|drone| drone.id.clone()).collect::<Vec<_>>(), order);
    }

    /// An earlier order stands, unless the new one adds force.
    fn order_out(&mut self, drones: &[DroneId], order: &Ordered) {
        let is_news = |drone: &Drone| {
            drone.ordered.as_ref().is_none_or(|old| order.is_forced && !old.is_forced)
        };
        for id in drones {
            let entry = self.entries.get_mut(id).filter(|entry| is_news(&entry.drone));
            // An orphan keeps the order for when its site is put back.
            let drone = entry.map(|entry| entry.edit()).or_else(|| self.orphans.edit(id));
            if let Some(drone) = drone.filter(|drone| is_news(drone)) {
                drone.ordered = Some(order.clone().into());
            }
        }
    }

    /// We cannot end an orphan's machine. Force means that the operator has seen to it.
    fn abandon_orphans(&mut self, drones: &[DroneId], by: &Name, policy: &Policy) {
        for id in drones {
            if let Some(drone) = self.orphans.remove(id) {
                self.record_end(Drone { reason: Reason::Abandoned(by.clone()), ..drone }.into());
            }
        }
        self.orphans.update_site_identities(policy);
    }
}
