//! `/admin/v1/audiences`.

use std::collections::BTreeMap;

use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Admin, Listing, Why};
use crate::{
    domain::time::rfc3339,
    server::{
        audiences::Released,
        http::problem::Problem,
        paging::{Page, page_size},
        roles::AdminError,
    },
};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Audience {
    pub audience: String,
    /// The pair that owns it.
    pub target: String,
    /// The config spells the pair out.
    pub configured: bool,
    /// When its first token was issued; null if none has been.
    pub since: Option<String>,
}

/// List audiences and their owners
#[utoipa::path(
    get, path = "/admin/v1/audiences", tag = "admin", operation_id = "audiences_list", security(("bearer" = [])), params(Listing),
    responses(
        (status = 200, description = "A page", body = Page<Audience>),
        (status = 400, description = "The query is not valid", body = Problem),
    ),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let Listing { limit, cursor } = admin.query()?;
            let (size, after) = (page_size(limit)?, cursor.unwrap_or_default().replace('\0', ""));
            let _turn = admin.server.begin_reading_all(&admin.operator, "audiences").await?;
            let mut page = BTreeMap::new();
            for owned in admin.server.store.audiences_after(&after, size as i64 + 1).await? {
                page.insert(owned.audience, (owned.owner, false, Some(rfc3339(owned.since))));
            }
            for pair in admin.operator.config().policy.spelled().after(&after).iter().take(size + 1) {
                let stored = page.remove(pair.as_audience());
                let since = stored.filter(|(owner, ..)| owner == pair).and_then(|(_, _, since)| since);
                page.insert(pair.audience(), (pair.clone(), true, since));
            }
            let items = page.into_iter().map(|(audience, (owner, configured, since))| Audience {
                audience,
                target: owner.to_string(),
                configured,
                since,
            });
            Ok(Page::new(items.collect(), size, |last| last.audience.clone()))
        })
        .await
}

/// Release an audience
///
/// Its owner's tokens are revoked, and the next target that asks for the audience gets it.
#[utoipa::path(
    delete, path = "/admin/v1/audiences/{audience}", tag = "admin", operation_id = "audiences_release", security(("bearer" = [])),
    params(
        ("audience" = String, Path, description = "The audience, such as team-a-deployer", pattern = r"^[^\x00-\x1f\x7f-\x9f]+$"),
        Why,
    ),
    responses(
        (status = 200, description = "What was released", body = Released),
        (status = 400, description = "The audience or the query is not valid", body = Problem),
        (status = 404, description = "No target owns the audience", body = Problem),
        (status = 409, description = "The config spells out the audience's owner", body = Problem),
    ),
)]
pub async fn release(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(|admin| async move {
            let audience = String::from_utf8(admin.segment(0)).ok().filter(|text| !text.contains(char::is_control));
            let audience =
                audience.ok_or_else(|| AdminError::Invalid("an audience is printable UTF-8 text".to_owned()))?;
            admin.server.release_audience(&admin.operator, audience.trim(), admin.query::<Why>()?.reason).await
        })
        .await
}
