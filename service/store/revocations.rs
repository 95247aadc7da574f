//! The revocation log.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    PATIENCE, Result, Store, StoreError,
    sql::{Arg, Row, Session},
};
use crate::revocation::{Effect, Entry, HORIZON, Selector};

macro_rules! select {
    ($extra:literal, $rest:literal) => {
        concat!(
            "SELECT id, kind, scope, name, cluster, effect, link, cutoff, expires_at",
            $extra,
            " FROM revocations ",
            $rest
        )
    };
}

/// An entry to append.
#[derive(Clone)]
pub struct NewEntry {
    pub selector: Selector,
    pub effect: Effect,
    /// For a subject: how far past the store's time its cutoff lies.
    pub clock_skew: Option<i64>,
    /// For a token whose expiry is known.
    pub expires: Option<i64>,
    pub actor: String,
    pub reason: Option<String>,
}

/// An entry, with what people want to know about it.
pub struct Record {
    pub entry: Entry,
    pub created_at: i64,
    pub actor: String,
    pub reason: Option<String>,
}

/// What a replica needs to tell whether its mirror is current.
pub struct Head {
    /// The store's time in seconds.
    pub now: i64,
    pub last: i64,
    /// Whether the entry that the replica knows as the last is still there.
    pub has_known: bool,
    pub keys_version: i64,
}

pub enum Lifting {
    Lifted(Box<Record>),
    Unknown,
    NotInForce,
}

impl NewEntry {
    pub fn new(selector: Selector, effect: Effect, actor: &str, reason: Option<String>) -> Self {
        Self { selector, effect, clock_skew: None, expires: None, actor: actor.to_owned(), reason }
    }
}

impl Store {
    /// One round trip. `known` is the position of the caller's mirror.
    pub async fn head(&self, known: i64) -> Result<Head> {
        self.high_water.fetch_max(known, Relaxed);
        self.mirror
            .run_within(PATIENCE / 2, async |session| {
                let sql = format!(
                    "SELECT {}, (SELECT coalesce(max(id), 0) FROM revocations), \
                 (SELECT count(*) FROM revocations WHERE id = {known}), (SELECT version FROM keys_version), {}",
                    session.clock(),
                    if session.is_postgres() { "pg_is_in_recovery()" } else { "FALSE" }
                );
                let row = session.row(sql).await?;
                // A standby would go on confirming a log that has stopped. The error closes this connection, so after a
                // switchover the next one finds the primary.
                if row.get(4)? {
                    return Err(StoreError::Standby);
                }
                let has_known = known == 0 || row.get::<i64>(2)? > 0;
                Ok(Head {
                    now: row.get::<i64>(0)? / 1_000_000,
                    last: row.get(1)?,
                    has_known,
                    keys_version: row.get(3)?,
                })
            })
            .await
    }

    /// The next entries after a position, oldest first.
    pub async fn entries_after(&self, position: i64) -> Result<Vec<Entry>> {
        let sql = format!("{} id > {position} ORDER BY id LIMIT 5000", select!("", "WHERE"));
        self.mirror.run(async |session| session.script(sql).await?.iter().map(entry).collect()).await
    }

    /// A page of the log, newest first.
    pub async fn records_before(&self, position: i64, limit: i64, blocks_only: bool) -> Result<Vec<Record>> {
        let blocks = if blocks_only { "AND expires_at IS NULL AND effect = 'block' AND link IS NULL" } else { "" };
        let select = select!(", created_at, actor, reason", "WHERE");
        let sql = format!("{select} id < {position} {blocks} ORDER BY id DESC LIMIT {limit}");
        let record = |row: &Row| {
            Ok(Record { entry: entry(row)?, created_at: row.get(9)?, actor: row.get(10)?, reason: row.get(11)? })
        };
        self.admin.run(async |session| session.script(sql).await?.iter().map(record).collect()).await
    }

    pub async fn append(&self, new: NewEntry) -> Result<Record> {
        self.admin
            .run(async |session| {
                session.begin_locked().await?;
                self.append_in(session, new).await
            })
            .await
    }

    pub async fn lift(&self, block: i64, actor: &str, reason: Option<String>) -> Result<Lifting> {
        self.admin
            .run(async |session| {
                session.begin_locked().await?;
                let rows = session.run(select!("", "WHERE id = $1"), &[block.into()]).await?;
                let selector = match rows.first().map(entry).transpose()? {
                    Some(Entry { effect: Effect::Block { lifted_by: None }, selector, .. }) => selector,
                    Some(_) => return Ok(Lifting::NotInForce),
                    None => return Ok(Lifting::Unknown),
                };
                let lift = self.append_in(session, NewEntry::new(selector, Effect::Lift(block), actor, reason)).await?;
                // A subject's block carries its cutoff, which outlives the block.
                let sql =
                    "UPDATE revocations SET link = $1, expires_at = CASE WHEN cutoff IS NULL THEN $2 END WHERE id = $3";
                session.run(sql, &[lift.entry.position.into(), Arg::Int(lift.entry.expires), block.into()]).await?;
                Ok(Lifting::Lifted(Box::new(lift)))
            })
            .await
    }

    /// The session must hold the lock, which is what makes positions rise in commit order.
    pub(super) async fn append_in(&self, session: &mut Session, new: NewEntry) -> Result<Record> {
        append(session, new, self.high_water.load(Relaxed)).await
    }
}

async fn append(session: &mut Session, new: NewEntry, high_water: i64) -> Result<Record> {
    let row =
        session.row(format!("SELECT {}, (SELECT coalesce(max(id), 0) FROM revocations)", session.clock())).await?;
    let (micros, last): (i64, i64) = (row.get(0)?, row.get(1)?);
    // The time keeps positions rising after a restore has taken the log's end away, and the high water
    // does so even if the new database's clock is behind.
    let (position, now) = (micros.max(last.max(high_water) + 1), micros / 1_000_000);
    let cutoff = new.clock_skew.map(|skew| now + skew);
    let is_kept =
        cutoff.is_some() || matches!(new.effect, Effect::Block { .. }) || matches!(new.selector, Selector::Key(_));
    let expires = (!is_kept).then(|| new.expires.unwrap_or(position / 1_000_000 + HORIZON));

    let (scope, name, cluster) = match new.selector.as_deref() {
        Selector::Token(id) | Selector::Key(id) => ("", id, None),
        Selector::Subject { trust, subject } => (trust, subject, None),
        Selector::Username { username, cluster } => ("", username, cluster),
        Selector::Target { namespace, secret, cluster } => (namespace, secret, cluster),
        Selector::Namespace { namespace, cluster } => ("", namespace, cluster),
    };
    if let Some(cutoff) = cutoff {
        let superseded = "UPDATE revocations SET expires_at = $1 WHERE kind = 'subject' AND scope = $2 AND name = $3 \
            AND expires_at IS NULL AND cutoff <= $4 AND (effect = 'kill' OR link IS NOT NULL)";
        session.run(superseded, &[(now + HORIZON).into(), scope.into(), name.into(), cutoff.into()]).await?;
    }
    let (effect, link) = match new.effect {
        Effect::Kill => ("kill", None),
        Effect::Block { lifted_by } => ("block", lifted_by),
        Effect::Lift(block) => ("lift", Some(block)),
        Effect::Takeover => ("takeover", None),
    };
    let args = [
        position.into(),
        new.selector.kind().into(),
        scope.into(),
        name.into(),
        Arg::Text(cluster),
        effect.into(),
        Arg::Int(link),
        Arg::Int(cutoff),
        Arg::Int(expires),
        now.into(),
        new.actor.as_str().into(),
        Arg::Text(new.reason.as_deref()),
    ];
    let sql = "INSERT INTO revocations (id, kind, scope, name, cluster, effect, link, cutoff, expires_at, created_at, actor, reason) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
    session.run(sql, &args).await?;
    let entry = Entry { position, selector: new.selector, effect: new.effect, cutoff, expires };
    Ok(Record { entry, created_at: now, actor: new.actor, reason: new.reason })
}

/// An entry that this release cannot read stops the mirror: passing over it would accept a revoked token.
fn entry(row: &Row) -> Result<Entry> {
    let (position, scope, name, cluster) = (row.get(0)?, row.get(2)?, row.get(3)?, row.get(4)?);
    let unknown =
        || StoreError::Incompatible(format!("the revocation {position} is of a kind that needs a newer Brevet"));
    let selector = match row.get(1)? {
        "token" => Selector::Token(name),
        "key" => Selector::Key(name),
        "subject" => Selector::Subject { trust: scope, subject: name },
        "username" => Selector::Username { username: name, cluster },
        "target" => Selector::Target { namespace: scope, secret: name, cluster },
        "namespace" => Selector::Namespace { namespace: name, cluster },
        _ => return Err(unknown()),
    };
    let effect = match (row.get(5)?, row.get(6)?) {
        ("kill", _) => Effect::Kill,
        ("block", lifted_by) => Effect::Block { lifted_by },
        ("lift", Some(block)) => Effect::Lift(block),
        ("takeover", _) => Effect::Takeover,
        _ => return Err(unknown()),
    };
    Ok(Entry { position, selector, effect, cutoff: row.get(7)?, expires: row.get(8)? })
}
