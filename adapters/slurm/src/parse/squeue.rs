//! Asks `squeue` for all jobs, and reads its rows into a [`Queue`].
//!
//! A queue can have a million rows, most of them alike. So a row that repeats the previous one, or
//! a request that has been seen before, is recognised by its text and not parsed again.

use std::collections::HashMap;

use dronekeeper_api::{Command, ReadError, Time};

use super::queue::{JobRow, JobState, Queue, RequestId};
use super::request_columns::{request_fields, request_row};
use super::rows::split_off;
use super::settings::Settings;
use super::table::{self, given};

/// The columns of a [`JobRow`], which come first.
const JOB_FIELDS: [&str; 13] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "State",
    "NodeList",
    "Reason",
    "EligibleTime",
    "PriorityLong",
    "ReqNodes",
    "Reservation",
    "Dependency",
    "Requeue",
    "BatchFlag",
];

/// Environment variables that would make `squeue` hide jobs or change their rows.
pub(crate) const SQUEUE_VARIABLES: [&str; 15] = [
    "SQUEUE_ACCOUNT",
    "SQUEUE_ARRAY",
    "SQUEUE_FEDERATION",
    "SQUEUE_FORMAT",
    "SQUEUE_FORMAT2",
    "SQUEUE_LICENSES",
    "SQUEUE_NAMES",
    "SQUEUE_PARTITION",
    "SQUEUE_PRIORITY",
    "SQUEUE_QOS",
    "SQUEUE_SIB",
    "SQUEUE_SIBLING",
    "SQUEUE_SORT",
    "SQUEUE_STATES",
    "SQUEUE_USERS",
];

pub(crate) fn command(settings: &Settings) -> Command {
    let format = table::format_option(&[&JOB_FIELDS[..], &request_fields(settings)].concat());
    // No `--states`: it compares exactly, and would miss a running job that has a flag as well.
    Command::read("squeue")
        .args(["--all", "--local", "--noconvert", "--sort=i", &format])
        .without_env(&SQUEUE_VARIABLES)
        .env("SLURM_TIME_FORMAT", "%s")
        .env("SLURM_BITSTR_LEN", "0")
}

/// Takes the rows of one run of [`command`], one at a time.
pub(crate) struct SqueueParser<'a> {
    settings: &'a Settings,
    queue: Queue,
    /// The last pending job's row without its two ids. It is empty if that job was an array.
    last_pending: String,
    /// The requests that the queue has already, by the text of their columns.
    requests: HashMap<String, RequestId, foldhash::fast::RandomState>,
}

impl<'a> SqueueParser<'a> {
    pub(crate) fn new(now: Time, settings: &'a Settings) -> Self {
        let (last_pending, requests) = Default::default();
        Self { settings, queue: Queue::new(now), last_pending, requests }
    }

    /// Takes one row, with its fields still joined.
    pub(crate) fn add(&mut self, row: &str) -> Result<(), ReadError> {
        let (ids @ [id, _], without_ids) = split_off(row)?;
        // The jobs of a burst differ only in their ids.
        if !without_ids.is_empty() && without_ids == self.last_pending {
            self.queue.repeat_last_pending(id);
            return Ok(());
        }
        let (job, request) = job_row(ids, without_ids)?;
        if job.state != JobState::Pending {
            return self.queue.add_started(&job);
        }
        let request = self.request_id(request)?;
        self.queue.add_pending(&job, request);
        self.last_pending.clear();
        if job.array_tasks.is_none() {
            self.last_pending.push_str(without_ids);
        }
        Ok(())
    }

    fn request_id(&mut self, columns: &str) -> Result<RequestId, ReadError> {
        if let Some(&known) = self.requests.get(columns) {
            return Ok(known);
        }
        let id = self.queue.add_request(&request_row(columns, self.settings)?, self.settings);
        self.requests.insert(columns.to_owned(), id);
        Ok(id)
    }

    pub(crate) fn into_queue(self) -> Queue {
        self.queue
    }
}

/// Reads a whole output at once.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse(output: &[u8], now: Time, settings: &Settings) -> Result<Queue, ReadError> {
    let mut parser = SqueueParser::new(now, settings);
    let mut rows = super::rows::Rows::new(|row| parser.add(row));
    rows.feed(output);
    rows.finish().map(|()| parser.into_queue())
}

/// Returns the job, and the columns of its request, still joined.
fn job_row<'a>(
    [id, array_id]: [&'a str; 2],
    columns: &'a str,
) -> Result<(JobRow<'a>, &'a str), ReadError> {
    let ([tasks, state, nodes, reason, eligible, priority, required, reservation, after], rest) =
        split_off(columns)?;
    let ([requeue, is_batch], request) = split_off(rest)?;
    let job = JobRow {
        id,
        array_id,
        array_tasks: given(tasks),
        state: match state {
            "PENDING" => JobState::Pending,
            "CONFIGURING" => JobState::Configuring,
            "COMPLETING" => JobState::Completing,
            _ => JobState::Started,
        },
        nodes,
        reason,
        eligible_since: eligible.parse().ok().map(Time::from_secs),
        priority: priority.parse().ok(),
        names_nodes: given(required).is_some(),
        has_reservation: given(reservation).is_some(),
        has_dependency: given(after).is_some(),
        may_be_requeued: may_be_requeued(requeue, is_batch),
    };
    Ok((job, request))
}

/// Takes the columns `Requeue` and `BatchFlag`. Only a batch job can be run again, whatever
/// `Requeue` says of an interactive job.
pub(super) fn may_be_requeued(requeue: &str, is_batch: &str) -> bool {
    requeue == "1" && is_batch != "0"
}
