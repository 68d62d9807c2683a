//! A row of TARDIS's registry, and the drone of ours that it becomes.

use dronekeeper_api::{DroneId, Name, Time};

use crate::planner::{Drone, Ordered, Policy, Reason, State};

pub(super) struct TardisDrone {
    pub(super) id: DroneId,
    /// `None` if TARDIS was stopped in the middle of the launch.
    pub(super) remote_id: Option<Name>,
    pub(super) state: State,
    pub(super) site: Name,
    pub(super) machine_type: Name,
    pub(super) created: Time,
    pub(super) since: Time,
}

impl TardisDrone {
    /// Whether the drone's site could tell which machine it is.
    pub(super) fn can_be_found(&self, policy: &Policy) -> bool {
        let site = policy.site_named(&self.site);
        self.remote_id.is_some() || site.is_some_and(|site| policy[site].has_unique_ids)
    }

    /// TARDIS's registry may be out of date. So, unless TARDIS was about to end it, the drone is
    /// unproven until its node is seen.
    pub(super) fn into_drone(self, serial: u64, policy: &Policy) -> Drone {
        let machine_type = policy
            .site_named(&self.site)
            .and_then(|site| policy.machine_type_named(site, &self.machine_type));
        // TARDIS's drain cannot be told from an administrator's, for which we would wait out
        // `timeouts.held`. As an order, it ends the drone as soon as its node is empty.
        let ordered = (self.state >= State::Draining)
            .then(|| Ordered { by: "TARDIS".into(), is_forced: false });
        let reason = ordered.as_ref().map_or(Reason::Inherited, Ordered::reason);
        let mut drone = Drone {
            state: self.state,
            since: self.since,
            machine_type: Some(self.machine_type),
            remote_id: self.remote_id,
            is_inherited: true,
            listed: true,
            seen_as_node: self.state == State::Drained,
            joined: (self.state >= State::Available).then_some(self.since),
            ordered: ordered.map(Box::new),
            ..Drone::requested(self.id, self.site, serial, reason, self.created)
        };
        if let Some(machine_type) = machine_type {
            drone.set_machine_type(&policy[machine_type]);
        }
        drone
    }
}
