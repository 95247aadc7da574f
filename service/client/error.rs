//! Why a request to the server failed, in the terms that decide what a caller does next.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::Deserialize;

use crate::domain::{text::printable, tokens::company::SIGN_IN_AGAIN};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub retry_after: Option<Duration>,
    /// That of the answer, if there was one.
    pub status: Option<StatusCode>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The company JWT could not be obtained, or was refused.
    CompanyJwt,
    /// Policy or a block refuses this target. Others may work.
    Target,
    RateLimited,
    /// No answer, a fault of the server's, or an answer that is not Brevet's.
    Unavailable,
}

impl Error {
    pub(super) fn new(kind: Kind, message: String) -> Self {
        Self { kind, retry_after: None, status: None, message }
    }

    /// Reads an answer that is not a success. `server` names who gave it.
    pub(super) fn from_answer(server: &str, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Body {
            error: String,
            #[serde(alias = "detail")]
            error_description: String,
        }
        // Only these two fields are shown: a proxy's error page may echo the request, and the token in it.
        let Body { error, error_description } = serde_json::from_slice(body).unwrap_or_default();
        let why = if error_description.is_empty() { &error } else { &error_description };
        let why = printable(&why[..why.floor_char_boundary(600)]);
        let (kind, message) = match (status.as_u16(), error.as_str()) {
            (400, "invalid_request") => (Kind::CompanyJwt, format!("Brevet refused the request: {why}")),
            (400, "invalid_target") => (Kind::Target, format!("Brevet refused the target: {why}")),
            (429, _) => (Kind::RateLimited, format!("{server} answered {status}: {why}")),
            // The admin API has not found what was named, though the route is right.
            (404, "") if !why.is_empty() && !why.starts_with("there is no such route") => {
                (Kind::Unavailable, format!("{server} answered {status}: {why}"))
            }
            (300..=399 | 404 | 405, _) => {
                (Kind::Unavailable, format!("{server} answered {status}: --server must be Brevet's issuer URL"))
            }
            _ => (Kind::Unavailable, format!("{server} answered {status}: {why}")),
        };
        let message = message.trim_end_matches([':', ' ']).to_owned();
        Self { kind, retry_after: retry_after(headers), status: Some(status), message }
    }

    /// Whether the subject was revoked since it last signed in at the IdP.
    pub fn demands_sign_in(&self) -> bool {
        self.kind == Kind::CompanyJwt && self.message.contains(SIGN_IN_AGAIN)
    }

    /// The status of the answer, if `error` is one.
    pub fn status_in(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>()?.status
    }

    /// The server's `Retry-After`, if `error` is an answer that had one.
    pub fn retry_after_in(error: &anyhow::Error) -> Option<Duration> {
        error.downcast_ref::<Self>()?.retry_after
    }
}

/// Reads `Retry-After`, which is seconds or a date. A date is compared with the answer's own `Date`, since our clock
/// may differ from the server's.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?;
    if let Ok(seconds) = value.to_str().ok()?.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    date(value)?.duration_since(server_time(headers)).try_into().ok()
}

/// The time on the clock of whoever answered, or on ours if the answer does not say.
pub(super) fn server_time(headers: &HeaderMap) -> Timestamp {
    headers.get(header::DATE).and_then(date).unwrap_or_else(Timestamp::now)
}

fn date(value: &HeaderValue) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(value.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date_on_the_servers_clock() {
        for (value, seconds) in [("7", Some(7)), ("Sun, 06 Nov 1994 08:50:00 GMT", Some(23)), ("soon", None)] {
            let headers = HeaderMap::from_iter([
                (header::RETRY_AFTER, value.parse().unwrap()),
                (header::DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap()),
            ]);
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn a_proxys_error_page_is_not_repeated() {
        let error = Error::from_answer("it", StatusCode::BAD_GATEWAY, &HeaderMap::new(), b"<p>subject_token=secret");
        assert_eq!((error.kind, error.to_string().as_str()), (Kind::Unavailable, "it answered 502 Bad Gateway"));
    }
}
