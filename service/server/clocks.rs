//! Whether the time can be trusted.
//!
//! Expiry, cutoffs, sweeps and key rotation all rest on it. This replica's clock and the database's check each other.
//! When both are stepped together, as they always are with SQLite, the monotonic clock shows the step. It cannot show
//! whether the step is a fault or the fix of one, so the `iat` of company JWTs decides that.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Instant,
};

use crate::{
    domain::time::{CLOCK_TOLERANCE, Span},
    infra::clock,
};

/// A company JWT confirms the clock if its `iat` is within this many seconds of it.
const FRESH: i64 = 60;
/// A machine that was paused also sees a jump ahead, and an unready replica may get no JWT to confirm it with. So the
/// jump is believed after this many seconds. That is safe, since a sweep that comes too early revives nothing.
const BELIEVE_JUMP_AFTER: i64 = 900;

/// The wall-clock times here are those of the process's start, as the wall clock would put it now. That stays the
/// same while the clock runs evenly, and moves when it is stepped.
pub struct Clocks {
    started: Instant,
    is_shared_with_database: bool,
    first_start: i64,
    /// The start as of the last check that found no jump ahead, and how long the process had run by then.
    steady_start: AtomicI64,
    steady_at: AtomicI64,
    /// The earliest start that a company JWT has confirmed.
    confirmed_start: AtomicI64,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ClockFault {
    #[error(
        "the database's clock is {} {} this replica's, and over 5m is unsafe: fix time synchronisation on whichever is wrong",
        Span::from_secs(.0.unsigned_abs()),
        if *.0 > 0 { "ahead of" } else { "behind" }
    )]
    Apart(i64),
    #[error(
        "this replica's clock has jumped {} {}: fix it or, if it is right now, restart this replica",
        Span::from_secs(.0.unsigned_abs()),
        if *.0 > 0 { "ahead" } else { "back" }
    )]
    Jumped(i64),
}

impl Clocks {
    pub fn new(is_shared_with_database: bool) -> Self {
        let first_start = clock::now();
        Self {
            first_start,
            started: Instant::now(),
            is_shared_with_database,
            steady_start: AtomicI64::new(first_start),
            steady_at: AtomicI64::new(0),
            confirmed_start: AtomicI64::new(i64::MAX),
        }
    }

    /// `store_time` is the database's time now, in seconds.
    pub fn check(&self, store_time: i64) -> Result<(), ClockFault> {
        self.check_at(store_time, clock::now(), self.uptime())
    }

    /// Takes note of the `iat` of a company JWT that has verified.
    pub fn witness(&self, issued_at: i64, store_time: i64) {
        self.witness_at(issued_at, store_time, clock::now(), self.uptime());
    }

    fn check_at(&self, store_time: i64, now: i64, uptime: i64) -> Result<(), ClockFault> {
        if (store_time - now).abs() > CLOCK_TOLERANCE {
            return Err(ClockFault::Apart(store_time - now));
        }
        let (start, confirmed) = (now - uptime, self.confirmed_start.load(Relaxed));
        if confirmed != i64::MAX && start < confirmed - CLOCK_TOLERANCE {
            return Err(ClockFault::Jumped(start - confirmed));
        }
        if self.is_shared_with_database {
            let (jump, steady_at) = (start - self.steady_start.load(Relaxed), self.steady_at.load(Relaxed));
            let has_returned =
                [confirmed, self.first_start].iter().any(|known| start.abs_diff(*known) <= CLOCK_TOLERANCE as u64);
            if jump > CLOCK_TOLERANCE && !has_returned && uptime - steady_at < BELIEVE_JUMP_AFTER {
                return Err(ClockFault::Jumped(jump));
            }
            // Every review comes through here, so this writes once a second.
            if uptime != steady_at {
                self.steady_start.store(start, Relaxed);
                self.steady_at.store(uptime, Relaxed);
            }
        }
        Ok(())
    }

    fn witness_at(&self, issued_at: i64, store_time: i64, now: i64, uptime: i64) {
        let start = now - uptime;
        let is_news = start < self.confirmed_start.load(Relaxed).saturating_sub(FRESH)
            || (self.is_shared_with_database && start > self.steady_start.load(Relaxed) + FRESH);
        if is_news && issued_at.abs_diff(now) <= FRESH as u64 && (store_time - now).abs() <= CLOCK_TOLERANCE {
            self.confirmed_start.fetch_min(start, Relaxed);
            self.steady_start.store(start, Relaxed);
        }
    }

    fn uptime(&self) -> i64 {
        self.started.elapsed().as_secs() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    /// One clock for the replica and the database, and the time at the start.
    fn shared() -> (Clocks, i64) {
        let clocks = Clocks::new(true);
        let start = clocks.first_start;
        (clocks, start)
    }

    fn check(clocks: &Clocks, now: i64, uptime: i64) -> Result<(), ClockFault> {
        clocks.check_at(now, now, uptime)
    }

    #[test]
    fn a_jump_ahead_is_believed_once_it_has_lasted_or_a_fresh_jwt_confirms_it() {
        let (clocks, start) = shared();
        assert_eq!(check(&clocks, start + DAY + 899, 899), Err(ClockFault::Jumped(DAY)));
        assert_eq!(check(&clocks, start + DAY + 900, 900), Ok(()));

        let (clocks, start) = shared();
        clocks.witness_at(start, start + DAY, start + DAY, 0);
        assert_eq!(check(&clocks, start + DAY, 0), Err(ClockFault::Jumped(DAY)));
        clocks.witness_at(start + DAY, start + DAY, start + DAY, 0);
        assert_eq!(check(&clocks, start + DAY, 0), Ok(()));
    }

    #[test]
    fn a_jump_back_is_a_fault_only_if_a_jwt_had_confirmed_the_earlier_time_and_waiting_does_not_end_it() {
        let (clocks, start) = shared();
        assert_eq!([check(&clocks, start - DAY + 1, 1), check(&clocks, start + 2, 2)], [Ok(()), Ok(())]);

        clocks.witness_at(start, start, start, 0);
        assert_eq!(check(&clocks, start - DAY + 5000, 5000), Err(ClockFault::Jumped(-DAY)));
        assert_eq!(check(&clocks, start + 5000, 5000), Ok(()));
    }

    #[test]
    fn clocks_that_return_to_a_confirmed_time_are_trusted_even_if_the_idp_strayed_with_them() {
        let (clocks, start) = shared();
        for now in [start, start + DAY] {
            clocks.witness_at(now, now, now, 0);
        }
        assert_eq!(check(&clocks, start + 9, 9), Ok(()));
    }
}
