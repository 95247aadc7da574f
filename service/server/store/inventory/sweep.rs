//! Keeping the inventory within its age and its size. Each call deletes one batch, and any replica may make it.

use std::collections::BTreeMap;

use super::{gaps::admit, hour_of};
use crate::{
    domain::{
        inventory::{Cause, Gap},
        roles::TENANTS_SHARE,
        targets::BREVET,
        tokens::id,
    },
    server::store::{Result, Store, sql::Arg},
};

const MOST_TRIMMED_NAMESPACES: usize = 10_000;

impl Store {
    /// Deletes rows from the whole hours that are over `age` seconds old, and says whether more may be left.
    pub async fn sweep_inventory(&self, age: i64) -> Result<bool> {
        self.inventory
            .run(async |session| {
                session.begin_writing().await?;
                let now = session.now().await?;
                self.clocks.check(now)?;
                let (hour, batch) = (hour_of(now - age), self.inventory_batch() as i64);
                // It is stored, since `keep` may be raised later.
                admit(session, &[(String::new(), Gap { cause: Cause::Swept, from: 0, until: hour })]).await?;
                let sql = "SELECT max(id) FROM \
                    (SELECT id FROM token_inventory WHERE id < $1 ORDER BY id LIMIT $2) AS oldest";
                let last = session.run(sql, &[id::first_at(hour).as_str().into(), batch.into()]).await?.pop();
                if let Some(last) = last.map(|row| row.get::<Option<String>>(0)).transpose()?.flatten() {
                    session.run("DELETE FROM token_inventory WHERE id <= $1", &[last.as_str().into()]).await?;
                    return Ok(true);
                }
                // The latest writer stays, since it tells the next one since when nothing has been recorded.
                let sql = format!(
                    "DELETE FROM token_inventory_counts WHERE hour < {hour}; \
                     DELETE FROM token_inventory_gaps WHERE hour < {hour}; \
                     DELETE FROM token_inventory_writers WHERE coalesce(serves_until, seen_at) < {hour} \
                     AND seen_at < (SELECT max(seen_at) FROM token_inventory_writers)"
                );
                session.script(sql).await.map(|_| false)
            })
            .await
    }

    /// The inventory's bytes, and those of its largest namespaces, the largest first.
    pub async fn inventory_sizes(&self) -> Result<(i64, Vec<(String, i64)>)> {
        let sql = format!(
            "SELECT namespace, CAST(sum(bytes) AS BIGINT), CAST(sum(sum(bytes)) OVER () AS BIGINT) \
             FROM token_inventory_counts GROUP BY namespace ORDER BY 2 DESC LIMIT {MOST_TRIMMED_NAMESPACES}"
        );
        let rows = self.inventory.run(async |session| session.script(sql).await).await?;
        let sizes = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>()?;
        Ok((rows.first().map_or(Ok(0), |row| row.get(2))?, sizes))
    }

    /// Deletes the oldest rows of a namespace, or of the tenants' sign-ins, while they have over `most` bytes, and admits
    /// the gap. Returns how many went.
    pub async fn trim_inventory(&self, share: &str, most: i64) -> Result<usize> {
        let its_rows = match share {
            TENANTS_SHARE => "namespace = 'brevet' AND secret = 'tenant'",
            BREVET => "namespace = 'brevet' AND secret <> 'tenant'",
            _ => "namespace = $1",
        };
        self.inventory
            .run(async |session| {
                session.begin_writing().await?;
                // The size is read anew for each batch, since other replicas may be trimming the same rows.
                let sql = format!(
                    "DELETE FROM token_inventory WHERE {its_rows} AND id <= (SELECT max(id) FROM \
                     (SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS older FROM \
                      (SELECT id, bytes FROM token_inventory WHERE {its_rows} ORDER BY id LIMIT $2) AS oldest) AS summed \
                     WHERE older < (SELECT sum(bytes) FROM token_inventory_counts WHERE namespace = $1) - $3) \
                     RETURNING issued_at, bytes"
                );
                let args = [share.into(), (self.inventory_batch() as i64).into(), most.into()];
                let rows = session.run_built(&sql, &args).await?;
                let (mut freed, mut gap) = (BTreeMap::<i64, i64>::new(), None::<Gap>);
                for row in &rows {
                    let issued = Gap::at(Cause::Trimmed, row.get(0)?);
                    *freed.entry(hour_of(issued.from)).or_default() += row.get::<i64>(1)?;
                    gap.get_or_insert(issued).widen(issued);
                }
                for (hour, bytes) in freed {
                    let args: [Arg<'_>; 3] = [hour.into(), share.into(), bytes.into()];
                    let sql = "UPDATE token_inventory_counts SET bytes = bytes - $3 WHERE hour = $1 AND namespace = $2";
                    session.run(sql, &args).await?;
                }
                // If no row is left, somebody has emptied the table by hand, and the counts would call for trimming for ever.
                let sql = format!(
                    "DELETE FROM token_inventory_counts WHERE namespace = $1 \
                     AND (bytes <= 0 OR NOT EXISTS (SELECT 1 FROM token_inventory WHERE {its_rows}))"
                );
                session.run_built(&sql, &[share.into()]).await?;
                admit(session, gap.map(|gap| (share.to_owned(), gap)).as_slice()).await?;
                Ok(rows.len())
            })
            .await
    }
}
