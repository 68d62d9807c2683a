//! Job histories: the Standard Workload Format, or an export of `sacct`; plain or gzipped.

mod dates;
mod row;
mod sacct;
mod steps;
mod swf;
mod table;
mod text;
mod values;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Name, Time, intern};
use dronekeeper_simulated::Job;
use jiff::tz::TimeZone;
use serde::Serialize;

use self::text::Text;

/// Each takes about a hundred bytes while it is read.
const MAX_JOBS: usize = 20_000_000;
/// Further lines that give no job are only counted. A file that has given none by then is refused.
const MAX_SKIPPED: usize = 100_000;
/// Beyond any real job, and within what a replay can get through.
const MAX_CORES: u32 = 10_000_000;
const MAX_RUNTIME: Duration = Duration::from_hours(3650 * 24);

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", file.display())]
pub(crate) struct TraceError {
    file: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("cannot be read: {0}")]
    Read(#[from] io::Error),
    #[error("has more than 20 million jobs; export a shorter time")]
    TooManyJobs,
    #[error("line {0} is longer than 1 MiB, or opens a quotation that never ends")]
    LongLine(u64),
    #[error("is not text; export it as CSV, or with `sacct --parsable2`")]
    Binary,
    #[error(
        "is neither in the Standard Workload Format nor an export of sacct with a header; make one with \
         `sacct --allusers --allocations --parsable2 --format=JobID,Submit,Start,End,NCPUS,NNodes,ReqMem,AllocTRES`"
    )]
    UnknownFormat,
    #[error("line {line}: {cause}")]
    Ambiguous { line: u64, cause: String },
    #[error("has no usable job{}", .0.as_ref().map(|first| format!("; {first}")).unwrap_or_default())]
    Empty(Option<Skipped>),
}

/// A line that gave no job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("line {line}: {cause}")]
pub(crate) struct Skipped {
    line: u64,
    cause: String,
}

#[derive(Debug, Default)]
pub(crate) struct Trace {
    /// In the order of their submission.
    pub(crate) jobs: Vec<Job>,
    /// What the history calls each of them.
    pub(crate) ids: Vec<Name>,
    /// The first lines that gave no job, and how many there were in all.
    pub(crate) skipped: Vec<Skipped>,
    pub(crate) skipped_count: u64,
    /// By column: the first line in which sacct has cut a name short.
    cut_names: BTreeMap<&'static str, Skipped>,
    shapes: HashSet<Arc<JobShape>>,
    owners: HashSet<Arc<JobOwner>>,
}

/// What one line says of a job.
struct Entry {
    id: Name,
    submitted: Time,
    shape: JobShape,
    owner: JobOwner,
    runtime: Duration,
}

impl Trace {
    /// Times that have no zone are in `zone`.
    pub(crate) fn load(file: &Path, zone: &TimeZone) -> Result<Self, TraceError> {
        let fail = |error: io::Error| TraceError { file: file.to_owned(), fault: error.into() };
        Self::read(File::open(file).map_err(fail)?, file, zone)
    }

    pub(crate) fn read(bytes: impl Read, file: &Path, zone: &TimeZone) -> Result<Self, TraceError> {
        Self::parse(bytes, zone).map_err(|fault| TraceError { file: file.to_owned(), fault })
    }

    fn parse(bytes: impl Read, zone: &TimeZone) -> Result<Self, Fault> {
        let (text, mut trace) = (Text::open(bytes)?, Self::default());
        match table::Table::find(&text.head, sacct::is_header) {
            Some(table) => sacct::read(&table, text, zone, &mut trace)?,
            None if swf::is_swf(&text.head) => swf::read(text, &mut trace)?,
            None if text.head.iter().all(|line| line.trim().is_empty()) => {}
            None => return Err(Fault::UnknownFormat),
        }
        if trace.jobs.is_empty() {
            return Err(Fault::Empty(trace.skipped.into_iter().next()));
        }
        trace.rearrange(|jobs| jobs.sort_by_key(|(job, _)| job.submitted));
        Ok(trace)
    }

    fn rearrange(&mut self, change: impl FnOnce(&mut Vec<(Job, Name)>)) {
        let (jobs, ids) = (std::mem::take(&mut self.jobs), std::mem::take(&mut self.ids));
        let mut both = jobs.into_iter().zip(ids).collect();
        change(&mut both);
        (self.jobs, self.ids) = both.into_iter().unzip();
    }

    fn add(&mut self, line: u64, entry: Result<Entry, String>) -> Result<(), Fault> {
        let cause = match entry {
            Ok(entry) if entry.shape.tasks > MAX_CORES || entry.runtime > MAX_RUNTIME => {
                "over 10 million cores, or 10 years".to_owned()
            }
            Ok(_) if self.jobs.len() == MAX_JOBS => return Err(Fault::TooManyJobs),
            Ok(Entry { id, submitted, shape, owner, runtime }) => {
                let (shape, owner) =
                    (intern(&mut self.shapes, shape), intern(&mut self.owners, owner));
                self.jobs.push(Job { submitted, shape, owner, runtime });
                self.ids.push(id);
                return Ok(());
            }
            Err(cause) => cause,
        };
        self.skipped_count += 1;
        if self.skipped.len() < MAX_SKIPPED {
            self.skipped.push(Skipped { line, cause });
        } else if self.jobs.is_empty() {
            return Err(Fault::Empty(self.skipped.first().cloned()));
        }
        Ok(())
    }

    /// The first name in `column` that sacct has cut short, if there is any.
    pub(crate) fn cut_name(&self, column: &str) -> Option<&Skipped> {
        self.cut_names.get(column)
    }

    /// Whether the history says whose any of its jobs is.
    pub(crate) fn has_accounts(&self) -> bool {
        self.owners.iter().any(|owner| owner.account.is_some())
    }

    pub(crate) fn has_users(&self) -> bool {
        self.owners.iter().any(|owner| !owner.user.is_empty())
    }
}

#[cfg(test)]
mod tests;
