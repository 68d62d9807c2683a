//! Finds the running jobs that could outlast their machines.

use std::collections::{BTreeSet, HashMap};

use dronekeeper_api::{Command, Name, NodeEnd, ReadError, Time, hostlist};

use super::squeue::{SQUEUE_VARIABLES, may_be_requeued};
use super::{rows, table};

/// Environment variables that would make `scancel` skip jobs, or ask for confirmation.
pub(crate) const SCANCEL_VARIABLES: [&str; 8] = [
    "SCANCEL_ACCOUNT",
    "SCANCEL_BATCH",
    "SCANCEL_INTERACTIVE",
    "SCANCEL_NAME",
    "SCANCEL_PARTITION",
    "SCANCEL_QOS",
    "SCANCEL_STATE",
    "SCANCEL_USER",
];

/// The fields from which [`exact_id`] makes a job's id.
pub(super) const ID_FIELDS: [&str; 3] = ["ArrayJobID", "ArrayTaskID", "HetJobID"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunningJob {
    pub(crate) id: String,
    pub(crate) may_be_requeued: bool,
    /// How often it has been requeued, which tells one run of it from the next.
    restarts: String,
}

pub(crate) fn command() -> Command {
    let fields =
        [&ID_FIELDS[..], &["NodeList", "TimeLeft", "Requeue", "BatchFlag", "RestartCnt"]].concat();
    Command::read("squeue")
        .args(["--noheader", "--all", "--local", "--array", "--states=RUNNING,SUSPENDED"])
        .args([table::format_option(&fields)])
        .without_env(&SQUEUE_VARIABLES)
}

/// The jobs whose time limits reach beyond the end of one of their nodes.
pub(crate) fn parse(
    output: &[u8],
    ends: &[NodeEnd],
    now: Time,
) -> Result<BTreeSet<RunningJob>, ReadError> {
    let ends: HashMap<&Name, Time> = ends.iter().map(|end| (&end.name, end.at)).collect();
    let mut jobs = BTreeSet::new();
    rows::for_each_row(output, |[id, task, leader, nodes, left, requeue, is_batch, restarts]| {
        let limit = table::parse_time_limit(left).map_or(Time::NEVER, |left| now + left);
        let is_outlasted = |node: &Name| ends.get(node).is_some_and(|&end| end < limit);
        if hostlist::expand(nodes).unwrap_or_default().iter().any(is_outlasted) {
            let (id, may_be_requeued) =
                (exact_id(id, task, leader), may_be_requeued(requeue, is_batch));
            jobs.insert(RunningJob { id, may_be_requeued, restarts: restarts.to_owned() });
        }
        Ok(())
    })?;
    Ok(jobs)
}

/// The id by which a command acts on this job and no other.
///
/// One task of an array has the array's own number, and given that number Slurm acts on all tasks.
/// A heterogeneous job is requeued only as a whole, by the number of its first component.
pub(super) fn exact_id(id: &str, task: &str, leader: &str) -> String {
    match (table::given(task), table::given(leader).filter(|leader| *leader != "0")) {
        (Some(task), _) => format!("{id}_{task}"),
        (None, leader) => leader.unwrap_or(id).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_found_by_its_exact_id_if_its_limit_reaches_beyond_its_nodes_end() {
        let rows = [
            "1|N/A|N/A|n1|2:01|1|1",
            "2|N/A|N/A|n1|1:59|1|1",
            "3|7|N/A|n[1-2]|UNLIMITED|1|1",
            "3|8|N/A|n2|UNLIMITED|1|1",
            "5|N/A|4|n1|1-00:00:00|1|1",
            "6|N/A|N/A|n1|1:00:00|0|1",
        ];
        let output = rows.map(|row| row.replace('|', "\x1f") + "\x1f0\x1e\n").concat();
        let ends = [NodeEnd { name: "n1".into(), at: Time::from_secs(120) }];
        let jobs = parse(output.as_bytes(), &ends, Time::default()).unwrap();
        let jobs: Vec<_> = jobs.iter().map(|job| (job.id.as_str(), job.may_be_requeued)).collect();
        assert_eq!(jobs, [("1", true), ("3_7", true), ("4", true), ("6", false)]);
    }
}
