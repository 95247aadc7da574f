//! The periods in which rows may be missing: those that replicas have admitted, and those of replicas that fell silent.

use std::collections::BTreeMap;

use super::{hour_of, within};
use crate::{
    domain::inventory::{Cause, Gap},
    server::store::{
        Result, Store,
        sql::{Arg, Row, Session},
    },
};

/// A replica reports every 2 s. One whose rows are further behind than this counts as silent.
const SILENT_AFTER: i64 = 6;
const MOST_SILENT: usize = 1000;

impl Store {
    /// The gaps that touch this period, in these namespaces. `own` is the asking replica, which knows its own state.
    pub async fn gaps(&self, from: i64, until: i64, namespaces: Option<&[String]>, own: i64) -> Result<Vec<Gap>> {
        let mut args = vec![from.into(), until.into(), hour_of(from).into()];
        let admitted = format!(
            "SELECT cause, min(starts_at), max(ends_at) FROM token_inventory_gaps \
             WHERE hour >= $3 AND ends_at >= $1 AND starts_at <= $2 AND (namespace = '' OR {}) GROUP BY cause",
            within(namespaces, &mut args)
        );
        let gap = |row: &Row| Ok(Gap { cause: Cause::named(row.get(0)?), from: row.get(1)?, until: row.get(2)? });
        self.searches
            .run(async |session| {
                session.begin_reading().await?;
                let silent = format!(
                    "SELECT '{}', complete_until, serves_until FROM token_inventory_writers WHERE id <> $3 \
                     AND serves_until >= $1 AND complete_until <= $2 AND complete_until < {} / 1000000 - {SILENT_AFTER} \
                     ORDER BY serves_until DESC LIMIT {MOST_SILENT}",
                    Cause::Silent.name(),
                    session.clock()
                );
                let mut rows = session.run_built(&admitted, &args).await?;
                rows.extend(session.run_built(&silent, &[from.into(), until.into(), own.into()]).await?);
                rows.iter().map(gap).collect()
            })
            .await
    }
}

/// Stores gaps, each with its namespace, which is empty for all. Storing one twice changes nothing.
pub async fn admit(session: &mut Session, gaps: &[(String, Gap)]) -> Result<()> {
    // In one order, so that two replicas cannot deadlock.
    let mut merged = BTreeMap::<_, Gap>::new();
    for (namespace, gap) in gaps {
        merged.entry((hour_of(gap.until), gap.cause.name(), namespace.as_str())).or_insert(*gap).widen(*gap);
    }
    let rows: Vec<[Arg<'_>; 5]> = merged
        .into_iter()
        .map(|((hour, cause, namespace), gap)| {
            [hour.into(), cause.into(), namespace.into(), gap.from.into(), gap.until.into()]
        })
        .collect();
    let [least, greatest] = if session.is_postgres() { ["least", "greatest"] } else { ["min", "max"] };
    let on_conflict = format!(
        "ON CONFLICT (hour, cause, namespace) DO UPDATE SET \
         starts_at = {least}(token_inventory_gaps.starts_at, excluded.starts_at), \
         ends_at = {greatest}(token_inventory_gaps.ends_at, excluded.ends_at)"
    );
    session.insert_all("token_inventory_gaps (hour, cause, namespace, starts_at, ends_at)", &rows, &on_conflict).await
}
