//! Points in time, as plain values that a simulation can make up.

use std::fmt;
use std::ops::{Add, Range, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch. Written as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", description = "A time, as in RFC 3339.", extend("format" = "date-time"))]
pub struct Time(i64);

impl Time {
    /// Later than any other time.
    pub const NEVER: Self = Self(i64::MAX);

    /// The present: the wall clock at the first call, plus the monotonic time since then. Setting
    /// the system's clock therefore makes no time-out expire.
    pub fn now() -> Self {
        static START: LazyLock<(Time, Instant)> =
            LazyLock::new(|| (Time(Timestamp::now().as_millisecond()), Instant::now()));
        START.0 + START.1.elapsed()
    }

    /// The time `millis` after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Reads RFC 3339. A time without a zone is refused.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(|stamp| Self(stamp.as_millisecond()))
    }

    /// The time `seconds` after the epoch.
    pub fn from_secs(seconds: u32) -> Self {
        Self(i64::from(seconds) * 1000)
    }

    /// Milliseconds since the epoch.
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// How long ago `earlier` was; zero if it is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// The same instant for calendar arithmetic, clamped to the years that a calendar knows.
    pub fn timestamp(self) -> Timestamp {
        let limit = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.0).unwrap_or(limit)
    }
}

/// The calendar, which is that of UTC.
impl Time {
    /// The first instant of `date`.
    pub fn midnight(date: Date) -> Option<Self> {
        let stamp = TimeZone::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()?;
        Some(Self(stamp.as_millisecond()))
    }

    /// The day that holds this time.
    pub fn date(self) -> Date {
        TimeZone::UTC.to_datetime(self.timestamp()).date()
    }

    /// From the first instant of this day to that of the next.
    pub fn day(self) -> Range<Self> {
        const DAY: Duration = Duration::from_hours(24);
        let start = Self(self.0.saturating_sub(self.0.rem_euclid(DAY.as_millis() as i64)));
        start..start + DAY
    }

    /// From the first instant of this month to that of the next.
    pub fn month(self) -> Range<Self> {
        let date = self.date();
        let next = date.last_of_month().tomorrow().ok().and_then(Self::midnight);
        Self::midnight(date.first_of_month()).unwrap_or(self)..next.unwrap_or(Self::NEVER)
    }

    /// [`Self::since`], in hours.
    pub fn hours_since(self, earlier: Self) -> f64 {
        self.since(earlier).as_secs_f64() / 3600.0
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.0}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(|stamp| Self(stamp.as_millisecond()))
    }
}

/// The pause after `failures` failures in a row: `first`, doubled for each failure after the first,
/// up to `longest`. It is never shorter than `first`.
pub fn back_off(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(longest.max(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_doubles_up_to_the_longest() {
        let seconds = |first, failures, longest| {
            back_off(Duration::from_secs(first), failures, Duration::from_secs(longest)).as_secs()
        };
        assert_eq!([0, 1, 2, 3, 4, u32::MAX].map(|n| seconds(2, n, 10)), [2, 2, 4, 8, 10, 10]);
        assert_eq!(seconds(30, 3, 10), 30);
        assert_eq!(seconds(u64::MAX, 3, u64::MAX), u64::MAX);
    }
}
