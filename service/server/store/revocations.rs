//! The revocation log.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{
    DB_TIMEOUT, Result, Store, StoreError,
    sql::{Arg, Row, Session},
    sweep::Mark,
};
use crate::{
    domain::revocation::{Effect, Entry, HORIZON, Selector, Swept, horizon_of},
    infra::{clock, postgres::Dialer},
};

/// What [`entry`] reads. A verifying replica may run on the first schema, which has no more than these.
pub(super) const ENTRY_COLUMNS: &str = "id, kind, scope, name, cluster, effect, link, cutoff, expires_at";

/// An entry to append.
#[derive(Clone)]
pub struct NewEntry {
    pub selector: Selector,
    pub effect: Effect,
    /// For a subject.
    pub cutoff: Option<Cutoff>,
    /// For a token whose expiry and cluster are known.
    pub expires: Option<i64>,
    pub token_cluster: Option<String>,
    pub actor: String,
    pub reason: Option<String>,
    /// The namespace for which a tenant makes it.
    pub tenant: Option<String>,
    /// For an entry that the database had lost: the id that it had.
    pub refiles: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum Cutoff {
    /// This many seconds past the store's time.
    Ahead(i64),
    At(i64),
}

/// An entry, with what people want to know about it.
pub struct Record {
    pub entry: Entry,
    pub created_at: i64,
    pub actor: String,
    pub reason: Option<String>,
    pub tenant: Option<String>,
    pub refiles: Option<i64>,
}

/// What a replica needs to tell whether its mirror is current.
pub struct Head {
    /// The store's time in seconds.
    pub now: i64,
    pub last: i64,
    /// Whether the entry that the replica knows as the last is still there.
    pub has_known: bool,
    pub keys_version: i64,
    pub swept: Swept,
}

pub enum Lifting {
    Lifted(Box<Record>),
    Unknown,
    NotInForce,
}

impl NewEntry {
    pub fn new(selector: Selector, effect: Effect, actor: &str, reason: Option<String>) -> Self {
        let actor = actor.to_owned();
        Self {
            selector,
            effect,
            cutoff: None,
            expires: None,
            token_cluster: None,
            actor,
            reason,
            tenant: None,
            refiles: None,
        }
    }
}

impl Store {
    /// One round trip. `known` is the position of the caller's mirror.
    pub async fn head(&self, known: i64) -> Result<Head> {
        self.high_water.fetch_max(known, Relaxed);
        self.mirror
            .run_within(DB_TIMEOUT / 2, async |session| {
                let sql = format!(
                    "SELECT {}, (SELECT coalesce(max(id), 0) FROM revocations), \
                 (SELECT count(*) FROM revocations WHERE id = {known}), (SELECT version FROM keys_version), {}, {}, {}",
                    session.clock(),
                    if session.is_postgres() { "pg_is_in_recovery()" } else { "FALSE" },
                    [Mark::Position, Mark::Expiry, Mark::PositionPastHorizon]
                        .map(|mark| mark.select(session))
                        .join(", "),
                    self.connector.postgres().map_or("FALSE", Dialer::is_fenced),
                );
                let row = session.row(sql).await?;
                // A standby would go on confirming a log that has stopped. The error closes this connection, so after a
                // switchover the next one finds the primary.
                if row.get(4)? {
                    return Err(StoreError::Standby);
                }
                if row.get(8)? {
                    // The idle connections lead to the same server, and each would fail one caller.
                    self.pools().into_iter().for_each(|pool| pool.close_idle(Duration::ZERO));
                    return Err(StoreError::Unsuitable("the one in use has become read-only".to_owned()));
                }
                let has_known = known == 0 || row.get::<i64>(2)? > 0;
                Ok(Head {
                    now: row.get::<i64>(0)? / 1_000_000,
                    last: row.get(1)?,
                    has_known,
                    keys_version: row.get(3)?,
                    swept: Swept { position: row.get(5)?, expiry: row.get(6)?, position_past_horizon: row.get(7)? },
                })
            })
            .await
    }

    /// The next entries after a position, oldest first.
    pub async fn entries_after(&self, position: i64) -> Result<Vec<Entry>> {
        let sql = format!("SELECT {ENTRY_COLUMNS} FROM revocations WHERE id > {position} ORDER BY id LIMIT 5000");
        self.mirror.run(async |session| session.script(sql).await?.iter().map(entry).collect()).await
    }

    pub async fn append(&self, new: NewEntry) -> Result<Record> {
        self.admin
            .run(async |session| {
                session.begin_locked().await?;
                self.append_in(session, new).await
            })
            .await
    }

    pub async fn lift(
        &self,
        block: i64,
        actor: &str,
        reason: Option<String>,
        tenant: Option<String>,
    ) -> Result<Lifting> {
        self.admin
            .run(async |session| {
                session.begin_locked().await?;
                let rows =
                    session.script(format!("SELECT {ENTRY_COLUMNS} FROM revocations WHERE id = {block}")).await?;
                let selector = match rows.first().map(entry).transpose()? {
                    Some(Entry { effect: Effect::Block { lifted_by: None }, selector, .. }) => selector,
                    Some(_) => return Ok(Lifting::NotInForce),
                    None => return Ok(Lifting::Unknown),
                };
                let lift = NewEntry { tenant, ..NewEntry::new(selector, Effect::Lift(block), actor, reason) };
                let lift = self.append_in(session, lift).await?;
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
        let row =
            session.row(format!("SELECT {}, (SELECT coalesce(max(id), 0) FROM revocations)", session.clock())).await?;
        let (micros, last): (i64, i64) = (row.get(0)?, row.get(1)?);
        // A cutoff from a clock that is behind would let a stolen JWT through, and one from a clock that is ahead
        // would lock its subject out.
        self.clocks.check(micros / 1_000_000)?;
        // The time keeps positions rising after a restore has taken the log's end away. `high_water` does so even if
        // the new database's clock is behind.
        let position = micros.max(last.max(self.high_water.load(Relaxed)) + 1);
        insert(session, new, position, micros / 1_000_000).await
    }
}

async fn insert(session: &mut Session, new: NewEntry, position: i64, now: i64) -> Result<Record> {
    let cutoff = new.cutoff.map(|cutoff| match cutoff {
        // The two clocks may still be minutes apart, and the later one refuses more.
        Cutoff::Ahead(skew) => now.max(clock::now()) + skew,
        Cutoff::At(time) => time,
    });
    let is_kept =
        cutoff.is_some() || matches!(new.effect, Effect::Block { .. }) || matches!(new.selector, Selector::Key(_));
    let expires = (!is_kept).then(|| new.expires.unwrap_or(horizon_of(position)));

    let selector = new.selector.as_deref();
    let (name, cluster) = (selector.name(), selector.narrowed_to().or(new.token_cluster.as_deref()));
    let scope = match selector {
        Selector::Subject { trust: scope, .. } | Selector::Target { namespace: scope, .. } => scope,
        _ => "",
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
        Arg::Text(new.tenant.as_deref()),
        Arg::Int(new.refiles),
    ];
    let sql = "INSERT INTO revocations \
        (id, kind, scope, name, cluster, effect, link, cutoff, expires_at, created_at, actor, reason, tenant, refiles) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
    session.run(sql, &args).await?;
    let entry = Entry {
        position,
        selector: new.selector,
        effect: new.effect,
        cutoff,
        expires,
        token_cluster: new.token_cluster,
    };
    Ok(Record {
        entry,
        created_at: now,
        actor: new.actor,
        reason: new.reason,
        tenant: new.tenant,
        refiles: new.refiles,
    })
}

/// An entry that this release cannot read stops the mirror: passing over it would accept a revoked token.
pub(super) fn entry(row: &Row) -> Result<Entry> {
    let (position, scope, name, cluster) = (row.get(0)?, row.get(2)?, row.get(3)?, row.get(4)?);
    let unknown =
        || StoreError::Incompatible(format!("the revocation {position} is of a kind that needs a newer Brevet"));
    let mut token_cluster = None;
    let selector = match row.get(1)? {
        "token" => {
            token_cluster = cluster;
            Selector::Token(name)
        }
        "key" => Selector::Key(name),
        "subject" => Selector::Subject { trust: scope, subject: name },
        "username" => Selector::Username { username: name, cluster },
        "target" => Selector::Target { namespace: scope, secret: name, cluster },
        "namespace" => Selector::Namespace { namespace: name, cluster },
        "trust" => Selector::Trust(name),
        "cluster" => Selector::Cluster(name),
        "rule" => Selector::Rule(name),
        _ => return Err(unknown()),
    };
    let effect = match (row.get(5)?, row.get(6)?) {
        ("kill", _) => Effect::Kill,
        ("block", lifted_by) => Effect::Block { lifted_by },
        ("lift", Some(block)) => Effect::Lift(block),
        ("takeover", _) => Effect::Takeover,
        _ => return Err(unknown()),
    };
    Ok(Entry { position, selector, effect, cutoff: row.get(7)?, expires: row.get(8)?, token_cluster })
}
