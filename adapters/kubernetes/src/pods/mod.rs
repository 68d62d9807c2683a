//! The `kubernetes` site: each drone is a bare pod, named after it.
//!
//! `Pods` implements `Site`. A launch creates the pod that `manifest` describes, and a listing
//! returns the pods that bear our mark. `Pods` also remembers which pods have existed, so that it
//! can list a deleted pod as ended.

mod config;
mod manifest;

use std::collections::BTreeMap;

use async_trait::async_trait;
use dronekeeper_api::{
    DroneId, Hardware, Launch, Listing, Machine, MachineRef, MachineState, Mark, Memory, Name,
    Outcome, ReadError, Site, Time,
};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};
use parking_lot::Mutex;

use self::config::PodType;
pub use self::config::PodsConfig;
pub(crate) use self::config::default_start_within;
pub(crate) use self::manifest::DO_NOT_DISTURB;
use crate::cluster::Cluster;
use crate::errors::Failure;
use crate::marks;
use crate::pod_state::{self, ENDED_STAY_LISTED};

struct Pods {
    name: Name,
    cluster: Cluster,
    types: BTreeMap<Name, PodType>,
    /// The pods that have existed, by selector and drone. Kubernetes keeps no record of a deleted
    /// pod, so without this we could not list one as ended.
    known: Mutex<BTreeMap<(String, DroneId), Known>>,
}

#[derive(Clone)]
struct Known {
    uid: Name,
    /// When the pod was last seen to exist or, if `is_gone`, when it was first seen to be gone.
    since: Time,
    is_gone: bool,
}

impl Pods {
    fn remember(&self, mark: &Mark, drone: &DroneId, uid: Option<&Name>, is_gone: bool) {
        let key = (marks::selector(mark, &self.name), drone.clone());
        self.known
            .lock()
            .extend(uid.map(|uid| (key, Known { uid: uid.clone(), since: Time::now(), is_gone })));
    }

    async fn get(&self, drone: &DroneId) -> Result<Option<Pod>, Failure> {
        self.cluster.call(self.cluster.pods().await?.get_opt(&marks::object_name(drone))).await
    }

    /// The pods that were ours before `began` and have since been deleted, as ended machines.
    ///
    /// A pod that the listing lacks is looked up by name first. It may only have lost its label,
    /// and reporting it as ended would give up a machine that still runs.
    async fn ended(&self, mark: &Mark, began: Time) -> Result<Vec<Machine>, Failure> {
        let selector = marks::selector(mark, &self.name);
        self.known
            .lock()
            .retain(|_, known| !known.is_gone || began.since(known.since) < ENDED_STAY_LISTED);
        let mut missing = self.known.lock().clone();
        missing.retain(|(of, _), known| *of == selector && (known.is_gone || known.since < began));
        let mut machines = Vec::new();
        for ((_, drone), known) in missing {
            if !known.is_gone {
                if self.get(&drone).await?.is_some_and(|pod| pod_state::uid(&pod) == known.uid) {
                    continue;
                }
                self.remember(mark, &drone, Some(&known.uid), true);
            }
            machines.push(pod_state::ended(drone, Some(known.uid)));
        }
        Ok(machines)
    }

    async fn create(
        &self,
        mark: &Mark,
        machine: &MachineRef,
        dry_run: bool,
    ) -> Result<Machine, Failure> {
        let kind = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
        let kind = kind.ok_or_else(|| Failure::invalid("there is no such machine type"))?;
        let (api, pod) =
            (self.cluster.pods().await?, manifest::pod(kind, mark, &self.name, machine));
        let options = PostParams { dry_run, field_manager: Some("dronekeeper".to_owned()) };
        let pod = match self.cluster.call(api.create(&options, &pod)).await {
            // A pod is named after its drone, so a repeated launch is refused if the earlier try
            // made the pod. Look for that pod after any refusal, not only after a conflict:
            // Kubernetes checks the quota before the name, and that very pod may have filled it.
            Err(failure) if failure.is_refusal() && !dry_run => {
                self.get(&machine.drone).await.ok().flatten().ok_or(failure)?
            }
            created => created?,
        };
        let taken =
            || Failure::invalid(format!("the pod {} is someone else's", pod_state::name(&pod)));
        manifest::machine(&pod, mark, &self.name).ok_or_else(taken)
    }

    /// Deletes the drone's pod, if it exists and is ours.
    ///
    /// With `only_if_queued`, the deletion is conditional on the version in which we saw the pod
    /// waiting. If the pod has been scheduled or otherwise changed since, the server refuses, so a
    /// pod that has just started is never withdrawn.
    async fn delete(
        &self,
        mark: &Mark,
        drone: &DroneId,
        only_if_queued: bool,
    ) -> Result<(), Failure> {
        let found = self.get(drone).await.map_err(Failure::before_the_change)?;
        let ours = found.and_then(|pod| Some((manifest::machine(&pod, mark, &self.name)?, pod)));
        let Some((machine, pod)) = ours else { return Ok(()) };
        if only_if_queued && machine.state != MachineState::Queued {
            return Err(Failure::invalid("it has started"));
        }
        let resource_version = pod.metadata.resource_version.clone().filter(|_| only_if_queued);
        let options = DeleteParams::default()
            .preconditions(Preconditions { uid: pod.metadata.uid.clone(), resource_version });
        match self
            .cluster
            .call(self.cluster.pods().await?.delete(pod_state::name(&pod), &options))
            .await
        {
            Err(failure) if !failure.is_not_found() => Err(failure),
            _ => Ok(()),
        }
    }

    async fn delete_all(
        &self,
        mark: &Mark,
        machines: &[MachineRef],
        only_if_queued: bool,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for machine in machines {
            let deleted = self.delete(mark, &machine.drone, only_if_queued).await;
            outcomes.push(deleted.map_or_else(|failure| failure.outcome(), Outcome::Done));
        }
        outcomes
    }
}

#[async_trait]
impl Site for Pods {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let mut listing = Listing { began: Time::now(), ..Listing::default() };
        for pod in self.cluster.list_pods(&marks::selector(mark, &self.name)).await? {
            match manifest::machine(&pod, mark, &self.name) {
                Some(machine) => {
                    self.remember(mark, &machine.drone, machine.remote_id.as_ref(), false);
                    listing.machines.push(machine);
                }
                None => listing.strangers.push(pod_state::name(&pod).into()),
            }
        }
        listing.machines.extend(self.ended(mark, listing.began).await?);
        Ok(listing)
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let mut outcomes = Vec::new();
        for machine in launch.machines() {
            outcomes.push(match self.create(mark, &machine, false).await {
                Ok(machine) => {
                    self.remember(mark, &machine.drone, machine.remote_id.as_ref(), false);
                    Outcome::Done(machine)
                }
                Err(failure) => failure.outcome(),
            });
        }
        outcomes
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        self.delete_all(mark, machines, false).await
    }

    async fn withdraw(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        self.delete_all(mark, machines, true).await
    }

    async fn check(&self, mark: &Mark) -> Result<(), ReadError> {
        let drone = DroneId::new(&self.name, 0);
        for name in self.types.keys() {
            let hardware = Hardware { memory: Memory::from_mib(1), ..Hardware::default() };
            let machine = MachineRef::new(drone.clone(), Some(name.clone()), hardware);
            let refused = |failure: Failure| {
                ReadError::Unavailable(format!("could not launch {name}: {}", failure.message))
            };
            self.create(mark, &machine, true).await.map_err(refused)?;
        }
        // Check the right to delete too. A site that could launch but not terminate would leak
        // every pod.
        self.cluster.require_right("delete", "", "pods", None).await.map_err(ReadError::from)
    }

    fn recall(&self, mark: &Mark, machines: &[MachineRef]) {
        self.known.lock().clear();
        for machine in machines {
            self.remember(mark, &machine.drone, machine.remote_id.as_ref(), false);
        }
    }
}
