//! The one place that reads YAML. Errors give the line and never quote it, since it may hold a password.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_saphyr::{Error, Options};

use super::files;
use crate::domain::text::{self, nearest, printable, quoted};

/// Reads and parses a YAML file. Mark the types `deny_unknown_fields` to get "did you mean" errors.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&files::read(path)?).map_err(|why| anyhow!("{}: {why}", files::shown(path)))
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    parse_with(bytes, |text, options| serde_saphyr::from_str_with_options(text, options).map_err(Box::new))
}

/// Every document that is not empty.
pub fn parse_all<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, String> {
    parse_with(bytes, |text, options| serde_saphyr::from_multiple_with_options(text, options).map_err(Box::new))
}

fn parse_with<T>(bytes: &[u8], parser: impl FnOnce(&str, Options) -> Result<T, Box<Error>>) -> Result<T, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // The default budget is for documents from strangers; a fleet's config has tens of thousands of nodes.
        budget: serde_saphyr::budget! { max_nodes: 5_000_000, max_events: 10_000_000, enforce_alias_anchor_ratio: false },
    };
    let text = text::decode(bytes)?;
    parser(&text, options).map_err(|error| {
        // A no-break space, often pasted from a web page, looks like a space but is not one to YAML.
        let invisible = text.lines().position(|line| line.contains('\u{a0}'));
        let hint = invisible.map(|index| format!(" (line {} holds a no-break space: type a plain one)", index + 1));
        describe(&error) + &hint.unwrap_or_default()
    })
}

/// For a list that may be left out. Commenting out its last entry leaves a null, which means the same.
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn describe(error: &Error) -> String {
    let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
    match error.original_error() {
        Error::SerdeUnknownField { field, expected, .. } => match nearest(field, expected.iter().copied()) {
            Some(known) => format!("{line}unknown key {}; did you mean '{known}'?", quoted(field)),
            None => format!("{line}unknown key {}", quoted(field)),
        },
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("{line}unknown value {}: write one of {}", quoted(variant), expected.join(", "))
        }
        Error::SerdeMissingField { field, .. } => format!("{line}the key '{field}' is required"),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("{line}expected {expected}")
        }
        Error::Unexpected { expected, .. } => {
            let wanted = match *expected {
                "sequence start" => "a list, like [a, b]",
                "mapping start" => "keys and values, like {key: value}",
                "string scalar" => "text; put it in quotes if it starts with [ or {",
                other => other,
            };
            format!("{line}expected {wanted}")
        }
        Error::Message { msg, .. } => format!("{line}{}", printable(msg)),
        Error::DuplicateMappingKey { key, .. } => {
            format!("{line}the key {} stands twice: keep one", quoted(key.as_deref().unwrap_or_default()))
        }
        Error::MultipleDocuments { .. } => format!("{line}the file holds several YAML documents: keep one"),
        Error::NullIntoString { .. } => format!("{line}this key has no value: give it one"),
        Error::Eof { .. } => "the file is empty, or ends too early".to_owned(),
        Error::UnknownAnchor { .. } => format!("{line}a value that starts with * needs quotes"),
        other => printable(&other.to_string()).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Sample {
        database: String,
        clock_skew: Option<u32>,
    }

    #[test]
    fn an_unknown_key_is_named_with_its_line_and_the_nearest_known_one() {
        let error = parse::<Sample>(b"database: postgres://u:hunter2@db\nclockskew: 1\n").unwrap_err();
        assert_eq!(error, "line 2: unknown key 'clockskew'; did you mean 'clockSkew'?");
    }

    #[test]
    fn a_syntax_error_does_not_quote_the_line() {
        let error = parse::<Sample>(b"database: \"postgres://u:hunter2@db\nclockSkew: [\n").unwrap_err();
        assert!(error.contains("line") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn crlf_and_a_bom_change_nothing() {
        let plain = parse::<Sample>(b"database: a\nclockSkew: 1\n").unwrap();
        assert_eq!(parse::<Sample>(b"\xef\xbb\xbfdatabase: a\r\nclockSkew: 1\r\n").unwrap(), plain);
    }
}
