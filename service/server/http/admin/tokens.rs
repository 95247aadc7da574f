//! `/admin/v1/tokens` and `/admin/v1/holders`: the inventory.

use axum::response::Response;

use super::Admin;
use crate::server::{
    http::problem::Problem,
    inventory::{Filter, Found, Holder, TokenView},
};

/// List tokens, newest first
///
/// A tenant finds only those of its namespaces.
#[utoipa::path(
    get, path = "/admin/v1/tokens", tag = "admin", operation_id = "tokens_list", security(("bearer" = [])), params(Filter),
    responses(
        (status = 200, description = "A page", body = Found<TokenView>),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin.run(|admin| async move { admin.server.find_tokens(&admin.operator, &admin.query()?).await }).await
}

/// List who got tokens
///
/// It takes the filters of the list of tokens. Each page folds one run of tokens, so a holder can be on several pages.
#[utoipa::path(
    get, path = "/admin/v1/holders", tag = "admin", operation_id = "holders_list", security(("bearer" = [])), params(Filter),
    responses(
        (status = 200, description = "A page", body = Found<Holder>),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn holders(admin: Admin) -> Result<Response, Problem> {
    admin.run(|admin| async move { admin.server.find_holders(&admin.operator, &admin.query()?).await }).await
}
