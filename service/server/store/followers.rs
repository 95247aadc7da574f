//! The followers' reports, which replicas pool.

use super::{
    Result, Store,
    sql::{Arg, Row},
};
use crate::domain::feed::roster::{FORGET_AFTER, MOST_OF_A_CLUSTER, Report};

const COLUMNS: &str = "cluster, kind, name, version, address, lag, started_at, seen_at, left_at";
const KEEP_THE_LATER: &str = "ON CONFLICT (cluster, kind, name) DO UPDATE SET version = excluded.version, \
    address = excluded.address, lag = excluded.lag, started_at = excluded.started_at, seen_at = excluded.seen_at, \
    left_at = excluded.left_at WHERE feed_followers.seen_at <= excluded.seen_at";
const PRUNE: &str = "DELETE FROM feed_followers WHERE (cluster, kind, name) IN (SELECT cluster, kind, name FROM \
    (SELECT cluster, kind, name, seen_at, row_number() OVER (PARTITION BY cluster ORDER BY seen_at DESC) AS place \
    FROM feed_followers) AS ranked WHERE place > $1 OR seen_at < $2)";

impl Store {
    /// Stores this replica's new reports, and returns those of all replicas. They must be in the order of their keys,
    /// so that two replicas cannot deadlock.
    pub async fn pool_followers(&self, reports: &[Report], now: i64) -> Result<Vec<Report>> {
        self.inventory
            .run(async |session| {
                if reports.is_empty() {
                    session.begin_reading().await?;
                } else {
                    session.begin_writing().await?;
                    let rows: Vec<_> = reports.iter().map(row_of).collect();
                    session.insert_all(&format!("feed_followers ({COLUMNS})"), &rows, KEEP_THE_LATER).await?;
                    session.run(PRUNE, &[(MOST_OF_A_CLUSTER as i64).into(), (now - FORGET_AFTER).into()]).await?;
                }
                let all = session.run_built(&format!("SELECT {COLUMNS} FROM feed_followers"), &[]).await?;
                all.iter().map(report_of).collect()
            })
            .await
    }
}

fn row_of(report: &Report) -> [Arg<'_>; 9] {
    let Report { cluster, kind, name, version, address, lag, started_at, seen_at, left_at } = report;
    let [cluster, kind, name, version, address] =
        [cluster, kind, name, version, address].map(|text| text.as_str().into());
    [cluster, kind, name, version, address, Arg::Int(*lag), (*started_at).into(), (*seen_at).into(), Arg::Int(*left_at)]
}

fn report_of(row: &Row) -> Result<Report> {
    Ok(Report {
        cluster: row.get(0)?,
        kind: row.get(1)?,
        name: row.get(2)?,
        version: row.get(3)?,
        address: row.get(4)?,
        lag: row.get(5)?,
        started_at: row.get(6)?,
        seen_at: row.get(7)?,
        left_at: row.get(8)?,
    })
}
