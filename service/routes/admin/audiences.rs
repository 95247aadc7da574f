//! `/admin/v1/audiences`.

use std::{collections::BTreeMap, ops::Bound};

use axum::response::Response;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{Admin, Page, page_size};
use crate::{routes::problem::Problem, support::clock::rfc3339};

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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// 1 to 1000. Default: 100.
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// List audiences and their owners
#[utoipa::path(
    get, path = "/admin/v1/audiences", tag = "admin", operation_id = "audiences_list", security(("bearer" = [])), params(Listing),
    responses((status = 200, description = "A page", body = Page<Audience>), (status = "default", description = "An error", body = Problem)),
)]
pub async fn list(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(StatusCode::OK, |admin| async move {
            let Listing { limit, cursor } = admin.query()?;
            let (size, after) = (page_size(limit)?, cursor.unwrap_or_default().replace('\0', ""));
            let mut page = BTreeMap::new();
            for owned in admin.server.store.audiences_after(&after, size + 1).await? {
                page.insert(owned.audience, (owned.owner, false, Some(rfc3339(owned.since))));
            }
            let spelled =
                admin.live.config.policy.spelled().range::<str, _>((Bound::Excluded(&*after), Bound::Unbounded));
            for (audience, pair) in spelled.take(size as usize + 1) {
                let since = page.remove(audience).filter(|(owner, ..)| owner == pair).and_then(|(_, _, since)| since);
                page.insert(audience.clone(), (pair.clone(), true, since));
            }
            admin.audit("admin.read", json!({"what": "audiences"}));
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
