//! The keys of `type: openstack`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, SiteLimits};
use dronekeeper_cloud::{Cloud, MachineConfig, Options};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Nova;
use crate::account::{Account, Auth};
use crate::keystone::Keystone;

/// Which cloud, and as whom.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenStackConfig {
    /// Its name in clouds.yaml.
    cloud: Option<String>,
    clouds_file: Option<PathBuf>,
    /// Or what that file would have under `auth`.
    auth: Option<Auth>,
    region: Option<String>,
    interface: Option<String>,
    ca_file: Option<PathBuf>,
    /// Nova's, for options that 2.1 does not know.
    microversion: Option<String>,
    /// Whether `options` and the image alone decide which volumes outlive their server.
    #[serde(default)]
    keep_volumes: bool,
}

impl OpenStackConfig {
    /// Finds clouds.yaml, in the places where OpenStack's own clients look.
    fn clouds_file(&self, folder: &Path) -> Result<PathBuf, String> {
        let named = self
            .clouds_file
            .clone()
            .or(std::env::var_os("OS_CLIENT_CONFIG_FILE").map(PathBuf::from));
        let own = std::env::home_dir().map(|home| home.join(".config/openstack"));
        let folders = [Some(folder.to_owned()), own, Some("/etc/openstack".into())];
        let found = || {
            folders
                .iter()
                .flatten()
                .map(|folder| folder.join("clouds.yaml"))
                .find(|file| file.exists())
        };
        named.or_else(found).ok_or_else(|| "there is no clouds.yaml beside this file, in ~/.config/openstack or in /etc/openstack".to_owned())
    }

    fn account(&self, folder: &Path) -> Result<Account, String> {
        let account = match &self.cloud {
            Some(cloud) => Account::load(&self.clouds_file(folder)?, cloud)?,
            None => Account { auth: self.auth.clone().unwrap_or_default(), ..Account::default() },
        };
        Ok(Account {
            region_name: self.region.clone().or(account.region_name),
            interface: self.interface.clone().or(account.interface),
            cacert: self.ca_file.clone().or(account.cacert),
            ..account
        })
    }
}

fn check_options(options: &Options) -> Result<(), Invalid> {
    let is_a_map = options.0.get("metadata").is_none_or(|metadata| metadata.is_object());
    Invalid::unless(is_a_map, "metadata", "must be keys with values")?;
    options.check(
        &["flavorRef"],
        &["name", "user_data", "min_count", "max_count", "return_reservation_id"],
    )
}

impl SiteConfig for OpenStackConfig {
    type Machine = MachineConfig;

    const HAS_UNIQUE_IDS: bool = true;
    const CHARGES: bool = true;

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        for file in [&mut self.clouds_file, &mut self.ca_file].into_iter().flatten() {
            *file = context.folder.join(&file).components().collect();
        }
        Invalid::unless(
            self.cloud.is_some() != self.auth.is_some(),
            "cloud",
            "is required, or else `auth`, but not both",
        )?;
        if let Some(auth) = &self.auth {
            auth.request().map_err(|error| error.within(&["auth"]))?;
        }
        let is_version = |text: &String| {
            text.strip_prefix("2.").is_some_and(|minor| minor.parse::<u16>().is_ok())
        };
        Invalid::unless(
            self.microversion.iter().all(is_version),
            "microversion",
            "must be such as '2.37'",
        )?;
        MachineConfig::resolve_all(machines, context, check_options)
    }

    fn whereabouts(&self) -> String {
        let account = self.cloud.clone().or(self.auth.as_ref().map(Auth::whereabouts));
        // An unset region is `*`, so that it can be filled in while drones exist. That is needed
        // when a cloud gains a second region, and its users suddenly have to name the first.
        format!("{} {}", account.unwrap_or_default(), self.region.as_deref().unwrap_or("*"))
    }

    fn limits(&self) -> SiteLimits {
        Cloud::<Nova>::LIMITS
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let account = self.account(context.folder).map_err(|why| Invalid::new("cloud", why))?;
        let keystone = Keystone::new(account, context).map_err(|error| match self.cloud {
            Some(_) => Invalid::new("cloud", format!("in clouds.yaml, {error}")),
            None => error,
        })?;
        let (microversion, keeps_volumes) = (self.microversion.clone(), self.keep_volumes);
        Cloud::site(Nova { keystone, microversion, keeps_volumes }, machines, context)
    }
}
