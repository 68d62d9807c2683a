//! The reply to `GET partitions`.
//!
//! v0.0.38 has flat keys, and the later versions have sections with other names. So each value is
//! looked for under both.

use std::time::Duration;

use dronekeeper_api::Name;
use serde::Deserialize;
use serde_json::Value;

use super::values::{Number, Text};
use crate::parse::partitions::{AccessList, MemoryRule, Partition, Partitions, names, starts_jobs};
use crate::parse::table::given;

#[derive(Deserialize)]
pub(super) struct PartitionsReply {
    partitions: Vec<Value>,
}

impl PartitionsReply {
    pub(super) fn into_partitions(self) -> Partitions {
        self.partitions.iter().map(|one| (Text::at(one, &["/name"]).0.into(), read(one))).collect()
    }
}

fn read(one: &Value) -> Partition {
    let text = |flat, nested| Text::at(one, &[nested, flat]);
    let number = |flat, nested| Number::at(one, &[nested, flat]);
    let count = |flat, nested| Number(number(flat, nested).positive()).count();
    let minutes = |flat, nested| number(flat, nested).positive().map(Duration::from_mins);
    // Only v0.0.38 and v0.0.45 have flags.
    let flags = Text::at(one, &["/flags"]);
    let has_flag = |spellings: [&str; 2]| flags.words().any(|word| spellings.contains(&word));
    let max_time = minutes("/max_time_limit", "/maximums/time");
    Partition {
        takes_jobs: true,
        is_default: false,
        starts_jobs: text("/state", "/partition/state").words().all(starts_jobs),
        nodes: text("/nodes", "/nodes/configured").0,
        groups: names(&text("/allowed_groups", "/groups/allowed").0),
        accounts: AccessList {
            allowed: names(&text("/allowed_accounts", "/accounts/allowed").0),
            denied: names(&text("/denied_accounts", "/accounts/deny").0),
        },
        qos: AccessList {
            allowed: names(&text("/allowed_qos", "/qos/allowed").0),
            denied: names(&text("/denied_qos", "/qos/deny").0),
        },
        own_qos: given(&text("/qos", "/qos/assigned").0).map(Name::new),
        is_root_only: has_flag(["root_only", "ROOT_ONLY"]),
        refuses_root: has_flag(["no_root", "NO_ROOT"]),
        needs_reservation: has_flag(["reservation_required", "REQ_RESV"]),
        // v0.0.38 does not tell.
        is_exclusive: Number::at(one, &["/maximums/shares"]).0 == Some(0),
        is_exclusive_to_user: has_flag(["exclusive_user", "EXCLUSIVE_USER"])
            || Text::at(one, &["/partition/exclusive"]).0 == "USER",
        min_nodes: count("/min nodes per job", "/minimums/nodes").unwrap_or(0),
        max_nodes: count("/maximum_nodes_per_job", "/maximums/nodes"),
        max_cores_per_node: count("/maximum_cpus_per_node", "/maximums/cpus_per_node"),
        default_memory: memory(one, "/default", "/defaults"),
        max_memory: memory(one, "/maximum", "/maximums"),
        max_time,
        default_time: minutes("/default_time_limit", "/defaults/time").or(max_time),
        resume_timeout: None,
        suspend_time: None,
    }
}

/// In a section, `memory_per_cpu` is Slurm's own field: an amount for each node, unless its highest
/// bit is set.
fn memory(one: &Value, flat_prefix: &str, section: &str) -> Option<MemoryRule> {
    let flat = |unit| Number::at(one, &[&format!("{flat_prefix}_memory_per_{unit}")]).0;
    match one.pointer(&format!("{section}/memory_per_cpu")).and_then(Value::as_i64) {
        Some(raw @ ..0) => MemoryRule::either((raw & i64::MAX).try_into().ok(), None),
        Some(raw) => MemoryRule::either(None, raw.try_into().ok()),
        None => MemoryRule::either(flat("cpu"), flat("node")),
    }
}
