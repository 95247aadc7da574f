//! `/admin/v1/explain`: what `brevet explain` says, and what only the store knows besides.

use axum::response::Response;

use super::Admin;
use crate::server::{
    config::explain::{Explanation, Question},
    http::problem::Problem,
};

/// Say which rule decides, and why
///
/// It also checks blocks, the subject's cutoff (against the claims' iat, or now) and the audience's owner.
#[utoipa::path(
    post, path = "/admin/v1/explain", tag = "admin", security(("bearer" = [])), request_body = Question,
    responses(
        (status = 200, description = "The decision", body = Explanation),
        (status = 400, description = "The body is not valid, or names an unknown trust", body = Problem),
    ),
)]
pub async fn explain(admin: Admin) -> Result<Response, Problem> {
    admin.run(|admin| async move { admin.server.explain(&admin.operator, &admin.json()?).await }).await
}
