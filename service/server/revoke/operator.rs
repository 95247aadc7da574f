//! An operator's revocation, its preview and its lift: what the role allows, and what the revocation kills.
//!
//! Run a change to its end even if the caller hangs up, or it could be stored with no audit line.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Revocation, RevokeError, Revoker, Selection,
    cautions::STOPS_OLDER_REPLICAS,
    impact::Impact,
    selection::{self, checked_reason},
};
use crate::{
    domain::{
        revocation::{Effect, HORIZON, Selector},
        roles::AdminRole,
    },
    infra::clock,
    server::{
        Server,
        keys::KeyError,
        roles::{AdminError, Operator},
        store::{Column, Detail, NewEntry, TokenQuery},
    },
};

/// A block is never swept, so those of tenants need a bound of their own.
const MOST_TENANT_BLOCKS: i64 = 100;
const LONGEST_TENANT_REASON: usize = 300;
const MAY_CHANGE: [AdminRole; 2] = [AdminRole::Admin, AdminRole::Tenant];

/// A revocation that is in force, and what it killed.
#[derive(Serialize, ToSchema)]
pub struct Revoked {
    #[serde(flatten)]
    pub revocation: Revocation,
    #[serde(flatten)]
    pub impact: Impact,
}

/// What a revocation would kill now.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// token, subject, username, target, namespace, key, trust, cluster or rule.
    pub kind: String,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub impact: Impact,
}

impl Server {
    /// Stores nothing, so an auditor may ask too.
    pub async fn preview(&self, operator: &Operator, selection: &Selection) -> Result<Preview, AdminError> {
        let entry = self.entry_for(operator, selection).await?;
        if let Selector::Key(key) = &entry.selector
            && self.keys.ring().get(key).is_none()
        {
            return Err(KeyError::Unknown(key.clone()).into());
        }
        operator.audit("admin.read", json!({"what": "preview"}));
        let impact = self.impact(operator, &entry, self.before(&entry.selector), i64::MAX).await;
        let selection = Selection { block: selection.block, reason: entry.reason, ..Selection::of(&entry.selector) };
        Ok(Preview { kind: entry.selector.kind().to_owned(), selection, impact })
    }

    /// With `force`, it goes ahead even if that stops a replica of 0.1.0.
    pub async fn revoke_as(
        &self,
        operator: &Operator,
        selection: &Selection,
        force: bool,
    ) -> Result<Revoked, AdminError> {
        // 1. May this operator revoke that?
        operator.require(&MAY_CHANGE)?;
        let entry = self.entry_for(operator, selection).await?;
        self.spare_older_replicas(&entry, force).await?;

        // 2. Put it in force.
        let before = self.before(&entry.selector);
        let revocation = match &entry.tenant {
            Some(namespace) => self.revoke_as_tenant(operator, namespace, entry.clone()).await?,
            None => self.revoke(&operator.context, Revoker::Operator(operator), entry.clone()).await?,
        };

        // 3. Only then count what it killed.
        let impact = self.impact(operator, &entry, before, revocation.id).await;
        let (id, is_complete) = (revocation.id, impact.incomplete.is_empty());
        let line = json!({"id": id, "matched": impact.matched, "subjects": impact.subjects, "complete": is_complete});
        operator.audit("admin.counted", line);
        Ok(Revoked { revocation, impact })
    }

    pub async fn lift(
        &self,
        operator: &Operator,
        block: i64,
        reason: Option<String>,
    ) -> Result<Revocation, AdminError> {
        operator.require(&MAY_CHANGE)?;
        let reason = checked_reason(reason).map_err(AdminError::Invalid)?;
        check_length(operator, reason.as_deref())?;
        if operator.role() == AdminRole::Admin {
            return Ok(self.end_block(operator, block, reason, None).await?);
        }
        let record = {
            let _turn = self.wait_for_turn(operator).await?;
            self.store.record(block).await?
        };
        let namespace = record.as_ref().and_then(|record| record.entry.selector.as_deref().namespace());
        // A neighbour's block looks like no block.
        let namespace = namespace.filter(|namespace| operator.sees(namespace)).ok_or(RevokeError::Unknown(block))?;
        if record.as_ref().is_some_and(|record| record.tenant.is_none()) {
            return Err(AdminError::Forbidden(format!(
                "the revocation {block} is an administrator's, so only one can lift it"
            )));
        }
        let mut ticket = self.tenant_writes.join_as_tenant(operator.as_tenant(namespace)).await?;
        let _writer = self.tenant_writes.proceed(&mut ticket, namespace, HORIZON).await?;
        Ok(self.end_block(operator, block, reason, Some(namespace.to_owned())).await?)
    }

    pub(super) async fn spare_older_replicas(&self, entry: &NewEntry, force: bool) -> Result<(), AdminError> {
        // A database that hides its sessions must not hold up a revocation.
        if !entry.selector.stops_older_replicas() || force || !self.store.has_older_replica().await.unwrap_or(false) {
            return Ok(());
        }
        Err(AdminError::Conflict(format!(
            "nothing was revoked: Brevet 0.1.0 is connected to the database, or was a moment ago. Upgrade it, revoke by \
             namespace or user name instead, or pass --force (force=true). With that, {STOPS_OLDER_REPLICAS}"
        )))
    }

    /// The entry that a selection stands for. A tenant's names its namespace.
    async fn entry_for(&self, operator: &Operator, selection: &Selection) -> Result<NewEntry, AdminError> {
        let mut entry = selection::entry(selection, operator.name()).map_err(AdminError::Invalid)?;
        check_length(operator, entry.reason.as_deref())?;
        let is_tenant = operator.role() == AdminRole::Tenant;
        if is_tenant {
            let namespace = match entry.selector.as_deref() {
                Selector::Token(id) => self.namespace_of_own_token(operator, id).await?,
                other => other.namespace().map(str::to_owned).ok_or_else(|| {
                    let why =
                        "a tenant revokes by token id, target or namespace, since the rest can reach other namespaces";
                    AdminError::Forbidden(why.to_owned())
                })?,
            };
            operator.require_namespace(&namespace)?;
            entry.tenant = Some(namespace);
        }
        selection::resolve(&mut entry, operator.config(), !is_tenant).map_err(AdminError::Invalid)?;
        Ok(entry)
    }

    /// A neighbour's token looks like no token.
    async fn namespace_of_own_token(&self, operator: &Operator, id: &str) -> Result<String, AdminError> {
        let _turn = self.wait_for_turn(operator).await?;
        let (now, mut namespace) = (clock::now(), None);
        // This writes out the replica's own queue.
        self.gaps(operator, now, now).await?;
        let equal = vec![(Column::Id, id.to_owned())];
        let query = TokenQuery { namespaces: operator.namespaces(), equal, ..TokenQuery::default() };
        self.for_each_token(&query, Detail::Names, |token| namespace = Some(token.namespace)).await?;
        let why = "the inventory has no such token in your namespaces: revoke its target, which needs no record";
        namespace.ok_or_else(|| AdminError::NotFound(why.to_owned()))
    }

    async fn revoke_as_tenant(
        &self,
        operator: &Operator,
        namespace: &str,
        entry: NewEntry,
    ) -> Result<Revocation, AdminError> {
        let mut ticket = self.tenant_writes.join_as_tenant(operator.as_tenant(namespace)).await?;
        let _writer = self.tenant_writes.proceed(&mut ticket, namespace, HORIZON).await?;
        if entry.effect != Effect::Kill && self.store.blocks_by_tenants(namespace).await? >= MOST_TENANT_BLOCKS {
            return Err(AdminError::Conflict(format!(
                "tenants have {MOST_TENANT_BLOCKS} blocks in force in {namespace}: lift one, or revoke without a block"
            )));
        }
        Ok(self.revoke(&operator.context, Revoker::Operator(operator), entry).await?)
    }
}

fn check_length(operator: &Operator, reason: Option<&str>) -> Result<(), AdminError> {
    if operator.role() == AdminRole::Tenant && reason.is_some_and(|reason| reason.len() > LONGEST_TENANT_REASON) {
        return Err(AdminError::Invalid(format!("a tenant's reason must be at most {LONGEST_TENANT_REASON} bytes")));
    }
    Ok(())
}
