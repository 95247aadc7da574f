//! Reading the revocation log for people, with who made each entry and why.

use super::{
    Record, Result, Store,
    revocations::{ENTRY_COLUMNS, entry},
    sql::{Arg, Row, Session},
};

const IS_BLOCK_IN_FORCE: &str = "expires_at IS NULL AND effect = 'block' AND link IS NULL";

impl Store {
    /// A page of the log, newest first.
    pub async fn records_before(&self, position: i64, limit: i64, blocks_only: bool) -> Result<Vec<Record>> {
        let rest = page(position, limit, blocks_only);
        self.admin.run(async |session| records(session, &rest, &[]).await).await
    }

    /// The same, of the entries that name one of these namespaces or that a tenant made for one.
    pub async fn records_within(
        &self,
        namespaces: &[String],
        position: i64,
        limit: i64,
        blocks_only: bool,
    ) -> Result<Vec<Record>> {
        if namespaces.is_empty() {
            return Ok(Vec::new());
        }
        let list: Vec<_> = (1..=namespaces.len()).map(|number| format!("${number}")).collect();
        // An index has this very expression.
        let namespace = "CASE kind WHEN 'target' THEN scope WHEN 'namespace' THEN name ELSE tenant END";
        let rest = format!("{namespace} IN ({}) AND {}", list.join(", "), page(position, limit, blocks_only));
        let args: Vec<Arg<'_>> = namespaces.iter().map(|namespace| namespace.as_str().into()).collect();
        self.searches.run(async |session| records(session, &rest, &args).await).await
    }

    pub async fn record(&self, id: i64) -> Result<Option<Record>> {
        self.admin.run(async |session| Ok(records(session, "id = $1", &[id.into()]).await?.pop())).await
    }

    /// The entry with this id, or else the one that was filed in its place.
    pub async fn original_or_refiled(&self, id: i64) -> Result<Option<Record>> {
        let rest = "id = $1 OR refiles = $1";
        self.admin.run(async |session| Ok(records(session, rest, &[id.into()]).await?.pop())).await
    }

    /// How many of the blocks in force in a namespace were made by tenants.
    pub async fn blocks_by_tenants(&self, namespace: &str) -> Result<i64> {
        self.admin
            .run(async |session| {
                session.begin_reading().await?;
                let sql = format!(
                    "SELECT count(*) FROM revocations WHERE {IS_BLOCK_IN_FORCE} AND tenant IS NOT NULL \
                     AND (kind = 'namespace' AND scope = '' AND name = $1 OR kind = 'target' AND scope = $1)"
                );
                session.run_built(&sql, &[namespace.into()]).await?.first().map_or(Ok(0), |row| row.get(0))
            })
            .await
    }
}

fn page(position: i64, limit: i64, blocks_only: bool) -> String {
    let kind = if blocks_only { IS_BLOCK_IN_FORCE } else { "TRUE" };
    format!("id < {position} AND {kind} ORDER BY id DESC LIMIT {limit}")
}

/// `rest` is all that follows `WHERE`.
async fn records(session: &mut Session, rest: &str, args: &[Arg<'_>]) -> Result<Vec<Record>> {
    let record = |row: &Row| {
        let (created_at, actor, reason) = (row.get(9)?, row.get(10)?, row.get(11)?);
        Ok(Record { entry: entry(row)?, created_at, actor, reason, tenant: row.get(12)?, refiles: row.get(13)? })
    };
    session.begin_reading().await?;
    let sql =
        format!("SELECT {ENTRY_COLUMNS}, created_at, actor, reason, tenant, refiles FROM revocations WHERE {rest}");
    session.run_built(&sql, args).await?.iter().map(record).collect()
}
