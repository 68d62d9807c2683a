//! Idle drones that are kept ready, always or in certain hours of the week.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use dronekeeper_api::{Name, Time, excerpt};
use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Clock, MachineTypeId, Policy};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_IN_A_DAY: i64 = 24 * 60;

/// One entry of `demand.warm`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WarmPolicy {
    /// A machine type's name, or `site/name`.
    pub(crate) machine_type: Name,
    /// How many drones are kept idle, beside the busy ones.
    pub(crate) idle: u16,
    /// Such as `Mon-Fri 08:00-18:00`. By default, always.
    #[schemars(with = "Option<String>")]
    when: Option<Hours>,
    /// Such as `Europe/Berlin`. By default, that of the manager's host.
    #[serde(default, with = "jiff::fmt::serde::tz::optional")]
    #[schemars(with = "Option<String>")]
    time_zone: Option<TimeZone>,
    /// All that have the name.
    #[serde(skip)]
    pub(crate) types: Vec<MachineTypeId>,
}

impl WarmPolicy {
    /// Whether its drones must be there now, or on their way so as to be up when the hours begin.
    pub(in crate::planner) fn is_due(&self, policy: &Policy, clock: &Clock) -> bool {
        let Some(hours) = &self.when else { return true };
        let boot_time = self.types.iter().map(|&id| policy[id].boot_time).max();
        let lead: Duration = boot_time.unwrap_or_default() + policy.time_to_open();
        let zone = self.time_zone.clone().unwrap_or_else(TimeZone::system);
        hours
            .next_period(clock.now, &zone)
            .is_some_and(|period| clock.reached(period.start - lead) && !clock.reached(period.end))
    }
}

/// The same hours of the clock on some days of the week. They may run on into the next day.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Hours {
    text: String,
    /// From Monday on.
    days: [bool; 7],
    /// Counted from the day's midnight.
    minutes: Range<i64>,
}

impl Hours {
    /// The first period that ends after `now`.
    fn next_period(&self, now: Time, zone: &TimeZone) -> Option<Range<Time>> {
        // A time that the clocks skip is taken to come after the gap, and one that they repeat counts
        // the first time.
        let at = |day: Date, minutes: i64| {
            let on_the_clock = day.at(0, 0, 0, 0).checked_add(minutes.minutes()).ok()?;
            Some(Time::from_millis(zone.to_timestamp(on_the_clock).ok()?.as_millisecond()))
        };
        let yesterday = zone.to_datetime(now.timestamp()).date().yesterday().ok()?;
        let days =
            yesterday.series(1.day()).take(DAYS.len() + 2).filter(|day| self.has(day.weekday()));
        let mut periods =
            days.filter_map(|day| Some(at(day, self.minutes.start)?..at(day, self.minutes.end)?));
        periods.find(|period| now < period.end)
    }

    fn has(&self, day: Weekday) -> bool {
        self.days[day.to_monday_zero_offset().unsigned_abs() as usize]
    }
}

#[derive(Debug)]
struct NoHours(String);

impl fmt::Display for NoHours {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = excerpt(&self.0);
        write!(out, "`{text}` is not like Mon-Fri 08:00-18:00, Sat,Sun or 22:00-06:00")
    }
}

impl TryFrom<String> for Hours {
    type Error = NoHours;

    fn try_from(text: String) -> Result<Self, NoHours> {
        let plain: String = text.to_lowercase().replace('–', "-").split_whitespace().collect();
        let first_digit = plain.find(|it: char| it.is_ascii_digit()).unwrap_or(plain.len());
        let (days, times) = plain.split_at(first_digit);
        match parse_days(days).zip(parse_times(times)).filter(|_| !plain.is_empty()) {
            Some((days, minutes)) => Ok(Self { text, days, minutes }),
            None => Err(NoHours(text)),
        }
    }
}

impl From<Hours> for String {
    fn from(hours: Hours) -> Self {
        hours.text
    }
}

/// Such as `mon,wed-fri`. A range may run over the week's end.
fn parse_days(text: &str) -> Option<[bool; 7]> {
    let number = |word: &str| DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(word));
    let mut days = [text.is_empty(); 7];
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
    }
    Some(days)
}

/// Such as `08:00-18:00`. An end that is not after the start lies in the next day.
fn parse_times(text: &str) -> Option<Range<i64>> {
    if text.is_empty() {
        return Some(0..MINUTES_IN_A_DAY);
    }
    let minute_of = |time: &str| {
        let (hours, minutes) = time.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
        let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
        Some(i64::from(hours) * 60 + i64::from(minutes))
            .filter(|&all| minutes < 60 && all <= MINUTES_IN_A_DAY)
    };
    let (start, end) = text.split_once('-')?;
    let (start, end) = (minute_of(start)?, minute_of(end)?);
    (start < MINUTES_IN_A_DAY)
        .then_some(start..if end > start { end } else { end + MINUTES_IN_A_DAY })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(hours: &str, now: &str) -> String {
        let (hours, zone) =
            (Hours::try_from(hours.to_owned()).unwrap(), TimeZone::get("Europe/Berlin").unwrap());
        let period = hours.next_period(Time::parse(now).unwrap(), &zone).unwrap();
        format!("{} {}", period.start, period.end)
    }

    #[test]
    fn the_hours_are_those_of_the_clocks_in_their_zone() {
        // In 2026 the clocks there change on Sunday the 29th of March, and on the 25th of October.
        for (hours, now, period) in [
            (
                "Mon-Fri 08:00-18:00",
                "2026-03-27T16:59:59Z",
                "2026-03-27T07:00:00Z 2026-03-27T17:00:00Z",
            ),
            (
                "Mon-Fri 08:00-18:00",
                "2026-03-27T17:00:00Z",
                "2026-03-30T06:00:00Z 2026-03-30T16:00:00Z",
            ),
            (
                "Sat 22:00-06:00",
                "2026-10-25T03:00:00Z",
                "2026-10-24T20:00:00Z 2026-10-25T05:00:00Z",
            ),
            ("2:30–4:00", "2026-03-29T00:00:00Z", "2026-03-29T01:30:00Z 2026-03-29T02:00:00Z"),
            (
                "friday - Mon, Wed",
                "2026-03-24T12:00:00Z",
                "2026-03-24T23:00:00Z 2026-03-25T23:00:00Z",
            ),
            (
                "Tue 08:00-24:00",
                "2026-03-24T23:00:00Z",
                "2026-03-31T06:00:00Z 2026-03-31T22:00:00Z",
            ),
        ] {
            assert_eq!(next(hours, now), period, "{hours} at {now}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            ",",
            "weekdays",
            "Mo-Fr",
            "Mon-",
            "8-18",
            "08:00",
            "08:60-09:00",
            "24:00-01:00",
            "8:00-25:00",
            "8:0-9:0",
            "08:00-18:00 Mon",
        ] {
            assert!(Hours::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
