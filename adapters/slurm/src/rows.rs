//! The rows of a [table](crate::table), as they arrive, so that a large one need not be kept.

use dronekeeper_api::ReadError;

use crate::table::{FIELD_END, ROW_END, is_header, malformed, without_preamble};

/// Cuts pieces of output into rows, and hands each on with its fields still joined.
pub(crate) struct Rows<Visit> {
    visit: Visit,
    unfinished: Vec<u8>,
    is_first: bool,
    verdict: Result<(), ReadError>,
}

impl<Visit: FnMut(&str) -> Result<(), ReadError>> Rows<Visit> {
    pub(crate) fn new(visit: Visit) -> Self {
        Self { visit, unfinished: Vec::new(), is_first: true, verdict: Ok(()) }
    }

    pub(crate) fn feed(&mut self, piece: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(ROW_END, piece) {
            if self.unfinished.is_empty() {
                self.take(&piece[start..end]);
            } else {
                let row = [&std::mem::take(&mut self.unfinished), &piece[start..end]].concat();
                self.take(&row);
            }
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&piece[start..]);
    }

    fn take(&mut self, row: &[u8]) {
        // Each row starts a line. Anything else is the rest of free text that held our separator.
        let row = if std::mem::take(&mut self.is_first) {
            Some(without_preamble(row))
                .filter(|row| !row.split(|&byte| byte == FIELD_END).next().is_some_and(is_header))
        } else {
            row.strip_prefix(b"\n")
        };
        if let (Some(row), Ok(())) = (row, &self.verdict) {
            self.verdict = (self.visit)(&String::from_utf8_lossy(row));
        }
    }

    pub(crate) fn finish(self) -> Result<(), ReadError> {
        let rest =
            if self.is_first { without_preamble(&self.unfinished) } else { &self.unfinished };
        self.verdict?;
        if rest.trim_ascii().is_empty() {
            Ok(())
        } else {
            Err(malformed("it ends in mid-row", rest))
        }
    }
}

/// The first `N` fields of a row, and the rest of it.
pub(crate) fn split_off<const N: usize>(row: &str) -> Result<([&str; N], &str), ReadError> {
    let (mut fields, mut rest) = ([""; N], Some(row));
    for field in &mut fields {
        let text = rest.ok_or_else(|| malformed("a row lacks fields", row.as_bytes()))?;
        let end = text.bytes().position(|byte| byte == FIELD_END);
        (*field, rest) =
            (text[..end.unwrap_or(text.len())].trim_ascii(), end.map(|end| &text[end + 1..]));
    }
    Ok((fields, rest.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn in_any_pieces_it_reads_what_a_whole_table_does(
            output in "(CLUSTER: x\n)?([a-c\n]{0,3}\\|[a-c|]{0,3}(;[a-c|]{1,2})?;\n|é;\n){0,4}[a-c|]{0,2}",
            size in 1..9_usize,
        ) {
            let output = output.replace('|', "\x1f").replace(';', "\x1e");
            let (mut whole, mut streamed) = (Vec::new(), Vec::new());
            let expected = crate::table::for_each_row(output.as_bytes(), |row: [&str; 2]| {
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
