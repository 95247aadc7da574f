//! Durations and times as people write them: `90s`, `1h30m`, `2026-01-31T12:00:00Z`.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::text::quoted;

/// How many seconds two clocks may differ by, and how far a clock may jump.
pub const CLOCK_TOLERANCE: i64 = 300;
/// Longer than any setting needs, and short enough that no sum with a time overflows.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// A duration that parses from, and prints as, `1h30m`. Serves as a serde field and as a clap value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Whole seconds, signed so that they add to a Unix time.
    pub fn seconds(self) -> i64 {
        i64::try_from(self.0.as_secs()).unwrap_or(i64::MAX)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case, because humantime reads `15M` as fifteen months and nobody means that here.
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("the duration {} is over 100 years", quoted(text))),
            Err(_) => {
                Err(format!("{} is not a duration: write a number and a unit, like 90s, 15m or 1h30m", quoted(text)))
            }
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        if self.0.is_zero() {
            return f.write_str("0s");
        }
        let millis = u64::from(self.0.subsec_millis());
        [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s"), (millis, "ms")]
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["90s", "15m", "1h30m"]})
    }
}

/// Seconds since the Unix epoch, written as `2026-01-31T12:00:00Z`.
pub fn rfc3339(seconds: i64) -> String {
    Timestamp::from_second(seconds).map_or_else(|_| format!("{seconds} s after 1970"), |time| time.to_string())
}

/// A time as people write it: `2026-01-31T12:00:00Z`, a day in UTC such as `2026-01-31`, or how long ago, such as `2h`.
pub fn moment(text: &str, now: i64) -> Result<i64, String> {
    let text = text.trim();
    let time = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map(Timestamp::as_second).or_else(|_| text.parse().map(|ago: Span| now - ago.seconds())).map_err(|_| {
        format!("{} is not a time: write 2026-01-31T12:00:00Z, 2026-01-31, or how long ago, like 2h", quoted(text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_a_day_or_an_age_and_never_in_an_unknown_zone() {
        for text in ["1970-01-02T00:00:00Z", "1970-01-02T01:00:00.5+01:00", "1970-01-02", "1h"] {
            assert_eq!(moment(text, 90_000), Ok(86_400), "{text}");
        }
        assert!(moment("1970-01-02T00:00:00", 0).is_err() && moment("yesterday", 0).is_err());
    }

    #[test]
    fn every_spelling_of_a_duration_means_the_same() {
        for text in ["5400s", "90m", "1h30m", "1h 30m", " 90M ", "1.5h"] {
            assert_eq!(text.parse(), Ok(Span::from_secs(5400)), "{text}");
        }
        assert_eq!(Span::from_secs(5400).to_string(), "1h30m");
    }

    #[test]
    fn a_number_without_a_unit_is_refused_with_the_fix() {
        assert!("900".parse::<Span>().unwrap_err().contains("like 90s"));
    }
}
