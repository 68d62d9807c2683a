//! The columns of `squeue` that say what a job asks for.

use dronekeeper_api::{Name, ReadError};

use super::request::RequestRow;
use super::rows::split_off;
use super::settings::Settings;
use super::table::{FIELD_END, parse_mib, parse_time_limit};

/// The columns of a [`RequestRow`]. `Feature` is the user's own text, so it must come last.
pub(super) fn request_fields(settings: &Settings) -> [&'static str; 26] {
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
        // Before 24.05 there is no `ExcNodes`. `ReqNodes` fills its place, as that is empty for
        // every job that counts as demand.
        if settings.release >= (24, 5) { "ExcNodes" } else { "ReqNodes" },
        "SCT",
        "NTPerCore",
        "NTPerSocket",
        "tres-per-socket",
        "MinTmpDisk",
        "MinTime",
        "Licenses",
        "Feature",
    ]
}

/// Before 26.05, `OverSubscribe` is `NO` for exclusive jobs only. From then on it is `NO` for nearly
/// all jobs, and `Exclusive` is `NODE` for the exclusive ones.
fn has_exclusive_field(settings: &Settings) -> bool {
    settings.release >= (26, 5)
}

pub(super) fn has_surplus_fields(columns: &str, settings: &Settings) -> bool {
    columns.split(char::from(FIELD_END)).count() > request_fields(settings).len()
}

pub(super) fn request_row<'a>(
    columns: &'a str,
    settings: &Settings,
) -> Result<RequestRow<'a>, ReadError> {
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
        layout,
        tasks_per_core,
        tasks_per_socket,
        gres_per_socket,
        tmp_disk,
        min_time,
        licences,
        features,
    ] = split_off(columns)?.0;
    let optional = |field: &str| field.parse::<u32>().ok().filter(|&number| number > 0);
    // Of a range such as `2-4`, the lower end.
    let required = |field: &str| {
        optional(field.split('-').next().unwrap_or(field)).ok_or_else(|| Name::new(field))
    };
    // Such as `2:*:1`.
    let mut layout = layout.split(':').map(optional);
    Ok(RequestRow {
        partitions,
        cpus: required(cpus),
        nodes: required(nodes),
        max_nodes: optional(max_nodes),
        tasks: optional(tasks),
        cpus_per_task: optional(cpus_per_task),
        cpus_per_node: optional(cpus_per_node),
        tasks_per_node: optional(tasks_per_node),
        tasks_per_socket: optional(tasks_per_socket),
        tasks_per_core: optional(tasks_per_core),
        sockets_per_node: layout.next().flatten(),
        cores_per_socket: layout.next().flatten(),
        threads_per_core: layout.next().flatten(),
        tmp_disk_mib: parse_mib(tmp_disk).unwrap_or(0),
        min_memory_mib: parse_mib(min_memory).ok_or_else(|| min_memory.into()),
        tres,
        gres_per_node,
        gres_per_job,
        gres_per_task,
        gres_per_socket,
        memory_per_gres,
        cpus_per_gres,
        licences,
        is_exclusive: sharing == if has_exclusive_field(settings) { "NODE" } else { "NO" },
        is_exclusive_to_user: matches!(sharing, "USER" | "MCS"),
        time_limit: parse_time_limit(time_limit),
        min_time: parse_time_limit(min_time),
        details: None,
        lacks_details: true,
        excluded,
        features,
    })
}
