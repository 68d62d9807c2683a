//! Budgets, the gate and the bill on real Slurm.

mod bill;
mod budget;
mod gate;
mod waiting;

use super::accounting::sbatch;
use super::command_site::project;
use super::sh;
use crate::support::Project;

/// A second of it costs 0.01.
const PAID: &str =
    "paid: {cores: 2, memory: 2000MiB, features: [drone], boot_time: 2s, price_per_hour: 36}";
const OWN: &str = "CPUs=2 RealMemory=2000";

/// A manager with a gate, and the lines for a slurm.conf in which users submit to `main` and `long`.
fn gated(demand_keys: &str) -> (Project, String) {
    let demand =
        format!("{{type: queue, idle_timeout: 2s, burst_partition: burst, {demand_keys}}}");
    let project = project("", &demand, PAID);
    let usual = "PartitionName=main Nodes=own1 Default=YES\nPartitionName=long Nodes=own1\n";
    let lines = format!("{usual}{}", project.stdout(&["slurm", "conf"]));
    (project, lines)
}

fn add_budget(project: &Project, keys: &str) {
    project.edit("sites:", &format!("budget: {{{keys}}}\nsites:"));
}

/// Some of `squeue`'s fields for each part of a job, also of one that has ended.
fn shown(job: &str, format: &str) -> String {
    sh(&format!("squeue -h -r -t all -j {job} -S i -o '{format}' | xargs"))
}
