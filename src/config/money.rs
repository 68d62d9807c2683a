//! Checks the budgets and the gate against the rest of the configuration.

use dronekeeper_api::Invalid;

use super::BatchConfig;
use super::sites::ConfiguredSite;
use crate::planner::{MayBurst, Policy};

pub(super) const NEEDS_GATE: &str =
    "needs demand.burst_partition, as without it any job can run on any drone";

pub(super) fn check_budget(policy: &Policy, sites: &[ConfiguredSite]) -> Result<(), Invalid> {
    let budget = &policy.budget;
    let what = match policy.waiting() {
        _ if budget.caps_anything() => "the budget",
        Some(_) => "demand.waiting",
        None => return Ok(()),
    };
    let has_gate = policy.gate.is_some() || budget.per_account.is_empty();
    Invalid::unless(has_gate, "per_account", NEEDS_GATE)
        .map_err(|error| error.within(&["budget"]))?;
    for site in sites {
        if let Some(name) = site.unpriced_types.first() {
            let message = format!(
                "is missing, so {what} would take these machines for free; write 0 if they are"
            );
            return Err(Invalid::new("price_per_hour", message).within(&[
                "sites",
                &site.policy.name,
                "machine_types",
                name,
            ]));
        }
    }
    let has_prices = policy.machine_types.iter().any(|machine_type| machine_type.is_paid());
    Invalid::unless(
        has_prices || !budget.caps_anything(),
        "budget",
        "caps nothing: no machine type has a price_per_hour",
    )
}

/// Puts all machine types into the gate's partition, if there is a gate.
pub(super) fn apply_gate(policy: &mut Policy, batch_system: &BatchConfig) -> Result<(), Invalid> {
    let Some(gate) = &policy.gate else { return Ok(()) };
    let MayBurst { allow, deny } = &gate.may_burst;
    let has_slurms_lists =
        [allow, deny].iter().any(|it| it.partitions.is_some() || it.qos.is_some());
    let is_wrong = has_slurms_lists && matches!(batch_system, BatchConfig::Htcondor(_));
    Invalid::unless(!is_wrong, "may_burst", "names partitions or QOS, and HTCondor has neither")
        .map_err(|error| error.within(&["demand"]))?;
    for machine_type in &mut policy.machine_types {
        if machine_type.partitions.iter().any(|name| *name != gate.partition) {
            let message = format!(
                "cannot be kept, as all drones join {}; choose the jobs by demand.may_burst",
                gate.partition
            );
            let site = &policy.sites[machine_type.site].name;
            return Err(Invalid::new("partitions", message).within(&[
                "sites",
                site,
                "machine_types",
                &machine_type.name,
            ]));
        }
        machine_type.partitions = [gate.partition.clone()].into();
    }
    Ok(())
}
