//! The `demand` section.

use dronekeeper_api::{Invalid, Name, Signal, excerpt, is_plain_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::merged;
use super::money::NEEDS_GATE;
use super::power_save::PowerSaveKeys;
use super::yaml::{Value, keys_of};
use crate::hooks::Spool;
use crate::planner::{
    DemandPolicy, GatePolicy, MayBurst, Policy, PoolSize, QueuePolicy, UtilisationPolicy,
    WaitingPolicy, WarmPolicy,
};

/// What every type of demand may say of the pool's jobs.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JobKeys {
    /// Jobs may start on a machine that will be taken away before they end, such as a pilot.
    pub(super) restartable_jobs: bool,
    /// What the jobs on a machine get when its site gives notice, so that they can write a checkpoint.
    pub(super) signal_on_notice: Option<Signal>,
    /// Idle drones to keep ready for them.
    pub(super) warm: Vec<WarmPolicy>,
    /// The one partition that drones join. Only the jobs that the manager admits are given it.
    burst_partition: Option<Name>,
    /// Which jobs may be admitted to `burst_partition`.
    may_burst: Option<MayBurst>,
    /// Lets dear jobs wait for the cluster's own nodes before they are admitted to `burst_partition`.
    waiting: Option<WaitingPolicy>,
}

impl JobKeys {
    pub(super) fn gate(&self) -> Result<Option<GatePolicy>, Invalid> {
        let Some(partition) = self.burst_partition.clone() else {
            Invalid::unless(self.may_burst.is_none(), "may_burst", NEEDS_GATE)?;
            return Invalid::unless(self.waiting.is_none(), "waiting", NEEDS_GATE).map(|()| None);
        };
        let plain = "may hold only letters, digits, dots, - and _";
        Invalid::unless(is_plain_name(&partition), "burst_partition", plain)?;
        let is_priced = self.waiting.is_none_or(|it| it.cost_per_hour > 0.0);
        Invalid::unless(is_priced, "cost_per_hour", "must be above 0")
            .map_err(|error| error.within(&["waiting"]))?;
        let may_burst = self.may_burst.clone().unwrap_or_default();
        Ok(Some(GatePolicy { partition, may_burst, waiting: self.waiting }))
    }
}

pub(super) fn read(section: &Value) -> Result<(DemandPolicy, PoolSize, JobKeys), Invalid> {
    let allow =
        |own| section.allow_only(&[&["type"], keys_of::<PoolSize>(), keys_of::<JobKeys>(), own]);
    let demand = match section.kind(&["queue", "utilisation", "power_save"])? {
        "queue" => {
            allow(keys_of::<QueuePolicy>())?;
            DemandPolicy::Queue(section.read()?)
        }
        "power_save" => {
            allow(keys_of::<PowerSaveKeys>())?;
            DemandPolicy::PowerSave
        }
        _ => {
            allow(keys_of::<UtilisationPolicy>())?;
            DemandPolicy::Utilisation(check(section.read()?)?)
        }
    };
    let pool: PoolSize = section.read()?;
    let is_ordered = pool.max_cores.is_none_or(|max| pool.min_cores <= max);
    Invalid::unless(is_ordered, "min_cores", "must not be above max_cores")?;
    let has_no_say = matches!(demand, DemandPolicy::PowerSave) && pool.min_cores > 0;
    Invalid::unless(
        !has_no_say,
        "min_cores",
        "cannot be kept, as Slurm decides; see its SuspendExcNodes",
    )?;
    Ok((demand, pool, section.read()?))
}

/// Finds the machine types that each entry of `warm` names.
pub(super) fn resolve_warm(policy: &mut Policy) -> Result<(), Invalid> {
    let mut warm = std::mem::take(&mut policy.warm);
    let has_no_say = policy.is_power_saving() && !warm.is_empty();
    Invalid::unless(
        !has_no_say,
        "warm",
        "cannot be kept, as Slurm decides; see its SuspendExcNodes",
    )?;
    for entry in &mut warm {
        let name = &entry.machine_type;
        let types = policy.machine_types.keys();
        entry.types =
            types.filter(|&id| policy[id].name == *name || policy.full_name(id) == *name).collect();
        let unknown = format!("names `{}`, which is no machine type", excerpt(name));
        Invalid::unless(!entry.types.is_empty(), "warm", &unknown)?;
    }
    policy.warm = warm;
    Ok(())
}

fn check(policy: UtilisationPolicy) -> Result<UtilisationPolicy, Invalid> {
    let UtilisationPolicy { low_utilisation, high_allocation, .. } = policy;
    // Just above 1 is how COBalD's users switch growth off.
    let ratio = "is a ratio, such as 0.9, not a percentage";
    Invalid::unless(low_utilisation <= 2.0, "low_utilisation", ratio)?;
    Invalid::unless(high_allocation <= 2.0, "high_allocation", ratio)?;
    let order = format!("must not be above high_allocation, which is {high_allocation}");
    Invalid::unless(low_utilisation <= high_allocation, "low_utilisation", &order)?;
    Invalid::unless(policy.granularity > 0, "granularity", "must be at least 1")?;
    Invalid::unless(policy.rate > 0.0, "rate", "must be above 0")?;
    Invalid::unless(policy.low_scale < 1.0, "low_scale", "must be below 1")?;
    Invalid::unless(policy.high_scale > 1.0, "high_scale", "must be above 1")?;
    Ok(policy)
}

pub(super) fn resolved(policy: &Policy, spool: Option<&Spool>) -> serde_json::Value {
    let own = match policy.demand {
        DemandPolicy::Queue(own) => merged([json!({"type": "queue"}), json!(own)]),
        DemandPolicy::PowerSave => json!({"type": "power_save", "spool": spool}),
        DemandPolicy::Utilisation(own) => merged([json!({"type": "utilisation"}), json!(own)]),
    };
    let (burst_partition, may_burst) =
        policy.gate.clone().map(|it| (it.partition, it.may_burst)).unzip();
    let waiting = policy.waiting();
    let jobs = JobKeys {
        restartable_jobs: policy.restartable_jobs,
        signal_on_notice: policy.signal_on_notice,
        warm: policy.warm.clone(),
        burst_partition,
        may_burst,
        waiting,
    };
    merged([own, json!(policy.pool), json!(jobs)])
}
