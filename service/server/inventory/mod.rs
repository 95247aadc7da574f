//! The inventory: a record of each token that was issued, for people to search.
//!
//! It informs and never decides. An exchange only adds to a queue, and a revocation kills a token whose record is
//! missing. In return, each way to lose records leaves a *gap*, which every answer about that period admits.

mod filter;
mod holders;
mod queue;
mod search;
mod sweep;
mod view;
mod writer;

use std::time::Duration;

pub(super) use self::queue::Inventory;
pub use self::{
    filter::{Filter, State},
    holders::Holder,
    view::{Found, Incomplete, TokenView},
};
use super::{Server, roles::Operator, store::StoreError};
use crate::{
    domain::{
        inventory::{Cause, Gap},
        tokens::{Claims, id},
    },
    infra::clock,
};

/// How long a reading waits for this replica's own queue, so that it finds a token that was issued a moment ago.
const LONGEST_FLUSH: Duration = Duration::from_secs(1);
/// A gap is a time in which tokens were handed out, which an exchange that waits for the database does this much later.
const LONGEST_EXCHANGE: i64 = 30;

impl Server {
    /// The first second in which a token can have been issued that has not expired.
    pub(super) fn oldest_unexpired(&self, now: i64) -> i64 {
        let ring = self.keys.ring();
        now - ring.keys().iter().map(|key| key.stored.longest_ttl).fold(self.live().config.longest_ttl(), i64::max)
    }

    /// Writes out this replica's queue, and returns the gaps that touch a period of issue.
    pub(super) async fn gaps(&self, operator: &Operator, from: i64, until: i64) -> Result<Vec<Gap>, StoreError> {
        let is_written = self.inventory.flush(LONGEST_FLUSH).await;
        let (now, until) = (clock::now(), until.saturating_add(LONGEST_EXCHANGE));
        let mut gaps = self.store.gaps(from, until, operator.namespaces(), self.inventory.writer).await?;
        if !is_written {
            let from = now - self.inventory.lag().as_secs() as i64 - 1;
            gaps.extend((from <= until).then_some(Gap { cause: Cause::Silent, from, until: now }));
        }
        if !operator.config().settings.inventory.is_on && !gaps.iter().any(|gap| gap.cause == Cause::Off) {
            gaps.push(Gap { cause: Cause::Off, from, until: now });
        }
        Ok(gaps)
    }

    /// For a token whose signature has verified. One whose id does not start with its time came from 0.1.0.
    pub(super) fn note_issuer_of(&self, token: &Claims) {
        if id::issued_at(&token.jti) != Some(token.iat) {
            self.inventory.admit("", Gap::at(Cause::OlderReplica, token.iat));
        }
    }
}
