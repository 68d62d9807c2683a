//! The `slinky` site: each machine type is a NodeSet of Slinky's operator, and each drone one of its pods.
//!
//! It takes launches and terminations, turns them into changes of a NodeSet's `replicas` (its count),
//! and returns the pods as machines. For each NodeSet it owns the `PodAssignments`.

mod config;
mod node_set;
mod order;
mod pod_assignments;
mod shrink;

use std::collections::BTreeMap;

use async_trait::async_trait;
use dronekeeper_api::{
    DroneId, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome, ReadError,
    Site, Time,
};
use futures_util::future::{join_all, try_join_all};
use kube::api::ApiResource;
use tokio::sync::Mutex;

use self::config::NodeSetType;
pub use self::config::SlinkyConfig;
use self::node_set::{GROUP, NodeSet};
use self::pod_assignments::PodAssignments;
use self::shrink::{Failures, is_leaving};
use crate::cluster::Cluster;
use crate::errors::Failure;

/// How often a write of the count is tried. The write fails if the NodeSet has changed since it was
/// read, and the operator changes it with every update of its status.
const TRIES: u32 = 5;

struct Slinky {
    cluster: Cluster,
    /// The API version in which NodeSets are served, once it has been discovered.
    resource: Mutex<Option<ApiResource>>,
    /// By machine type.
    managed_sets: BTreeMap<Name, ManagedSet>,
}

/// What we keep for one machine type and its NodeSet.
struct ManagedSet {
    site: Name,
    machine_type: Name,
    config: NodeSetType,
    /// Allows one launch or removal at a time. A removal holds it until the operator has deleted the
    /// pods, as a count that was raised before then would keep them.
    count_lock: Mutex<()>,
    /// Locked from a read of the NodeSet to the write that follows from it. A listing in between
    /// would see a count that does not match the waiting drones, and take some of them for ended.
    assignments: Mutex<PodAssignments>,
    /// The assignments that the registry has, until the next read puts them in force. `Site::recall`
    /// is not async, so it cannot wait for the lock above.
    recalled: parking_lot::Mutex<Option<PodAssignments>>,
}

impl ManagedSet {
    fn new(site: &Name, machine_type: &Name, config: &NodeSetType) -> Self {
        let (site, machine_type, config) = (site.clone(), machine_type.clone(), config.clone());
        Self {
            site,
            machine_type,
            config,
            count_lock: Mutex::default(),
            assignments: Mutex::default(),
            recalled: Default::default(),
        }
    }

    fn has(&self, machine: &MachineRef) -> bool {
        machine.machine_type.as_ref() == Some(&self.machine_type)
    }
}

impl Slinky {
    /// Reads the NodeSet, and brings the assignments up to date with its pods.
    async fn refresh(
        &self,
        managed: &ManagedSet,
        assignments: &mut PodAssignments,
    ) -> Result<NodeSet, Failure> {
        if let Some(recalled) = managed.recalled.lock().take() {
            *assignments = recalled;
        }
        let set = self.read(&managed.config.nodeset).await?;
        assignments.update(&managed.site, &set);
        Ok(set)
    }

    async fn set_count(
        &self,
        set: &NodeSet,
        assignments: &mut PodAssignments,
        replicas: usize,
    ) -> Result<(), Failure> {
        if replicas == set.replicas {
            return Ok(());
        }
        assignments.expected_counts.push(replicas);
        self.write(set, replicas).await.inspect(|()| assignments.expected_counts = vec![replicas])
    }

    /// Raises the count to cover every pod that stays, every drone that waits for a pod, and `drones`.
    /// The count is worked out afresh and not added to, so a repeated launch makes no extra pods.
    /// The caller holds `count_lock`.
    async fn grow(
        &self,
        managed: &ManagedSet,
        drones: impl Iterator<Item = DroneId> + Clone,
    ) -> Result<(), Failure> {
        let (mut assignments, mut tries) = (managed.assignments.lock().await, 1);
        loop {
            let set = self
                .refresh(managed, &mut assignments)
                .await
                .map_err(Failure::before_the_change)?;
            let new = assignments.new_among(drones.clone());
            let staying = set.pods.iter().filter(|pod| !is_leaving(pod)).count();
            let replicas = set.replicas.max(staying + assignments.waiting().count() + new.len());
            match self.set_count(&set, &mut assignments, replicas).await {
                Err(failure) if failure.is_conflict() && tries < TRIES => tries += 1,
                Err(failure) if failure.is_refusal() => return Err(failure),
                written => {
                    assignments.add_waiting(new, written.is_ok());
                    return written;
                }
            }
        }
    }

    /// The machines, and a warning if another program has set the count.
    async fn list_set(
        &self,
        managed: &ManagedSet,
    ) -> Result<(Vec<Machine>, Option<String>), Failure> {
        let mut assignments = managed.assignments.lock().await;
        let set = self.refresh(managed, &mut assignments).await?;
        let mut machines = assignments.machines(&set);
        machines
            .iter_mut()
            .for_each(|machine| machine.machine_type = Some(managed.machine_type.clone()));
        Ok((machines, assignments.count_warning()))
    }

    async fn remove(&self, machines: &[MachineRef], only_if_queued: bool) -> Vec<Outcome> {
        let shrinkings = self.managed_sets.values().map(|managed| {
            let own = machines.iter().filter(|machine| managed.has(machine));
            self.shrink(managed, own.map(|machine| machine.drone.clone()).collect(), only_if_queued)
        });
        let failures: Failures = join_all(shrinkings).await.into_iter().flatten().collect();
        let unconfigured = Failure::invalid(
            "its machine type is no longer configured; put it back until its drones have ended",
        );
        let outcome = |machine: &MachineRef| match &machine.machine_type {
            Some(name) if !self.managed_sets.contains_key(name) => unconfigured.outcome(),
            _ => failures.get(&machine.drone).map_or(Outcome::Done(()), Failure::outcome),
        };
        machines.iter().map(outcome).collect()
    }
}

#[async_trait]
impl Site for Slinky {
    /// All pods of a configured NodeSet are ours, so there is no mark to look for.
    async fn list(&self, _: &Mark) -> Result<Listing, ReadError> {
        let mut listing = Listing { began: Time::now(), ..Listing::default() };
        for (machines, warning) in
            try_join_all(self.managed_sets.values().map(|managed| self.list_set(managed))).await?
        {
            listing.machines.extend(machines);
            listing.warnings.extend(warning);
        }
        Ok(listing)
    }

    async fn launch(&self, _: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let drones: Vec<DroneId> = launch.drones().collect();
        let grown = match self.managed_sets.get(&launch.machine_type) {
            Some(managed) => {
                let _count_lock = managed.count_lock.lock().await;
                self.grow(managed, drones.clone().into_iter()).await
            }
            None => Err(Failure::invalid("there is no such machine type")),
        };
        let outcome = |drone| match &grown {
            Ok(()) => Outcome::Done(Machine::new(drone, MachineState::Queued)),
            Err(failure) => failure.outcome(),
        };
        drones.into_iter().map(outcome).collect()
    }

    async fn terminate(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        self.remove(machines, false).await
    }

    /// A removal must not be cut off: if it fails, it still has to put the count back.
    fn may_be_cut_off(&self) -> bool {
        false
    }

    async fn withdraw(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        self.remove(machines, true).await
    }

    async fn check(&self, _: &Mark) -> Result<(), ReadError> {
        for managed in self.managed_sets.values() {
            self.cluster
                .require_right("patch", GROUP, "nodesets/scale", Some(&managed.config.nodeset))
                .await?;
        }
        Ok(self.cluster.require_right("patch", "", "pods", None).await?)
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        for managed in self.managed_sets.values() {
            *managed.recalled.lock() = Some(PodAssignments::recalled(
                machines.iter().filter(|machine| managed.has(machine)),
            ));
        }
    }
}
