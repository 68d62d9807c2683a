//! What machines are reckoned to cost over their whole stay.
//!
//! Jobs do not end together, and a machine stays until the last of its jobs does. So a few large machines
//! cost more than their price says, and so again do very many small ones.

use crate::planner::limits::Headroom;
use crate::planner::model::tunables::{COST_OF_A_MACHINE, STRANDED_MACHINE};
use crate::planner::model::{MachineTypeId, Policy};

#[derive(Clone, Copy)]
pub(super) struct Purchase<'a> {
    pub(super) policy: &'a Policy,
    pub(super) headroom: &'a Headroom<'a>,
    /// Those of all the jobs that could share the machines.
    pub(super) cores: u64,
}

impl Purchase<'_> {
    /// For each machine, if all are of this type and at least `machines` are needed.
    pub(super) fn cost_of_one(self, machine_type: MachineTypeId, machines: f64) -> f64 {
        let to_hold_all = self.cores as f64 / f64::from(self.policy[machine_type].hardware.cores);
        let machines = machines.max(to_hold_all).max(1.0);
        let markup = match self.policy.site_of(machine_type).quota.drones {
            // Small machines would use up a quota that counts drones, and jobs would wait for that.
            Some(_) => 0.0,
            None => STRANDED_MACHINE / machines + COST_OF_A_MACHINE * machines,
        };
        self.headroom.cost(machine_type) + self.headroom.price(machine_type) * markup
    }
}
