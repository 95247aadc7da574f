//! Deleting what can match nothing any more. Every replica does it; none needs to lead.
//!
//! That rests on the clock, which may be wrong. So each sweep records how far it got, and whatever a deleted row could
//! have refused stays refused, whatever the clock says later.

use super::{
    Result, Store,
    sql::{Arg, Row, Session},
};
use crate::domain::revocation::{SWEEP_MARGIN, Swept};

const BATCH: usize = 2000;
/// A time in seconds that no clock reaches.
const NEVER: i64 = 1_000_000_000_000_000_000;

/// The newest entry that is past the margin stays, and all after it. So a replica that has been in touch within the
/// margin always finds its last entry, and a missing one means that the database has lost writes.
const REVOCATIONS: &str = "DELETE FROM revocations WHERE id IN (SELECT id FROM revocations WHERE expires_at <= $1 \
    AND id < (SELECT max(id) FROM revocations WHERE id < $1 * 1000000) LIMIT $2) RETURNING expires_at, id";
const USED_JWTS: &str = "DELETE FROM used_jwts WHERE digest IN \
    (SELECT digest FROM used_jwts WHERE expires_at <= $1 LIMIT $2) RETURNING expires_at";

/// A number that says how far the sweeps have got, and that only rises.
///
/// Each is a row of `used_jwts`, so that it needs no migration. Its name is shorter than any digest, and [`NEVER`] is
/// added to its value, so that no release's sweep takes it for an expired JWT.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Position,
    Expiry,
    PositionPastHorizon,
    JwtExpiry,
}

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
                let now = session.now().await?;
                self.clocks.check(now)?;
                let rows = session.run(sql, &[(now - SWEEP_MARGIN).into(), (BATCH as i64).into()]).await?;
                let marks = if sql == REVOCATIONS { marks_of_revocations(&rows, now)? } else { mark_of_jwts(&rows)? };
                for (mark, value) in marks.into_iter().filter(|(_, value)| *value > 0) {
                    mark.raise(session, value).await?;
                }
                Ok(rows.len())
            })
            .await
    }
}

impl Mark {
    /// An SQL expression for the mark, which is 0 until a sweep has set it.
    pub fn select(self, session: &Session) -> String {
        let (name, bytes) = (self.name(), if session.is_postgres() { "BYTEA" } else { "BLOB" });
        format!("coalesce((SELECT expires_at - {NEVER} FROM used_jwts WHERE digest = CAST('{name}' AS {bytes})), 0)")
    }

    async fn raise(self, session: &mut Session, value: i64) -> Result<()> {
        let sql = "INSERT INTO used_jwts (digest, expires_at) VALUES ($1, $2) ON CONFLICT (digest) \
            DO UPDATE SET expires_at = excluded.expires_at WHERE used_jwts.expires_at < excluded.expires_at";
        session.run(sql, &[Arg::Bytes(self.name().as_bytes()), (NEVER + value).into()]).await.map(drop)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Position => "swept position",
            Self::Expiry => "swept expiry",
            Self::PositionPastHorizon => "swept position past horizon",
            Self::JwtExpiry => "swept JWT expiry",
        }
    }
}

fn marks_of_revocations(rows: &[Row], now: i64) -> Result<Vec<(Mark, i64)>> {
    let mut swept = Swept::default();
    for row in rows {
        swept.add(row.get(1)?, row.get(0)?, now);
    }
    Ok(vec![
        (Mark::Position, swept.position),
        (Mark::Expiry, swept.expiry),
        (Mark::PositionPastHorizon, swept.position_past_horizon),
    ])
}

fn mark_of_jwts(rows: &[Row]) -> Result<Vec<(Mark, i64)>> {
    let latest = rows.iter().try_fold(0, |latest: i64, row| row.get(0).map(|expires| latest.max(expires)))?;
    Ok(vec![(Mark::JwtExpiry, latest)])
}
