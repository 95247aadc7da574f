//! The wall clock. The pure core never calls this: it is handed the time.

use jiff::Timestamp;

/// Whole seconds since the Unix epoch.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Seconds since the Unix epoch, written as `2026-01-31T12:00:00Z`.
pub fn rfc3339(seconds: i64) -> String {
    Timestamp::from_second(seconds).map_or_else(|_| format!("{seconds} s after 1970"), |time| time.to_string())
}
