//! The `slinky` site: each machine type is a NodeSet of Slinky's operator, and each drone one of its pods.

mod books;
mod config;
mod node_set;
mod order;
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

use self::books::Books;
use self::config::NodeSetType;
pub use self::config::SlinkyConfig;
use self::node_set::{GROUP, NodeSet};
use self::shrink::{Failures, is_leaving};
use crate::cluster::Cluster;
use crate::errors::Failure;

/// The operator's own reports change a NodeSet too, and so can void a write.
const TRIES: u32 = 5;

struct Slinky {
    cluster: Cluster,
    resource: Mutex<Option<ApiResource>>,
    /// By machine type.
    fleets: BTreeMap<Name, Fleet>,
}

/// One NodeSet.
struct Fleet {
    site: Name,
    machine_type: Name,
    kind: NodeSetType,
    /// One change of the count at a time, until the operator has acted on it.
    turn: Mutex<()>,
    /// Held from a read to the write that follows from it, so that the books match the count.
    books: Mutex<Books>,
    /// From the registry, until the next read takes them over.
    recalled: parking_lot::Mutex<Option<Books>>,
}

impl Fleet {
    fn new(site: &Name, machine_type: &Name, kind: &NodeSetType) -> Self {
        let (site, machine_type, kind) = (site.clone(), machine_type.clone(), kind.clone());
        Self {
            site,
            machine_type,
            kind,
            turn: Mutex::default(),
            books: Mutex::default(),
            recalled: Default::default(),
        }
    }

    fn has(&self, machine: &MachineRef) -> bool {
        machine.machine_type.as_ref() == Some(&self.machine_type)
    }
}

impl Slinky {
    async fn look(&self, fleet: &Fleet, books: &mut Books) -> Result<NodeSet, Failure> {
        if let Some(recalled) = fleet.recalled.lock().take() {
            *books = recalled;
        }
        let set = self.read(&fleet.kind.nodeset).await?;
        books.update(&fleet.site, &set);
        Ok(set)
    }

    async fn set_count(
        &self,
        set: &NodeSet,
        books: &mut Books,
        replicas: usize,
    ) -> Result<(), Failure> {
        if replicas == set.replicas {
            return Ok(());
        }
        books.expected_counts.push(replicas);
        self.write(set, replicas).await.inspect(|()| books.expected_counts = vec![replicas])
    }

    /// Makes the count cover every pod that stays and every drone that waits, these too. Being
    /// absolute, it is safe to repeat. The caller has the turn.
    async fn grow(
        &self,
        fleet: &Fleet,
        drones: impl Iterator<Item = DroneId> + Clone,
    ) -> Result<(), Failure> {
        let (mut books, mut tries) = (fleet.books.lock().await, 1);
        loop {
            let set = self.look(fleet, &mut books).await.map_err(Failure::before_the_change)?;
            let new = books.new_among(drones.clone());
            let staying = set.pods.iter().filter(|pod| !is_leaving(pod)).count();
            let replicas = set.replicas.max(staying + books.waiting().count() + new.len());
            match self.set_count(&set, &mut books, replicas).await {
                Err(failure) if failure.is_conflict() && tries < TRIES => tries += 1,
                Err(failure) if failure.is_refusal() => return Err(failure),
                written => {
                    books.expect(new, written.is_ok());
                    return written;
                }
            }
        }
    }

    async fn list_fleet(&self, fleet: &Fleet) -> Result<(Vec<Machine>, Option<String>), Failure> {
        let mut books = fleet.books.lock().await;
        let set = self.look(fleet, &mut books).await?;
        let mut machines = books.machines(&set);
        machines
            .iter_mut()
            .for_each(|machine| machine.machine_type = Some(fleet.machine_type.clone()));
        Ok((machines, books.interference()))
    }

    async fn remove(&self, machines: &[MachineRef], only_if_queued: bool) -> Vec<Outcome> {
        let shrinkings = self.fleets.values().map(|fleet| {
            let own = machines.iter().filter(|machine| fleet.has(machine));
            self.shrink(fleet, own.map(|machine| machine.drone.clone()).collect(), only_if_queued)
        });
        let failures: Failures = join_all(shrinkings).await.into_iter().flatten().collect();
        let unconfigured = Failure::invalid(
            "its machine type is no longer configured; put it back until its drones have ended",
        );
        let outcome = |machine: &MachineRef| match &machine.machine_type {
            Some(kind) if !self.fleets.contains_key(kind) => unconfigured.outcome(),
            _ => failures.get(&machine.drone).map_or(Outcome::Done(()), Failure::outcome),
        };
        machines.iter().map(outcome).collect()
    }
}

#[async_trait]
impl Site for Slinky {
    /// Naming a NodeSet makes all its pods ours, so there is no mark to look for.
    async fn list(&self, _: &Mark) -> Result<Listing, ReadError> {
        let mut listing = Listing { began: Time::now(), ..Listing::default() };
        for (machines, warning) in
            try_join_all(self.fleets.values().map(|fleet| self.list_fleet(fleet))).await?
        {
            listing.machines.extend(machines);
            listing.warnings.extend(warning);
        }
        Ok(listing)
    }

    async fn launch(&self, _: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let drones: Vec<DroneId> = launch.drones().collect();
        let grown = match self.fleets.get(&launch.machine_type) {
            Some(fleet) => {
                let _turn = fleet.turn.lock().await;
                self.grow(fleet, drones.clone().into_iter()).await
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

    /// A removal that fails must still put the count back.
    fn may_be_cut_off(&self) -> bool {
        false
    }

    async fn withdraw(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        self.remove(machines, true).await
    }

    async fn check(&self, _: &Mark) -> Result<(), ReadError> {
        for fleet in self.fleets.values() {
            self.cluster
                .require_right("patch", GROUP, "nodesets/scale", Some(&fleet.kind.nodeset))
                .await?;
        }
        Ok(self.cluster.require_right("patch", "", "pods", None).await?)
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        for fleet in self.fleets.values() {
            *fleet.recalled.lock() =
                Some(Books::recalled(machines.iter().filter(|machine| fleet.has(machine))));
        }
    }
}
