//! Looks for ways round the gate, and for settings under which it would admit no job.

use dronekeeper_api::{Finding, Name};

use super::joining::{Joining, REMEDY};
use crate::parse::settings::{LiveConfig, Settings};

const WHAT: &str = "burst_partition";

pub(super) fn findings(
    gate: &Name,
    joining: &Joining<'_>,
    config: &LiveConfig,
    settings: &Settings,
) -> Vec<Finding> {
    let Some(partition) = joining.partitions.get(gate) else {
        return vec![Finding::failure(
            WHAT,
            format!("the cluster has no partition {gate}; {REMEDY}"),
        )];
    };
    let mut findings: Vec<Finding> = joining
        .members
        .keys()
        .filter(|name| *name != gate)
        .filter_map(|it| way_round(it, gate, joining))
        .collect();
    let faults = [
        (partition.is_default, "is the default partition, so every job has it; set Default=NO"),
        (
            partition.is_root_only,
            "has RootOnly=YES, under which no admitted job of another user starts",
        ),
        (partition.needs_reservation, "has ReqResv=YES, under which no admitted job starts"),
        (!partition.takes_jobs, "is not UP, so Slurm gives it to no job"),
    ];
    let faults = faults.into_iter().filter(|(holds, _)| *holds);
    findings.extend(faults.map(|(_, fault)| Finding::failure(WHAT, format!("{gate} {fault}"))));
    if findings.is_empty() {
        let direct = match config.get("JobSubmitPlugins") {
            Some(_) => {
                "whether JobSubmitPlugins keep users from naming it themselves was not checked"
            }
            None => "users can still name it themselves, unless a job submit plug-in forbids that",
        };
        findings.push(Finding::of(
            WHAT,
            Ok::<_, String>(format!("drones join {gate} alone; {direct}")),
        ));
    }
    if joining.needs.goes_by_accounts && !settings.checks_accounts {
        let detail =
            "lacks `associations`, so users can charge their jobs to any account".to_owned();
        findings.push(Finding::warning("AccountingStorageEnforce", detail));
    }
    findings
}

fn way_round(partition: &Name, gate: &Name, joining: &Joining<'_>) -> Option<Finding> {
    // A partition that starts no job may hold drones, as the one for power saving's `SuspendTime` does.
    joining.partitions.get(partition).filter(|it| it.starts_jobs)?;
    let answers =
        || joining.needs.kinds.iter().map(|kind| (&kind.name, joining.joins(kind, partition)));
    if let Some((kind, _)) = answers().find(|(_, joins)| *joins == Some(true)) {
        let detail = format!(
            "{partition} takes in drones of {kind}, as Nodes=ALL or a node set does, so its jobs run on \
             them without being admitted to {gate}; {REMEDY}"
        );
        return Some(Finding::failure(WHAT, detail));
    }
    let (kind, _) = answers().find(|(_, joins)| joins.is_none())?;
    let detail = format!(
        "cannot tell whether {partition} takes in drones of {kind}, as slurm.conf cannot be read where Slurm's commands run"
    );
    Some(Finding::warning(WHAT, detail))
}
