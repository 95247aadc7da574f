//! `brevet audiences`.

use anyhow::Result;

use super::Access;
use crate::{cli::output, routes::admin::audiences::Audience};

pub async fn run(access: Access) -> Result<()> {
    let page = access.sign_in().await?.list::<Audience>("/audiences", usize::MAX).await?;
    if access.format.is_json() {
        return output::json(&page);
    }
    let rows = page.items.into_iter().map(|owned| {
        let how = if owned.configured { "config" } else { "first use" };
        [owned.audience, owned.target, how.to_owned(), owned.since.unwrap_or_default()]
    });
    output::table(["AUDIENCE", "OWNER", "BY", "FIRST TOKEN"], rows)
}
