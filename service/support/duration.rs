//! Durations as people write them in config files and flags: `90s`, `15m`, `1h30m`.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use super::text::quoted;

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

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["90s", "15m", "1h30m"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_duration_means_the_same() {
        for text in ["5400s", "90m", "1h30m", "1h 30m", " 90M ", "1.5h"] {
            assert_eq!(text.parse(), Ok(Span::from_secs(5400)), "{text}");
        }
        assert_eq!(Span::from_secs(5400).to_string(), "1h30m");
    }

    #[test]
    fn a_number_without_a_unit_is_refused_with_the_mend() {
        assert!("900".parse::<Span>().unwrap_err().contains("like 90s"));
    }
}
