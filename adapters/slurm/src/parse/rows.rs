//! Cuts a command's output into rows as it arrives, so that a large output need not be kept whole.

use dronekeeper_api::{ReadError, excerpt};
use encoding_rs::UTF_8;

use super::table::{FIELD_END, ROW_END};

/// Takes the output in pieces of any size, and calls `visit` with each row, its fields still joined.
pub(crate) struct Rows<Visit> {
    visit: Visit,
    /// The start of a row whose end has not arrived yet.
    unfinished: Vec<u8>,
    is_first: bool,
    /// After the first error, no more rows are visited.
    result: Result<(), ReadError>,
}

impl<Visit: FnMut(&str) -> Result<(), ReadError>> Rows<Visit> {
    pub(crate) fn new(visit: Visit) -> Self {
        Self { visit, unfinished: Vec::new(), is_first: true, result: Ok(()) }
    }

    pub(crate) fn feed(&mut self, piece: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(ROW_END, piece) {
            if self.unfinished.is_empty() {
                self.visit_row(&piece[start..end]);
            } else {
                let row = [&std::mem::take(&mut self.unfinished), &piece[start..end]].concat();
                self.visit_row(&row);
            }
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&piece[start..]);
    }

    fn visit_row(&mut self, row: &[u8]) {
        // Slurm starts each row on a new line. A piece that does not is the rest of the previous
        // row's free text, which held our row separator, and is dropped.
        let row = if std::mem::take(&mut self.is_first) {
            Some(without_preamble(row))
                .filter(|row| !row.split(|&byte| byte == FIELD_END).next().is_some_and(is_header))
        } else {
            row.strip_prefix(b"\n")
        };
        if let (Some(row), Ok(())) = (row, &self.result) {
            // This gives the same text as `String::from_utf8_lossy`, and is much faster on ASCII.
            self.result = (self.visit)(&UTF_8.decode_without_bom_handling(row).0);
        }
    }

    /// Fails if a row was refused, or if the output was cut off within a row.
    pub(crate) fn finish(self) -> Result<(), ReadError> {
        let rest =
            if self.is_first { without_preamble(&self.unfinished) } else { &self.unfinished };
        self.result?;
        if rest.trim_ascii().is_empty() {
            Ok(())
        } else {
            Err(malformed("it ends in mid-row", rest))
        }
    }
}

/// The first `N` fields of a row, and the rest of it.
#[inline]
pub(super) fn split_off<const N: usize>(row: &str) -> Result<([&str; N], &str), ReadError> {
    let (mut fields, mut rest) = ([""; N], Some(row));
    for field in &mut fields {
        let text = rest.ok_or_else(|| malformed("a row lacks fields", row.as_bytes()))?;
        let end = text.bytes().position(|byte| byte == FIELD_END);
        (*field, rest) =
            (text[..end.unwrap_or(text.len())].trim_ascii(), end.map(|end| &text[end + 1..]));
    }
    Ok((fields, rest.unwrap_or_default()))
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

fn malformed(what: &str, text: &[u8]) -> ReadError {
    ReadError::Unreadable(format!("{what}: {}", excerpt(&String::from_utf8_lossy(text))))
}

/// Drops the lines before the first row: a login banner, or with `--clusters` the cluster's name.
///
/// Text that no row follows could as well be an error message, so it is kept, and makes the read
/// fail. That is why the commands are asked for their header, a row that even an empty table has.
fn without_preamble(output: &[u8]) -> &[u8] {
    let start = match memchr::memchr2(FIELD_END, ROW_END, output) {
        Some(first_field_end) => memchr::memrchr(b'\n', &output[..first_field_end]),
        None if output.starts_with(b"CLUSTER: ") => memchr::memchr(b'\n', output),
        None => None,
    };
    &output[start.unwrap_or(0)..]
}

/// Whether the first field of the first row is a column's title. A banner without a final newline
/// may stand in front of the title.
fn is_header(field: &[u8]) -> bool {
    [&b"JOBID"[..], b"NODELIST"].iter().any(|title| field.ends_with(title))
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

    proptest::proptest! {
        #[test]
        fn in_any_pieces_it_reads_what_a_whole_table_does(
            output in "(CLUSTER: x\n)?([a-c\n]{0,3}\\|[a-c|]{0,3}(;[a-c|]{1,2})?;\n|é;\n){0,4}[a-c|]{0,2}",
            size in 1..9_usize,
        ) {
            let output = output.replace('|', "\x1f").replace(';', "\x1e");
            let (mut whole, mut streamed) = (Vec::new(), Vec::new());
            let expected = for_each_row(output.as_bytes(), |row: [&str; 2]| {
                whole.push(row.join("|"));
                Ok(())
            });
            let mut rows = Rows::new(|row| split_off::<2>(row).map(|(fields, _)| streamed.push(fields.join("|"))));
            output.as_bytes().chunks(size).for_each(|piece| rows.feed(piece));
            let verdict = rows.finish();
            assert_eq!(verdict.ok().map(|()| streamed), expected.ok().map(|()| whole));
        }
    }
}
