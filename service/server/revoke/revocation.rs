//! A revocation as the admin API and the audit log show it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Selection;
use crate::{
    domain::{revocation::Effect, time::rfc3339},
    server::store::Record,
};

/// An entry of the revocation log.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    /// Its position in the log.
    pub id: i64,
    /// token, subject, username, target, namespace, key, trust, cluster or rule.
    pub kind: String,
    #[serde(flatten)]
    pub selection: Selection,
    /// For a subject: the first `iat` with which a company JWT works again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fresh_from: Option<String>,
    /// For a block that has ended: the entry that lifted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifted_by: Option<i64>,
    /// For a lift: the block that it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifts: Option<i64>,
    /// For an entry that a tenant made: its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// For an entry that was filed again after the database had lost it: the id that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refiles: Option<i64>,
    pub by: String,
    pub created_at: String,
}

impl From<&Record> for Revocation {
    fn from(record: &Record) -> Self {
        let entry = &record.entry;
        let (block, lifted_by, lifts) = match entry.effect {
            Effect::Block { lifted_by } => (true, lifted_by, None),
            Effect::Lift(block) => (false, None, Some(block)),
            Effect::Kill | Effect::Takeover => (false, None, None),
        };
        Self {
            id: entry.position,
            kind: entry.selector.kind().to_owned(),
            selection: Selection { block, reason: record.reason.clone(), ..Selection::of(&entry.selector) },
            fresh_from: entry.cutoff.map(|cutoff| rfc3339(cutoff + 1)),
            lifted_by,
            lifts,
            tenant: record.tenant.clone(),
            refiles: record.refiles,
            by: record.actor.clone(),
            created_at: rfc3339(record.created_at),
        }
    }
}
