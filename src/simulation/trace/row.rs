//! One row of an export of `sacct`, and the job that it describes.

use std::collections::BTreeMap;
use std::time::Duration;

use csv::StringRecord;
use dronekeeper_api::{JobOwner, JobShape, Name, Need, excerpt};

use super::Entry;
use super::values::{self, Calendar, is_unknown};

// Each value's columns, the best first.
pub(super) const ID: &[&str] = &["jobid", "jobidraw"];
pub(super) const SUBMITTED: &[&str] = &["eligible", "submit"];
pub(super) const CORES: &[&str] = &["alloccpus", "ncpus", "reqcpus"];
const NODES: &[&str] = &["nnodes", "allocnodes", "reqnodes"];
pub(super) const TRES: &[&str] = &["alloctres", "reqtres"];
pub(super) const GRES: &[&str] = &["allocgres", "reqgres"];
const OTHERS: &[&str] = &[
    "start",
    "end",
    "elapsed",
    "elapsedraw",
    "reqmem",
    "timelimit",
    "timelimitraw",
    "partition",
    "state",
];
/// sacct leaves these blank for a step, and fills them for a job.
const ONLY_OF_JOBS: &[&str] = &["partition", "user", "uid", "timelimit", "timelimitraw"];
/// Where a delimiter can stand unquoted.
const FREE_TEXT: &[&str] = &["jobname", "comment", "submitline", "constraints", "workdir"];

pub(super) fn is_known(column: &str) -> bool {
    [ID, SUBMITTED, CORES, NODES, TRES, GRES, OTHERS].iter().any(|names| names.contains(&column))
}

pub(super) struct Row<'a> {
    columns: &'a [String],
    cells: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// Surplus cells belong to the column of free text, if there is just one.
    pub(super) fn align(columns: &'a [String], record: &'a StringRecord) -> Result<Self, String> {
        let mut cells: Vec<&str> = record.iter().collect();
        // `--parsable` ends each line with a delimiter.
        let named =
            columns.iter().rposition(|column| !column.is_empty()).map_or(0, |last| last + 1);
        let mut free =
            columns.iter().enumerate().filter(|(_, column)| FREE_TEXT.contains(&column.as_str()));
        let is_padded = cells.iter().skip(named).all(|cell| cell.is_empty());
        match (cells.len().saturating_sub(columns.len()), free.next(), free.next()) {
            _ if cells.len() >= named && is_padded => {}
            (surplus @ 1.., Some((index, _)), None) => {
                drop(cells.drain(index + 1..=index + surplus))
            }
            _ => {
                return Err(format!(
                    "has {} fields, and the header {}",
                    cells.len(),
                    columns.len()
                ));
            }
        }
        Ok(Self { columns, cells })
    }

    fn cell(&self, name: &str) -> Option<&'a str> {
        self.cells.get(self.columns.iter().position(|column| column == name)?).copied()
    }

    /// The first of these columns that has a value.
    pub(super) fn get(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().filter_map(|name| self.cell(name)).find(|cell| !is_unknown(cell))
    }

    fn parse<T>(
        &self,
        names: &[&str],
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let parse = |cell| parse(cell).ok_or_else(|| format!("`{}` is not {what}", excerpt(cell)));
        self.get(names).map(parse).transpose()
    }

    /// Whether this is a job and no step, if any column but the id tells.
    pub(super) fn looks_like_job(&self) -> Option<bool> {
        let is_filled = ONLY_OF_JOBS.iter().filter_map(|it| self.cell(it)).map(|it| !it.is_empty());
        let has_a_steps_name = matches!(self.cell("jobname"), Some("batch" | "extern"));
        if has_a_steps_name { Some(false) } else { is_filled.max() }
    }

    fn resource(&self, name: &str) -> Option<&'a str> {
        self.get(TRES)?.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// It has no id yet.
    pub(super) fn job(&self, calendar: Calendar<'_>) -> Result<Entry, String> {
        let time =
            |names, since| self.parse(names, "a time", |cell| values::time(cell, calendar, since));
        let submitted = time(SUBMITTED, None)?.ok_or("its submit time is unknown")?;
        let start = time(&["start"], Some(submitted))?;
        let end = time(&["end"], start)?;
        let is_pending =
            self.get(&["state"]).is_some_and(|state| state.eq_ignore_ascii_case("PENDING"));
        // Older releases give a job that was cancelled in the queue a start, but no allocation.
        let had_nothing = self.cell("alloccpus") == Some("0");
        if is_pending || had_nothing || start.is_none() && self.cell("start").is_some() {
            return Err("the job never started".to_owned());
        }
        let seconds = self.parse(&["elapsedraw"], "a number of seconds", values::whole_number)?;
        let elapsed = seconds.map(Duration::from_secs).or(self.parse(
            &["elapsed"],
            "a duration",
            values::span,
        )?);
        let runtime = match (elapsed, start.zip(end)) {
            (Some(elapsed), _) => elapsed,
            (None, Some((start, end))) if end >= start => end.since(start),
            (None, Some(_)) => return Err("the job ends before it starts".to_owned()),
            (None, None) => return Err("the job has not ended".to_owned()),
        };
        let owner = JobOwner {
            user: self.get(&["user", "uid"]).map(name).unwrap_or_default(),
            account: self.get(&["account"]).map(name),
            qos: self.get(&["qos"]).map(name),
        };
        Ok(Entry { id: Name::default(), submitted, shape: self.shape()?, owner, runtime })
    }

    fn shape(&self) -> Result<JobShape, String> {
        let count = |names, resource| {
            let counted = self
                .parse(names, "a count", values::count)?
                .or_else(|| values::count(self.resource(resource)?));
            Ok::<_, String>(
                counted
                    .filter(|count| *count > 0)
                    .map(|count| count.try_into().unwrap_or(u32::MAX)),
            )
        };
        let cores: u32 = count(CORES, "cpu")?.ok_or("its number of CPUs is unknown")?;
        let nodes = count(NODES, "node")?.map(|nodes| nodes.min(cores));
        let mut shape = JobShape::of_tasks(cores, Need::new(1, 0, 0));
        shape.per_task.memory_mib = self.memory(cores, nodes.unwrap_or(1))? / u64::from(cores);
        (shape.gpus.per_job, shape.gpus.kind) = self.gpus();
        // A job on one node may be one process. One on several can as well lie on other ones.
        if nodes == Some(1) {
            shape.max_nodes = 1;
        }
        let minutes = self.get(&["timelimitraw"]).and_then(values::whole_number);
        shape.time_limit = (minutes.map(|minutes| Duration::from_secs(minutes.saturating_mul(60))))
            .or_else(|| values::span(self.get(&["timelimit"])?));
        shape.partitions = self
            .get(&["partition"])
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(Name::new)
            .collect();
        Ok(shape)
    }

    /// For the whole job. Before 21.08 `ReqMem` ends in `c` for each CPU or `n` for each node.
    fn memory(&self, cores: u32, nodes: u32) -> Result<u64, String> {
        let requested = |cell: &str| {
            let amount = cell.trim_end_matches(['c', 'n', '?']);
            let times = match &cell[amount.len()..] {
                "c" => cores,
                "n" => nodes,
                _ => 1,
            };
            Some(values::mebibytes(amount)?.saturating_mul(times.into()))
        };
        match self.resource("mem").and_then(values::mebibytes) {
            Some(allocated) => Ok(allocated),
            None => Ok(self.parse(&["reqmem"], "an amount of memory", requested)?.unwrap_or(0)),
        }
    }

    /// How many GPUs the job had, and their type if it must have that. Beside a count without a type, one
    /// with a type says only what the job was given.
    fn gpus(&self) -> (u64, Option<Name>) {
        let counts = |names| gpus_by_type(self.get(names).unwrap_or_default());
        let mut had =
            Some(counts(TRES)).filter(|it| !it.is_empty()).unwrap_or_else(|| counts(GRES));
        let (untyped, mut asked) = (had.remove(&None), counts(&["reqtres", "reqgres"]));
        let count = untyped.unwrap_or_else(|| had.values().copied().fold(0, u64::saturating_add));
        let is_asked_known = asked.remove(&None).is_some() || !asked.is_empty();
        let types = if is_asked_known || untyped.is_some() { asked } else { had };
        (count, types.keys().next().copied().flatten().filter(|_| types.len() == 1).map(Name::new))
    }
}

/// Reads `gres/gpu=4,gres/gpu:a100=4`, and the older `gpu:a100:4`.
fn gpus_by_type(list: &str) -> BTreeMap<Option<&str>, u64> {
    let entries = list.split(',').filter_map(|entry| {
        let (resource, count) =
            entry.strip_prefix("gres/").unwrap_or(entry).rsplit_once(['=', ':'])?;
        let kind = if resource == "gpu" { None } else { Some(resource.strip_prefix("gpu:")?) };
        Some((kind, values::count(count)?))
    });
    entries.collect()
}

/// A spreadsheet may have saved the user `1001` as `1001.0`.
fn name(cell: &str) -> Name {
    let number = cell.strip_suffix(".0").filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    number.unwrap_or(cell).into()
}
