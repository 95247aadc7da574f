//! Comparing clocks by the `Date` of HTTP answers.

use http::{HeaderMap, header::DATE};
use jiff::fmt::rfc2822::DateTimeParser;

use super::report::Finding;
use crate::{domain::time::Span, infra::clock};

const TOLERANCE: i64 = 5;

/// How many seconds another clock is ahead of this machine's. It is a range, because the `Date` was written at some
/// point during the request. A slow answer widens the range, and so cannot be mistaken for skew.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockOffset {
    least: i64,
    most: i64,
}

impl ClockOffset {
    /// For an answer that has just come, to a request that was sent at `asked`.
    pub fn of(headers: &HeaderMap, asked: i64) -> Option<Self> {
        let date = DateTimeParser::new().parse_timestamp(headers.get(DATE)?.as_bytes()).ok()?.as_second();
        Some(Self { least: date - clock::now() - 1, most: date - asked + 1 })
    }
}

/// Warns if two clocks differ. Each argument is a machine's name, and how far its clock is ahead of this machine's.
pub fn compare((name, one): (&str, Option<ClockOffset>), (other_name, other): (&str, Option<ClockOffset>)) -> Finding {
    let (Some(one), Some(other)) = (one, other) else { return Finding::skipped("an answer had no Date header") };
    let (seconds, way) = match (one.least - other.most, one.most - other.least) {
        (least, _) if least > TOLERANCE => (least, "ahead of"),
        (_, most) if most < -TOLERANCE => (-most, "behind"),
        _ => return Finding::passed(format!("the clocks of {name} and {other_name} agree")),
    };
    Finding::warning(
        "clock-skew",
        format!(
            "the clock of {name} is at least {} {way} that of {other_name}",
            Span::from_secs(seconds.unsigned_abs())
        ),
        "run NTP on both: tokens are refused, or end early, by the clock of whoever checks them",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_is_named_and_a_slow_answer_is_not() {
        let message = |least, most| {
            compare(("a", Some(ClockOffset { least, most })), ("b", Some(ClockOffset::default()))).message
        };
        assert_eq!(message(90, 92), "the clock of a is at least 1m30s ahead of that of b");
        assert_eq!(message(-92, -90), "the clock of a is at least 1m30s behind that of b");
        assert_eq!(message(-20, 20), "the clocks of a and b agree");
    }
}
