//! When to renew and when to try again. These are pure functions: `jitter` is a random number from 0 to 1.

use std::time::Duration;

use crate::domain::time::Span;

/// Tokens get shorter as their company JWT nears its end. Without this floor, renewing at half life would become a busy
/// loop.
const EARLIEST_RENEWAL: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A proxy's absurd `Retry-After` must not park a client for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

/// The age at which to renew: 40 to 50% of the lifetime. The jitter only ever brings it forward, so the old credential
/// still has half its lifetime when the new one arrives. Readers that reload rarely, such as Karmada, rely on that.
pub fn renew_at(lifetime: Duration, jitter: f64) -> Duration {
    lifetime.mul_f64(0.4 + 0.1 * jitter).max(EARLIEST_RENEWAL)
}

/// The wait after the `failures`th failure in a row. It doubles from 1 s to 30 s, shrinks again as the time `left` on
/// the old credential runs out, and is never shorter than the server asked.
pub fn retry_in(failures: u32, retry_after: Option<Duration>, left: Duration, jitter: f64) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(SLOWEST_RETRY);
    let hurried = if left.is_zero() { doubled } else { doubled.min((left / 4).max(FIRST_RETRY)) };
    let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
    hurried.mul_f64(0.5 + 0.5 * jitter).max(asked.mul_f64(1.0 + 0.1 * jitter))
}

/// A duration as a message should show it: whole seconds, unless it is under one.
pub fn rounded(duration: Duration) -> Span {
    if duration < Duration::from_secs(1) { Span(duration) } else { Span::from_secs(duration.as_secs()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn renewal_comes_by_half_life_and_never_in_a_busy_loop() {
        assert_eq!([0.0, 1.0].map(|jitter| renew_at(HOUR, jitter).as_secs()), [1440, 1800]);
        assert_eq!(renew_at(Duration::ZERO, 0.0), EARLIEST_RENEWAL);
    }

    #[test]
    fn retries_double_up_to_a_cap() {
        let waits = [1, 2, 3, 6, u32::MAX].map(|failures| retry_in(failures, None, HOUR, 1.0).as_secs());
        assert_eq!(waits, [1, 2, 4, 30, 30]);
        assert_eq!(retry_in(6, None, HOUR, 0.0).as_secs(), 15);
    }

    #[test]
    fn retries_hurry_as_the_credential_runs_out_and_relax_once_it_has() {
        let waits = [40, 2, 0].map(|left| retry_in(9, None, Duration::from_secs(left), 1.0).as_secs());
        assert_eq!(waits, [10, 1, 30]);
    }

    #[test]
    fn retry_after_is_honoured_even_in_a_hurry_but_not_for_ever() {
        let left = Duration::from_secs(2);
        assert_eq!(retry_in(1, Some(Duration::from_secs(90)), left, 0.0).as_secs(), 90);
        assert_eq!(retry_in(1, Some(Duration::MAX), left, 0.0), LONGEST_RETRY_AFTER);
    }
}
