//! The wall clock. The domain layer never calls this: it is handed the time.

use jiff::Timestamp;

/// Whole seconds since the Unix epoch.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Microseconds since the Unix epoch.
pub fn micros() -> i64 {
    Timestamp::now().as_microsecond()
}
