//! What to do when a revocation cannot be stored.

use anyhow::anyhow;
use reqwest::StatusCode;

use crate::{client::Error, domain::revocation::Selection};

/// Adds to Brevet's 503 the lines of config that end the same tokens.
pub fn advise(error: anyhow::Error, selection: &Selection) -> anyhow::Error {
    let is_unavailable = Error::status_in(&error) == Some(StatusCode::SERVICE_UNAVAILABLE);
    let Some(selector) = selection.selector().ok().filter(|_| is_unavailable) else { return error };
    let block = Selection { reason: selection.reason.clone(), ..Selection::of(&selector) }.as_config_block();
    anyhow!(
        "{error:#}\nA block in Brevet's config needs no database. Add this to the config, or to a file that it includes:\n\
         blocks:\n  - {block}\n\
         Removing it revives what it blocks, so run this command again first, once the database is back."
    )
}
