//! When an entry may be forgotten. The store, the index and the journal must agree on it.

use super::{HORIZON, SWEEP_MARGIN};

/// In memory an expiry takes 32 bits, and this one is that of an entry which is kept for ever.
pub const NEVER: u32 = u32::MAX;

/// By then every token has expired that was stamped before this position.
pub fn horizon_of(position: i64) -> i64 {
    position / 1_000_000 + HORIZON
}

pub fn narrow(time: i64) -> u32 {
    time.max(0).try_into().unwrap_or(NEVER)
}

pub fn is_over(expires: u32, store_time: i64) -> bool {
    expires != NEVER && i64::from(expires) <= store_time - SWEEP_MARGIN
}
