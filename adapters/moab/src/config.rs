//! The keys of `type: moab`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, Invalid, Name, Site, SiteConfig, SiteLimits, Terms, Variables, duration,
};
use dronekeeper_executor::ExecutorConfig;
use dronekeeper_pilot::{Pilots, check_payload, check_walltime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Moab;

/// How the host cluster is reached.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MoabConfig {
    #[serde(default)]
    executor: ExecutorConfig,
}

/// What to submit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PilotType {
    /// A shell command.
    pub(crate) start_command: Option<String>,
    /// Or a batch script and its arguments.
    #[serde(default)]
    pub(crate) script: Vec<String>,
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) walltime: Duration,
    /// What follows `-l nodes=`. By default, one node with the type's cores and GPUs.
    pub(crate) node_request: Option<String>,
    #[serde(default)]
    pub(crate) variables: Variables,
    #[serde(default)]
    pub(crate) msub_options: Vec<String>,
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    drain_ahead: Option<Duration>,
    #[serde(default = "default_start_within", with = "duration")]
    #[schemars(with = "duration::Text")]
    start_within: Duration,
}

/// The default is long, because Moab may take minutes to hand a job on.
fn default_start_within() -> Duration {
    Duration::from_mins(15)
}

impl PilotType {
    fn resolve(&mut self) -> Result<(), Invalid> {
        check_walltime(self.walltime, &mut self.drain_ahead)?;
        check_payload(self.start_command.as_deref(), &self.script)?;
        self.variables.check("variables")?;
        let can_be_passed =
            self.script.is_empty() || self.variables.of("any").all(|(_, value)| !value.is_empty());
        Invalid::unless(can_be_passed, "variables", "for a `script`, msub takes no empty value")
    }
}

impl SiteConfig for MoabConfig {
    type Machine = PilotType;

    const ORDERING_KEYS: &[&str] = &["start_within", "drain_ahead"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        self.executor.resolve(context)?;
        machines.iter_mut().try_for_each(|(name, kind)| {
            kind.resolve().map_err(|error| error.within(&["machine_types", name]))
        })
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 50, concurrency: 2 }
    }

    fn terms(kind: &PilotType) -> Terms {
        let (start_within, walltime) = (Some(kind.start_within), Some(kind.walltime));
        Terms {
            start_within,
            walltime,
            drain_ahead: kind.drain_ahead.unwrap_or_default(),
            ..Terms::default()
        }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, PilotType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let (name, executor) = (context.name.clone(), self.executor.build(context)?);
        Ok(Arc::new(Pilots::new(
            context.name,
            Moab { name, executor, types: machines.clone(), user: Default::default() },
        )))
    }
}
