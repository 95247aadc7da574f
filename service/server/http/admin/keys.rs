//! `/admin/v1/keys`.

use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::Admin;
use crate::{
    domain::{roles::AdminRole, time::rfc3339, tokens::Algorithm},
    server::{
        Server,
        http::problem::Problem,
        keys::{Key, Stage},
        paging::Page,
    },
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SigningKey {
    pub kid: String,
    pub algorithm: Algorithm,
    pub state: Stage,
    pub created_at: String,
    /// When it began to sign.
    pub active_from: Option<String>,
    pub retired_at: Option<String>,
    /// When a retired key leaves the JWKS.
    pub published_until: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// Default: every algorithm.
    pub algorithm: Option<Algorithm>,
}

/// List the signing keys
#[utoipa::path(
    get, path = "/admin/v1/keys", tag = "admin", operation_id = "keys_list", security(("bearer" = [])),
    responses((status = 200, description = "Every key", body = Page<SigningKey>)),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            admin.server.begin_reading_all(&admin.operator, "keys").await?;
            Ok(keys(&admin.server))
        })
        .await
}

/// Rotate the signing keys
///
/// The next key takes over. Tokens that the old one signed keep working.
#[utoipa::path(
    post, path = "/admin/v1/keys/rotate", tag = "admin", operation_id = "keys_rotate", security(("bearer" = [])),
    request_body = Rotation,
    responses(
        (status = 200, description = "Every key, afterwards", body = Page<SigningKey>),
        (status = 400, description = "The body is not valid", body = Problem),
    ),
)]
pub async fn rotate(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            admin.operator.require(&[AdminRole::Admin])?;
            let algorithms =
                admin.json::<Rotation>()?.algorithm.map_or(Algorithm::ALL.to_vec(), |algorithm| vec![algorithm]);
            admin.server.keys.rotate(&algorithms, admin.operator.name()).await?;
            admin.operator.audit("keys.rotated", json!({ "algorithms": algorithms }));
            Ok(keys(&admin.server))
        })
        .await
}

fn keys(server: &Server) -> Page<SigningKey> {
    let describe = |key: &Key| SigningKey {
        kid: key.id().to_owned(),
        algorithm: key.algorithm,
        state: Stage::of(&key.stored),
        created_at: rfc3339(key.stored.created_at),
        active_from: key.stored.active_from.map(rfc3339),
        retired_at: key.stored.retired_at.map(rfc3339),
        published_until: server.keys.rules().published_until(&key.stored).map(rfc3339),
    };
    Page { items: server.keys.ring().keys().iter().map(describe).collect(), next: None }
}
