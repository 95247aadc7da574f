//! Listing the revocation log, as far as a role may see it.

use super::{Revocation, Selection};
use crate::server::{
    Server,
    paging::{Page, page_size},
    roles::{AdminError, Operator},
};

impl Server {
    /// The config's `blocks`, of which a tenant sees those that name one of its namespaces. The cursor is a count.
    pub async fn list_config_blocks(
        &self,
        operator: &Operator,
        limit: Option<i64>,
        cursor: Option<&str>,
    ) -> Result<Page<Selection>, AdminError> {
        let (size, _turn) = (page_size(limit)?, self.begin_reading(operator, "config blocks").await?);
        let invalid = |_| AdminError::Invalid("cursor must be the `next` of the page before".to_owned());
        let skipped: u32 = cursor.map_or(Ok(0), str::parse).map_err(invalid)?;
        let is_seen = |block: &&Selection| {
            let namespace = block.namespace.as_deref().or_else(|| block.target.as_deref()?.split('/').next());
            operator.namespaces().is_none() || namespace.is_some_and(|namespace| operator.sees(namespace))
        };
        let blocks = operator.config().blocks.written.iter().filter(is_seen).skip(skipped as usize).take(size + 1);
        Ok(Page::new(blocks.cloned().collect(), size, |_| (skipped as usize + size).to_string()))
    }

    /// A page, newest first. A tenant sees the entries that name its namespaces, and not who else made them, or why.
    pub async fn list_revocations(
        &self,
        operator: &Operator,
        limit: Option<i64>,
        before: Option<i64>,
        blocks_only: bool,
    ) -> Result<Page<Revocation>, AdminError> {
        let (size, before) = (page_size(limit)?, before.unwrap_or(i64::MAX));
        let _turn = self.begin_reading(operator, "revocations").await?;
        let records = match operator.namespaces() {
            None => self.store.records_before(before, size as i64 + 1, blocks_only).await?,
            Some(own) => self.store.records_within(own, before, size as i64 + 1, blocks_only).await?,
        };
        let mut items: Vec<_> = records.iter().map(Revocation::from).collect();
        for entry in items.iter_mut().filter(|entry| operator.namespaces().is_some() && entry.tenant.is_none()) {
            (entry.by, entry.selection.reason) = ("an administrator".to_owned(), None);
        }
        Ok(Page::new(items, size, |last| last.id.to_string()))
    }
}
