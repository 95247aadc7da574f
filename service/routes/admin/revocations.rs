//! `/admin/v1/revocations`.

use axum::response::Response;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{Admin, Page, Selection, invalid, page_size, selection::checked_reason};
use crate::{
    revocation::Effect,
    routes::problem::Problem,
    server::revoke::RevokeError,
    store::Record,
    support::{
        clock::rfc3339,
        text::{nearest, quoted},
    },
};

/// An entry of the revocation log.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    /// Its position in the log.
    pub id: i64,
    /// token, subject, username, target, namespace or key.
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
    pub by: String,
    pub created_at: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// 1 to 1000. Default: 100.
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<i64>,
    /// Only the blocks in force.
    blocks: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Why {
    reason: Option<String>,
}

/// Revoke tokens
///
/// When it answers, the revocation is durable and this replica enforces it.
#[utoipa::path(
    post, path = "/admin/v1/revocations", tag = "admin", operation_id = "revocations_create", security(("bearer" = [])),
    request_body = Selection,
    responses((status = 201, description = "The entry", body = Revocation), (status = "default", description = "An error", body = Problem)),
)]
pub async fn create(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(StatusCode::CREATED, |admin| async move {
            let entry =
                selection(admin.json()?)?.into_entry(&admin.live.config, admin.name()).map_err(Problem::bad_request)?;
            let record = admin
                .server
                .revoke(entry, |record| admin.audit("revocation.created", json!(Revocation::from(record))))
                .await?;
            Ok(Revocation::from(&record))
        })
        .await
}

/// List revocations, newest first
#[utoipa::path(
    get, path = "/admin/v1/revocations", tag = "admin", operation_id = "revocations_list", security(("bearer" = [])), params(Listing),
    responses((status = 200, description = "A page", body = Page<Revocation>), (status = "default", description = "An error", body = Problem)),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(StatusCode::OK, |admin| async move {
            let Listing { limit, cursor, blocks } = admin.query()?;
            let size = page_size(limit)?;
            let records = admin
                .server
                .store
                .records_before(cursor.unwrap_or(i64::MAX), size + 1, blocks.unwrap_or(false))
                .await?;
            admin.audit("admin.read", json!({"what": "revocations"}));
            Ok(Page::new(records.iter().map(Revocation::from).collect(), size, |last| last.id.to_string()))
        })
        .await
}

/// Lift a block
///
/// New tokens can be issued again. No token comes back to life.
#[utoipa::path(
    delete, path = "/admin/v1/revocations/{id}", tag = "admin", operation_id = "revocations_lift", security(("bearer" = [])),
    params(("id" = i64, Path, description = "The block"), Why),
    responses((status = 200, description = "The entry that lifts it", body = Revocation), (status = "default", description = "An error", body = Problem)),
)]
pub async fn lift(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(StatusCode::OK, |admin| async move {
            let id = admin.call.parts.uri.path().rsplit('/').next().and_then(|id| id.parse().ok());
            let id = id.ok_or_else(|| Problem::bad_request("a revocation's id is a number"))?;
            let reason = checked_reason(admin.query::<Why>()?.reason).map_err(Problem::bad_request)?;
            let audit = |record: &Record| admin.audit("revocation.lifted", json!(Revocation::from(record)));
            Ok(Revocation::from(&admin.server.lift(id, admin.name(), reason, audit).await?))
        })
        .await
}

/// A mistyped `cluster` would widen a revocation and a mistyped `block` would drop one, so no field is passed over.
fn selection(fields: Map<String, Value>) -> Result<Selection, Problem> {
    if let Some(field) = fields.keys().find(|field| !Selection::FIELDS.contains(&field.as_str())) {
        let known = nearest(field, Selection::FIELDS).unwrap_or_default();
        return Err(Problem::bad_request(format!("unknown field {}; did you mean '{known}'?", quoted(field))));
    }
    serde_json::from_value(fields.into()).map_err(|error| invalid("the body", &error))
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
            by: record.actor.clone(),
            created_at: rfc3339(record.created_at),
        }
    }
}

impl From<RevokeError> for Problem {
    fn from(error: RevokeError) -> Self {
        match error {
            RevokeError::Key(error) => error.into(),
            RevokeError::Unknown(_) => Self::new(StatusCode::NOT_FOUND, error),
            RevokeError::NotInForce(_) => Self::new(StatusCode::CONFLICT, error),
            RevokeError::Store(_) | RevokeError::Unconfirmed(_) => Self::unavailable(error),
        }
    }
}
