//! Exports of `sacct`, with the columns in any order.

use std::collections::HashSet;
use std::time::Duration;

use csv::StringRecord;
use dronekeeper_api::{JobOwner, JobShape, Name, Need, excerpt};

use super::table::Table;
use super::values::{self, DateOrder, is_unknown};
use super::{Entry, Fault, Trace};

// Each value's columns, the best first.
const ID: &[&str] = &["jobid", "jobidraw"];
const SUBMITTED: &[&str] = &["eligible", "submit"];
const CORES: &[&str] = &["alloccpus", "ncpus", "reqcpus"];
const NODES: &[&str] = &["nnodes", "allocnodes", "reqnodes"];
const TRES: &[&str] = &["alloctres", "reqtres"];
const GRES: &[&str] = &["allocgres", "reqgres"];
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
/// Where a delimiter can stand unquoted.
const FREE_TEXT: &[&str] = &["jobname", "comment", "submitline", "constraints", "workdir"];

fn is_known(column: &str) -> bool {
    [ID, SUBMITTED, CORES, NODES, TRES, GRES, OTHERS].iter().any(|names| names.contains(&column))
}

pub(super) fn is_header(columns: &[String]) -> bool {
    columns.iter().filter(|column| is_known(column)).count() >= 2
}

pub(super) fn read(table: Table<'_>, trace: &mut Trace) -> Result<(), Fault> {
    check_columns(&table).map_err(|cause| Fault::Ambiguous { line: table.header_line, cause })?;
    let order = date_order(&table)?;
    let mut seen = HashSet::new();
    for (line, cells) in table.rows() {
        let row = match Row::align(&table.columns, &cells) {
            Ok(row) => row,
            Err(cause) => {
                trace.add(line, Err(cause));
                continue;
            }
        };
        if row.is_step() {
            continue;
        }
        // A job that runs across the border of two exports is in both.
        let identity = row.get(ID).map(|id| {
            [id, row.get(&["submit"]).unwrap_or_default(), row.get(&["start"]).unwrap_or_default()]
                .join("|")
        });
        let is_repeat = identity.is_some_and(|identity| !seen.insert(identity));
        trace.add(
            line,
            if is_repeat {
                Err("repeats an earlier line's job".to_owned())
            } else {
                row.job(order)
            },
        );
    }
    Ok(())
}

fn check_columns(table: &Table<'_>) -> Result<(), String> {
    let has = |names: &[&str]| table.columns.iter().any(|column| names.contains(&column.as_str()));
    let mut seen = HashSet::new();
    if let Some(twice) =
        table.columns.iter().find(|column| is_known(column) && !seen.insert(*column))
    {
        return Err(format!("two columns are called {twice}"));
    }
    let lacking = match () {
        () if !has(SUBMITTED) => "Submit",
        () if !has(CORES) && !has(TRES) => "NCPUS, AllocCPUS or AllocTRES",
        () if !(has(&["elapsed", "elapsedraw"]) || has(&["start"]) && has(&["end"])) => {
            "Elapsed, or Start and End"
        }
        () if !has(ID) && table.columns.iter().any(|column| column == "jobname") => {
            "JobID, without which jobs cannot be told from their steps"
        }
        () => return Ok(()),
    };
    Err(format!("the header lacks {lacking}; add it to sacct's --format"))
}

/// One date with a day above 12 settles the whole file.
fn date_order(table: &Table<'_>) -> Result<DateOrder, Fault> {
    let is_time =
        |column: &String| matches!(column.as_str(), "submit" | "eligible" | "start" | "end");
    let (mut order, mut open) = (None, None);
    for (line, cells) in table.rows() {
        for (_, cell) in table.columns.iter().zip(&cells).filter(|(column, _)| is_time(column)) {
            let ambiguous = |what| Fault::Ambiguous {
                line,
                cause: format!(
                    "`{}` {what}; save times as 2024-02-01T12:00:00, as sacct prints them",
                    excerpt(cell)
                ),
            };
            let shown = match values::open_date(cell) {
                Some((13.., ..=12)) => DateOrder::DayFirst,
                Some((..=12, 13..)) => DateOrder::MonthFirst,
                Some((first, second)) if first != second => {
                    open =
                        open.or_else(|| Some(ambiguous("could have the day or the month first")));
                    continue;
                }
                _ => continue,
            };
            if *order.get_or_insert(shown) != shown {
                return Err(ambiguous("has day and month the other way round than earlier dates"));
            }
        }
    }
    match (order, open) {
        (None, Some(fault)) => Err(fault),
        (order, _) => Ok(order.unwrap_or(DateOrder::DayFirst)),
    }
}

struct Row<'a> {
    columns: &'a [String],
    cells: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// Surplus cells belong to the column of free text, if there is just one.
    fn align(columns: &'a [String], record: &'a StringRecord) -> Result<Self, String> {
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
    fn get(&self, names: &[&str]) -> Option<&'a str> {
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

    /// `123.batch` or `123.0` is part of job 123. With a spreadsheet's separators, `1.234` is not.
    fn is_step(&self) -> bool {
        self.get(ID).is_some_and(|id| {
            id.contains('.')
                && !id.split_once('.').is_some_and(|(job, step)| {
                    job.len() <= 3 && step.len() >= 3 && values::whole_number(id).is_some()
                })
        })
    }

    fn resource(&self, name: &str) -> Option<&'a str> {
        self.get(TRES)?.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    fn job(&self, order: DateOrder) -> Result<Entry, String> {
        let time = |names| self.parse(names, "a time", |cell| values::time(cell, order));
        let submitted = time(SUBMITTED)?.ok_or("its submit time is unknown")?;
        let (start, end) = (time(&["start"])?, time(&["end"])?);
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
            user: self.get(&["user", "uid"]).unwrap_or_default().into(),
            account: self.get(&["account"]).map(Name::new),
            qos: self.get(&["qos"]).map(Name::new),
        };
        Ok(Entry { submitted, shape: self.shape()?, owner, runtime })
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
        shape.gpus.per_job = self.gpus().unwrap_or(0);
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

    fn gpus(&self) -> Option<u64> {
        let in_gres = || {
            self.get(GRES)?.split(',').find(|entry| entry.starts_with("gpu:"))?.rsplit(':').next()
        };
        values::count(self.resource("gres/gpu").or_else(in_gres)?)
    }
}
