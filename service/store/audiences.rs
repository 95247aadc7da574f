//! Which pair owns each audience, and which single-use JWTs are spent: the two things that an exchange may write.

use super::{
    NewEntry, Record, Result, Store, StoreError,
    sql::{Arg, Row, Session},
};
use crate::{
    revocation::{Effect, Selector},
    targets::Target,
};

pub struct Ownership {
    pub audience: String,
    pub owner: Target,
    pub since: i64,
}

impl Store {
    pub async fn owner_of(&self, audience: &str) -> Result<Option<Target>> {
        self.exchanges
            .run(async |session| {
                session.begin_reading().await?;
                owner_of(session, audience).await
            })
            .await
    }

    /// Gives an audience that has no owner to this pair, and returns whoever owns it now.
    pub async fn claim_audience(&self, audience: &str, pair: &Target) -> Result<Target> {
        self.exchanges
            .run(async |session| {
                session.begin_writing().await?;
                let now = session.now().await? / 1_000_000;
                let sql = "INSERT INTO audiences (audience, namespace, secret, created_at) VALUES ($1, $2, $3, $4) \
                ON CONFLICT (audience) DO NOTHING";
                session.run(sql, &[audience.into(), pair.namespace().into(), pair.secret().into(), now.into()]).await?;
                owner_of(session, audience).await?.ok_or_else(|| StoreError::Sql("an audience vanished".to_owned()))
            })
            .await
    }

    /// Takes an audience from another owner, and revokes that owner's tokens in the same transaction.
    pub async fn take_audience(&self, audience: &str, pair: &Target) -> Result<Option<Record>> {
        self.exchanges
            .run(async |session| {
                session.begin_locked().await?;
                let Some(loser) = owner_of(session, audience).await?.filter(|owner| owner != pair) else {
                    return Ok(None);
                };
                let selector = Selector::Target {
                    namespace: loser.namespace().into(),
                    secret: loser.secret().into(),
                    cluster: None,
                };
                let reason = format!("the audience {audience} went to {pair}, which the config spells out");
                let record =
                    self.append_in(session, NewEntry::new(selector, Effect::Takeover, "config", Some(reason))).await?;
                let sql = "UPDATE audiences SET namespace = $2, secret = $3, created_at = $4 WHERE audience = $1";
                session
                    .run(
                        sql,
                        &[audience.into(), pair.namespace().into(), pair.secret().into(), record.created_at.into()],
                    )
                    .await?;
                Ok(Some(record))
            })
            .await
    }

    /// A page of audiences, in byte order.
    pub async fn audiences_after(&self, audience: &str, limit: i64) -> Result<Vec<Ownership>> {
        self.admin.run(async |session| {
            session.begin_reading().await?;
            let sql = "SELECT namespace, secret, audience, created_at FROM audiences WHERE audience > $1 ORDER BY audience LIMIT $2";
            let ownership = |row: &Row| Ok(Ownership { owner: pair(row)?, audience: row.get(2)?, since: row.get(3)? });
            session.run(sql, &[audience.into(), limit.into()]).await?.iter().map(ownership).collect()
        })
        .await
    }

    /// Marks a company JWT as used, and says whether this was its first use.
    pub async fn spend_jwt(&self, digest: &[u8], expires: i64) -> Result<bool> {
        self.exchanges.run(async |session| {
            session.begin_writing().await?;
            let sql = "INSERT INTO used_jwts (digest, expires_at) VALUES ($1, $2) ON CONFLICT (digest) DO NOTHING RETURNING expires_at";
            Ok(!session.run(sql, &[Arg::Bytes(digest), expires.into()]).await?.is_empty())
        })
        .await
    }
}

async fn owner_of(session: &mut Session, audience: &str) -> Result<Option<Target>> {
    let rows = session.run("SELECT namespace, secret FROM audiences WHERE audience = $1", &[audience.into()]).await?;
    rows.first().map(pair).transpose()
}

fn pair(row: &Row) -> Result<Target> {
    Target::new(row.get(0)?, row.get(1)?)
        .map_err(|error| StoreError::Sql(format!("a stored audience is damaged: {error}")))
}
