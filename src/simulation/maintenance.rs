//! A maintenance window of a replay, as `--maintenance` gives it.

use std::str::FromStr;
use std::time::Duration;

use dronekeeper_api::{Time, duration};
use dronekeeper_simulated::Period;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// A time in which no node runs a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Maintenance {
    start: Start,
    length: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Start {
    At(Time),
    /// In the zone of the history's own times.
    Local(DateTime),
    AfterFirstJob(Duration),
}

impl Maintenance {
    /// When it is, in a history whose first job comes at `first_job`.
    pub(crate) fn period(self, first_job: Time, zone: &TimeZone) -> Period {
        let start = match self.start {
            Start::At(time) => time,
            // Only a time at the very end of the calendar has no instant.
            Start::Local(time) => as_time(zone.to_timestamp(time).unwrap_or(Timestamp::MAX)),
            Start::AfterFirstJob(span) => first_job + span,
        };
        Period { start, end: start + self.length }
    }
}

fn as_time(stamp: Timestamp) -> Time {
    Time::from_millis(stamp.as_millisecond())
}

impl FromStr for Maintenance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage =
            || "give a start and a length, as in 2026-03-02T08:00/12h or 30d/12h".to_owned();
        let (start, length) = text.split_once('/').ok_or_else(usage)?;
        let start = match (start.parse(), start.parse()) {
            (Ok(stamp), _) => Start::At(as_time(stamp)),
            (_, Ok(local)) => Start::Local(local),
            _ => Start::AfterFirstJob(duration::parse(start).map_err(|_| usage())?),
        };
        match duration::parse(length)? {
            Duration::ZERO => Err("the length must be more than zero".to_owned()),
            length => Ok(Self { start, length }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_a_time_or_counts_from_the_first_job() {
        let first_job = Time::from_secs(86_400);
        let period =
            |text: &str| text.parse().map(|it: Maintenance| it.period(first_job, &TimeZone::UTC));
        let third_day = Period { start: Time::from_secs(172_800), end: Time::from_secs(176_400) };
        for text in ["1d/1h", "1970-01-03/1h", "1970-01-03T00:00/60m", "1970-01-03T01:00+01:00/1h"]
        {
            assert_eq!(period(text), Ok(third_day), "{text}");
        }
        for text in ["", "1d", "/1h", "1d/", "1d/0s", "tomorrow/1h", "1970-13-03/1h", "1d/1h/1h"] {
            assert!(period(text).is_err(), "{text}");
        }
    }
}
