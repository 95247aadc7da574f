//! `/admin/v1/clusters`.

use axum::response::Response;

use super::{Admin, Listing};
use crate::server::{access::RuleView, http::problem::Problem, paging::Page};

/// List the rules that can give a token for a cluster
#[utoipa::path(
    get, path = "/admin/v1/clusters/{name}/rules", tag = "admin", operation_id = "clusters_rules", security(("bearer" = [])),
    params(("name" = String, Path, description = "The cluster's name"), Listing),
    responses(
        (status = 200, description = "A page, in the order in which the rules are tried", body = Page<RuleView>),
        (status = 400, description = "The query is not valid", body = Problem),
        (status = 404, description = "The config in force has no such cluster", body = Problem),
    ),
)]
pub async fn rules(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let (Listing { limit, cursor }, name) = (admin.query()?, admin.segment(1));
            admin.server.rules_for(&admin.operator, &String::from_utf8_lossy(&name), limit, cursor.as_deref()).await
        })
        .await
}
