//! The keys of `type: cloudstack`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Secret, Site, SiteConfig, SiteLimits};
use dronekeeper_cloud::{Cloud, MachineConfig, Options};
use dronekeeper_http::{base_url, client, finish};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CloudStack;
use crate::api::Api;

/// Which cloud, and as whom.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackConfig {
    /// It usually ends in /client/api.
    endpoint: String,
    api_key: Secret,
    secret_key: Option<Secret>,
    secret_key_file: Option<PathBuf>,
    /// The id of the project that has the instances.
    project: Option<String>,
    ca_file: Option<PathBuf>,
    /// Whether to remove an instance for good at once.
    #[serde(default = "default_expunge")]
    expunge: bool,
    /// Whether the data disks that were made with an instance outlive it.
    #[serde(default)]
    keep_volumes: bool,
    /// At most the cloud's `default.page.size`.
    #[serde(default = "default_page_size")]
    page_size: u16,
}

fn default_expunge() -> bool {
    true
}

fn default_page_size() -> u16 {
    500
}

fn check_options(options: &Options) -> Result<(), Invalid> {
    for (key, value) in &options.0 {
        Invalid::unless(
            value.is_string(),
            key,
            "must be a single value; write a list as `a,b`, and a map as `details[0].key`",
        )?;
    }
    // These options would give the instance another owner, and our listing would not show it.
    let owners = ["projectid", "account", "domainid"];
    let ours = [
        "name",
        "displayname",
        "group",
        "startvm",
        "command",
        "response",
        "apikey",
        "expires",
        "signature",
    ];
    options.check(&["serviceofferingid", "zoneid"], &[&owners[..], &ours].concat())
}

impl SiteConfig for CloudStackConfig {
    type Machine = MachineConfig;

    const HAS_UNIQUE_IDS: bool = true;
    const CHARGES: bool = true;

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        for file in [&mut self.secret_key_file, &mut self.ca_file].into_iter().flatten() {
            *file = context.folder.join(&file).components().collect();
        }
        base_url("endpoint", &self.endpoint)?;
        let is_host_name =
            context.name.starts_with(char::is_alphabetic) && !context.name.contains('_');
        Invalid::unless(
            is_host_name,
            "type",
            "CloudStack needs a site's name to begin with a letter, and to hold no _",
        )?;
        let has_one = self.secret_key.is_some() != self.secret_key_file.is_some();
        Invalid::unless(
            has_one,
            "secret_key_file",
            "is required, or else `secret_key`, but not both",
        )?;
        Invalid::unless(self.page_size > 0, "page_size", "must be at least 1")?;
        MachineConfig::resolve_all(machines, context, check_options)
    }

    fn whereabouts(&self) -> String {
        format!("{} {}", self.endpoint, self.project.as_deref().unwrap_or_default())
    }

    fn limits(&self) -> SiteLimits {
        Cloud::<CloudStack>::LIMITS
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let url = base_url("endpoint", &self.endpoint)?;
        let from_file =
            || Secret::read("secret_key_file", &self.secret_key_file.clone().unwrap_or_default());
        let api = Api {
            http: finish(client(&url, self.ca_file.as_deref(), context.timeout)?, "endpoint")?,
            url,
            api_key: self.api_key.clone(),
            secret_key: self.secret_key.clone().map_or_else(from_file, Ok)?,
            project: self.project.clone(),
        };
        let provider = CloudStack {
            api,
            page_size: self.page_size,
            expunges: self.expunge,
            keeps_volumes: self.keep_volumes,
            refused_deletion: Arc::default(),
            timeout: context.timeout,
        };
        Cloud::site(provider, machines, context)
    }
}
