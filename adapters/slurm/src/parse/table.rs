//! How Slurm's commands lay out and spell their values.

use std::collections::HashMap;
use std::time::Duration;

use dronekeeper_api::{Name, Names};

// Slurm escapes nothing, and its free text may hold `|` and newlines. So fields and rows end in
// ASCII's unit and record separators.
pub(super) const FIELD_END: u8 = 0x1f;
pub(super) const ROW_END: u8 = 0x1e;

/// The `--Format` option for these fields. A field is cut short only if it is given with a width, as in
/// `Comment:8`. A separator within any field but the last shifts the fields after it.
pub(crate) fn format_option(fields: &[&str]) -> String {
    let with_colon =
        |field: &&str| if field.contains(':') { (*field).to_owned() } else { format!("{field}:") };
    let between = format!("{},", char::from(FIELD_END));
    let fields: Vec<String> = fields.iter().map(with_colon).collect();
    format!("--Format={}{}", fields.join(&between), char::from(ROW_END))
}

/// A field's value, unless it is one of Slurm's words for none.
pub(crate) fn given(field: &str) -> Option<&str> {
    (!matches!(field, "" | "(null)" | "N/A" | "n/a")).then_some(field)
}

/// Splits comma-separated lists, and stores each distinct list once, as most nodes have the same.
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
pub(super) fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// The amount of `name` in a list of trackable resources, such as `cpu=2,mem=1000M`.
pub(super) fn amount_in<'a>(tres: &'a str, name: &str) -> Option<&'a str> {
    tres.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The items of a comma-separated list, which may be one of Slurm's words for none.
pub(crate) fn items(field: &str) -> Vec<Name> {
    let items = given(field).into_iter().flat_map(|list| list.split(','));
    items.filter(|item| !item.is_empty()).map(Name::new).collect()
}

/// A size such as `500M` or `1.5G`, in MiB.
pub(super) fn parse_mib(field: &str) -> Option<u64> {
    let number = field.trim_end_matches(['M', 'G', 'T', 'P']);
    let power = match &field[number.len()..] {
        "" | "M" => 0,
        "G" => 1,
        "T" => 2,
        "P" => 3,
        _ => return None,
    };
    let number = number.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number * 1024_f64.powi(power)).round() as u64)
}

/// `[days-][hours:]minutes:seconds`; `None` for a word such as `UNLIMITED`.
pub(crate) fn parse_time_limit(field: &str) -> Option<Duration> {
    let (days, clock) = field.split_once('-').unwrap_or(("0", field));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let mut parts = clock.rsplit(':').zip([1, 60, 3600]);
    let seconds = parts.try_fold(0, |sum, (part, unit)| Some(sum + number(part)? * unit))?;
    Some(Duration::from_secs(number(days)? * 86_400 + seconds))
}
