//! `/admin/v1/members`.

use std::sync::Arc;

use axum::response::Response;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Admin, Listing};
use crate::{
    domain::text::quoted,
    server::{
        http::{
            answer,
            problem::{MEDIA_TYPE, Problem},
        },
        members::{MemberAnswer, MemberList},
        paging::page_size,
        roles::AdminError,
    },
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UnknownMember {
    #[serde(flatten)]
    problem: Problem,
    /// Why this replica refused the latest change of its config, or null. That change may have added the member.
    config_error: Option<String>,
}

/// List the members in this replica's config
#[utoipa::path(
    get, path = "/admin/v1/members", tag = "admin", operation_id = "members_list", security(("bearer" = [])), params(Listing),
    responses(
        (status = 200, description = "A page", body = MemberList),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let Listing { limit, cursor } = admin.query()?;
            let (size, live) = (page_size(limit)?, &admin.operator.context.live);
            admin.server.begin_reading_all(&admin.operator, "members").await?;
            Ok(admin.server.list_members(live, &cursor.unwrap_or_default(), size))
        })
        .await
}

/// Show one member
///
/// If this replica has none of a pull member's keys, it tries to fetch them first, for up to 5 s.
#[utoipa::path(
    get, path = "/admin/v1/members/{name}", tag = "admin", operation_id = "members_show", security(("bearer" = [])),
    params(("name" = String, Path, description = "The member's name")),
    responses(
        (status = 200, description = "The member", body = MemberAnswer),
        (status = 404, description = "The config in force has no such member", body = UnknownMember, content_type = "application/problem+json"),
    ),
)]
pub async fn show(admin: Admin) -> Result<Response, Problem> {
    let server = Arc::clone(&admin.server);
    let outcome = admin.run(|admin| async move {
        admin.server.begin_reading_all(&admin.operator, "members").await?;
        let name = String::from_utf8_lossy(&admin.segment(0)).into_owned();
        let missing = || AdminError::NotFound(format!("the config has no member {}", quoted(&name)));
        admin.server.show_member(&admin.operator.context.live, &name).await.ok_or_else(missing)
    });
    match outcome.await {
        Err(problem) if problem.status == StatusCode::NOT_FOUND => {
            let body = UnknownMember { problem, config_error: server.config_error() };
            let mut response = answer::json(StatusCode::NOT_FOUND, &body);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
            Ok(response)
        }
        other => other,
    }
}
