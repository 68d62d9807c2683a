//! What a deciding stage may read.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, Node, Reservation, Snapshot};

use super::Supply;
use crate::planner::fleet::Fleet;
use crate::planner::gate::Review;
use crate::planner::limits::Limits;
use crate::planner::model::tunables::SCHEDULER_PASSES;
use crate::planner::model::{Clock, DemandPolicy, MachineTypeId, Policy};
use crate::planner::reads::Reads;

/// It is built once in each plan, and nothing in it changes while the stages decide.
pub(crate) struct PoolView<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) reads: &'a Reads,
    pub(crate) fleet: &'a Fleet,
    pub(crate) limits: &'a Limits,
    pub(crate) clock: &'a Clock,
    /// `None` if there is no gate.
    pub(crate) gate: Option<&'a Review>,
    supply: OnceCell<Supply<'a>>,
    own_nodes: OnceCell<Vec<&'a Node>>,
}

impl<'a> PoolView<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        reads: &'a Reads,
        fleet: &'a Fleet,
        limits: &'a Limits,
        gate: Option<&'a Review>,
        clock: &'a Clock,
    ) -> Self {
        Self {
            policy,
            reads,
            fleet,
            limits,
            clock,
            gate,
            supply: OnceCell::new(),
            own_nodes: OnceCell::new(),
        }
    }

    /// The same pool, in which `drones` are no supply.
    pub(super) fn without(&self, drones: &BTreeSet<DroneId>) -> Self {
        Self { supply: self.supply().without(drones).into(), own_nodes: OnceCell::new(), ..*self }
    }

    pub(crate) fn snapshot(&self) -> &'a Snapshot {
        self.reads.snapshot()
    }

    /// This sorts the whole fleet, which power saving seldom needs, so it is done on first use.
    pub(crate) fn supply(&self) -> &Supply<'a> {
        self.supply.get_or_init(|| Supply::of(self.policy, self.reads, self.fleet, self.clock))
    }

    /// What the drones in [`Self::supply`] must make up of the pool's `min_cores`.
    pub(crate) fn min_cores(&self) -> u64 {
        self.policy.pool.min_cores.saturating_sub(self.fleet.cores_aside(self.policy))
    }

    /// The nodes that are not drones.
    pub(super) fn own_nodes(&self) -> &[&'a Node] {
        self.own_nodes.get_or_init(|| self.fleet.own_nodes(self.snapshot()).collect())
    }

    /// The partitions that a machine type's placeholders are in.
    pub(super) fn offered_partitions(&self, id: MachineTypeId) -> &'a [Name] {
        let (offered, it) = (&self.snapshot().rules.offered_partitions, &self.policy[id]);
        offered.get(&it.offer_key).map_or(&[], |it| it)
    }

    /// The reservations that are not over.
    pub(super) fn reservations(&self) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        let clock = self.clock;
        self.snapshot().rules.reservations.iter().filter(|it| !clock.reached(it.end))
    }

    /// How long the scheduler is given to start a job on nodes that are free for it.
    pub(crate) fn scheduler_patience(&self) -> Duration {
        let pass = self.snapshot().rules.scheduler_pass.unwrap_or_default();
        self.policy.least_patience().max(pass.saturating_mul(SCHEDULER_PASSES))
    }

    /// How long a drone is idle before a job that counts on it is taken to be stuck.
    pub(super) fn longest_idle(&self) -> Duration {
        match self.policy.demand {
            DemandPolicy::Queue(queue) => queue.idle_timeout.max(self.scheduler_patience()),
            DemandPolicy::Utilisation(_) | DemandPolicy::PowerSave => self.scheduler_patience(),
        }
    }

    /// Whether any job waits that nothing but a lack of machines holds back.
    pub(super) fn has_runnable_jobs(&self) -> bool {
        self.snapshot().jobs.iter().any(|group| group.blocked.is_none())
    }
}
