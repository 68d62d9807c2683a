//! Works out what a job asks for from `squeue`'s columns.

use std::time::Duration;

use dronekeeper_api::{Constraint, Gpus, JobShape, Name, Need, hostlist};

use crate::settings::Settings;
use crate::table::given;
use crate::{constraint, gres};

pub(crate) const COLUMNS: usize = 19;

/// The columns that make up a request. The user's own text comes last.
pub(crate) fn fields(settings: &Settings) -> [&'static str; COLUMNS] {
    [
        "Partition",
        "NumCPUs",
        "NumNodes",
        "MaxNodes",
        "NumTasks",
        "cpus-per-task",
        "MinCPUs",
        "NTPerNode",
        "MinMemory",
        "tres-alloc",
        "tres-per-node",
        "tres-per-job",
        "tres-per-task",
        "mem-per-tres",
        "cpus-per-tres",
        if has_exclusive_field(settings) { "Exclusive" } else { "OverSubscribe" },
        "TimeLimit",
        // Before 24.05 there is no such field. This one is empty for all jobs that count.
        if settings.release >= (24, 5) { "ExcNodes" } else { "ReqNodes" },
        "Feature",
    ]
}

/// Before 26.05 `OverSubscribe` says `NO` for exclusive jobs; since then, for nearly all.
fn has_exclusive_field(settings: &Settings) -> bool {
    settings.release >= (26, 5)
}

pub(crate) fn exclusive_word(settings: &Settings) -> &'static str {
    if has_exclusive_field(settings) { "NODE" } else { "NO" }
}

/// The job's shape, or the value that could not be read.
pub(crate) fn parse(row: &[&str; COLUMNS], settings: &Settings) -> Result<JobShape, Name> {
    let [
        partitions,
        cpus,
        nodes,
        max_nodes,
        tasks,
        cpus_per_task,
        cpus_per_node,
        tasks_per_node,
        min_memory,
        tres,
        gres_per_node,
        gres_per_job,
        gres_per_task,
        memory_per_gres,
        cpus_per_gres,
        sharing,
        time_limit,
        excluded,
        features,
    ] = *row;
    let optional = |field: &str| field.parse::<u32>().ok().filter(|&number| number > 0);
    let number =
        |field: &str| optional(field.split('-').next().unwrap_or(field)).ok_or(Name::new(field));
    let gpus = |field: &str| gres::gpus(field).ok_or(Name::new(field));
    let requested = |key: &str| tres.split(',').find_map(|pair| pair.strip_prefix(key));

    // Without `--nodes`, NumNodes is Slurm's guess from the largest node, and no demand at all.
    let shown_nodes = number(nodes)?;
    let min_nodes = requested("node=").and_then(optional).unwrap_or(shown_nodes).min(shown_nodes);
    let is_guess = shown_nodes > min_nodes;
    let max_nodes =
        if is_guess { u32::MAX } else { optional(max_nodes).unwrap_or(0).max(min_nodes) };

    let cores_per_task = optional(cpus_per_task).unwrap_or(1);
    let tasks = optional(tasks).unwrap_or(0).max(number(cpus)? / cores_per_task).max(min_nodes);
    let (on_node, in_job, on_task) =
        (gpus(gres_per_node)?, gpus(gres_per_job)?, gpus(gres_per_task)?);

    let mut excluded =
        hostlist::expand(given(excluded).unwrap_or_default()).map_err(|_| excluded)?;
    excluded.sort();

    let mut shape = JobShape {
        per_node: Need {
            cores: optional(cpus_per_node).unwrap_or(1).into(),
            memory_mib: 0,
            gpus: on_node.count,
        },
        min_nodes,
        max_nodes,
        max_tasks_per_node: optional(tasks_per_node).unwrap_or(u32::MAX),
        gpus: Gpus {
            kind: on_node.kind.or(in_job.kind).or(on_task.kind),
            per_job: in_job.count,
            cores_each: gpus(cpus_per_gres)?.count,
            memory_mib_each: gpus(memory_per_gres)?.count,
        },
        exclusive: sharing == exclusive_word(settings),
        constraint: given(features)
            .map_or(Some(Constraint::None), constraint::parse)
            .ok_or(features)?,
        partitions: partitions.split(',').map(Name::new).collect(),
        excluded: excluded.into(),
        time_limit: parse_time_limit(time_limit),
        ..JobShape::of_tasks(
            tasks,
            Need { cores: cores_per_task.into(), memory_mib: 0, gpus: on_task.count },
        )
    };
    let min_memory = parse_mib(min_memory).ok_or(min_memory)?;
    set_memory(&mut shape, min_memory, requested("mem=").and_then(parse_mib), settings);
    Ok(shape)
}

/// `MinMemory` looks the same per CPU and per node. The job's total tells which it is.
fn set_memory(shape: &mut JobShape, each: u64, total: Option<u64>, settings: &Settings) {
    let per_node = total.is_none_or(|total| total == each.saturating_mul(shape.min_nodes.into()));
    if !settings.allocates_memory {
        shape.gpus.memory_mib_each = 0;
        shape.min_node_memory_mib = each;
    } else if shape.gpus.memory_mib_each > 0 && shape.needs_gpus() {
        // It replaces the default that MinMemory still shows.
    } else if each == 0 {
        shape.whole_memory = true;
    } else if per_node {
        shape.per_node.memory_mib = each;
    } else {
        shape.per_task.memory_mib = each.saturating_mul(shape.per_task.cores);
        shape.per_node.memory_mib = each.saturating_mul(shape.per_node.cores);
    }
}

fn parse_mib(field: &str) -> Option<u64> {
    let number = field.trim_end_matches(['M', 'G', 'T', 'P']);
    let power = match &field[number.len()..] {
        "" | "M" => 0,
        "G" => 1,
        "T" => 2,
        "P" => 3,
        _ => return None,
    };
    let number = number.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number * 1024_f64.powi(power)).round() as u64)
}

/// `[days-][hours:]minutes:seconds`; any word means that there is no limit.
pub(crate) fn parse_time_limit(field: &str) -> Option<Duration> {
    let (days, clock) = field.split_once('-').unwrap_or(("0", field));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let mut parts = clock.rsplit(':').zip([1, 60, 3600]);
    let seconds = parts.try_fold(0, |sum, (part, unit)| Some(sum + number(part)? * unit))?;
    Some(Duration::from_secs(number(days)? * 86_400 + seconds))
}
