//! The keys of `batch_system.type: htcondor`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Context, Invalid, Name, duration, is_plain_name};
use dronekeeper_executor::{Cached, ExecutorConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pool;
use super::history::History;
use super::matching::Matcher;
use super::negotiator::Negotiator;

/// How to reach the pool, and how to read it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PoolConfig {
    #[serde(default)]
    executor: ExecutorConfig,
    /// The collectors, if they are not those of the local configuration.
    pub(super) pool: Option<String>,
    /// The pool's name in the mark. By default its first collector's host.
    pub(super) cluster: Option<Name>,
    #[serde(default, with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    max_age: Option<Duration>,
    /// ClassAd expressions, of which allocation is the largest and utilisation the smallest.
    #[serde(default)]
    pub(super) ratios: BTreeMap<String, String>,
    /// A ClassAd expression that picks the jobs that count as demand.
    #[serde(default = "default_jobs")]
    pub(super) jobs: String,
    /// A ClassAd expression for the seconds that a job may run.
    #[serde(default = "default_time_limit")]
    pub(super) time_limit: String,
    /// Whose waiting jobs count as demand, if not those of all.
    #[serde(default)]
    pub(super) schedds: Vec<Name>,
    /// For this long, a schedd that does not answer may still have running jobs.
    #[serde(default = "default_schedd_grace", with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(super) schedd_grace: Duration,
    /// For this long after its start, a collector is not believed that a node is absent.
    #[serde(default = "default_warm_up", with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(super) collector_warm_up: Duration,
    /// Whether to keep a lease, by which a second manager of this name is refused.
    #[serde(default = "default_lease")]
    pub(super) lease: bool,
}

fn default_lease() -> bool {
    true
}

fn default_jobs() -> String {
    "true".to_owned()
}

fn default_time_limit() -> String {
    "AllowedExecuteDuration".to_owned()
}

/// HTCondor's `JOB_DEFAULT_LEASE_DURATION`.
fn default_schedd_grace() -> Duration {
    Duration::from_mins(40)
}

fn default_warm_up() -> Duration {
    Duration::from_hours(1)
}

impl PoolConfig {
    /// Checks the values and fills in defaults.
    pub fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        context.settle_max_age(&mut self.max_age)?;
        let is_collector = |pool: &String| !pool.is_empty() && !pool.starts_with('-');
        Invalid::unless(
            self.pool.iter().all(is_collector),
            "pool",
            "must be a host, with its port if need be",
        )?;
        Invalid::unless(
            self.cluster.iter().all(|name| is_plain_name(name)),
            "cluster",
            "may hold only letters, digits, dots, - and _",
        )?;
        Invalid::unless(
            !self.time_limit.trim().is_empty(),
            "time_limit",
            "must be a ClassAd expression, such as MaxRuntime",
        )?;
        self.executor.resolve(context)
    }

    pub(super) fn reads_demand(&self) -> bool {
        self.jobs != "false"
    }

    pub(super) fn has_demand_at(&self, schedd: &Name) -> bool {
        self.reads_demand() && (self.schedds.is_empty() || self.schedds.contains(schedd))
    }

    /// Makes the adapter for the manager called `context.name`.
    pub fn build(
        &self,
        context: &Context<'_>,
        burst_partition: Option<&Name>,
    ) -> Result<Arc<dyn BatchSystem>, Invalid> {
        let executor = Cached::new(self.executor.build(context)?, self.max_age.unwrap_or_default());
        // A read counts as stale after `timeouts.command`. A query that only refines the demand must
        // not bring that about.
        let patience = (context.timeout / 6).min(Duration::from_secs(20));
        Ok(Arc::new(Pool {
            executor: Arc::new(executor),
            config: self.clone(),
            manager: context.name.clone(),
            burst_partition: burst_partition.cloned(),
            whereabouts: Default::default(),
            history: History::new(patience).into(),
            signature: format!("dronekeeper {}:", context.name),
            // Long enough for us to see that a drain will evict a job, and to take the drain back.
            margin: Duration::from_mins(5) + context.interval * 3,
            unseen: Default::default(),
            cluster: Default::default(),
            last_collector: Default::default(),
            schedds: Default::default(),
            ours: Default::default(),
            matcher: Matcher::new(patience, burst_partition.cloned()).into(),
            negotiator: Negotiator::new(patience).into(),
        }))
    }
}
