//! Finds a table in a text: its header, whatever stands above it, and its delimiter.

use csv::{ReaderBuilder, StringRecord, Trim};

const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
/// Titles, notes and a shell's prompt may come before the header.
const HEADER_WITHIN: usize = 50;

pub(super) struct Table<'a> {
    /// In lower case, with letters and digits only.
    pub(super) columns: Vec<String>,
    pub(super) header_line: u64,
    layout: Layout,
    /// All that follows the header.
    body: &'a str,
}

enum Layout {
    Delimited(u8),
    /// `sacct`'s default, in which dashes under the header mark each column's characters.
    Fixed(Vec<(usize, usize)>),
}

pub(super) fn normalise(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    // sacct quotes nothing, so after `|` a quotation mark in a job's name is only that. Where
    // every field is quoted, something else wrote the file.
    let quoting = delimiter != b'|' || text.trim_start().starts_with('"') && text.contains("\"|\"");
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(delimiter).quoting(quoting);
    builder.from_reader(text.as_bytes())
}

impl<'a> Table<'a> {
    pub(super) fn find(text: &'a str, is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        let mut body = text;
        for (header_line, line) in (1..).zip(text.split_inclusive('\n').take(HEADER_WITHIN)) {
            body = &body[line.len()..];
            let delimited = DELIMITERS.map(Layout::Delimited);
            for layout in fixed_layout(body).into_iter().chain(delimited) {
                let columns: Vec<String> = layout.split(line).iter().map(normalise).collect();
                if is_header(&columns) {
                    return Some(Self { columns, header_line, layout, body });
                }
            }
        }
        None
    }

    /// The rows that hold anything, each with the number of its first line.
    pub(super) fn rows(&self) -> Box<dyn Iterator<Item = (u64, StringRecord)> + '_> {
        let rows: Box<dyn Iterator<Item = (u64, StringRecord)>> = match self.layout {
            Layout::Fixed(_) => {
                Box::new((1..).zip(self.body.lines().map(|line| self.layout.split(line))))
            }
            Layout::Delimited(delimiter) => {
                // The reader's position is from before the empty lines that it skipped.
                let line = |row: &StringRecord| {
                    let position = row.position()?;
                    let skipped = self
                        .body
                        .get(position.byte() as usize..)?
                        .bytes()
                        .take_while(|&byte| byte == b'\n');
                    Some(position.line() + skipped.count() as u64)
                };
                let records = reader(self.body, delimiter).into_records().map_while(Result::ok);
                Box::new(records.map(move |row| (line(&row).unwrap_or_default(), row)))
            }
        };
        let is_content = |row: &StringRecord| {
            // Exports that were joined repeat the header.
            let is_header = row.iter().map(normalise).eq(self.columns.iter().cloned());
            !is_header && row.iter().any(|cell| cell.contains(char::is_alphanumeric))
        };
        Box::new(
            rows.filter(move |(_, row)| is_content(row))
                .map(|(line, row)| (self.header_line + line, row)),
        )
    }
}

impl Layout {
    fn split(&self, line: &str) -> StringRecord {
        match self {
            Self::Delimited(delimiter) => {
                reader(line, *delimiter).into_records().flatten().next().unwrap_or_default()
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

fn fixed_layout(body: &str) -> Option<Layout> {
    let rule = body
        .lines()
        .next()
        .filter(|line| line.contains("- -") && line.bytes().all(|b| b == b'-' || b == b' '))?;
    let mut from = 0;
    let spans = rule.split(' ').map(|dashes| {
        from += dashes.len() + 1;
        (from - dashes.len() - 1, dashes.len())
    });
    Some(Layout::Fixed(spans.filter(|(_, width)| *width > 0).collect()))
}
