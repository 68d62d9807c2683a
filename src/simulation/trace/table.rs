//! Finds a table in a text: its header, whatever stands above it, and its delimiter.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, StringRecord, Trim};

use super::Fault;
use super::text::{self, MAX_LINE_BYTES, Text};

const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];

pub(super) struct Table {
    /// In lower case, with letters and digits only.
    pub(super) columns: Vec<String>,
    pub(super) header_line: u64,
    layout: Layout,
}

/// With the number of its first line.
type Row = Result<(u64, StringRecord), Fault>;

enum Layout {
    Delimited(u8),
    /// `sacct`'s default, in which dashes under the header mark each column's characters.
    Fixed(Vec<(usize, usize)>),
}

pub(super) fn normalise(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// `first` is the first line that will be read.
fn reader<R: Read>(text: R, first: &str, delimiter: u8) -> csv::Reader<R> {
    // sacct quotes nothing, so after `|` a quotation mark in a job's name is only that. Where
    // every field is quoted, something else wrote the file.
    let quoting = delimiter != b'|' || first.trim_start().starts_with('"') && first.contains("\"|");
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(delimiter).quoting(quoting);
    builder.from_reader(text)
}

impl Table {
    pub(super) fn find(head: &[String], is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        for (index, line) in head.iter().enumerate() {
            let fixed = head.get(index + 1).and_then(|next| fixed_layout(next));
            for layout in fixed.into_iter().chain(DELIMITERS.map(Layout::Delimited)) {
                let columns: Vec<String> = layout.split(line).iter().map(normalise).collect();
                if is_header(&columns) {
                    return Some(Self { columns, header_line: index as u64 + 1, layout });
                }
            }
        }
        None
    }

    /// The rows that hold anything.
    pub(super) fn rows<'a>(&'a self, text: Text<'a>) -> impl Iterator<Item = Row> + 'a {
        let mut below = text.head.iter().skip(self.header_line as usize);
        let first = below.find(|line| !line.trim().is_empty()).cloned().unwrap_or_default();
        let body = text.after(self.header_line as usize);
        let rows: Box<dyn Iterator<Item = Row>> = match self.layout {
            Layout::Fixed(_) => Box::new(
                text::lines(body, self.header_line + 1)
                    .map(|line| line.map(|(number, line)| (number, self.layout.split(&line)))),
            ),
            Layout::Delimited(delimiter) => {
                let mut reader = reader(body.take(0), &first, delimiter);
                Box::new(std::iter::from_fn(move || self.next_row(&mut reader).transpose()))
            }
        };
        let is_content = |row: &StringRecord| {
            // Exports that were joined repeat the header.
            let is_header = row.iter().map(normalise).eq(self.columns.iter().cloned());
            !is_header && row.iter().any(|cell| cell.contains(char::is_alphanumeric))
        };
        rows.filter(move |row| row.as_ref().map_or(true, |(_, row)| is_content(row)))
    }

    fn next_row<R: Read>(
        &self,
        reader: &mut csv::Reader<std::io::Take<R>>,
    ) -> Result<Option<(u64, StringRecord)>, Fault> {
        let (before, mut row) = (reader.position().line(), ByteRecord::new());
        reader.get_mut().set_limit(MAX_LINE_BYTES);
        let has_row = reader.read_byte_record(&mut row).map_err(std::io::Error::from)?;
        if reader.get_ref().limit() == 0 {
            return Err(Fault::LongLine(self.header_line + before));
        }
        // The reader passes over empty lines, so a row's first line is found by going back from its end.
        let breaks = row.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
        let line = reader.position().line().saturating_sub(1 + breaks).max(before);
        Ok(has_row.then(|| (self.header_line + line, StringRecord::from_byte_record_lossy(row))))
    }
}

impl Layout {
    fn split(&self, line: &str) -> StringRecord {
        match self {
            Self::Delimited(delimiter) => {
                let reader = reader(line.as_bytes(), line, *delimiter);
                reader.into_records().flatten().next().unwrap_or_default()
            }
            Self::Fixed(spans) => {
                let cell = |&(from, width): &(usize, usize)| {
                    line.chars().skip(from).take(width).collect::<String>()
                };
                spans.iter().map(|span| cell(span).trim().to_owned()).collect()
            }
        }
    }
}

fn fixed_layout(below_header: &str) -> Option<Layout> {
    let rule = Some(below_header)
        .filter(|line| line.contains("- -") && line.bytes().all(|b| b == b'-' || b == b' '))?;
    let mut from = 0;
    let spans = rule.split(' ').map(|dashes| {
        from += dashes.len() + 1;
        (from - dashes.len() - 1, dashes.len())
    });
    Some(Layout::Fixed(spans.filter(|(_, width)| *width > 0).collect()))
}
