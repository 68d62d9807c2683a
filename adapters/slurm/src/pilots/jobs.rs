//! Pilots as `squeue` shows them. A job's name says whose it is, and which drone.

use dronekeeper_api::{Command, Machine, MachineState, Mark, Name, ReadError, Time};

use crate::queue::AMBIENT;
use crate::request::parse_time_limit;
use crate::table;

/// The note of a queued pilot that cannot start.
pub(super) const HELD: &str = "held";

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

/// What the names of this site's pilots begin with. `type/label` follows.
pub(super) fn prefix(mark: &Mark, site: &str) -> String {
    format!("dronekeeper/{}/{}/{site}/", mark.manager, mark.cluster)
}

/// Ended jobs too, as they tell a preempted pilot from one that a listing has missed.
pub(super) fn command(options: Vec<String>) -> Command {
    let format = table::format_option(&["JobID", "State", "PriorityLong", "TimeLeft", "Name"]);
    Command::read("squeue")
        .args(options)
        .args(["--noheader", "--all", "--me", "--states=all", &format])
        .without_env(&AMBIENT)
}

pub(super) fn parse(output: &[u8], prefix: &str, now: Time) -> Result<Vec<Machine>, ReadError> {
    let mut machines = Vec::new();
    table::for_each_row(output, |[id, word, priority, left, name]| {
        let identity = name.strip_prefix(prefix).and_then(|rest| rest.split_once('/'));
        let state = state(word);
        if let Some((kind, machine)) =
            identity.and_then(|(kind, label)| Some((kind, Machine::labelled(label, state)?)))
        {
            let is_held = state == MachineState::Queued && priority == "0";
            machines.push(Machine {
                remote_id: Some(id.into()),
                machine_type: Some(kind.into()),
                expires: parse_time_limit(left)
                    .filter(|_| state == MachineState::Running)
                    .map(|left| now + left),
                note: Some(if is_held {
                    HELD.into()
                } else {
                    Name::new(format!("job {id} is {word}"))
                }),
                ..machine
            });
        }
        Ok(())
    })?;
    Ok(machines)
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
    fn only_our_own_jobs_are_pilots() {
        let rows = [
            "1|RUNNING|9|1:00:00|p/m1.large/s-0000000001",
            "2|PENDING|0|1:00:00|p/m/s-0000000002",
            "3|PREEMPTED|9|0:00|p/m/s-0000000003",
            "4|HIBERNATING|9|INVALID|p/m/s-0000000004",
            "5|RUNNING|9|1:00|other/m/s-0000000005",
            "6|RUNNING|9|1:00|p/$(oops)\nx",
        ];
        let output = rows.map(|row| row.replace('|', "\x1f") + "\x1e\n").concat();
        let machines = parse(output.as_bytes(), "p/", Time::default()).unwrap();
        let states: Vec<_> = machines.iter().map(|machine| machine.state).collect();
        assert_eq!(
            states,
            [MachineState::Running, MachineState::Queued, MachineState::Ended, MachineState::Error]
        );
        assert_eq!(machines[0].expires, Some(Time::default() + Duration::from_hours(1)));
        assert_eq!(machines[1].note.as_deref(), Some(HELD));
    }
}
