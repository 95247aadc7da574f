//! Lists that come a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::roles::AdminError;

/// A page of large items ends early once their texts are this long, so that a client's limit of 1 MiB holds it.
pub const MOST_TEXT: usize = 300 << 10;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// `items` holds one more than `size` if there is another page.
    pub fn new(mut items: Vec<T>, size: usize, cursor: impl FnOnce(&T) -> String) -> Self {
        let has_more = items.len() > size;
        items.truncate(size);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

pub fn page_size(limit: Option<i64>) -> Result<usize, AdminError> {
    let size = Some(limit.unwrap_or(100)).filter(|limit| (1..=1000).contains(limit));
    size.map(|size| size as usize).ok_or_else(|| AdminError::Invalid("limit must be from 1 to 1000".to_owned()))
}
