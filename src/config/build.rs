//! Makes what the configuration describes. It reads the files that are named, and contacts nothing.

use std::sync::Arc;

use dronekeeper_api::{BatchSystem, Context, Invalid, Name, Site};

use super::sites::ConfiguredSite;
use super::{Config, ConfigError};
use crate::sinks::{SinkConfig, Sinks};
use crate::web::{Access, RestAccess, Terms};

impl Config {
    fn context<'a>(&'a self, name: &'a Name) -> Context<'a> {
        let (interval, timeout) = (self.policy.interval, self.policy.timeouts.command);
        Context { name, folder: &self.document.folder, interval, timeout }
    }

    pub(crate) fn build_batch_system(&self) -> Result<Arc<dyn BatchSystem>, ConfigError> {
        let built = self.batch_system.build(&self.context(&self.name));
        built.map_err(|invalid| self.document.locate(invalid.within(&["batch_system"])))
    }

    /// Reads the tokens and the certificates. `None` if nothing is to be served.
    pub(crate) fn build_web(&self) -> Result<Option<Terms>, ConfigError> {
        let at = |keys: &'static [&str]| {
            move |invalid: Invalid| self.document.locate(invalid.within(keys))
        };
        let access = self.api.as_ref().map(Access::of).transpose().map_err(at(&["api"]))?;
        let legacy = &self.from_tardis;
        let (rest, gauges) = (
            legacy.rest_address().unwrap_or_default(),
            legacy.gauges_address().unwrap_or_default(),
        );
        let rest =
            legacy.rest.as_ref().zip(rest).map(|(config, address)| RestAccess::of(config, address));
        let rest = rest.transpose().map_err(at(&["from_tardis", "rest"]))?;
        let (name, policy, registry) =
            (self.name.clone(), self.policy.clone(), self.settings.registry.clone());
        let is_wanted = access.is_some() || rest.is_some() || gauges.is_some();
        Ok(is_wanted.then_some(Terms { name, policy, registry, access, rest, gauges }))
    }

    pub(crate) fn build_sinks(&self) -> Result<Sinks, ConfigError> {
        let build = |(name, keys): (&Name, &SinkConfig)| match keys.build(&self.context(&self.name))
        {
            Ok(sink) => Ok((name.clone(), sink)),
            Err(invalid) => Err(self.document.locate(invalid.within(&["sinks", name]))),
        };
        self.sinks.iter().map(build).collect()
    }

    /// In the policy's order.
    pub(crate) fn build_sites(&self) -> Result<Vec<Arc<dyn Site>>, ConfigError> {
        let build = |site: &ConfiguredSite| {
            let built = (site.build)(&self.context(&site.policy.name));
            built.map_err(|invalid| {
                self.document.locate(invalid.within(&["sites", &site.policy.name]))
            })
        };
        self.sites.iter().map(build).collect()
    }
}
