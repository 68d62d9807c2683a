//! One change to a reservation of the manager's own.

use std::time::Duration;

use dronekeeper_api::{Command, JobLimit, NodeEnd, Time, hostlist};

/// How long a reservation of nodes lasts. Slurm's own `infinite` is a year too, but overflows
/// when the start is moved.
const YEAR: Duration = Duration::from_hours(365 * 24);

/// The string is the reservation's name.
pub(crate) enum ReservationEdit {
    Create(String, Purpose),
    /// Changes only the reservation's times.
    Move(String, Purpose),
    Delete(String),
}

/// What a reservation is for, which decides its nodes, times and flags.
pub(crate) enum Purpose {
    /// Keeps the jobs that could outlast a node's machine off that node.
    End(NodeEnd),
    /// Keeps jobs that are too long from waking these declared nodes.
    Limit(JobLimit),
    /// Shows, for this long, that the manager is at work.
    Lease(Duration),
}

impl Purpose {
    /// How long from now the reservation starts, and ends. A lease has no start: it starts when it is
    /// created, and a renewal moves only its end.
    pub(crate) fn times(&self) -> (Option<Duration>, Duration) {
        let start = match self {
            Self::End(end) => end.at.since(Time::now()),
            Self::Limit(limit) => limit.longest,
            Self::Lease(term) => return (None, *term),
        };
        (Some(start), start + YEAR)
    }

    /// The reserved nodes, as a host list. A lease has none. Slurm allows that for a reservation
    /// that holds a burst buffer, so a lease is given one of size 0.
    pub(crate) fn nodes(&self) -> Option<String> {
        match self {
            Self::End(end) => Some(end.name.to_string()),
            Self::Limit(limit) => Some(hostlist::compress(&limit.nodes)),
            Self::Lease(_) => None,
        }
    }

    /// Slurm would refuse a reservation that overlaps a running job but for `IGNORE_JOBS`, and one
    /// that overlaps an administrator's reservation but for `MAINT` or `OVERLAP`. A limit takes
    /// `OVERLAP`, as a floating reservation with `MAINT` would show its nodes in maintenance.
    pub(crate) fn flags(&self) -> &'static [&'static str] {
        match self {
            Self::End(_) => &["MAINT", "IGNORE_JOBS"],
            Self::Limit(_) => &["OVERLAP", "IGNORE_JOBS", "TIME_FLOAT"],
            Self::Lease(_) => &["ANY_NODES"],
        }
    }

    /// The times count from now, so that neither our clock nor a time zone need agree with Slurm's.
    fn time_keys(&self) -> String {
        let (start, end) = self.times();
        let start = start.map(|start| format!("StartTime=now+{}seconds ", start.as_secs()));
        format!("{}EndTime=now+{}seconds", start.unwrap_or_default(), end.as_secs())
    }
}

impl ReservationEdit {
    /// One run of `scontrol` that makes all these edits, or `None` if there are none. Several edits
    /// go to its standard input, one on each line.
    pub(crate) fn command(edits: &[Self]) -> Option<Command> {
        let scontrol = Command::change("scontrol");
        match edits {
            [] => None,
            [only] => Some(scontrol.args(only.line().split(' '))),
            several => {
                Some(scontrol.input(several.iter().map(|edit| edit.line() + "\n").collect()))
            }
        }
    }

    /// The edit in the words of `scontrol`. They are plain names and numbers, and need no quoting.
    fn line(&self) -> String {
        match self {
            Self::Create(name, purpose) => {
                let what = purpose.nodes().map_or_else(
                    || "StartTime=now BurstBuffer=0".to_owned(),
                    |nodes| format!("Nodes={nodes}"),
                );
                let (times, flags) = (purpose.time_keys(), purpose.flags().join(","));
                format!(
                    "create reservation ReservationName={name} {what} {times} Users=root Flags={flags}"
                )
            }
            Self::Move(name, purpose) => {
                format!("update ReservationName={name} {}", purpose.time_keys())
            }
            Self::Delete(name) => format!("delete ReservationName={name}"),
        }
    }
}
