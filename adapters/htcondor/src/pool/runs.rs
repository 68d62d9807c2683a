//! Which job has run on which startd, and when.

use std::collections::HashMap;
use std::sync::Arc;

use dronekeeper_api::{JobEnd, JobOwner, JobRun, Name, Node, Time};

use super::slots::startd_of;
use crate::table::{Cell, free_text};

/// `AccountingGroup` also holds the user, and older pools have nothing else.
pub(super) const ACCOUNT: &str = "(AcctGroup ?: AccountingGroup)";

pub(super) fn time(cell: Cell<'_>) -> Option<Time> {
    cell.number().map(Time::from_secs)
}

pub(super) fn owner(user: Cell<'_>, account: Cell<'_>) -> JobOwner {
    JobOwner { user: user.text().unwrap_or_default(), account: account.text(), qos: None }
}

pub(super) fn history_columns() -> Vec<String> {
    let numbers = [
        "ClusterId",
        "ProcId",
        "RequestCpus ?: 1",
        "RequestGPUs ?: 0",
        "JobCurrentStartDate",
        "EnteredCurrentStatus",
    ];
    let numbers = numbers.iter().map(|number| format!("int({number})"));
    numbers.chain(["Owner", ACCOUNT, "LastRemoteHost"].map(free_text)).collect()
}

/// Takes the cells of [`history_columns`].
pub(super) fn ended(cells: &[Cell<'_>]) -> Option<JobRun> {
    let &[cluster, process, cores, gpus, start, end, user, account, slot] = cells else {
        return None;
    };
    Some(JobRun {
        job: format!("{}.{}", cluster.number::<u32>()?, process.number::<u32>()?).into(),
        owner: Arc::new(owner(user, account)),
        node: startd_of(&slot.text().unwrap_or_default()).into(),
        cores: cores.number::<u32>().unwrap_or(1).into(),
        gpus: gpus.number::<u32>().unwrap_or(0).into(),
        start: time(start),
        end: JobEnd::Ended(time(end)?),
        killed_by: None,
    })
}

/// Gives each run its node's name in place of its startd's, and drops those that are on none of `nodes`.
pub(super) fn onto_nodes(mut runs: Vec<JobRun>, nodes: &[Node]) -> Vec<JobRun> {
    let by_startd: HashMap<&Name, &Name> = nodes
        .iter()
        .flat_map(|node| node.daemons.iter().map(|startd| (startd, &node.name)))
        .collect();
    runs.retain_mut(|run| by_startd.get(&run.node).map(|&node| run.node = node.clone()).is_some());
    runs
}
