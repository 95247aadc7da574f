//! The loop that keeps one credential fresh, whatever kind it is.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Error,
    schedule::{self, rounded},
};

/// Timers stand still while a machine is suspended, so long waits are cut into steps, with a look at the clocks after
/// each.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Something that expires and can be replaced.
pub trait Renewable {
    /// What messages call it: `token`, `certificate`.
    const NOUN: &str;
    /// How often to ask [`Self::is_still_good`], if at all.
    const CHECK_EVERY: Option<Duration> = None;

    /// Gets a new one and puts it in place. On failure the old one must stay as it was.
    fn renew(&mut self) -> impl Future<Output = Result<Lease>>;

    /// Returning `false` causes a renewal at once. An error means "cannot tell", and changes nothing.
    fn is_still_good(&mut self) -> impl Future<Output = Result<bool>> {
        async { Ok(true) }
    }
}

/// Renews `credential` until `stop`, and never gives up. `held` is the lease of a credential that is already in place.
pub async fn keep_fresh<R: Renewable>(credential: &mut R, mut held: Option<Lease>, stop: &CancellationToken) {
    let forever = async {
        loop {
            if let Some(lease) = held
                && !wait_until_due(credential, lease).await
            {
                tracing::warn!("the {} is no longer good; replacing it", R::NOUN);
                held = None;
            }
            held = Some(renew_with_retries(credential, held).await);
            // Whatever `renew` returns, this loop does not spin.
            sleep(schedule::renew_at(Duration::ZERO, 0.0)).await;
        }
    };
    stop.run_until_cancelled(forever).await;
}

/// A lifetime that is counting down: usually a credential's, and sometimes a plain wait. It is measured as time elapsed
/// on this machine, so this machine's clock need not agree with the issuer's.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    lifetime: Duration,
    age_at_start: Duration,
    since: Stopwatch,
}

impl Lease {
    /// For a credential that was issued just now.
    pub fn new(lifetime: Duration) -> Self {
        Self::aged(lifetime, Duration::ZERO)
    }

    /// For one that has already used up `age` of its lifetime.
    pub fn aged(lifetime: Duration, age: Duration) -> Self {
        Self { lifetime, age_at_start: age, since: Stopwatch::start() }
    }

    /// From three Unix times that were all read from one clock.
    pub fn between(start: i64, end: i64, now: i64) -> Self {
        let since_start = |time: i64| Duration::from_secs(time.saturating_sub(start).clamp(0, u32::MAX.into()) as u64);
        Self::aged(since_start(end), since_start(now))
    }

    /// The part of this lease that passes before it is due for renewal.
    pub fn until_renewal(&self) -> Self {
        Self { lifetime: schedule::renew_at(self.lifetime, fastrand::f64()), ..*self }
    }

    /// Waits until nothing is left.
    pub async fn run_out(&self) {
        while !self.left().is_zero() {
            sleep(self.left().min(LONGEST_SLEEP)).await;
        }
    }

    pub fn lifetime(&self) -> Duration {
        self.lifetime
    }

    pub fn age(&self) -> Duration {
        self.age_at_start.saturating_add(self.since.elapsed())
    }

    pub fn left(&self) -> Duration {
        self.lifetime.saturating_sub(self.age())
    }
}

/// Says how long the old credential has left, for the end of a message about a failed renewal.
pub fn time_left(noun: &str, held: Option<Lease>) -> String {
    match held.map(|lease| lease.left()) {
        None => format!("there is no working {noun}"),
        Some(Duration::ZERO) => format!("the old {noun} has expired"),
        Some(left) => format!("the old {noun} has {} left", rounded(left)),
    }
}

/// Measures elapsed time by the monotonic clock and by the wall clock, and takes the larger. The monotonic clock stops
/// while the machine is suspended, and the wall clock can be set back. A wall clock that jumps ahead costs only one
/// early renewal.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    monotonic: Instant,
    wall: SystemTime,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now() }
    }

    pub fn elapsed(&self) -> Duration {
        self.monotonic.elapsed().max(self.wall.elapsed().unwrap_or_default())
    }
}

/// Waits until it is time to renew. Returns `false`, early, if the credential stops being good.
async fn wait_until_due<R: Renewable>(credential: &mut R, lease: Lease) -> bool {
    let due = lease.until_renewal();
    // The two run concurrently, so that a check which hangs cannot make the renewal late.
    tokio::select! {
        () = due.run_out() => true,
        () = until_invalid(credential) => false,
    }
}

async fn until_invalid<R: Renewable>(credential: &mut R) {
    let Some(every) = R::CHECK_EVERY else { return std::future::pending().await };
    let (mut wait, mut failing) = (every, false);
    loop {
        sleep(wait).await;
        match credential.is_still_good().await {
            Ok(false) => return,
            Ok(true) => (wait, failing) = (every, false),
            Err(error) => {
                if !failing {
                    tracing::warn!("cannot tell whether the {} is still good: {error:#}", R::NOUN);
                }
                let asked = schedule::retry_in(1, Error::retry_after_in(&error), Duration::ZERO, fastrand::f64());
                (wait, failing) = (every.max(asked), true);
            }
        }
    }
}

async fn renew_with_retries<R: Renewable>(credential: &mut R, held: Option<Lease>) -> Lease {
    let mut failures = 0u32;
    loop {
        let error = match credential.renew().await {
            Ok(lease) => {
                tracing::info!(lifetime = %rounded(lease.lifetime), "renewed the {}", R::NOUN);
                return lease;
            }
            Err(error) => error,
        };
        failures = failures.saturating_add(1);
        let left = held.map(|lease| lease.left()).unwrap_or_default();
        let wait = schedule::retry_in(failures, Error::retry_after_in(&error), left, fastrand::f64());
        let (noun, left) = (R::NOUN, time_left(R::NOUN, held));
        tracing::warn!("cannot renew the {noun}: {error:#}; {left}; trying again in {}", rounded(wait));
        Lease::new(wait).run_out().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn time_spent_suspended_counts_against_a_lease() {
        let mut lease = Lease::new(HOUR);
        lease.since.wall -= 2 * HOUR;
        assert_eq!(lease.left(), Duration::ZERO);
    }

    #[test]
    fn setting_the_clock_back_does_not_lengthen_a_lease() {
        let mut lease = Lease::aged(HOUR, HOUR / 2);
        lease.since.wall += 2 * HOUR;
        assert!(lease.left() <= HOUR / 2);
    }

    struct HangingCheck(CancellationToken);

    impl Renewable for HangingCheck {
        const NOUN: &str = "thing";
        const CHECK_EVERY: Option<Duration> = Some(Duration::from_millis(1));

        async fn renew(&mut self) -> Result<Lease> {
            self.0.cancel();
            Ok(Lease::new(HOUR))
        }

        async fn is_still_good(&mut self) -> Result<bool> {
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn a_check_that_hangs_does_not_hold_up_renewal() {
        let stop = CancellationToken::new();
        let mut credential = HangingCheck(stop.clone());
        let renewing = keep_fresh(&mut credential, Some(Lease::new(Duration::from_millis(600))), &stop);
        tokio::time::timeout(Duration::from_secs(60), renewing).await.unwrap();
    }
}
