//! `/admin/v1/whoami` and `/admin/v1/why`: what any role may ask about itself.

use axum::response::Response;
use serde_json::json;

use super::Admin;
use crate::server::{
    exchange::why::{WhyAnswer, WhyQuestion},
    http::problem::Problem,
    roles::SignedIn,
};

/// Show the bearer's role
#[utoipa::path(
    get, path = "/admin/v1/whoami", tag = "admin", security(("bearer" = [])),
    responses((status = 200, description = "Whom the bearer signs in", body = SignedIn)),
)]
pub async fn whoami(admin: Admin) -> Result<Response, Problem> {
    admin.operator.audit("admin.read", json!({"what": "whoami"}));
    admin.run(|admin| async move { Ok(admin.operator.signed_in()) }).await
}

/// Say why your own company JWT is refused a target
///
/// The answer names no rule, and no value that a rule demands. Nothing is issued.
#[utoipa::path(
    post, path = "/admin/v1/why", tag = "admin", security(("bearer" = [])), request_body = WhyQuestion,
    responses(
        (status = 200, description = "What an exchange would say, and why", body = WhyAnswer),
        (status = 400, description = "The body or the target is not valid", body = Problem),
    ),
)]
pub async fn why(admin: Admin) -> Result<Response, Problem> {
    admin.run(|admin| async move { admin.server.why(&admin.operator, &admin.json()?).await }).await
}
