//! `/admin/v1/config-blocks`.

use axum::response::Response;

use super::{Admin, Listing};
use crate::server::{http::problem::Problem, paging::Page, revoke::Selection};

/// List the blocks in this replica's config
///
/// A tenant sees those that name one of its namespaces.
#[utoipa::path(
    get, path = "/admin/v1/config-blocks", tag = "admin", operation_id = "config_blocks_list", security(("bearer" = [])), params(Listing),
    responses(
        (status = 200, description = "A page", body = Page<Selection>),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let Listing { limit, cursor } = admin.query()?;
            admin.server.list_config_blocks(&admin.operator, limit, cursor.as_deref()).await
        })
        .await
}
