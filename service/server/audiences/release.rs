//! Releasing an audience, which frees a place in its namespace's quota and lets another target have it.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    domain::{roles::AdminRole, text::quoted},
    server::{
        Server,
        revoke::checked_reason,
        roles::{AdminError, Operator},
    },
};

/// An audience that has no owner any more.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Released {
    pub audience: String,
    /// The target that owned it.
    pub target: String,
    /// The id of the revocation that killed this target's tokens.
    pub revocation: i64,
}

impl Server {
    /// Takes an audience from its owner, and revokes the owner's tokens in the same transaction. Run it to its end even
    /// if the caller hangs up, or it could be stored with no audit line.
    pub async fn release_audience(
        &self,
        operator: &Operator,
        audience: &str,
        reason: Option<String>,
    ) -> Result<Released, AdminError> {
        operator.require(&[AdminRole::Admin])?;
        let reason = checked_reason(reason).map_err(AdminError::Invalid)?;
        if let Some(target) = operator.config().policy.spelled().get(audience) {
            return Err(AdminError::Conflict(format!(
                "the config spells out {target}, which therefore always owns its audience: take it out of the config first"
            )));
        }
        let released = self.store.release_audience(audience, operator.name(), reason.as_deref()).await;
        let released = released.map_err(|why| {
            AdminError::Unavailable(format!("the audience may not have been released; try again: {why}"))
        })?;
        let (target, record) = released.ok_or_else(|| {
            let fix = "`brevet audiences` lists those that have an owner";
            AdminError::NotFound(format!("no target owns the audience {}: {fix}", quoted(audience)))
        })?;
        let id = record.entry.position;
        self.metrics.revocations.count(record.entry.selector.kind());
        operator
            .audit("audience.released", json!({"audience": audience, "target": target, "id": id, "reason": reason}));
        self.wait_for_mirror(&record).await?;
        Ok(Released { audience: audience.to_owned(), target: target.to_string(), revocation: id })
    }
}
