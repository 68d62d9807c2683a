//! Machines that their site will take away at a known time.
//!
//! The batch system places the jobs, so it must be told. A site gives a machine's `expires`, whether
//! that comes from a walltime or from a notice. From that follows the drone's *cut-off*, by which
//! all its jobs must have ended. The life cycle has the node reserved from then on, and demand
//! counts on the drone only for jobs that end by then.
//!
//! A node is open to any job from the moment at which it registers. So a machine type that has a
//! walltime joins drained, and is undrained only once its cut-off is reserved.

use std::time::Duration;

use dronekeeper_api::{NodeEnd, Snapshot};

use super::tunables::{END_MARGIN, END_MARGIN_ONE_IN};
use super::{Drone, MachineType, Policy};

impl Policy {
    /// The longest job that the batch system lets onto a new machine of this type, if it limits that.
    pub(crate) fn longest_job(&self, machine_type: &MachineType) -> Option<Duration> {
        let walltime = machine_type.terms.walltime.filter(|_| !self.restartable_jobs)?;
        Some(walltime.saturating_sub(machine_type.boot_time + self.margin(Some(machine_type))))
    }

    /// Whether a new node of this type must take no job until its end is reserved.
    ///
    /// Two cases need no drain. HTCondor, which keeps no records of nodes, has a startd that turns
    /// long jobs away by itself. Under power saving, a time limit stands on the slot already.
    pub(in crate::planner) fn must_join_drained(
        &self,
        machine_type: &MachineType,
        snapshot: &Snapshot,
    ) -> bool {
        self.longest_job(machine_type).is_some()
            && !snapshot.keeps_no_records
            && !self.is_power_saving()
    }

    /// The drone's cut-off, as the batch system is told it.
    pub(in crate::planner) fn node_end(
        &self,
        drone: &Drone,
        machine_type: Option<&MachineType>,
    ) -> Option<NodeEnd> {
        let expires = drone.expires.filter(|_| !self.restartable_jobs)?;
        Some(NodeEnd { at: expires - self.margin(machine_type), name: drone.node_name().clone() })
    }

    /// How long before a machine's end its jobs must have ended, by their time limits.
    fn margin(&self, machine_type: Option<&MachineType>) -> Duration {
        let Some(MachineType { terms, boot_time, .. }) = machine_type else { return END_MARGIN };
        let Some(walltime) = terms.walltime else { return END_MARGIN };
        // With power saving a job gets its nodes first, and its time counts from when the last of
        // them is up. Meanwhile the walltime of the others runs.
        let waking = match self.is_power_saving() {
            true => terms.start_within.unwrap_or_default() + *boot_time,
            false => Duration::ZERO,
        };
        END_MARGIN.min(walltime / END_MARGIN_ONE_IN) + waking.min(walltime / 2)
    }
}

impl MachineType {
    /// The longest time limit for which a new machine is worth starting.
    pub(in crate::planner) fn life(&self) -> Option<Duration> {
        let usable = self.terms.walltime.map(|walltime| walltime.saturating_sub(self.boot_time));
        self.lifetime.into_iter().chain(usable).min()
    }
}
