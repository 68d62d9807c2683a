//! Works out what resources a job asks for.

use std::time::Duration;

use dronekeeper_api::{Constraint, Gpus, JobShape, Name, Need, hostlist};

use super::settings::Settings;
use super::table::{given, parse_mib};
use super::{constraint, gres};

/// What a pending job asks for, as `squeue` or slurmrestd gives it.
///
/// A count is `None` if it is 0 or not given. A value that every job must have is a `Result`, whose
/// error is the text that stood in its place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RequestRow<'a> {
    /// Separated by commas.
    pub(crate) partitions: &'a str,
    pub(crate) cpus: Result<u32, Name>,
    /// The least number of nodes, or Slurm's estimate if the job names no number.
    pub(crate) nodes: Result<u32, Name>,
    pub(crate) max_nodes: Option<u32>,
    pub(crate) tasks: Option<u32>,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) cpus_per_node: Option<u32>,
    pub(crate) tasks_per_node: Option<u32>,
    /// For each CPU or for each node: `squeue` does not say which.
    pub(crate) min_memory_mib: Result<u64, Name>,
    /// The whole job's totals, such as `cpu=2,mem=1000M,node=1`.
    pub(crate) tres: &'a str,
    pub(crate) gres_per_node: &'a str,
    pub(crate) gres_per_job: &'a str,
    pub(crate) gres_per_task: &'a str,
    pub(crate) memory_per_gres: &'a str,
    pub(crate) cpus_per_gres: &'a str,
    pub(crate) is_exclusive: bool,
    pub(crate) time_limit: Option<Duration>,
    /// The host list of `--exclude`.
    pub(crate) excluded: &'a str,
    /// The expression of `--constraint`.
    pub(crate) features: &'a str,
}

/// The job's shape, or the value that could not be read.
pub(super) fn shape(row: &RequestRow<'_>, settings: &Settings) -> Result<JobShape, Name> {
    let gpus = |field: &str| gres::gpus(field).ok_or_else(|| Name::new(field));
    let total = |key: &str| row.tres.split(',').find_map(|pair| pair.strip_prefix(key));

    // Without `--nodes`, Slurm shows an estimate that it takes from the largest node. The job does
    // not ask for that many, and may run on any number. The totals have what it does ask for.
    let shown_nodes = row.nodes.clone()?;
    let asked_nodes =
        total("node=").and_then(|nodes| nodes.parse().ok()).filter(|&nodes| nodes > 0);
    let min_nodes = asked_nodes.unwrap_or(shown_nodes).min(shown_nodes);
    let is_estimate = shown_nodes > min_nodes;
    let max_nodes = if is_estimate { u32::MAX } else { row.max_nodes.unwrap_or(0).max(min_nodes) };

    let cores_per_task = row.cpus_per_task.unwrap_or(1);
    let tasks = row.tasks.unwrap_or(0).max(row.cpus.clone()? / cores_per_task).max(min_nodes);
    let (on_node, in_job, on_task) =
        (gpus(row.gres_per_node)?, gpus(row.gres_per_job)?, gpus(row.gres_per_task)?);

    let mut excluded =
        hostlist::expand(given(row.excluded).unwrap_or_default()).map_err(|_| row.excluded)?;
    excluded.sort();

    let mut shape = JobShape {
        per_node: Need {
            cores: row.cpus_per_node.unwrap_or(1).into(),
            memory_mib: 0,
            gpus: on_node.count,
        },
        min_nodes,
        max_nodes,
        max_tasks_per_node: row.tasks_per_node.unwrap_or(u32::MAX),
        gpus: Gpus {
            kind: on_node.kind.or(in_job.kind).or(on_task.kind),
            per_job: in_job.count,
            cores_each: gpus(row.cpus_per_gres)?.count,
            memory_mib_each: gpus(row.memory_per_gres)?.count,
        },
        exclusive: row.is_exclusive,
        constraint: given(row.features)
            .map_or(Some(Constraint::None), constraint::parse)
            .ok_or(row.features)?,
        partitions: row.partitions.split(',').map(Name::new).collect(),
        excluded: excluded.into(),
        time_limit: row.time_limit,
        ..JobShape::of_tasks(
            tasks,
            Need { cores: cores_per_task.into(), memory_mib: 0, gpus: on_task.count },
        )
    };
    let min_memory = row.min_memory_mib.clone()?;
    set_memory(&mut shape, min_memory, total("mem=").and_then(parse_mib), settings);
    Ok(shape)
}

/// `each` may be the memory for each CPU or for each node. The job's `total` tells which it is.
fn set_memory(shape: &mut JobShape, each: u64, total: Option<u64>, settings: &Settings) {
    let per_node = total.is_none_or(|total| total == each.saturating_mul(shape.min_nodes.into()));
    if !settings.allocates_memory {
        shape.gpus.memory_mib_each = 0;
        shape.min_node_memory_mib = each;
    } else if shape.gpus.memory_mib_each > 0 && shape.needs_gpus() {
        // `--mem-per-gpu` replaces the default memory, which `each` still shows.
    } else if each == 0 {
        shape.whole_memory = true;
    } else if per_node {
        shape.per_node.memory_mib = each;
    } else {
        shape.per_task.memory_mib = each.saturating_mul(shape.per_task.cores);
        shape.per_node.memory_mib = each.saturating_mul(shape.per_node.cores);
    }
}
