//! Writing a batch of rows, and with it how far this replica's rows are complete.

use std::{collections::BTreeMap, time::Instant};

use super::{gaps::admit, hour_of};
use crate::{
    domain::inventory::{Cause, Gap, TokenRecord},
    server::store::{
        Result, Store,
        sql::{Arg, Session},
    },
};

/// A shorter time with no replica is taken for a restart. A longer one may have been a rollback or a restore.
const LONGEST_RESTART: i64 = 30;

const TOKENS: &str = "token_inventory (id, kid, trust, subject, username, namespace, secret, cluster, rule, stamp, \
    issued_at, expires_at, group_names, groups_left_out, claims, address, fingerprint, bytes)";

/// What a replica tells the database. With no tokens and no gaps it is a heartbeat.
pub struct Report<'a> {
    /// Names this run of the replica.
    pub writer: i64,
    pub started: Instant,
    /// How many of its batches the database has acknowledged. This one is the next, unless it is empty.
    pub batches: i64,
    /// The database's time at the last report that it acknowledged, or 0.
    pub acknowledged_at: i64,
    pub tokens: &'a [TokenRecord],
    pub gaps: &'a [(String, Gap)],
    /// With this report, nothing is missing of what the replica handed out before this moment.
    pub complete_at: Instant,
    /// For how many seconds it may go on issuing tokens without another report. `None` if it records no more.
    pub serves_for: Option<i64>,
}

impl Store {
    /// After an error the same report may be sent again, also if it was in fact stored. Returns the database's time.
    pub async fn report(&self, report: &Report<'_>) -> Result<i64> {
        self.inventory
            .run(async |session| {
                session.begin_writing().await?;
                let lock = if session.is_postgres() { "FOR UPDATE" } else { "" };
                let sql = format!("SELECT batches, complete_until, seen_at, serves_until FROM token_inventory_writers WHERE id = $1 {lock}");
                let stored = session.run_built(&sql, &[report.writer.into()]).await?.pop();
                let now = session.now().await?;
                let time_of = |moment: Instant| now - moment.elapsed().as_secs() as i64 - 1;
                let (started, complete_until) = (time_of(report.started), time_of(report.complete_at));

                let mut gaps = report.gaps.to_vec();
                let mut admit_for_all = |cause, from, until| gaps.push((String::new(), Gap { cause, from, until }));
                let (stored_batches, stored_until, seen_at, serves_until) = match &stored {
                    Some(row) => (row.get(0)?, row.get(1)?, row.get(2)?, row.get::<Option<i64>>(3)?),
                    None => (0, started, 0, None),
                };
                if stored.is_none()
                    && let Some(last_heard) = last_heard(session).await?.filter(|time| *time < started - LONGEST_RESTART)
                {
                    admit_for_all(Cause::Unrecorded, last_heard, started);
                }
                if stored_batches < report.batches || seen_at < report.acknowledged_at {
                    admit_for_all(Cause::Lost, stored_until, now);
                } else if serves_until.is_some_and(|time| time.max(seen_at + LONGEST_RESTART) < now) {
                    // If the database only refused writes, others went on issuing too, and may have ended since.
                    admit_for_all(Cause::Unrecorded, seen_at, now);
                }
                if stored_batches <= report.batches {
                    insert(session, report.tokens).await?;
                }
                admit(session, &gaps).await?;

                let batches = report.batches + i64::from(!report.tokens.is_empty() || !report.gaps.is_empty());
                let writer = [
                    report.writer.into(),
                    batches.max(stored_batches).into(),
                    now.into(),
                    complete_until.into(),
                    Arg::Int(report.serves_for.map(|seconds| now + seconds)),
                ];
                let sql = "INSERT INTO token_inventory_writers (id, batches, seen_at, complete_until, serves_until) \
                    VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET \
                    batches = $2, seen_at = $3, complete_until = $4, serves_until = $5";
                session.run(sql, &writer).await.map(|_| now)
            })
            .await
    }

    /// For a token that no replica issued.
    pub async fn record_token(&self, token: TokenRecord) -> Result<()> {
        self.inventory
            .run(async |session| {
                session.begin_writing().await?;
                insert(session, &[token]).await
            })
            .await
    }
}

/// When the database last had word of any replica.
async fn last_heard(session: &mut Session) -> Result<Option<i64>> {
    let sql = "SELECT coalesce((SELECT max(seen_at) FROM token_inventory_writers), \
        (SELECT max(ends_at) FROM token_inventory_gaps WHERE cause <> 'swept'), (SELECT min(created_at) FROM signing_keys))";
    session.row(sql.to_owned()).await?.get(0)
}

async fn insert(session: &mut Session, tokens: &[TokenRecord]) -> Result<()> {
    session.insert_all(TOKENS, &tokens.iter().map(row).collect::<Vec<_>>(), "").await?;

    // In one order, so that two replicas cannot deadlock.
    let mut counts = BTreeMap::<(i64, &str), (i64, i64)>::new();
    for token in tokens {
        let (count, bytes) = counts.entry((hour_of(token.issued_at), token.share())).or_default();
        (*count, *bytes) = (*count + 1, *bytes + token.size() as i64);
    }
    let counts: Vec<[Arg<'_>; 4]> = counts
        .into_iter()
        .map(|((hour, namespace), (count, bytes))| [hour.into(), namespace.into(), count.into(), bytes.into()])
        .collect();
    let add = "ON CONFLICT (hour, namespace) DO UPDATE SET \
        tokens = token_inventory_counts.tokens + excluded.tokens, bytes = token_inventory_counts.bytes + excluded.bytes";
    session.insert_all("token_inventory_counts (hour, namespace, tokens, bytes)", &counts, add).await
}

fn row(token: &TokenRecord) -> [Arg<'_>; 18] {
    [
        token.id.as_str().into(),
        token.key.as_str().into(),
        token.trust.as_str().into(),
        token.subject.as_str().into(),
        token.username.as_str().into(),
        token.namespace.as_str().into(),
        token.secret.as_str().into(),
        Arg::Text(token.cluster.as_deref()),
        token.rule.as_str().into(),
        token.position.into(),
        token.issued_at.into(),
        token.expires_at.into(),
        token.groups.as_str().into(),
        token.groups_left_out.into(),
        token.claims.as_str().into(),
        token.address.as_str().into(),
        token.fingerprint.as_str().into(),
        (token.size() as i64).into(),
    ]
}
