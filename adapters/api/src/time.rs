//! Points in time, as plain values that a simulation can make up.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Range, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch. Written as RFC 3339.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", description = "A time, as in RFC 3339.", extend("format" = "date-time"))]
pub struct Time(NonZeroU64);

/// A time is held with this bit flipped. That keeps the order, and leaves 0 to stand for `None`, which
/// halves the many optional times of each drone.
const SIGN: u64 = 1 << 63;

impl Time {
    /// Later than any other time.
    pub const NEVER: Self = Self::from_millis(i64::MAX);

    /// The present: the wall clock at the first call, plus the monotonic time since then. Setting
    /// the system's clock therefore makes no time-out expire.
    pub fn now() -> Self {
        static START: LazyLock<(Time, Instant)> = LazyLock::new(|| {
            (Time::from_millis(Timestamp::now().as_millisecond()), Instant::now())
        });
        START.0 + START.1.elapsed()
    }

    /// The time `millis` after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        match NonZeroU64::new(millis.cast_unsigned() ^ SIGN) {
            Some(stored) => Self(stored),
            None => Self(NonZeroU64::MIN),
        }
    }

    /// Reads RFC 3339. A time without a zone is refused.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(|stamp| Self::from_millis(stamp.as_millisecond()))
    }

    /// The time `seconds` after the epoch.
    pub fn from_secs(seconds: u32) -> Self {
        Self::from_millis(i64::from(seconds) * 1000)
    }

    /// Milliseconds since the epoch.
    pub const fn as_millis(self) -> i64 {
        (self.0.get() ^ SIGN).cast_signed()
    }

    /// How long ago `earlier` was; zero if it is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(
            self.as_millis().saturating_sub(earlier.as_millis()).try_into().unwrap_or(0),
        )
    }

    /// The same instant for calendar arithmetic, clamped to the years that a calendar knows.
    pub fn timestamp(self) -> Timestamp {
        let limit = if self.as_millis() < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.as_millis()).unwrap_or(limit)
    }
}

/// The calendar, which is that of UTC.
impl Time {
    /// The first instant of `date`.
    pub fn midnight(date: Date) -> Option<Self> {
        let stamp = TimeZone::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()?;
        Some(Self::from_millis(stamp.as_millisecond()))
    }

    /// The day that holds this time.
    pub fn date(self) -> Date {
        TimeZone::UTC.to_datetime(self.timestamp()).date()
    }

    /// From the first instant of this day to that of the next.
    pub fn day(self) -> Range<Self> {
        const DAY: Duration = Duration::from_hours(24);
        let start = Self::from_millis(
            self.as_millis().saturating_sub(self.as_millis().rem_euclid(DAY.as_millis() as i64)),
        );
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
        Self::from_millis(
            self.as_millis().saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_millis(
            self.as_millis().saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }
}

impl Default for Time {
    fn default() -> Self {
        Self::from_millis(0)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Time({})", self.as_millis())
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
        Timestamp::deserialize(deserializer).map(|stamp| Self::from_millis(stamp.as_millisecond()))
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
    fn times_keep_their_values_and_their_order_and_stop_at_the_ends() {
        let millis = [i64::MIN + 1, -1, 0, 1, i64::MAX];
        let times = millis.map(Time::from_millis);
        assert_eq!(times.map(Time::as_millis), millis);
        assert!(times.is_sorted() && times[2] == Time::default());
        assert_eq!((times[0] - Duration::MAX, times[3] + Duration::MAX), (times[0], Time::NEVER));
    }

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
