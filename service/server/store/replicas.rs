//! Finding replicas of 0.1.0 among the database's sessions. They write nothing that would show them.

use std::time::Duration;

use super::{Result, Store, sql::Session};

/// A session of our own role shows its last statement, and 0.1.0 polls with no comment before it. One of another role,
/// such as a sidecar's, shows only its name. So a sidecar whose URL sets `application_name` is missed.
const FIND: &str = "SELECT count(*), count(*) FILTER (WHERE usename = session_user) FROM pg_stat_activity \
    WHERE datname = current_database() AND CASE WHEN state IS NULL THEN application_name = 'brevet' \
    ELSE query LIKE 'SELECT (extract(epoch %FROM keys_version)%' AND state_change > now() - interval '10 s' END";

/// Behind a pooler, newer replicas' statements hide most of an older one's. The inventory remembers when one was seen.
const SEEN_LATELY: &str = "SELECT 1 FROM token_inventory_gaps WHERE cause = 'olderReplica' \
    AND ends_at > extract(epoch FROM now()) - 300 AND hour > extract(epoch FROM now()) - 3900 LIMIT 1";

impl Store {
    /// Whether one is connected, or has issued a token in the last five minutes.
    pub async fn has_older_replica(&self) -> Result<bool> {
        if self.connector.postgres().is_none() {
            return Ok(false);
        }
        let look = async |session: &mut Session| {
            Ok(session.row(FIND.to_owned()).await?.get::<i64>(0)? > 0 || !session.script(SEEN_LATELY).await?.is_empty())
        };
        self.admin.run_within(Duration::from_secs(2), look).await
    }

    /// Whether one with the role of the full servers is connected, which probably issues tokens.
    pub async fn has_older_issuer(&self) -> Result<bool> {
        if self.connector.postgres().is_none() {
            return Ok(false);
        }
        self.inventory.run(async |session| Ok(session.row(FIND.to_owned()).await?.get::<i64>(1)? > 0)).await
    }
}
