//! The `cloudstack` site: each drone is an instance. See docs/clouds.md.
//!
//! This crate implements `Provider` of the `cloud` crate, which makes a site of it. It takes the
//! site's keys as `CloudStackConfig`, turns orders into signed API calls, and returns the account's
//! instances as `Vm`s.

mod api;
mod config;
mod removal;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{MachineState, Name, Outcome, ReadError, RefusalKind, excerpt};
use dronekeeper_cloud::{Options, Order, Placement, Provider, Receipt, Vm};
use serde::Deserialize;
use tokio::time::timeout;

use self::api::{Api, Trouble};
pub use self::config::CloudStackConfig;

/// How often a listing is tried. Pages are counted by position, so if the instances change between
/// two pages one can be skipped, and the listing has to start again.
const LISTING_TRIES: usize = 3;

#[derive(Clone)]
struct CloudStack {
    api: Api,
    page_size: u16,
    expunges: bool,
    keeps_volumes: bool,
    /// The cloud's words when it refused to delete a data disk, if it has. Launches then stop until
    /// a reload, as each new instance could leave more disks behind.
    refused_deletion: Arc<OnceLock<String>>,
    timeout: Duration,
}

#[derive(Deserialize)]
struct Page {
    /// The number of instances on all pages together.
    #[serde(default)]
    count: usize,
    #[serde(default)]
    virtualmachine: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    id: Name,
    state: String,
    #[serde(default)]
    name: String,
    displayname: Option<String>,
    #[serde(default)]
    group: String,
    /// 0 while an asynchronous job is working on the instance.
    jobstatus: Option<u8>,
    #[serde(default)]
    nic: Vec<Nic>,
}

#[derive(Deserialize)]
struct Nic {
    #[serde(default)]
    networkname: String,
    ipaddress: Option<Name>,
    ip6address: Option<Name>,
}

#[derive(Deserialize)]
struct Accepted {
    #[serde(default)]
    id: Name,
    jobid: Name,
}

impl From<Instance> for Vm {
    fn from(instance: Instance) -> Self {
        let state = match instance.state.as_str() {
            "Starting" | "Present" => MachineState::Booting,
            // A new instance is `Stopped`, with a job under way, between its creation and its
            // start.
            "Stopped" if instance.jobstatus == Some(0) => MachineState::Booting,
            "Running" | "Migrating" => MachineState::Running,
            // Only a failed deployment leads to CloudStack's `Error`, so that instance has no jobs.
            "Stopped" | "Shutdown" | "Shutdowned" | "Error" => MachineState::Stopped,
            "Destroyed" | "Expunging" | "Expunged" => MachineState::Ended,
            _ => MachineState::Error,
        };
        let address = |nic: Nic| Some((nic.networkname, nic.ipaddress.or(nic.ip6address)?));
        Self {
            id: instance.id,
            owner: instance.group,
            label: instance
                .displayname
                .filter(|label| label.starts_with(&format!("{}@", instance.name)))
                .unwrap_or(instance.name),
            state,
            addresses: instance.nic.into_iter().filter_map(address).collect(),
            note: excerpt(&format!("the instance is {}", instance.state)).into(),
        }
    }
}

impl CloudStack {
    /// Reads every page of instances. `None` if the instances changed between two pages.
    async fn all_pages(&self) -> Result<Option<Vec<Vm>>, Trouble> {
        let (mut all, mut total, size) = (BTreeMap::new(), None, self.page_size.to_string());
        for number in 1_u32.. {
            let parameters =
                [("details", "group,nics"), ("page", &number.to_string()), ("pagesize", &size)];
            let page: Page = self.api.call("listVirtualMachines", parameters).await?;
            let before = all.len();
            all.extend(
                page.virtualmachine
                    .into_iter()
                    .map(|instance| (instance.id.clone(), instance.into())),
            );
            if *total.get_or_insert(page.count) != page.count
                || all.len() >= page.count
                || all.len() == before
            {
                return Ok((Some(all.len()) == total && total == Some(page.count))
                    .then(|| all.into_values().collect()));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Provider for CloudStack {
    /// The default of `vm.userdata.max.length` is 32 KiB of base64.
    const MAX_USER_DATA: usize = 24 << 10;
    /// The host name of a network's router, which serves the metadata.
    const METADATA_SERVER: Option<&str> = Some("data-server");

    async fn machines(&self) -> Result<Vec<Vm>, ReadError> {
        for _ in 0..LISTING_TRIES {
            if let Some(all) = self.all_pages().await? {
                return Ok(all);
            }
        }
        Err(ReadError::Unavailable("the instances kept changing between pages".to_owned()))
    }

    /// The mark goes into the instance's `group`. Tags can be set only by a second call, and the
    /// instance would be unmarked if that call never came.
    async fn create(&self, order: &Order<'_>) -> Outcome<Receipt> {
        if let Err(why) = self.check_volume_rights().await {
            return Outcome::refused(RefusalKind::NotAuthorised, &why);
        }
        let options =
            order.options.0.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
        let ours = [("name", order.name), ("displayname", &order.label), ("group", &order.owner)];
        let user_data = order.user_data.as_deref().map(|data| ("userdata", data));
        match self
            .api
            .call("deployVirtualMachine", options.chain(ours).chain(user_data).collect::<Vec<_>>())
            .await
        {
            Ok(Accepted { id, jobid }) => Outcome::Done(Receipt { id, job: Some(jobid) }),
            Err(trouble) => trouble.outcome(),
        }
    }

    async fn check(&self, _: &Options) -> Result<(), ReadError> {
        self.check_volume_rights().await.map_err(ReadError::Unavailable)
    }

    async fn placement(&self, receipt: &Receipt) -> Result<Placement, ReadError> {
        Ok(
            match self
                .api
                .job(receipt.job.as_deref().unwrap_or_default())
                .await?
                .map(|result| result.map_err(Trouble::outcome))
            {
                None => Placement::Pending,
                Some(Err(refusal @ Outcome::Refused(_))) => Placement::Failed(refusal),
                // The job has succeeded, or has failed with an unknown outcome. The listing will
                // show what has become of the instance.
                Some(_) => Placement::Placed,
            },
        )
    }

    async fn delete(&self, id: &str) -> Outcome {
        match timeout(self.timeout, self.remove(id)).await {
            Ok(Err(trouble)) if !trouble.is_not_found() => trouble.outcome(),
            Ok(_) => Outcome::Done(()),
            Err(_) => Outcome::Unknown("the job that destroys it has not ended".to_owned()),
        }
    }
}
