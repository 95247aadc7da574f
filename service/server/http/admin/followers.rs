//! `/admin/v1/followers`.

use axum::response::Response;

use super::{Admin, Listing};
use crate::server::{feed::FollowerList, http::problem::Problem, paging::page_size};

/// List the followers of all replicas, with their versions and lags
#[utoipa::path(
    get, path = "/admin/v1/followers", tag = "admin", operation_id = "followers_list", security(("bearer" = [])), params(Listing),
    responses(
        (status = 200, description = "A page", body = FollowerList),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let Listing { limit, cursor } = admin.query()?;
            admin.server.list_followers(&admin.operator, &cursor.unwrap_or_default(), page_size(limit)?).await
        })
        .await
}
