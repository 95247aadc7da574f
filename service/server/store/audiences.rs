//! Which pair owns each audience, and which single-use JWTs are spent: the two things that an exchange may write.

use super::{
    NewEntry, Record, Result, Store, StoreError,
    sql::{Arg, Row, Session},
    sweep::Mark,
};
use crate::domain::{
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

    /// Gives an audience that has no owner to this target, and returns whoever owns it now.
    pub async fn claim_audience(&self, audience: &str, target: &Target) -> Result<Target> {
        self.exchanges
            .run(async |session| {
                session.begin_writing().await?;
                claim(session, audience, target).await
            })
            .await
    }

    /// Like [`Self::claim_audience`], unless the target's namespace has `most` audiences. Returns the owner, if there is
    /// one now, and how many the namespace has, if they had to be counted. Counting reads the whole table.
    pub async fn claim_audience_within(
        &self,
        most: usize,
        audience: &str,
        target: &Target,
    ) -> Result<(Option<Target>, Option<usize>)> {
        self.exchanges
            .run(async |session| {
                session.begin_writing().await?;
                let namespace = [target.namespace().into()];
                if session.is_postgres() {
                    // One count at a time for each namespace. The number is "brev" in ASCII.
                    session.run("SELECT 1 FROM pg_advisory_xact_lock(1651664246, hashtext($1))", &namespace).await?;
                }
                if let Some(owner) = owner_of(session, audience).await? {
                    return Ok((Some(owner), None));
                }
                let counted = session.run("SELECT count(*) FROM audiences WHERE namespace = $1", &namespace).await?;
                let rows = counted.first().map_or(Ok(0), |row| row.get::<i64>(0))? as usize;
                if rows >= most {
                    return Ok((None, Some(rows)));
                }
                let owner = claim(session, audience, target).await?;
                let rows = rows + usize::from(owner == *target);
                Ok((Some(owner), Some(rows)))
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
                let reason = format!("the audience {audience} went to {pair}, which the config spells out");
                let record = self.append_in(session, takeover_from(&loser, "config", reason)).await?;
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

    /// Deletes an audience's row, and revokes its owner's tokens in the same transaction. `None` if it has no owner.
    pub async fn release_audience(
        &self,
        audience: &str,
        actor: &str,
        reason: Option<&str>,
    ) -> Result<Option<(Target, Record)>> {
        self.admin
            .run(async |session| {
                session.begin_locked().await?;
                let sql = "DELETE FROM audiences WHERE audience = $1 RETURNING namespace, secret";
                let Some(owner) = session.run(sql, &[audience.into()]).await?.first().map(pair).transpose()? else {
                    return Ok(None);
                };
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let entry = takeover_from(&owner, actor, format!("the audience {audience} was released{reason}"));
                Ok(Some((owner, self.append_in(session, entry).await?)))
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
            let is_new = !session.run(sql, &[Arg::Bytes(digest), expires.into()]).await?.is_empty();
            // A sweep under a clock that was ahead may have deleted this JWT's row. Read after the insert, the mark
            // includes any sweep that the insert waited for.
            let swept: i64 = session.row(format!("SELECT {}", Mark::JwtExpiry.select(session))).await?.get(0)?;
            Ok(is_new && expires > swept)
        })
        .await
    }
}

/// The entry that kills an owner's tokens, and makes every replica forget the owners that it has cached.
fn takeover_from(owner: &Target, actor: &str, reason: String) -> NewEntry {
    let (namespace, secret) = (owner.namespace().into(), owner.secret().into());
    NewEntry::new(Selector::Target { namespace, secret, cluster: None }, Effect::Takeover, actor, Some(reason))
}

async fn claim(session: &mut Session, audience: &str, target: &Target) -> Result<Target> {
    let now = session.now().await?;
    let sql = "INSERT INTO audiences (audience, namespace, secret, created_at) VALUES ($1, $2, $3, $4) \
        ON CONFLICT (audience) DO NOTHING";
    session.run(sql, &[audience.into(), target.namespace().into(), target.secret().into(), now.into()]).await?;
    // Only a release between the two statements leaves it without an owner. The caller will try again.
    owner_of(session, audience).await?.ok_or(StoreError::Busy)
}

async fn owner_of(session: &mut Session, audience: &str) -> Result<Option<Target>> {
    let rows = session.run("SELECT namespace, secret FROM audiences WHERE audience = $1", &[audience.into()]).await?;
    rows.first().map(pair).transpose()
}

fn pair(row: &Row) -> Result<Target> {
    Target::new(row.get(0)?, row.get(1)?)
        .map_err(|error| StoreError::Sql(format!("a stored audience is damaged: {error}")))
}
