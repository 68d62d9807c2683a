//! The `ec2` site: each drone is an on-demand or spot instance.
//!
//! This crate takes the site's keys as `Ec2Config`, and builds a `Site`. A launch becomes one
//! RunInstances call. A listing returns the instances whose tags hold our mark, with their notices and
//! with the prices and sizes that have been looked up. `InstanceTypes` helps `init` to choose, and
//! `IamPolicy` holds the rights that all this takes. See docs/ec2.md.

mod catalogue;
mod checks;
mod clients;
mod config;
mod errors;
mod iam;
mod instance_types;
mod instances;
mod interfaces;
mod naming;
mod notices;
mod pace;
mod places;
mod prices;
mod request;
mod sources;
mod termination;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::Filter;
use dronekeeper_api::{
    Finding, Launch, Listing, Machine, MachineRef, Mark, Name, Outcome, ReadError, RefusalKind,
    Site, Time,
};
use dronekeeper_cloud::Template;
use tokio::sync::OnceCell;

use crate::catalogue::Lookups;
use crate::clients::Clients;
pub use crate::config::Ec2Config;
use crate::config::MachineConfig;
use crate::errors::Failure;
pub use crate::iam::IamPolicy;
pub use crate::instance_types::{InstanceType, InstanceTypes};
use crate::notices::Notices;
use crate::pace::Pace;

/// The most instances, spot requests or spot prices that EC2 gives at once.
const PAGE: i32 = 1000;
/// The most values that the filters of one call may have.
const MOST_FILTER_VALUES: usize = 200;

fn filter(name: &str, values: &[&str]) -> Filter {
    Filter::builder()
        .name(name)
        .set_values(Some(values.iter().map(|&it| it.to_owned()).collect()))
        .build()
}

struct Ec2 {
    name: Name,
    config: Ec2Config,
    machine_types: BTreeMap<Name, (MachineConfig, Option<Template>)>,
    timeout: Duration,
    clients: OnceCell<Clients>,
    lookups: Arc<Lookups>,
    notices: Notices,
    pace: Arc<Pace>,
    sources: sources::Reader,
    terminator: termination::Terminator,
}

impl Ec2 {
    async fn clients(&self) -> &Clients {
        self.clients.get_or_init(|| Clients::connect(&self.config, self.timeout)).await
    }

    async fn client(&self) -> &Client {
        &self.clients().await.ec2
    }

    async fn request(
        &self,
        mark: &Mark,
        launch: &Launch,
    ) -> Result<RunInstancesFluentBuilder, Failure> {
        let (machine, template) = (self.machine_types.get(&launch.machine_type))
            .ok_or_else(|| Failure::invalid(format!("no machine type {}", launch.machine_type)))?;
        let sources = self.sources.read(self.client().await, machine).await;
        let sources = sources.map_err(Failure::before_launch)?;
        let details = request::Details {
            site: &self.name,
            mark,
            launch,
            machine,
            choice: request::choice(machine, &sources, launch)?,
            sources: &sources,
            volumes: volumes::mappings(machine, &sources)?,
        };
        let user_data = template
            .as_ref()
            .map(|template| template.render(mark, &self.name, launch, &[]))
            .transpose();
        let user_data = user_data.map_err(|error| Failure::invalid(error.to_string()))?;
        Ok(details.fill(self.client().await.run_instances().set_user_data(user_data)))
    }

    async fn run_instances(&self, mark: &Mark, launch: &Launch) -> Result<Vec<Machine>, Failure> {
        let request = self.request(mark, launch).await?;
        self.pace.launch(launch.count).await?;
        let reply = request.send().await?;
        let machine = |instance| instances::machine(instance, &launch.first);
        let machines: Vec<Machine> = reply.instances().iter().filter_map(machine).collect();
        if launch.slots.len() > 1 {
            let own_tags = self.machine_types.get(&launch.machine_type).map(|(kind, _)| &kind.tags);
            let sets_name = own_tags.is_none_or(|tags| !tags.contains_key(naming::NAME));
            let (client, pace) = (self.client().await.clone(), self.pace.clone());
            tokio::spawn(naming::tag_each(client, pace, machines.clone(), sets_name));
        }
        Ok(machines)
    }

    async fn describe_instances(&self, mark: &Mark) -> Result<Listing, Failure> {
        let (client, mut has_spot) = (self.client().await, false);
        let mut listing = Listing { began: Time::now(), ..Listing::default() };
        let request =
            client.describe_instances().set_filters(Some(instances::filters(&self.name, mark)));
        let mut pages = request.max_results(PAGE).into_paginator().send();
        while let Some(page) = pages.try_next().await? {
            for instance in page.reservations().iter().flat_map(|group| group.instances()) {
                instances::add_to(&mut listing, instance, &self.name, mark);
                has_spot |= instances::is_living_spot(instance);
            }
        }
        self.notices.add_to(&mut listing, has_spot, client).await;
        Ok(listing)
    }
}

#[async_trait]
impl Site for Ec2 {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let (catalogue, warnings) = self.lookups.read(self.clients().await).await;
        let mut listing = self
            .describe_instances(mark)
            .await
            .map_err(|failure| ReadError::Unavailable(failure.message))?;
        listing.warnings.extend(warnings);
        Ok(Listing { catalogue, ..listing })
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let machines = match self.run_instances(mark, launch).await {
            Ok(machines) => machines,
            Err(failure) => return launch.drones().map(|_| failure.outcome()).collect(),
        };
        let shortfall = format!("EC2 started {} of {} instances", machines.len(), launch.count);
        let outcome = |drone| match machines.iter().find(|machine| machine.drone == drone) {
            Some(machine) => Outcome::Done(machine.clone()),
            None if machines.is_empty() => Outcome::Unknown(shortfall.clone()),
            None => Outcome::refused(RefusalKind::NoCapacity, &shortfall),
        };
        launch.drones().map(outcome).collect()
    }

    async fn terminate(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let ids: Vec<&Name> =
            machines.iter().filter_map(|machine| machine.remote_id.as_ref()).collect();
        let outcomes = self.terminator.terminate(self.client().await, &self.pace, &ids).await;
        // A drone without an instance id counts as ended: no reply or listing has shown that it was
        // ever launched.
        let outcome = |machine: &MachineRef| outcomes.get(machine.remote_id.as_ref()?).cloned();
        machines.iter().map(|machine| outcome(machine).unwrap_or(Outcome::Done(()))).collect()
    }

    async fn check(&self, mark: &Mark) -> Result<(), ReadError> {
        for (name, (machine, _)) in &self.machine_types {
            self.try_launches(mark, name, machine).await?;
        }
        Ok(())
    }

    async fn inspect(&self) -> Vec<Finding> {
        self.inspect_spot().await
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        self.notices.recall(machines);
    }

    fn boot_digest(&self, machine_type: &str) -> Option<u64> {
        self.machine_types.get(machine_type)?.1.as_ref().map(Template::digest)
    }
}
