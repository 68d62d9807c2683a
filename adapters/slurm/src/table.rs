//! The output of `--Format`, asked for in a way that no value can be cut or fused.

use std::collections::HashMap;

use dronekeeper_api::{Name, Names, ReadError, excerpt};

use crate::rows::{Rows, split_off};

// Slurm escapes nothing, and its free text may hold `|` and newlines.
pub(crate) const FIELD_END: u8 = 0x1f;
pub(crate) const ROW_END: u8 = 0x1e;

/// The `--Format` option for these fields. Only the last may be free text.
pub(crate) fn format_option(fields: &[&str]) -> String {
    let between = format!(":{},", char::from(FIELD_END));
    format!("--Format={}:{}", fields.join(&between), char::from(ROW_END))
}

/// Calls `visit` with each row of `N` fields.
pub(crate) fn for_each_row<const N: usize>(
    output: &[u8],
    mut visit: impl FnMut([&str; N]) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let mut rows = Rows::new(|row| visit(split_off(row)?.0));
    rows.feed(output);
    rows.finish()
}

pub(crate) fn malformed(what: &str, text: &[u8]) -> ReadError {
    ReadError::Unreadable(format!("{what}: {}", excerpt(&String::from_utf8_lossy(text))))
}

/// Drops the lines before the first row: a login banner, or with `--clusters` the cluster's name.
///
/// Text that no row follows could as well be an error, so it stays, and spoils the read. That is
/// why the commands are asked for their header: it is a row that even an empty table has.
pub(crate) fn without_preamble(output: &[u8]) -> &[u8] {
    let start = match memchr::memchr2(FIELD_END, ROW_END, output) {
        Some(first_field_end) => memchr::memrchr(b'\n', &output[..first_field_end]),
        None if output.starts_with(b"CLUSTER: ") => memchr::memchr(b'\n', output),
        None => None,
    };
    &output[start.unwrap_or(0)..]
}

/// Whether a table's first field is that of its header, with or without text run into it.
pub(crate) fn is_header(field: &[u8]) -> bool {
    [&b"JOBID"[..], b"NODELIST"].iter().any(|title| field.ends_with(title))
}

/// A field's value, unless it is one of Slurm's words for none.
pub(crate) fn given(field: &str) -> Option<&str> {
    (!matches!(field, "" | "(null)" | "N/A" | "n/a")).then_some(field)
}

/// Comma-separated lists, each distinct one stored once.
#[derive(Default)]
pub(crate) struct Lists(HashMap<String, Names, foldhash::fast::RandomState>);

impl Lists {
    pub(crate) fn get(&mut self, field: &str) -> Names {
        if let Some(list) = self.0.get(field) {
            return list.clone();
        }
        let items = given(field).into_iter().flat_map(|list| list.split(','));
        self.0.entry(field.to_owned()).or_insert(items.map(Name::new).collect()).clone()
    }
}

/// The first value of `key` on a line of `scontrol --oneliner show`.
pub(crate) fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(output: &str) -> Result<Vec<[String; 2]>, ReadError> {
        let mut rows = Vec::new();
        let output = output.replace('|', "\x1f").replace(';', "\x1e");
        for_each_row(output.as_bytes(), |row| {
            rows.push(row.map(str::to_owned));
            Ok(())
        })?;
        Ok(rows)
    }

    #[test]
    fn free_text_cannot_disturb_other_rows() {
        let read = rows("CLUSTER: x\na|two\n\"lines;\nb|cut|here;or|here;\nc|;\n").unwrap();
        assert_eq!(read, [["a", "two\n\"lines"], ["b", "cut"], ["c", ""]]);
    }

    #[test]
    fn text_before_the_first_row_is_no_part_of_it() {
        for before in ["Welcome\n\n", "Welcome\r\nCLUSTER: x\n", "No line endNODELIST|STATE;\n"] {
            assert_eq!(rows(&format!("{before}a|b;\n")).unwrap(), [["a", "b"]], "{before}");
        }
        assert_eq!(rows("Welcome\nJOBID|STATE;\n").unwrap().len(), 0);
    }

    #[test]
    fn nothing_is_an_answer_but_half_an_answer_is_none() {
        assert_eq!(rows("").unwrap().len(), 0);
        for output in ["a|b;\nc|d", "a|b;\nc;\n", "slurm_load_node: error\n"] {
            assert!(rows(output).is_err(), "{output}");
        }
    }
}
