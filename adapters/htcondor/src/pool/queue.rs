//! Reads the waiting jobs from `condor_q`.

use std::collections::BTreeSet;
use std::sync::Arc;

use dronekeeper_api::{Blocked, Constraint, JobGroup, JobShape, Name, Need, Time};

use crate::pilots::TAG;
use crate::table::{Cell, tamed};

const HELD: u8 = 5;

/// Idle or held, and for a startd: not in the scheduler, grid or local universe, and no pilot.
pub(super) fn constraint(chosen: &str) -> String {
    format!(
        "member(JobStatus, {{1, {HELD}}}) && !member(JobUniverse, {{7, 9, 12}}) && {TAG} =?= undefined && ({chosen})"
    )
}

pub(super) fn columns() -> Vec<String> {
    let numbers = [
        "ClusterId",
        "ProcId",
        "JobStatus",
        "QDate",
        "EnteredCurrentStatus",
        "RequestCpus ?: 1",
        "RequestMemory ?: 0",
        "RequestGPUs ?: 0",
        "MinHosts ?: 1",
        "DeferralTime ?: 0",
    ];
    numbers.iter().map(|number| format!("int({number})")).chain([tamed("DroneFeatures")]).collect()
}

/// Equal shapes share their memory through `shapes`.
pub(super) fn parse(cells: &[Cell<'_>], shapes: &mut BTreeSet<Arc<JobShape>>) -> Option<JobGroup> {
    let &[cluster, process, status, queued, entered, cores, memory, gpus, hosts, due, features] =
        cells
    else {
        return None;
    };
    let time =
        |cell: Cell<'_>| Time::from_millis(cell.number::<i64>().unwrap_or(0).saturating_mul(1000));
    let need = || {
        Some(Need {
            cores: cores.number::<u64>()?.max(1),
            memory_mib: memory.number()?,
            gpus: gpus.number()?,
        })
    };
    let wanted = features
        .text()
        .map(|list| list.split(',').map(|name| Constraint::Feature(name.trim().into())).collect());
    let shape = JobShape {
        constraint: wanted.map_or(Constraint::None, Constraint::All),
        ..JobShape::of_tasks(hosts.number().unwrap_or(1).max(1), need().unwrap_or_default())
    };
    let shape = shapes.get(&shape).cloned().unwrap_or_else(|| Arc::new(shape));
    shapes.insert(shape.clone());
    Some(JobGroup {
        shape,
        count: 1,
        // A job's own priority ranks it only among its owner's, so the oldest goes first.
        priority: -time(queued).as_millis(),
        first_id: Name::new(format!("{}.{}", cluster.number::<u64>()?, process.number::<u64>()?)),
        later_ids: Vec::new(),
        eligible_since: time(entered),
        blocked: match () {
            () if status.number() == Some(HELD) => Some(Blocked::Held),
            () if need().is_none() => Some(Blocked::Unreadable("a request is no number".into())),
            () => (time(due) > Time::now()).then_some(Blocked::NotDue),
        },
    })
}
