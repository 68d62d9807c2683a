//! Machines that their site will take away at a known time.
//!
//! The batch system places the jobs, so it must be told. A site feeds this by giving a machine's
//! `expires`, whether that comes from a walltime or from a notice. From that follows the drone's
//! *cut-off*, by which all its jobs must have ended. The life cycle has it reserved in the batch
//! system, and demand counts on the drone only for jobs that end by then.
//!
//! A node is open to any job from the moment at which it registers. So a machine type that has a
//! walltime joins drained, and is undrained only once its cut-off is reserved.

use std::time::Duration;

use dronekeeper_api::{NodeEnd, Time};

use super::tracked::Tracked;
use super::tunables::{END_MARGIN, END_MARGIN_ONE_IN};
use super::{Demand, Drone, MachineType, Policy};

impl Policy {
    /// The longest job that the batch system lets onto a new machine of this type, if it limits that.
    pub(crate) fn longest_job(&self, kind: &MachineType) -> Option<Duration> {
        let walltime = kind.terms.walltime.filter(|_| !self.restartable_jobs)?;
        Some(walltime.saturating_sub(kind.boot_time + self.margin(Some(kind))))
    }

    pub(super) fn node_end(&self, drone: &Drone, kind: Option<&MachineType>) -> Option<NodeEnd> {
        let expires = drone.expires.filter(|_| !self.restartable_jobs)?;
        Some(NodeEnd { at: expires - self.margin(kind), name: drone.node_name().clone() })
    }

    /// How long before a machine's end its jobs must have ended, by their time limits.
    fn margin(&self, kind: Option<&MachineType>) -> Duration {
        let Some((kind, walltime)) = kind.and_then(|it| Some((it, it.terms.walltime?))) else {
            return END_MARGIN;
        };
        // With power saving a job gets its nodes first, and its time counts from when the last of
        // them is up. Meanwhile the walltime of the others runs.
        let waking = match self.demand {
            Demand::PowerSave => kind.terms.start_within.unwrap_or_default() + kind.boot_time,
            _ => Duration::ZERO,
        };
        END_MARGIN.min(walltime / END_MARGIN_ONE_IN) + waking.min(walltime / 2)
    }
}

impl MachineType {
    /// The longest time limit for which a new machine is worth starting.
    pub(super) fn life(&self) -> Option<Duration> {
        let usable = self.terms.walltime.map(|walltime| walltime.saturating_sub(self.boot_time));
        self.lifetime.into_iter().chain(usable).min()
    }
}

impl Tracked {
    /// When all its jobs must have ended.
    pub(super) fn cut_off(&self, policy: &Policy) -> Option<Time> {
        self.node_end(policy).map(|end| end.at)
    }

    pub(super) fn node_end(&self, policy: &Policy) -> Option<NodeEnd> {
        policy.node_end(&self.drone, self.kind(policy))
    }

    /// When it is drained: after its lifetime in service, or ahead of its machine's end.
    pub(super) fn end_of_life(&self, policy: &Policy) -> Option<Time> {
        let ahead = self.kind(policy).map(|kind| kind.terms.drain_ahead).unwrap_or_default();
        let before_the_end = self.drone.expires.map(|expires| expires - ahead);
        [self.worn_out(policy), before_the_end, self.cut_off(policy)].into_iter().flatten().min()
    }

    pub(super) fn worn_out(&self, policy: &Policy) -> Option<Time> {
        Some(self.drone.joined? + self.kind(policy)?.lifetime?)
    }
}
