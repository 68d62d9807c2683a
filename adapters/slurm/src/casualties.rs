//! Requeues the jobs that went down with their machine, but were reported as failed.
//!
//! A host that takes a machine back signals every process on it. If slurmd outlives a job by a
//! moment, it reports the job's death as the job's own, and Slurm does not requeue it.

use std::collections::HashMap;

use dronekeeper_api::{Command, ExecError, Name, Outcome, ReadError, Removal, Time, hostlist};

use crate::client::Client;
use crate::edit::scontrol;
use crate::queue::{AMBIENT, CLOCK_SLACK, may_be_requeued};
use crate::table;

const SIGKILL: u32 = 9;
const SIGTERM: u32 = 15;

pub(crate) async fn requeue(client: &Client, nodes: &[Removal]) -> Result<Outcome, ReadError> {
    let lost: HashMap<&Name, Time> =
        nodes.iter().filter_map(|node| Some((&node.name, node.lost_after?))).collect();
    if lost.is_empty() {
        return Ok(Outcome::Done(()));
    }
    let fields = ["JobID", "NodeList", "EndTime", "exit_code", "Requeue", "BatchFlag"];
    let command = Command::read("squeue")
        .args(["--noheader", "--all", "--local", "--array", "--states=FAILED"])
        .args([table::format_option(&fields)])
        .without_env(&AMBIENT)
        .env("SLURM_TIME_FORMAT", "%s");
    client.forget_reads();
    let jobs = match client.run(command).await {
        // With slurmrestd alone there is no way to requeue, and the node must still be removed.
        Err(ExecError::NotStarted { .. }) if client.rest.is_some() => Vec::new(),
        output => find(&output?.successful("squeue")?.stdout, &lost)?,
    };
    if jobs.is_empty() {
        return Ok(Outcome::Done(()));
    }
    tracing::warn!("requeuing the jobs that were killed with their machine: {}", jobs.join(", "));
    Ok(scontrol(client, "requeue", vec![jobs.join(",")]).await)
}

fn find(output: &[u8], lost: &HashMap<&Name, Time>) -> Result<Vec<String>, ReadError> {
    let mut jobs = Vec::new();
    table::for_each_row(output, |[id, nodes, end, exit, requeue, is_batch]| {
        // Slurm cuts off the fraction of the second.
        let ended = end.parse::<u32>().map_or(0, |seconds| i64::from(seconds) * 1000 + 999);
        let went_with = |node: &Name| {
            lost.get(node).is_some_and(|&alive| Time::from_millis(ended) + CLOCK_SLACK >= alive)
        };
        if may_be_requeued(requeue, is_batch)
            && was_told_to_end(exit)
            && hostlist::expand(nodes).unwrap_or_default().iter().any(went_with)
        {
            jobs.push(id.to_owned());
        }
        Ok(())
    })?;
    Ok(jobs)
}

/// `exit` is `code:signal`, or in early releases the status that `wait` gave.
fn was_told_to_end(exit: &str) -> bool {
    let number = |text: &str| text.parse::<u32>().unwrap_or(0);
    let (code, signal) = match exit.split_once(':') {
        Some((code, signal)) => (number(code), number(signal)),
        None => (number(exit) >> 8, number(exit) & 0x7f),
    };
    // A shell passes its child's signal on as a code above 128.
    [signal, code.saturating_sub(128)].iter().any(|signal| [SIGKILL, SIGTERM].contains(signal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_jobs_that_a_signal_ended_as_their_machine_went_and_that_may_be_requeued() {
        let rows = [
            ("1|n1|1000|15|1|1", true),
            ("2|n[1-2]|1000|0:9|1|2", true),
            ("3|n1|999|36608|1|1", true),
            ("4|n1|1005|137:0|1|1", true),
            ("5|n1|990|15|1|1", false),
            ("6|n2|1000|15|1|1", false),
            ("7|n1|1000|256|1|1", false),
            ("8|n1|1000|0:11|1|1", false),
            ("9|n1|1000|15:0|1|1", false),
            ("10|n1|1000|15|0|1", false),
            ("11|n1|1000|15|1|0", false),
        ];
        let name = Name::new("n1");
        let lost = HashMap::from([(&name, Time::from_millis(1_000_500))]);
        for (row, is_casualty) in rows {
            let output = format!("{}\x1e\n", row.replace('|', "\x1f"));
            assert_eq!(
                find(output.as_bytes(), &lost).unwrap().len(),
                usize::from(is_casualty),
                "{row}"
            );
        }
    }
}
