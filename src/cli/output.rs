//! Tables and JSON.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use dronekeeper_api::{duration, printable};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::Failure;
use crate::operations::csv;
use crate::planner::SiteHealth;

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    write_line(text).map(drop)
}

/// Whether anyone still reads.
pub(super) fn write_line(text: &str) -> Result<bool, Failure> {
    match writeln!(std::io::stdout().lock(), "{text}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::Io("print".to_owned(), error)),
    }
}

pub(super) fn print_csv(
    header: &[&str],
    rows: Vec<impl IntoIterator<Item = String>>,
) -> Result<(), Failure> {
    let mut bytes = Vec::new();
    csv::write(&mut bytes, header.iter().copied(), rows)
        .map_err(|error| Failure::Io("write CSV".to_owned(), error))?;
    print(String::from_utf8_lossy(&bytes).trim_end_matches('\n'))
}

pub(super) fn complain(text: &str) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

pub(super) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(value);
    print(&json.map_err(|error| Failure::Io("write JSON".to_owned(), error.into()))?)
}

/// Aligned columns, in which outside text cannot steer the terminal.
pub(super) fn table<Row: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let header = header.iter().map(|title| printable(title)).collect();
    let rows = rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)).collect());
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut table = String::new();
    for row in &rows {
        let start = table.len();
        for (cell, width) in row.iter().zip(&widths) {
            table.push_str(cell);
            table.extend(std::iter::repeat_n(' ', width - cell.width() + 2));
        }
        table.truncate(start + table[start..].trim_end().len());
        table.push('\n');
    }
    table.pop();
    table
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// To the second while short, then to the minute.
pub(super) fn age(span: Duration) -> String {
    let seconds = span.as_secs();
    duration::display(Duration::from_secs(if seconds < 3600 {
        seconds
    } else {
        seconds - seconds % 60
    }))
}

pub(super) fn sites_table(sites: &[SiteHealth]) -> String {
    let row = |site: &SiteHealth| {
        let refusal = site
            .refused_at
            .zip(site.last_refusal.as_ref())
            .map(|(at, words)| format!("{at} {words}"));
        [site.name.to_string(), site.health.to_string(), or_dash(site.next_try), or_dash(refusal)]
    };
    table(&["SITE", "HEALTH", "NEXT TRY", "LAST REFUSAL"], sites.iter().map(row))
}
