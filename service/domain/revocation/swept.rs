//! What is remembered of the entries that have been swept.

use serde::{Deserialize, Serialize};

use super::horizon_of;
use crate::domain::tokens::TokenFacts;

/// Bounds on the tokens that swept entries could have killed.
///
/// If the clock was right, those tokens have all expired. If it was ahead, refusing them keeps the revoked ones dead.
/// A token issued after the sweep has a later stamp, so it works as soon as the clock is right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Swept {
    /// The highest position, and the latest expiry, of any swept entry.
    pub position: i64,
    pub expiry: i64,
    /// The highest position of a swept entry that was older than any token can be. It covers a token whose expiry
    /// came from a wrong clock too.
    pub position_past_horizon: i64,
}

impl Swept {
    /// Takes note of an entry that is swept at the time `now`.
    pub fn add(&mut self, position: i64, expiry: i64, now: i64) {
        let position_past_horizon = if horizon_of(position) <= now { position } else { 0 };
        self.merge(Self { position, expiry, position_past_horizon });
    }

    pub fn merge(&mut self, other: Self) {
        self.position = self.position.max(other.position);
        self.expiry = self.expiry.max(other.expiry);
        self.position_past_horizon = self.position_past_horizon.max(other.position_past_horizon);
    }

    /// `last` is the log's last position, which new tokens are stamped with. It is below the bounds only if the log
    /// has lost its end, and new tokens must work then too.
    pub(super) fn covers(&self, token: &TokenFacts<'_>, last: i64) -> bool {
        token.position < self.position_past_horizon.min(last)
            || (token.position < self.position.min(last) && token.expires <= self.expiry)
    }
}
