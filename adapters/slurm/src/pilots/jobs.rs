//! Pilots as `squeue` shows them.

use dronekeeper_api::{Command, MachineState, Name, ReadError, Time};
use dronekeeper_pilot::Job;

use crate::queue::AMBIENT;
use crate::request::parse_time_limit;
use crate::table;

/// Variables that would make `scancel` skip jobs, or ask.
pub(super) const SCANCEL_AMBIENT: [&str; 8] = [
    "SCANCEL_ACCOUNT",
    "SCANCEL_BATCH",
    "SCANCEL_INTERACTIVE",
    "SCANCEL_NAME",
    "SCANCEL_PARTITION",
    "SCANCEL_QOS",
    "SCANCEL_STATE",
    "SCANCEL_USER",
];

/// Ended jobs too, as they tell a preempted pilot from one that a listing has missed.
pub(super) fn command(options: Vec<String>) -> Command {
    let format = table::format_option(&["JobID", "State", "PriorityLong", "TimeLeft", "Name"]);
    Command::read("squeue")
        .args(options)
        .args(["--noheader", "--all", "--me", "--states=all", &format])
        .without_env(&AMBIENT)
}

pub(super) fn parse(output: &[u8], route: &Name, now: Time) -> Result<Vec<Job>, ReadError> {
    let mut jobs = Vec::new();
    table::for_each_row(output, |[id, word, priority, left, name]| {
        let state = state(word);
        let is_held = state == MachineState::Queued && priority == "0";
        jobs.push(Job {
            id: id.into(),
            route: route.clone(),
            tag: name.to_owned(),
            state,
            is_held,
            expires: parse_time_limit(left)
                .filter(|_| state == MachineState::Running)
                .map(|left| now + left),
            note: format!("job {id} is {}", if is_held { "held" } else { word }).into(),
        });
        Ok(())
    })?;
    Ok(jobs)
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
        // SUSPENDED, STOPPED, or a word of a later release: its jobs may yet go on.
        _ => MachineState::Error,
    }
}

/// Whether all that a command complains of is that jobs have already ended.
pub(super) fn only_misses_jobs(stderr: &str) -> bool {
    let is_miss = |line: &str| {
        line.contains("Invalid job id") || line.contains("already completing or completed")
    };
    !stderr.trim().is_empty() && stderr.trim().lines().all(is_miss)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_job_has_its_state_and_its_end() {
        let rows = [
            "1|RUNNING|9|1:00:00|p/m1.large/s-0000000001",
            "2|PENDING|0|1:00:00|p/m/s-0000000002",
            "3|PREEMPTED|9|0:00|p/m/s-0000000003",
            "4|HIBERNATING|9|INVALID|p/m/s-0000000004",
        ];
        let output = rows.map(|row| row.replace('|', "\x1f") + "\x1e\n").concat();
        let jobs = parse(output.as_bytes(), &"m".into(), Time::default()).unwrap();
        let states: Vec<_> = jobs.iter().map(|job| job.state).collect();
        assert_eq!(
            states,
            [MachineState::Running, MachineState::Queued, MachineState::Ended, MachineState::Error]
        );
        assert_eq!(jobs[0].expires, Some(Time::default() + Duration::from_hours(1)));
        assert!(jobs[1].is_held && !jobs[0].is_held);
    }
}
