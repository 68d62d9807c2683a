//! Builds the adapters and the sinks. This reads the files that their keys name, and contacts
//! nothing.

use std::sync::Arc;

use dronekeeper_api::{BatchSystem, Context, Name, Site};

use super::sites::ConfiguredSite;
use super::{Config, ConfigError};
use crate::planner::PerSite;
use crate::sinks::{SinkConfig, Sinks};

impl Config {
    fn context<'a>(&'a self, name: &'a Name) -> Context<'a> {
        let (interval, timeout) = (self.policy.interval, self.policy.timeouts.command);
        Context { name, folder: &self.document.folder, interval, timeout }
    }

    pub(crate) fn build_batch_system(&self) -> Result<Arc<dyn BatchSystem>, ConfigError> {
        let burst_partition = self.policy.gate.as_ref().map(|gate| &gate.partition);
        let built = self.batch_system.build(&self.context(&self.name), burst_partition);
        built.map_err(|invalid| self.locate(&["batch_system"], invalid))
    }

    pub(crate) fn build_sinks(&self) -> Result<Sinks, ConfigError> {
        let build = |(name, keys): (&Name, &SinkConfig)| match keys.build(&self.context(&self.name))
        {
            Ok(sink) => Ok((name.clone(), sink)),
            Err(invalid) => Err(self.locate(&["sinks", name], invalid)),
        };
        self.sinks.iter().map(build).collect()
    }

    /// The sites' adapters, in the order of `policy.sites`.
    pub(crate) fn build_sites(&self) -> Result<PerSite<Arc<dyn Site>>, ConfigError> {
        let build = |site: &ConfiguredSite| {
            let built = (site.build)(&self.context(&site.policy.name));
            built.map_err(|invalid| self.locate(&["sites", &site.policy.name], invalid))
        };
        self.sites.iter().map(build).collect()
    }
}
