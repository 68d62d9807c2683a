//! Finds, among the failed jobs, those that were killed because their machine was taken away.

use std::collections::HashMap;

use dronekeeper_api::{Command, Name, ReadError, Signal, Time, hostlist};

use super::queue::CLOCK_SLACK;
use super::running_jobs::{ID_FIELDS, exact_id};
use super::squeue::{SQUEUE_VARIABLES, may_be_requeued};
use super::{rows, table};

/// By node: when its site last showed its machine running undisturbed, and any signal that its jobs
/// have had from us since.
pub(crate) type LostNodes<'a> = HashMap<&'a Name, (Time, Option<Signal>)>;

pub(crate) fn command() -> Command {
    let fields =
        [&ID_FIELDS[..], &["NodeList", "EndTime", "exit_code", "Requeue", "BatchFlag"]].concat();
    Command::read("squeue")
        .args(["--noheader", "--all", "--local", "--array", "--states=FAILED"])
        .args([table::format_option(&fields)])
        .without_env(&SQUEUE_VARIABLES)
        .env("SLURM_TIME_FORMAT", "%s")
}

/// The ids of the jobs that may be requeued, and that SIGTERM, SIGKILL or our own signal ended on a
/// lost node after its machine was last seen running. Any other job has failed by itself.
pub(crate) fn parse(output: &[u8], lost: &LostNodes<'_>) -> Result<Vec<String>, ReadError> {
    let mut jobs = Vec::new();
    rows::for_each_row(output, |[id, task, leader, nodes, end, exit, requeue, is_batch]| {
        // Slurm cuts off the fraction of the second, so take the latest time that it could mean.
        let ended = end.parse::<u32>().map_or(0, |seconds| i64::from(seconds) * 1000 + 999);
        let was_killed_on = |node: &Name| {
            lost.get(node).is_some_and(|&(alive, ours)| {
                Time::from_millis(ended) + CLOCK_SLACK >= alive
                    && killer(exit).is_some_and(|it| Signal::comes_with_a_notice(it, ours))
            })
        };
        if may_be_requeued(requeue, is_batch)
            && hostlist::expand(nodes).unwrap_or_default().iter().any(was_killed_on)
        {
            jobs.push(exact_id(id, task, leader));
        }
        Ok(())
    })?;
    Ok(jobs)
}

/// The signal that has ended a job. `exit` is `code:signal`, or in early releases the status that `wait` gave.
pub(crate) fn killer(exit: &str) -> Option<u8> {
    let number = |text: &str| text.parse::<u32>().unwrap_or(0);
    let (code, signal) = match exit.split_once(':') {
        Some((code, signal)) => (number(code), number(signal)),
        None => (number(exit) >> 8, number(exit) & 0x7f),
    };
    // A shell passes its child's signal on as a code above 128.
    [signal, code.saturating_sub(128)].into_iter().find(|&it| it > 0)?.try_into().ok()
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
            ("12|n1|1000|0:10|1|1", true),
            ("13|n1|1000|0:12|1|1", false),
        ];
        let name = Name::new("n1");
        let lost = HashMap::from([(&name, (Time::from_millis(1_000_500), Some(Signal::Usr1)))]);
        for (row, is_found) in rows {
            let output =
                format!("{}\x1e\n", row.replacen('|', "|N/A|N/A|", 1).replace('|', "\x1f"));
            assert_eq!(
                parse(output.as_bytes(), &lost).unwrap().len(),
                usize::from(is_found),
                "{row}"
            );
        }
    }
}
