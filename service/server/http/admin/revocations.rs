//! `/admin/v1/revocations`, and `/admin/v1/refilings`.

use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{Admin, Why, invalid};
use crate::{
    domain::text::{nearest, quoted},
    server::{
        http::{answer::json, problem::Problem},
        paging::Page,
        revoke::{
            Preview, Revocation, Revoked, Selection,
            refile::{RefileOptions, Refiled},
        },
        roles::AdminError,
    },
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// 1 to 1000. Default: 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<i64>,
    /// Only the blocks in force.
    blocks: Option<bool>,
}

/// A mistyped `dryRun` would revoke, so an unknown parameter is an error.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Options {
    /// Store nothing, and say what would die. 0.1.0 ignores this and revokes, but refuses `dryRun` in the body.
    dry_run: Option<bool>,
    /// Revoke a trust, a cluster or a rule although that stops a connected replica of 0.1.0.
    force: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RevocationRequest {
    #[serde(flatten)]
    selection: Selection,
    /// The same as the parameter.
    #[serde(default)]
    dry_run: bool,
}

/// Revoke tokens
///
/// When it answers 201, the revocation is durable and this replica enforces it. A tenant may name a token, a target or
/// a namespace of its own. An auditor may only ask for a dry run.
#[utoipa::path(
    post, path = "/admin/v1/revocations", tag = "admin", operation_id = "revocations_create", security(("bearer" = [])),
    params(Options), request_body = RevocationRequest,
    responses(
        (status = 200, description = "For a dry run: what would die", body = Preview),
        (status = 201, description = "The entry, and what it killed", body = Revoked),
        (status = 400, description = "The body does not select exactly one thing, or has an unknown field, trust or cluster", body = Problem),
        (status = 404, description = "There is no such key, or no such token in a tenant's namespaces", body = Problem),
        (status = 409, description = "It would stop a replica of 0.1.0, or a tenant's namespace has too many blocks", body = Problem),
    ),
)]
pub async fn create(admin: Admin) -> Result<Response, Problem> {
    admin
        .respond(|admin| async move {
            let (Options { dry_run, force }, request) = (admin.query()?, request(admin.json()?)?);
            let (server, operator, selection) = (&admin.server, &admin.operator, &request.selection);
            Ok(if request.dry_run || dry_run == Some(true) {
                json(StatusCode::OK, &server.preview(operator, selection).await?)
            } else {
                json(StatusCode::CREATED, &server.revoke_as(operator, selection, force == Some(true)).await?)
            })
        })
        .await
}

/// List revocations, newest first
///
/// A tenant sees those that name one of its namespaces.
#[utoipa::path(
    get, path = "/admin/v1/revocations", tag = "admin", operation_id = "revocations_list", security(("bearer" = [])), params(Listing),
    responses(
        (status = 200, description = "A page", body = Page<Revocation>),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let Listing { limit, cursor, blocks } = admin.query()?;
            admin.server.list_revocations(&admin.operator, limit, cursor, blocks == Some(true)).await
        })
        .await
}

/// Lift a block
///
/// New tokens can be issued again. No token comes back to life. A tenant may lift only what a tenant made.
#[utoipa::path(
    delete, path = "/admin/v1/revocations/{id}", tag = "admin", operation_id = "revocations_lift", security(("bearer" = [])),
    params(("id" = i64, Path, description = "The block"), Why),
    responses(
        (status = 200, description = "The entry that lifts it", body = Revocation),
        (status = 400, description = "The id or the query is not valid", body = Problem),
        (status = 404, description = "There is no such revocation", body = Problem),
        (status = 409, description = "The revocation is not a block in force", body = Problem),
    ),
)]
pub async fn lift(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let id = String::from_utf8_lossy(&admin.segment(0)).parse();
            let id = id.map_err(|_| AdminError::Invalid("a revocation's id is a number".to_owned()))?;
            admin.server.lift(&admin.operator, id, admin.query::<Why>()?.reason).await
        })
        .await
}

/// File a revocation again that the database has lost
///
/// The body is an entry as it was listed or audited. Sending it twice changes nothing.
#[utoipa::path(
    post, path = "/admin/v1/refilings", tag = "admin", operation_id = "revocations_refile", security(("bearer" = [])),
    params(RefileOptions), request_body = Revocation,
    responses(
        (status = 200, description = "What was done", body = Refiled),
        (status = 400, description = "The body is not an entry", body = Problem),
        (status = 409, description = "The database has another entry with this id, or this one needs `force`", body = Problem),
    ),
)]
pub async fn refile(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            Ok(Refiled { outcome: admin.server.refile(&admin.operator, &admin.json()?, admin.query()?).await? })
        })
        .await
}

/// A mistyped `cluster` would widen a revocation and a mistyped `block` would drop one, so no field is passed over.
fn request(fields: Map<String, Value>) -> Result<RevocationRequest, AdminError> {
    let known = || Selection::FIELDS.into_iter().chain(["dryRun"]);
    if let Some(field) = fields.keys().find(|field| known().all(|known| known != field.as_str())) {
        let meant = nearest(field, known()).unwrap_or_default();
        return Err(AdminError::Invalid(format!("unknown field {}; did you mean '{meant}'?", quoted(field))));
    }
    // With a null for its subject, the revocation of a subject would be that of its whole trust.
    let names = |field: &str| fields.get(field).is_some_and(|value| !value.is_null());
    let narrow = ["tokenId", "subject", "username", "target", "namespace", "key", "rule"];
    if let Some(null) =
        narrow.iter().find(|field| fields.contains_key(**field)).filter(|_| !narrow.iter().any(|field| names(field)))
    {
        return Err(AdminError::Invalid(format!(
            "{null} is null: give it a value, or leave it out to revoke more widely"
        )));
    }
    serde_json::from_value(fields.into()).map_err(|error| invalid("the body", &error))
}
