//! The `deployment` site: each drone is a Deployment, named after it, as TARDIS makes them.
//!
//! `Deployments` implements `Site`. A launch creates the Deployment, and any autoscaler, that
//! `manifest` describes. A listing returns the Deployments that bear our mark or are inherited,
//! from the namespaces of all machine types.

mod config;
mod manifest;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use dronekeeper_api::{
    Inheritance, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome,
    ReadError, Site, Time, excerpt,
};
use futures_util::future::join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{DeleteParams, PostParams, Preconditions};

use self::config::DeploymentType;
pub use self::config::DeploymentsConfig;
use crate::cluster::Cluster;
use crate::errors::Failure;
use crate::marks;

struct Deployments {
    name: Name,
    cluster: Cluster,
    types: BTreeMap<Name, DeploymentType>,
    inheritance: Inheritance,
}

fn state(deployment: &Deployment) -> (MachineState, Option<Name>) {
    let status = deployment.status.clone().unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default().into_iter();
    let mut troubles = conditions.filter(|is| {
        matches!((&*is.type_, &*is.status), ("ReplicaFailure", "True") | ("Progressing", "False"))
    });
    let is_off = deployment.spec.as_ref().is_some_and(|spec| spec.replicas == Some(0));
    match troubles.next() {
        _ if deployment.metadata.deletion_timestamp.is_some() => {
            (MachineState::Error, Some("it is being deleted".into()))
        }
        _ if status.available_replicas > Some(0) => (MachineState::Running, None),
        _ if is_off => (MachineState::Stopped, Some("it has no replicas".into())),
        Some(trouble) => (MachineState::Error, trouble.message.map(|words| excerpt(&words).into())),
        None => (MachineState::Booting, None),
    }
}

impl Deployments {
    fn machine(&self, deployment: &Deployment, mark: &Mark) -> Option<Machine> {
        let ((state, note), uid) = (state(deployment), deployment.metadata.uid.as_deref()?);
        let marked = marks::read(&deployment.metadata, mark, &self.name, state);
        let machine = marked
            .or_else(|| self.inheritance.machine(uid, state))
            .or_else(|| self.inheritance.named(deployment.metadata.name.as_deref()?, state))?;
        Some(Machine { remote_id: Some(uid.into()), note, ..machine })
    }

    async fn read(&self, mark: &Mark) -> Result<Vec<(Machine, Deployment)>, Failure> {
        let selector = if self.inheritance.is_empty() {
            marks::selector(mark, &self.name)
        } else {
            String::new()
        };
        let client = self.cluster.client().await?;
        let namespaces = self
            .types
            .values()
            .map(|kind| kind.namespace.as_deref().unwrap_or(client.default_namespace()));
        let mut found = Vec::new();
        for namespace in namespaces.collect::<BTreeSet<_>>() {
            let all = self
                .cluster
                .list(self.cluster.api(Some(namespace)).await?, &selector, |it| it)
                .await?;
            found.extend(all.into_iter().filter_map(|it| Some((self.machine(&it, mark)?, it))));
        }
        Ok(found)
    }

    async fn create(&self, mark: &Mark, machine: &MachineRef) -> Result<Machine, Failure> {
        let kind = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
        let kind = kind.ok_or_else(|| Failure::invalid("there is no such machine type"))?;
        let malformed = |error: serde_json::Error| Failure::invalid(error.to_string());
        let (namespace, options) = (kind.namespace.as_deref(), PostParams::default());
        let (api, wanted) = (
            self.cluster.api(namespace).await?,
            manifest::deployment(kind, mark, &self.name, machine).map_err(malformed)?,
        );
        let made = match self.cluster.call(api.create(&options, &wanted)).await {
            // The refusal may be caused by this drone's own Deployment, which an earlier try has
            // made. If a Deployment of that name exists, go on with it.
            Err(failure) if failure.is_refusal() => self
                .cluster
                .call(api.get(&marks::object_name(&machine.drone)))
                .await
                .map_err(|_| failure)?,
            made => made?,
        };
        let machine = self
            .machine(&made, mark)
            .ok_or_else(|| Failure::invalid("its name is someone else's"))?;
        if let Some(scaling) = &kind.hpa {
            let (api, autoscaler) = (
                self.cluster.api(namespace).await?,
                manifest::autoscaler(scaling, &made).map_err(malformed)?,
            );
            // Only warn if the autoscaler cannot be made, as the drone works without it.
            if let Some(failure) = self
                .cluster
                .call(api.create(&options, &autoscaler))
                .await
                .err()
                .filter(|it| !it.is_conflict())
            {
                tracing::warn!("{} has no autoscaler: {}", machine.drone, failure.message);
            }
        }
        Ok(machine)
    }

    async fn delete(&self, deployment: &Deployment, is_inherited: bool) -> Result<(), Failure> {
        let metadata = &deployment.metadata;
        let (name, namespace) =
            (metadata.name.as_deref().unwrap_or_default(), metadata.namespace.as_deref());
        // An autoscaler that we made is owned by its Deployment, and is deleted with it. That of an
        // inherited Deployment has to be deleted here. A refusal is ignored: there may be no
        // autoscaler, or we may have no right to delete one.
        if is_inherited {
            let api = self.cluster.api::<HorizontalPodAutoscaler>(namespace).await?;
            if let Some(failure) = self
                .cluster
                .call(api.delete(name, &DeleteParams::default()))
                .await
                .err()
                .filter(|it| !it.is_refusal())
            {
                return Err(failure);
            }
        }
        let options = DeleteParams::background()
            .preconditions(Preconditions { uid: metadata.uid.clone(), resource_version: None });
        match self
            .cluster
            .call(self.cluster.api::<Deployment>(namespace).await?.delete(name, &options))
            .await
        {
            Err(failure) if !failure.is_not_found() => Err(failure),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Site for Deployments {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        let machines = self.read(mark).await?.into_iter().map(|(machine, _)| machine).collect();
        Ok(Listing { began, machines, ..Listing::default() })
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let mut outcomes = Vec::new();
        for machine in launch.machines() {
            outcomes.push(
                self.create(mark, &machine)
                    .await
                    .map_or_else(|failure| failure.outcome(), Outcome::Done),
            );
        }
        outcomes
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let found = match self.read(mark).await {
            Ok(found) => found,
            Err(failure) => return vec![failure.before_the_change().outcome(); machines.len()],
        };
        // Delete all at once, so that no deletion waits behind a call that hangs.
        let found = &found;
        join_all(machines.iter().map(|known| async move {
            let deleted = match found.iter().find(|(machine, _)| machine.drone == known.drone) {
                Some((_, deployment)) => self.delete(deployment, known.is_inherited).await,
                None => Ok(()),
            };
            deleted.map_or_else(|failure| failure.outcome(), Outcome::Done)
        }))
        .await
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        self.inheritance.recall(machines);
    }
}
