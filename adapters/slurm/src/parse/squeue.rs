//! Asks `squeue` for all jobs, and reads its rows into a [`Queue`].
//!
//! A queue can have a million rows, most of them alike. So a row that repeats the previous one, or
//! a request, owner or forecast that has been seen before, is recognised by its text and not parsed again.

use std::collections::HashMap;
use std::sync::Arc;

use dronekeeper_api::{Command, Forecast, ReadError, Time};

use super::job_row::{self, ENDED, JobRow, JobState};
use super::killed_jobs::killer;
use super::queue::{Lengths, OwnerId, Queue, RequestId};
use super::request_columns::{has_surplus_fields, request_fields, request_row};
use super::rows::split_off;
use super::settings::Settings;
use super::table::{self, given};

/// The columns of a [`JobRow`], which come first.
const JOB_FIELDS: [&str; 15] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "State",
    "NodeList",
    "EligibleTime",
    "PriorityLong",
    "ReqNodes",
    "Reservation",
    "Dependency",
    "Requeue",
    "BatchFlag",
    "HetJobID",
    "EndTime",
    "exit_code",
];
/// As much of a job's comment as [`job_row::has_opted_out`] looks at.
pub(super) const OPT_OUT_FIELD: &str = "Comment:8";
const FORECAST_FIELDS: [&str; 3] = ["Reason", "StartTime", "SchedNodes"];

/// All columns, in order.
pub(crate) fn fields(settings: &Settings) -> Vec<&'static str> {
    // A user's own text can hold our separators. Cut this short, it cannot make up a whole row, so it
    // can only spoil the read, which is then repeated with harmless columns in its place.
    let unless = |is_skipped, name| if is_skipped { "Requeue" } else { name };
    let account = if settings.checks_accounts { "Account" } else { "Account:32" };
    let comment =
        unless(settings.skips_comments || settings.burst_partition.is_none(), OPT_OUT_FIELD);
    let owner =
        ["UserName", unless(settings.skips_accounts, account), unless(settings.skips_qos, "QOS")];
    [&JOB_FIELDS[..], &[comment], &FORECAST_FIELDS, &owner, &request_fields(settings)].concat()
}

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
    let format = table::format_option(&fields(settings));
    // The jobs that have just ended are wanted for the bill. A list of states would not do: it is
    // compared exactly, and would miss a running job that has a flag as well.
    Command::read("squeue")
        .args(["--all", "--local", "--noconvert", "--states=all", "--sort=i", &format])
        .without_env(&SQUEUE_VARIABLES)
        .env("SLURM_TIME_FORMAT", "%s")
        .env("SLURM_BITSTR_LEN", "0")
}

/// Asks for these fields of just these jobs.
pub(super) fn of_jobs(ids: &[&str], fields: &[&str]) -> Command {
    Command::read("squeue")
        .args([
            "--all",
            "--local",
            &format!("--jobs={}", ids.join(",")),
            &table::format_option(fields),
        ])
        .without_env(&SQUEUE_VARIABLES)
}

/// Takes the rows of one run of [`command`], one at a time.
pub(crate) struct SqueueParser<'a> {
    settings: &'a Settings,
    queue: Queue,
    /// The last pending job's row without its two ids. It is empty if that job was an array, or a
    /// component of a heterogeneous job.
    last_pending: String,
    /// Of the started jobs, and of the pending ones.
    requests: [Seen<RequestId>; 2],
    owners: Seen<OwnerId>,
    forecasts: Seen<Arc<Forecast>>,
}

/// What has been made of some columns, by their text.
struct Seen<T>(HashMap<String, T, foldhash::fast::RandomState>);

impl<T: Clone> Seen<T> {
    fn new() -> Self {
        Self(HashMap::default())
    }

    fn get_or(
        &mut self,
        columns: &str,
        make: impl FnOnce() -> Result<T, ReadError>,
    ) -> Result<T, ReadError> {
        if let Some(known) = self.0.get(columns) {
            return Ok(known.clone());
        }
        Ok(self.0.entry(columns.to_owned()).or_insert(make()?).clone())
    }
}

impl<'a> SqueueParser<'a> {
    pub(crate) fn new(now: Time, settings: &'a Settings, last: Lengths) -> Self {
        let (requests, owners, forecasts) = ([Seen::new(), Seen::new()], Seen::new(), Seen::new());
        let (queue, last_pending) = (Queue::like(last, now), String::new());
        Self { settings, queue, last_pending, requests, owners, forecasts }
    }

    /// Takes one row, with its fields still joined.
    pub(crate) fn add(&mut self, row: &str) -> Result<(), ReadError> {
        let Self { settings, queue, last_pending, .. } = self;
        let (ids @ [id, _], without_ids) = split_off(row)?;
        // The jobs of a burst differ only in their ids.
        if !without_ids.is_empty() && without_ids == last_pending {
            queue.repeat_last_pending(id);
            return Ok(());
        }
        let (job, from_forecast) = split_off_job(ids, without_ids)?;
        let ([reason, start, nodes], from_owner) = split_off(from_forecast)?;
        let ([user, account, qos], request) = split_off(from_owner)?;
        let owner = self.owners.get_or(before(from_owner, request), || {
            let account = if settings.skips_accounts { "" } else { account };
            Ok(queue.add_owner([user, account, if settings.skips_qos { "" } else { qos }]))
        })?;
        let is_pending = job.state == JobState::Pending;
        let request = self.requests[usize::from(is_pending)].get_or(request, || {
            let row = request_row(request, settings)?;
            // A separator in an earlier column has shifted the fields, and would make the job another's.
            if has_surplus_fields(request, settings) && settings.with_less_text().is_some() {
                return Err(ReadError::Unreadable(format!("job {id} has too many fields")));
            }
            Ok(queue.add_request(&row, is_pending, settings))
        })?;
        if !is_pending {
            return queue.add_started(
                &job,
                (owner, request),
                start.parse().ok().map(Time::from_secs),
            );
        }
        let forecast = self.forecasts.get_or(before(from_forecast, from_owner), || {
            Ok(job_row::forecast(reason, start.parse().ok().map(Time::from_secs), nodes))
        })?;
        queue.add_pending(&job, (owner, request), forecast);
        last_pending.clear();
        // The next job may look like a sampled one and still differ, so it needs its own group.
        let is_sampled = queue.sample.ends_with(queue.groups.len() - 1);
        if job.array_tasks.is_none() && job.leader.is_none() && !is_sampled {
            last_pending.push_str(without_ids);
        }
        Ok(())
    }

    pub(crate) fn into_queue(self) -> Queue {
        self.queue
    }
}

/// Reads a whole output at once.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse(output: &[u8], now: Time, settings: &Settings) -> Result<Queue, ReadError> {
    let mut parser = SqueueParser::new(now, settings, Lengths::default());
    let mut rows = super::rows::Rows::new(|row| parser.add(row));
    rows.feed(output);
    rows.finish().map(|()| parser.into_queue())
}

/// The part of `columns` that stands before their `rest`.
fn before<'a>(columns: &'a str, rest: &str) -> &'a str {
    &columns[..columns.len() - rest.len()]
}

/// Returns the job, and the further columns, still joined.
fn split_off_job<'a>(
    [id, array_id]: [&'a str; 2],
    columns: &'a str,
) -> Result<(JobRow<'a>, &'a str), ReadError> {
    let ([tasks, state, nodes, eligible, priority, required, reservation, after], rest) =
        split_off(columns)?;
    let ([requeue, is_batch, leader, end, exit, comment], rest) = split_off(rest)?;
    let job = JobRow {
        id,
        array_id,
        array_tasks: given(tasks),
        state: match state {
            "PENDING" => JobState::Pending,
            "CONFIGURING" => JobState::Configuring,
            "COMPLETING" => JobState::Completing,
            "SUSPENDED" => JobState::Suspended,
            _ if ENDED.contains(&state) => JobState::Ended,
            _ => JobState::Started,
        },
        nodes,
        leader: leader.parse().ok(),
        end: end.parse().ok().map(Time::from_secs),
        killed_by: matches!(state, "FAILED" | "COMPLETING").then(|| killer(exit)).flatten(),
        has_opted_out: job_row::has_opted_out(comment),
        eligible_since: eligible.parse().ok().map(Time::from_secs),
        priority: priority.parse().ok(),
        names_nodes: given(required).is_some(),
        reservation: given(reservation),
        has_dependency: given(after).is_some(),
        may_be_requeued: may_be_requeued(requeue, is_batch),
    };
    Ok((job, rest))
}

/// Takes the columns `Requeue` and `BatchFlag`. Only a batch job can be run again, whatever
/// `Requeue` says of an interactive job.
pub(super) fn may_be_requeued(requeue: &str, is_batch: &str) -> bool {
    requeue == "1" && is_batch != "0"
}

/// Reads jobs that are given as `Field=value` pairs, with defaults for what every waiting job has.
#[cfg(test)]
pub(super) fn of_waiting_jobs(jobs: impl Iterator<Item = String>, settings: &Settings) -> Queue {
    let row = |job: String| {
        let job = job + " State=PENDING Reason=Resources PriorityLong=9 Partition=a MinMemory=1M";
        let value = |field| super::table::value_of(&job, field).unwrap_or("N/A");
        fields(settings).into_iter().map(value).collect::<Vec<_>>().join("\x1f") + "\x1e\n"
    };
    parse(jobs.map(row).collect::<String>().as_bytes(), Time::default(), settings).unwrap()
}
