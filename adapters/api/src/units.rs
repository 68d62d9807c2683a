//! Sizes and durations, which configuration files always give with a unit.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An amount of memory or disk, in whole MiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String", description = "A size with its unit, such as 30GiB.", extend("pattern" = "^ *[0-9.]+ *[A-Za-z]+ *$"))]
pub struct Memory(u64);

impl Memory {
    const MIB: f64 = 1_048_576.0;
    /// 4 PiB: beyond any machine, and small enough that sums over a fleet cannot overflow.
    const LIMIT_MIB: f64 = u32::MAX as f64;

    /// This many MiB, capped at the limit so that every value that is written can be parsed again.
    pub fn from_mib(mib: u64) -> Self {
        Self(mib.min(Self::LIMIT_MIB as u64))
    }

    /// The amount in MiB, which Slurm calls megabytes.
    pub const fn mib(self) -> u64 {
        self.0
    }
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a size with a unit, such as 4000MiB or 30GiB");
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or_else(malformed)?);
        let bytes_per_unit = match unit.trim().to_ascii_lowercase().as_str() {
            // A bare letter is binary, as in Slurm.
            "m" | "mi" | "mib" => Self::MIB,
            "g" | "gi" | "gib" => Self::MIB * 1024.0,
            "t" | "ti" | "tib" => Self::MIB * 1024.0 * 1024.0,
            "mb" => 1e6,
            "gb" => 1e9,
            "tb" => 1e12,
            _ => return Err(malformed()),
        };
        let number: f64 = number.trim().parse().map_err(|_| malformed())?;
        let mib = number * bytes_per_unit / Self::MIB;
        if (0.0..=Self::LIMIT_MIB).contains(&mib) {
            Ok(Self(mib as u64))
        } else {
            Err(format!("`{text}` is not between 0 and 4096TiB"))
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib > 0 && mib.is_multiple_of(1024) => write!(out, "{}GiB", mib / 1024),
            mib => write!(out, "{mib}MiB"),
        }
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// Durations such as `90s` or `1h30m`, for `#[serde(with = "duration")]`.
pub mod duration {
    use std::time::Duration;

    use super::*;

    /// Longer than anything waits, and short enough that no clock overflows.
    const LIMIT: Duration = Duration::from_secs(100 * 365 * 86_400);

    /// A duration with its unit, such as 30s, 5m or 1h30m.
    #[derive(JsonSchema)]
    #[schemars(with = "String", extend("pattern" = "^ *(0|([0-9.]+ *[A-Za-z]+ *)+)$"))]
    pub struct Text;

    /// Reads a duration with its unit.
    pub fn parse(text: &str) -> Result<Duration, String> {
        // To the parser `M` means months, but whoever writes `15M` means minutes.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(span) if span <= LIMIT => Ok(span),
            Ok(_) => Err(format!("`{text}` is longer than 100 years")),
            Err(_) => Err(format!("`{text}` is not a duration with a unit, such as 30s, 5m or 2h")),
        }
    }

    /// Writes a duration so that [`parse`] reads it back.
    pub fn display(span: Duration) -> String {
        let (hours, rest) = (span.as_secs() / 3600, span.as_secs() % 3600);
        let parts =
            [(hours, "h"), (rest / 60, "m"), (rest % 60, "s"), (span.subsec_millis().into(), "ms")];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let text: String = parts.map(|(count, unit)| format!("{count}{unit}")).collect();
        if text.is_empty() { "0s".to_owned() } else { text }
    }

    /// Serialises with [`display`].
    pub fn serialize<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&display(*span))
    }

    /// Deserialises with [`parse`].
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }

    /// The same for an `Option<Duration>`.
    pub mod optional {
        use super::*;

        /// Serialises with [`display`], or as nothing.
        pub fn serialize<S: Serializer>(
            span: &Option<Duration>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            span.map(display).serialize(serializer)
        }

        /// Deserialises with [`parse`], or from nothing.
        pub fn deserialize<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<Duration>, D::Error> {
            let text = Option::<String>::deserialize(deserializer)?;
            text.as_deref().map(parse).transpose().map_err(D::Error::custom)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        let mib = |text: &str| text.parse::<Memory>().map(Memory::mib).ok();
        assert_eq!(mib("30GiB"), Some(30_720));
        assert_eq!(mib("2.5 G"), Some(2560));
        assert_eq!(mib("4GB"), Some(3814));
        for bad in ["4000", "GiB", "-1GiB", "1e99GiB", "4 gallons", "NaN"] {
            assert_eq!(mib(bad), None, "{bad}");
        }
    }

    #[test]
    fn every_size_reads_back() {
        for size in [0, 1, 1024, 4000, u64::MAX].map(Memory::from_mib) {
            assert_eq!(size.to_string().parse(), Ok(size));
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(duration::parse("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration::parse("15M"), Ok(Duration::from_secs(900)));
        assert_eq!(duration::display(Duration::from_millis(90_061_500)), "25h1m1s500ms");
        for bad in ["10", "", "-5s", "999999y", "soon"] {
            assert!(duration::parse(bad).is_err(), "{bad}");
        }
    }

    proptest::proptest! {
        #[test]
        fn what_is_written_reads_back(mib: u32, millis in 0..1_u64 << 40) {
            let (size, span) = (Memory::from_mib(mib.into()), Duration::from_millis(millis));
            assert_eq!(size.to_string().parse(), Ok(size));
            assert_eq!(duration::parse(&duration::display(span)), Ok(span));
        }
    }
}
