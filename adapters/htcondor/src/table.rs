//! Runs queries with `-autoformat` and parses their output. The columns are asked for in such a way
//! that no value can be mistaken for two cells or rows.

use std::str::FromStr;

use dronekeeper_api::{Command, Executor, Name, ReadError, Time, excerpt};

/// A ClassAd expression's value, as it was printed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell<'a>(&'a str);

impl Cell<'_> {
    pub(crate) fn text(self) -> Option<Name> {
        let quoted = self.0.strip_prefix('"')?.strip_suffix('"')?;
        Some(quoted.replace("\\\"", "\"").into())
    }

    pub(crate) fn number<T: FromStr>(self) -> Option<T> {
        self.0.parse().ok()
    }

    pub(crate) fn is_true(self) -> bool {
        self.0 == "true"
    }

    /// `None` unless the value is `true` or `false`.
    pub(crate) fn truth(self) -> Option<bool> {
        self.0.parse().ok()
    }
}

/// An expression for free text that replaces its control characters by spaces. `-autoformat` would
/// print tabs and line ends as they are, and they would be taken for the end of a cell or a row.
pub(crate) fn free_text(expression: &str) -> String {
    format!(
        r#"ifThenElse(isString({expression}), replaceAll("[[:cntrl:]]", {expression}, " "), undefined)"#
    )
}

/// The command that [`read`] runs.
pub(crate) fn with_columns(query: Command, columns: &[String]) -> Command {
    // In brackets, no expression can be taken for an option.
    query.args(["-af:tV"]).args(columns.iter().map(|column| format!("({column})")))
}

/// Runs a query, and returns when it began and each ad as `convert` makes it. One ad that cannot be
/// converted makes the whole read fail.
pub(crate) async fn read<T>(
    executor: &dyn Executor,
    query: Command,
    columns: &[String],
    mut convert: impl FnMut(&[Cell<'_>]) -> Option<T>,
) -> Result<(Time, Vec<T>), ReadError> {
    let query = with_columns(query, columns);
    let output = executor.run(&query).await?.successful(&query.program)?;
    // The exit code is not enough: if several schedds are asked, it tells only of the last.
    if output.stderr.contains("Failed to fetch ads") {
        return Err(ReadError::Unavailable(output.complaint(&query.program)));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let malformed =
        |line: &str| ReadError::Unreadable(format!("{}: {}", query.program, excerpt(line)));
    if !text.is_empty() && !text.ends_with('\n') {
        return Err(malformed("it ends in mid-row"));
    }
    let lines = text.lines().filter(|line| !line.is_empty());
    let rows = lines.map(|line| {
        let cells: Vec<Cell<'_>> = line.split('\t').map(Cell).collect();
        (cells.len() == columns.len())
            .then(|| convert(&cells))
            .flatten()
            .ok_or_else(|| malformed(line))
    });
    Ok((output.began, rows.collect::<Result<_, _>>()?))
}
