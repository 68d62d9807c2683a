//! Pilots as `squeue` shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{Command, MachineState, Name, ReadError, Time};
use dronekeeper_pilot::Job;

use crate::parse::rows::for_each_row;
use crate::parse::squeue::SQUEUE_VARIABLES;
use crate::parse::table::{self, parse_time_limit};

const FIELDS: [&str; 11] = [
    "JobID",
    "State",
    "PriorityLong",
    "TimeLeft",
    "StartTime",
    "EndTime",
    "TimeUsed",
    "Cluster",
    "Origin",
    "PreemptTime",
    "Name",
];

/// Whose records to ask for.
#[derive(Clone, Copy)]
pub(super) enum View {
    /// The host's own records. The answer is complete, or an error.
    Local,
    /// The records of each cluster in the host's federation. A cluster that does not answer is left
    /// out without an error.
    Siblings,
}

/// One cluster's record of a job. In a federation, the cluster that a job was submitted to, its
/// origin, gives a copy to each sibling. When one cluster starts the job, the other copies are revoked.
pub(super) struct Record {
    pub(super) job: Job,
    /// The job was submitted to another cluster.
    pub(super) is_copy: bool,
    /// The job has not ended, but only a sibling knows whether it waits or runs.
    pub(super) is_elsewhere: bool,
}

/// Lists ended jobs too. Otherwise a preempted pilot would look like one that a listing has missed.
pub(super) fn command(options: &[String], view: View) -> Command {
    squeue(options, view, &FIELDS)
}

pub(super) fn submit_times_command(options: &[String]) -> Command {
    squeue(options, View::Local, &["JobID", "SubmitTime"])
}

fn squeue(options: &[String], view: View, fields: &[&str]) -> Command {
    let view = match view {
        View::Local => "--local",
        View::Siblings => "--sibling",
    };
    Command::read("squeue")
        .args(options)
        .args([view, "--all", "--me", "--states=all", &table::format_option(fields)])
        .without_env(&SQUEUE_VARIABLES)
        .without_env(&["SQUEUE_LOCAL"])
        .env("SLURM_TIME_FORMAT", "%s")
}

pub(super) fn parse(output: &[u8], route: &Name, now: Time) -> Result<Vec<Record>, ReadError> {
    let mut records = Vec::new();
    for_each_row(output, |row| {
        let [id, word, priority, left, start, end, used, cluster, origin, preempted, name] = row;
        // When a sibling takes the job, the origin's record stays REVOKED for good. The only sign
        // that the job has ended there is that the record's start and end then become equal.
        let is_elsewhere = word == "REVOKED" && (start != end || table::given(start).is_none());
        // Until a sibling's record says more, the job counts as booting. In that state the drone is
        // neither taken for ended, nor withdrawn as if it still waited.
        let state = if is_elsewhere { MachineState::Booting } else { state(word) };
        let is_held = state == MachineState::Queued && priority == "0";
        let word = match () {
            () if is_held => "held",
            () if is_elsewhere => "with a sibling cluster",
            () => word,
        };
        let job = Job {
            id: id.into(),
            route: route.clone(),
            tag: name.to_owned(),
            state,
            is_held,
            is_preempted: word == "PREEMPTED"
                || state != MachineState::Queued && preempted.parse::<u32>().is_ok_and(|at| at > 0),
            expires: time_left(left, start, end, used)
                .filter(|_| state == MachineState::Running)
                .map(|left| now + left),
            note: format!("job {id} is {word}").into(),
        };
        let is_copy =
            table::given(origin).is_some_and(|origin| origin != "NA" && origin != cluster);
        records.push(Record { job, is_copy, is_elsewhere });
        Ok(())
    })?;
    Ok(records)
}

pub(super) fn parse_submit_times(output: &[u8]) -> Result<BTreeMap<Name, Time>, ReadError> {
    let mut times = BTreeMap::new();
    for_each_row(output, |[id, seconds]| {
        times.extend(seconds.parse().map(|seconds| (id.into(), Time::from_secs(seconds))));
        Ok(())
    })?;
    Ok(times)
}

/// How long a running job has left: the shorter of two figures, as each can be too long.
///
/// `TimeLeft` misses a preemption with a grace time, which only brings `EndTime` forward. And
/// `EndTime - StartTime - TimeUsed` is too long by any time for which the job has been suspended.
/// `EndTime` is never compared with our own clock, which may differ from the host's.
fn time_left(left: &str, start: &str, end: &str, used: &str) -> Option<Duration> {
    let until_end = || {
        let span = end.parse::<u32>().ok()?.saturating_sub(start.parse().ok()?);
        Some(Duration::from_secs(span.into()).saturating_sub(parse_time_limit(used)?))
    };
    parse_time_limit(left).into_iter().chain(until_end()).min()
}

/// Replaces each job that is with a sibling by the copy whose state shows the most life. Among queued
/// copies, one that is not held wins, as it could still start.
pub(super) fn follow_to_siblings(records: &mut [Record], siblings: &[Record]) {
    let mut copies: BTreeMap<&Name, Vec<&Job>> = BTreeMap::new();
    for Record { job, .. } in
        siblings.iter().filter(|record| record.is_copy && !record.is_elsewhere)
    {
        copies.entry(&job.id).or_default().push(job);
    }
    for Record { job, .. } in records.iter_mut().filter(|record| record.is_elsewhere) {
        let copies = copies.get(&job.id).into_iter().flatten();
        if let Some(&copy) = copies.min_by_key(|copy| (copy.state, copy.is_held)) {
            job.clone_from(copy);
        }
    }
}

/// Every state of releases 22.05 to 26.05.
fn state(word: &str) -> MachineState {
    match word {
        "PENDING" | "EXPEDITING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD"
        | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => MachineState::Queued,
        "CONFIGURING" => MachineState::Booting,
        "RUNNING" | "RESIZING" | "SIGNALING" => MachineState::Running,
        "COMPLETING" | "STAGE_OUT" | "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT"
        | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL" | "DEADLINE" | "OUT_OF_MEMORY" | "REVOKED" => {
            MachineState::Ended
        }
        // SUSPENDED, STOPPED, or a word of a later release. The jobs inside such a pilot may yet go
        // on, so it must not count as ended.
        _ => MachineState::Error,
    }
}

/// Whether all that a command complains of is that jobs have already ended.
pub(super) fn says_jobs_have_ended(stderr: &str) -> bool {
    let says_so = |line: &str| {
        line.contains("Invalid job id") || line.contains("already completing or completed")
    };
    !stderr.trim().is_empty() && stderr.trim().lines().all(says_so)
}

#[cfg(test)]
mod tests {
    use MachineState::{Booting, Ended, Error, Queued, Running};

    use super::*;

    fn read(rows: &[&str]) -> Vec<Record> {
        let rows: Vec<_> =
            rows.iter().map(|row| row.replace('|', "\x1f") + "\x1fN/A\x1fname\x1e\n").collect();
        parse(rows.concat().as_bytes(), &"m".into(), Time::default()).unwrap()
    }

    fn states(records: &[Record]) -> Vec<MachineState> {
        records.iter().map(|record| record.job.state).collect()
    }

    #[test]
    fn each_job_has_its_state() {
        let records = read(&[
            "1|RUNNING|9|1:00:00|1000|4600|0:00|a|NA",
            "2|PENDING|0|1:00:00|N/A|N/A|0:00|a|NA",
            "3|PREEMPTED|9|0:00|1000|1000|0:00|a|NA",
            "4|HIBERNATING|9|INVALID|N/A|N/A|0:00|a|NA",
        ]);
        assert_eq!(states(&records), [Running, Queued, Ended, Error]);
        assert!(records[1].job.is_held && !records[0].job.is_held);
        assert!(records.iter().all(|record| !record.is_copy));
        assert!(records.iter().all(|it| it.job.is_preempted == (it.job.id == "3")));
    }

    #[test]
    fn a_job_expires_at_its_limit_or_at_the_end_of_its_grace_time() {
        for (times, seconds) in [
            ("50:00|1000|4600|10:00", Some(3000)),
            // Preempted, suspended for a while, and past its limit.
            ("50:00|1000|1720|10:00", Some(120)),
            ("50:00|1000|5000|10:00", Some(3000)),
            ("INVALID|1000|4600|1:01:00", Some(0)),
            ("UNLIMITED|1000|NONE|10:00", None),
        ] {
            let expires = read(&[&format!("1|RUNNING|9|{times}|a|NA")])[0].job.expires;
            assert_eq!(expires, seconds.map(|left| Time::default() + Duration::from_secs(left)));
        }
    }

    #[test]
    fn a_revoked_job_has_ended_only_when_its_origin_or_its_sibling_says_so() {
        let origin = [
            "1|REVOKED|9|10:00|N/A|N/A|0:00|a|a",
            "2|REVOKED|0|10:00|N/A|N/A|0:00|a|a",
            "3|REVOKED|9|10:00|1000|1600|0:00|a|a",
            "4|REVOKED|9|10:00|1000|1600|0:00|a|a",
            "5|REVOKED|9|10:00|1000|1000|0:00|a|a",
        ];
        let copies = [
            "1|PENDING|9|10:00|N/A|N/A|0:00|b|a",
            "1|RUNNING|9|9:55|1000|1600|0:05|c|a",
            "2|PENDING|0|10:00|N/A|N/A|0:00|b|a",
            "2|PENDING|9|10:00|N/A|N/A|0:00|c|a",
            "3|CANCELLED|9|9:50|1000|1010|0:10|b|a",
        ];
        let mut records = read(&origin);
        follow_to_siblings(&mut records, &read(&[origin, copies].concat()));
        assert_eq!(states(&records), [Running, Queued, Ended, Booting, Ended]);
        assert!(records[0].job.expires.is_some() && !records[1].job.is_held);
    }
}
