//! A drone of TARDIS, as one of ours.

use dronekeeper_api::{DroneId, Name, Time};

use super::orders::Ordered;
use super::{Drone, Policy, Reason, State};

pub(crate) struct Heirloom {
    pub(crate) id: DroneId,
    /// TARDIS may have been stopped in the middle of the launch.
    pub(crate) remote_id: Option<Name>,
    pub(crate) state: State,
    pub(crate) site: Name,
    pub(crate) machine_type: Name,
    pub(crate) created: Time,
    pub(crate) since: Time,
}

impl Heirloom {
    /// Whether its site could tell which machine it is.
    pub(crate) fn can_be_found(&self, policy: &Policy) -> bool {
        let site = policy.site_named(&self.site);
        self.remote_id.is_some() || site.is_some_and(|site| policy.sites[site].has_unique_ids)
    }

    /// TARDIS's registry may be out of date. So, unless TARDIS was about to end it, the drone is
    /// unproven until its node is seen.
    pub(crate) fn into_drone(self, serial: u64, policy: &Policy) -> Drone {
        let kind = policy
            .site_named(&self.site)
            .and_then(|site| policy.machine_type_named(site, &self.machine_type));
        // Its drains cannot be told from an administrator's.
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
        kind.iter().for_each(|&kind| drone.become_a(&policy.machine_types[kind]));
        drone
    }
}
