//! Revoking tokens, and lifting blocks. Neither is acknowledged before it is durable and this replica enforces it.

mod cautions;
mod count;
mod held;
mod holder;
pub mod impact;
mod listing;
mod operator;
pub mod refile;
mod revocation;
mod selection;
mod tenant_writes;

use std::time::Duration;

use serde_json::json;

pub(super) use self::tenant_writes::TenantWrites;
pub use self::{
    operator::{Preview, Revoked},
    revocation::Revocation,
    selection::checked_reason,
};
use super::{
    Server,
    context::Context,
    keys::KeyError,
    roles::{AdminError, Operator},
    store::{Lifting, NewEntry, Record, StoreError},
    verify::Rejection,
};
pub use crate::domain::revocation::Selection;
use crate::domain::revocation::Selector;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Revoker<'a> {
    Operator(&'a Operator),
    /// Whoever holds the one token that is revoked.
    Holder {
        namespace: &'a str,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum RevokeError {
    #[error("the revocation may not have been stored; try again, which is safe: {0}")]
    Store(#[from] StoreError),
    #[error("too many revocations of this namespace are waiting, so the token may still work: try again")]
    OverShare,
    #[error(transparent)]
    Unverifiable(#[from] Rejection),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(
        "the revocation {0} is stored, but this replica could not read it back, so it may not act on it yet; try again"
    )]
    Unconfirmed(i64),
    #[error("there is no revocation {0}: `brevet revocations --blocks` lists the blocks")]
    Unknown(i64),
    #[error("the revocation {0} is not a block in force; only a block can be lifted, and a revoked token stays dead")]
    NotInForce(i64),
}

impl Server {
    /// Stores one revocation, audits it, and waits until it is in force here. Run it to its end even if the caller hangs
    /// up, or a revocation could be stored with no audit line.
    async fn revoke(&self, context: &Context, by: Revoker<'_>, entry: NewEntry) -> Result<Revocation, RevokeError> {
        // 1. Append it to the log in the database. A key is destroyed in the same transaction.
        let record = match entry.selector {
            Selector::Key(_) => self.keys.revoke(entry).await?,
            _ => self.store.append(entry).await?,
        };

        // 2. It is durable, so it is audited whatever happens next.
        self.metrics.revocations.count(record.entry.selector.kind());
        audit(context, "revocation.created", by, &record);

        // 3. Wait for this replica's mirror to read it back, as every other replica's does.
        self.wait_for_mirror(&record).await
    }

    /// Ends a block, in the same three steps.
    async fn end_block(
        &self,
        operator: &Operator,
        block: i64,
        reason: Option<String>,
        tenant: Option<String>,
    ) -> Result<Revocation, RevokeError> {
        let record = match self.store.lift(block, operator.name(), reason, tenant).await? {
            Lifting::Lifted(record) => record,
            Lifting::Unknown => return Err(RevokeError::Unknown(block)),
            Lifting::NotInForce => return Err(RevokeError::NotInForce(block)),
        };
        audit(&operator.context, "revocation.lifted", Revoker::Operator(operator), &record);
        self.wait_for_mirror(&record).await
    }

    pub(super) async fn wait_for_mirror(&self, record: &Record) -> Result<Revocation, RevokeError> {
        let position = record.entry.position;
        let is_in_force = self.mirror.reach(position, LONGEST_WAIT).await;
        if is_in_force { Ok(record.into()) } else { Err(RevokeError::Unconfirmed(position)) }
    }
}

fn audit(context: &Context, event: &'static str, by: Revoker<'_>, record: &Record) {
    let line = json!(Revocation::from(record));
    match by {
        Revoker::Operator(operator) => operator.audit(event, line),
        // Any tenant can cause these, so they stay out of the room that is kept for administrators' changes.
        Revoker::Holder { namespace } => context.audit_for(namespace, event, line),
    }
}

impl From<RevokeError> for AdminError {
    fn from(error: RevokeError) -> Self {
        match error {
            RevokeError::Key(error) => error.into(),
            RevokeError::Unknown(_) => Self::NotFound(error.to_string()),
            RevokeError::NotInForce(_) => Self::Conflict(error.to_string()),
            RevokeError::OverShare => Self::OverShare,
            RevokeError::Store(_) | RevokeError::Unverifiable(_) | RevokeError::Unconfirmed(_) => {
                Self::unavailable(error)
            }
        }
    }
}
