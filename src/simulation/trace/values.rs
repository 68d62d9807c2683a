//! Times, spans and amounts as `sacct` prints them, and as spreadsheets save them again.

use std::time::Duration;

use dronekeeper_api::Time;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, fmt::strtime};

/// Whether a cell is one of the words for no value.
pub(super) fn is_unknown(cell: &str) -> bool {
    ["", "unknown", "none", "n/a", "na", "null", "(null)", "nan", "nat", "-"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word))
}

/// Which way round a file writes dates such as 01/02/2024.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The first two numbers of a date whose order is open. With dots, the day always comes first.
pub(super) fn open_date(cell: &str) -> Option<(u8, u8)> {
    let mut parts = cell.splitn(3, ['/', '-']);
    let mut number = || parts.next().filter(|part| part.len() <= 2)?.parse().ok();
    Some((number()?, number()?))
}

/// How a file writes its times.
#[derive(Clone, Copy)]
pub(super) struct Calendar<'a> {
    pub(super) order: DateOrder,
    /// That of the times which have none.
    pub(super) zone: &'a TimeZone,
}

/// An hour comes twice when the clocks go back. Then this is the first reading that is not before `since`.
pub(super) fn time(cell: &str, calendar: Calendar<'_>, since: Option<Time>) -> Option<Time> {
    let as_time = |stamp: Timestamp| Time::from_millis(stamp.as_millisecond());
    let stamp = match whole_number(cell) {
        // Seconds since the epoch, from 1973 on. Smaller numbers are more likely a spreadsheet's days.
        Some(seconds) => Timestamp::from_second(seconds.try_into().ok()?)
            .ok()
            .filter(|_| seconds >= 100_000_000)?,
        None => cell.parse().ok().or_else(|| {
            let readings = calendar.zone.to_ambiguous_timestamp(civil(cell, calendar.order)?);
            let first = readings.compatible().ok()?;
            if Some(as_time(first)) < since { readings.later().ok() } else { Some(first) }
        })?,
    };
    Some(as_time(stamp))
}

fn civil(cell: &str, order: DateOrder) -> Option<DateTime> {
    let (date, clock) = cell.split_once([' ', 'T'])?;
    let is_short_year = date.rsplit(['/', '-', '.']).next()?.len() <= 2;
    let date_format = match (date.find(['/', '-', '.'])?, order) {
        (4, _) => "%Y-%m-%d",
        (_, DateOrder::MonthFirst) if !date.contains('.') => {
            ["%m-%d-%Y", "%m-%d-%y"][usize::from(is_short_year)]
        }
        _ => ["%d-%m-%Y", "%d-%m-%y"][usize::from(is_short_year)],
    };
    let date = strtime::parse(date_format, date.replace(['/', '.'], "-")).ok()?.to_date().ok()?;
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let clock = formats
        .iter()
        .find_map(|format| strtime::parse(format, clock.trim()).ok()?.to_time().ok())?;
    Some(date.to_datetime(clock))
}

/// `[days-][hours:]minutes:seconds`.
pub(super) fn span(cell: &str) -> Option<Duration> {
    let (days, clock) = cell.split_once('-').unwrap_or(("0", cell));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let clock = clock.split('.').next()?;
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let seconds = match parts[..] {
        [hours, minutes, seconds] => hours * 3600 + minutes * 60 + seconds,
        [minutes, seconds] => minutes * 60 + seconds,
        _ => return None,
    };
    Some(Duration::from_secs(number(days)? * 86_400 + seconds))
}

/// Digits, which a spreadsheet may have grouped in threes or given a fraction of zero.
pub(super) fn whole_number(cell: &str) -> Option<u64> {
    let zero_fraction =
        [".0", ",0", ".00", ",00"].iter().find_map(|ending| cell.strip_suffix(ending));
    let mut groups =
        zero_fraction.unwrap_or(cell).split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let first = groups.next()?;
    groups.try_fold(first.parse::<u64>().ok()?, |number, group| {
        let is_thousands = group.len() == 3 && first.len() <= 3;
        number.checked_mul(1000)?.checked_add(group.parse().ok().filter(|_| is_thousands)?)
    })
}

/// A count. `sacct` shortens 2048 to `2K`, unless told `--noconvert`.
pub(super) fn count(cell: &str) -> Option<u64> {
    match cell.strip_suffix('K') {
        Some(kibi) => scaled(kibi, 1024.0),
        None => whole_number(cell),
    }
}

/// An amount of memory in MiB.
pub(super) fn mebibytes(cell: &str) -> Option<u64> {
    let units = [('K', 1.0 / 1024.0), ('M', 1.0), ('G', 1024.0), ('T', 1024.0 * 1024.0)];
    match units.iter().find_map(|&(letter, factor)| Some((cell.strip_suffix(letter)?, factor))) {
        Some((number, factor)) => scaled(number, factor),
        None => whole_number(cell),
    }
}

fn scaled(number: &str, factor: f64) -> Option<u64> {
    let number = number.parse::<f64>().ok().filter(|number| (0.0..1e12).contains(number))?;
    Some((number * factor).round() as u64)
}
