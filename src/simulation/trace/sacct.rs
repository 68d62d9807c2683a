//! Exports of `sacct`, with the columns in any order.

use std::collections::HashSet;

use csv::StringRecord;
use dronekeeper_api::{digest, excerpt};
use jiff::tz::TimeZone;

use super::dates::Dates;
use super::row::{CORES, GRES, ID, Row, SUBMITTED, TRES, is_known};
use super::steps::{Kind, Steps};
use super::table::Table;
use super::text::Text;
use super::values::Calendar;
use super::{Entry, Fault, Skipped, Trace};

const TIMES: [&str; 4] = ["submit", "eligible", "start", "end"];
/// These matter only to some configurations.
const NAMES: [&str; 4] = ["partition", "user", "account", "qos"];
/// Rows are held back until the order of day and month is known, and so many are a sign that it never will be.
const MOST_HELD_BACK: usize = 1_000_000;

pub(super) fn is_header(columns: &[String]) -> bool {
    columns.iter().filter(|column| is_known(column)).count() >= 2
}

pub(super) fn read(
    table: &Table,
    text: Text<'_>,
    zone: &TimeZone,
    trace: &mut Trace,
) -> Result<(), Fault> {
    check_columns(table).map_err(|cause| Fault::Ambiguous { line: table.header_line, cause })?;
    let (steps, seen) = Default::default();
    let mut reader = Reader { columns: &table.columns, steps, seen, trace };
    let (mut dates, mut held_back) = (Dates::default(), Vec::new());
    for row in table.rows(text) {
        let (line, cells) = row?;
        let times = table.columns.iter().zip(&cells).filter(|(it, _)| TIMES.contains(&it.as_str()));
        times.into_iter().try_for_each(|(_, cell)| dates.note(line, cell))?;
        held_back.push((line, cells));
        match dates.order() {
            Some(order) => (held_back.drain(..)).try_for_each(|(line, cells)| {
                reader.take(line, &cells, Calendar { order, zone })
            })?,
            None if held_back.len() > MOST_HELD_BACK => break,
            None => {}
        }
    }
    let mut mistaken = reader.steps.mistaken();
    trace.rearrange(|jobs| jobs.retain(|(_, id)| !mistaken.remove(id)));
    dates.finish()
}

struct Reader<'a> {
    columns: &'a [String],
    steps: Steps,
    /// A digest of each job so far.
    seen: HashSet<u64>,
    trace: &'a mut Trace,
}

impl Reader<'_> {
    fn take(
        &mut self,
        line: u64,
        cells: &StringRecord,
        calendar: Calendar<'_>,
    ) -> Result<(), Fault> {
        let row = match Row::align(self.columns, cells) {
            Ok(row) => row,
            Err(cause) => return self.trace.add(line, Err(cause)),
        };
        let cut = |cell: &str, loss: &str| {
            let cell = excerpt(cell);
            format!(
                "sacct has cut `{cell}` short, so {loss}; export again with `sacct --parsable2`"
            )
        };
        let ids = || ID.iter().filter_map(|name| row.get(&[name]));
        let given = ids().find(|id| !is_cut(id)).or(ids().next());
        let id = match given.map(|id| (id, self.steps.kind_of(id, row.looks_like_job()))) {
            None => None,
            Some((_, Kind::Job(id))) => Some(id),
            Some((_, Kind::Step)) => return Ok(()),
            Some((id, Kind::Unknown)) => {
                let cause = cut(id, "jobs cannot be told from their steps");
                return Err(Fault::Ambiguous { line, cause });
            }
        };
        let amounts = [TRES, GRES, CORES, &["reqmem"], &["elapsedraw", "elapsed"], &["timelimit"]];
        let is_lost = |cell: &&str| is_cut(cell) && !cell.starts_with("Partition");
        if let Some(cell) = amounts.into_iter().filter_map(|names| row.get(names)).find(is_lost) {
            return Err(Fault::Ambiguous { line, cause: cut(cell, "the job's needs are lost") });
        }
        for (column, cell) in NAMES.into_iter().filter_map(|it| Some((it, row.get(&[it])?))) {
            if is_cut(cell) {
                let note = || Skipped { line, cause: cut(cell, &format!("the {column} is lost")) };
                self.trace.cut_names.entry(column).or_insert_with(note);
            }
        }

        // A job that runs across the border of two exports is in both.
        let identity = given.filter(|id| !is_cut(id)).map(|id| {
            let [submit, start] = ["submit", "start"].map(|it| row.get(&[it]).unwrap_or_default());
            digest(&[id, submit, start].join("|"))
        });
        let entry = match identity.is_some_and(|identity| !self.seen.insert(identity)) {
            true => Err("repeats an earlier line's job".to_owned()),
            false => row.job(calendar),
        };
        let id = id.unwrap_or_else(|| format!("line {line}").into());
        self.trace.add(line, entry.map(|entry| Entry { id, ..entry }))
    }
}

/// sacct's fixed columns end a value that is too long with a plus.
fn is_cut(cell: &str) -> bool {
    cell.ends_with('+')
}

fn check_columns(table: &Table) -> Result<(), String> {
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
