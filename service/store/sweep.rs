//! Deleting what can match nothing any more. Every replica does it; none needs to lead.

use super::{Result, Store};
use crate::revocation::SWEEP_MARGIN;

const BATCH: usize = 2000;

/// The newest entry that is past the margin stays, and all after it. So a replica that has been in touch within the
/// margin always finds its last entry, and a missing one means that the database has lost writes.
const REVOCATIONS: &str = "DELETE FROM revocations WHERE id IN (SELECT id FROM revocations WHERE expires_at <= $1 \
    AND id < (SELECT max(id) FROM revocations WHERE id < $1 * 1000000) LIMIT $2) RETURNING id";
const USED_JWTS: &str = "DELETE FROM used_jwts WHERE digest IN (SELECT digest FROM used_jwts WHERE expires_at <= $1 LIMIT $2) RETURNING expires_at";

impl Store {
    /// Returns how many rows went.
    pub async fn sweep(&self) -> Result<usize> {
        let mut swept = 0;
        for sql in [REVOCATIONS, USED_JWTS] {
            loop {
                let batch = self.delete_batch(sql).await?;
                swept += batch;
                if batch < BATCH {
                    break;
                }
            }
        }
        Ok(swept)
    }

    async fn delete_batch(&self, sql: &'static str) -> Result<usize> {
        self.admin
            .run(async |session| {
                session.begin_writing().await?;
                let before = session.now().await? / 1_000_000 - SWEEP_MARGIN;
                Ok(session.run(sql, &[before.into(), (BATCH as i64).into()]).await?.len())
            })
            .await
    }
}
