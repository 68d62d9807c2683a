//! Job histories: the Standard Workload Format, or an export of `sacct`; plain or gzipped.

mod sacct;
mod swf;
mod table;
mod values;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Time, normalise_text};
use dronekeeper_simulated::Job;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::Serialize;

/// After unpacking: some ten million jobs.
const MAX_BYTES: u64 = 1 << 30;
/// Beyond any real job, and within what a replay can get through.
const MAX_CORES: u32 = 10_000_000;
const MAX_RUNTIME: Duration = Duration::from_hours(3650 * 24);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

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
    #[error("is larger than the limit of 1 GiB")]
    TooLarge,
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
    pub(crate) ids: Vec<dronekeeper_api::Name>,
    pub(crate) skipped: Vec<Skipped>,
    shapes: BTreeSet<Arc<JobShape>>,
    owners: BTreeSet<Arc<JobOwner>>,
}

/// What one line says of a job.
struct Entry {
    submitted: Time,
    shape: JobShape,
    owner: JobOwner,
    runtime: Duration,
}

impl Trace {
    pub(crate) fn load(file: &Path) -> Result<Self, TraceError> {
        let fail = |error: io::Error| TraceError { file: file.to_owned(), fault: error.into() };
        Self::read(File::open(file).map_err(fail)?, file)
    }

    pub(crate) fn read(contents: impl Read, file: &Path) -> Result<Self, TraceError> {
        let trace = read_text(contents).and_then(|text| Self::parse(&text));
        trace.map_err(|fault| TraceError { file: file.to_owned(), fault })
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let mut trace = Self::default();
        match table::Table::find(text, sacct::is_header) {
            Some(table) => sacct::read(table, &mut trace)?,
            None if swf::is_swf(text) => swf::read(text, &mut trace),
            None if text.trim().is_empty() => {}
            None => return Err(Fault::UnknownFormat),
        }
        if trace.jobs.is_empty() {
            return Err(Fault::Empty(trace.skipped.into_iter().next()));
        }
        trace.jobs.sort_by_key(|job| job.submitted);
        Ok(trace)
    }

    fn add(&mut self, line: u64, entry: Result<Entry, String>) {
        match entry {
            Ok(entry) if entry.shape.tasks > MAX_CORES || entry.runtime > MAX_RUNTIME => {
                self.skipped
                    .push(Skipped { line, cause: "over 10 million cores, or 10 years".to_owned() });
            }
            Ok(Entry { submitted, shape, owner, runtime }) => {
                let (shape, owner) =
                    (share(shape, &mut self.shapes), share(owner, &mut self.owners));
                self.jobs.push(Job { submitted, shape, owner, runtime });
            }
            Err(cause) => self.skipped.push(Skipped { line, cause }),
        }
    }

    /// Whether the history says whose any of its jobs is.
    pub(crate) fn has_accounts(&self) -> bool {
        self.owners.iter().any(|owner| owner.account.is_some())
    }

    pub(crate) fn has_users(&self) -> bool {
        self.owners.iter().any(|owner| !owner.user.is_empty())
    }
}

/// Keeps one copy of equal values, as millions of jobs have few shapes and owners.
fn share<T: Ord>(value: T, known: &mut BTreeSet<Arc<T>>) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let shared = Arc::new(value);
        known.insert(shared.clone());
        shared
    })
}

/// Unpacks gzip, and decodes UTF-16 if there is a byte order mark. Bytes that are not UTF-8 are
/// replaced: all values that count are ASCII, so a job's name in another encoding does no harm.
fn read_text(file: impl Read) -> Result<String, Fault> {
    let mut file = BufReader::new(file);
    let unpacked: Box<dyn Read> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let mut decoded = DecodeReaderBytesBuilder::new().build(unpacked).take(MAX_BYTES + 1);
    let mut bytes = Vec::new();
    // A NUL near the start shows a binary file, before up to a gigabyte of it is read.
    (&mut decoded).take(4096).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(Fault::Binary);
    }
    decoded.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Fault::TooLarge);
    }
    // A lone CR ends a line too.
    Ok(normalise_text(&String::from_utf8_lossy(&bytes)).replace('\r', "\n"))
}

#[cfg(test)]
mod tests;
