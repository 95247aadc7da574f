//! The sealed keys. They are few, so they are read and written as one value.

use super::{
    NewEntry, Record, Result, Store,
    sql::{Arg, Row, Session},
};
use crate::{domain::time::CLOCK_TOLERANCE, infra::seal::Sealed};

#[derive(Clone)]
pub struct StoredKeys {
    pub version: i64,
    /// The store's time in seconds when they were read.
    pub now: i64,
    pub copies: Vec<DataKeyCopy>,
    pub keys: Vec<StoredKey>,
}

/// The data key under one seal key.
#[derive(Clone)]
pub struct DataKeyCopy {
    pub data_key_id: String,
    pub sealed: Sealed,
    pub created_at: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredKey {
    pub id: String,
    /// Text, so that a newer release's algorithm passes through this one unharmed.
    pub algorithm: String,
    pub public: Vec<u8>,
    pub ciphertext: Vec<u8>,
    pub created_at: i64,
    pub active_from: Option<i64>,
    pub retired_at: Option<i64>,
    pub longest_ttl: i64,
}

impl Store {
    pub async fn load_keys(&self) -> Result<StoredKeys> {
        self.mirror.run(async |session| {
            session.begin_reading().await?;
            let (version, micros) = version_and_time(session).await?;
            let copies = session
                .script(
                    "SELECT seal_key_id, data_key_id, ciphertext, created_at FROM data_keys ORDER BY created_at DESC",
                )
                .await?;
            let sql = "SELECT kid, algorithm, public_key, ciphertext, created_at, active_from, retired_at, longest_ttl \
                FROM signing_keys ORDER BY algorithm, created_at, kid";
            let keys = session.script(sql).await?.iter().map(key).collect::<Result<_>>()?;
            Ok(StoredKeys {
                version,
                now: micros / 1_000_000,
                copies: copies.iter().map(copy).collect::<Result<_>>()?,
                keys,
            })
        })
        .await
    }

    /// Replaces the keys, and appends the entry if there is one. `None` if they have changed since they were read.
    pub async fn replace_keys(&self, keys: &StoredKeys, entry: Option<NewEntry>) -> Result<Option<Option<Record>>> {
        self.admin.run(async |session| {
            session.begin_locked().await?;
            let (version, micros) = version_and_time(session).await?;
            if version != keys.version {
                return Ok(None);
            }
            // The changes were planned at `keys.now`, and a clock may have been stepped before or since.
            self.clocks.check(micros / 1_000_000)?;
            if keys.now.abs_diff(micros / 1_000_000) > CLOCK_TOLERANCE as u64 {
                return Ok(None);
            }
            // The time, so that a version from before a restore never comes back with other keys.
            let version = micros.max(version + 1);
            session.script(format!("DELETE FROM data_keys; DELETE FROM signing_keys; UPDATE keys_version SET version = {version}")).await?;
            for DataKeyCopy { data_key_id, sealed, created_at } in &keys.copies {
                let args = [sealed.key_id.as_str().into(), data_key_id.as_str().into(), Arg::Bytes(&sealed.ciphertext), (*created_at).into()];
                session.run("INSERT INTO data_keys (seal_key_id, data_key_id, ciphertext, created_at) VALUES ($1, $2, $3, $4)", &args).await?;
            }
            for key in &keys.keys {
                insert_key(session, key).await?;
            }
            Ok(Some(match entry {
                Some(entry) => Some(self.append_in(session, entry).await?),
                None => None,
            }))
        })
        .await
    }
}

async fn version_and_time(session: &mut Session) -> Result<(i64, i64)> {
    let row = session.row(format!("SELECT version, {} FROM keys_version", session.clock())).await?;
    Ok((row.get(0)?, row.get(1)?))
}

async fn insert_key(session: &mut Session, key: &StoredKey) -> Result<()> {
    let sql = "INSERT INTO signing_keys (kid, algorithm, public_key, ciphertext, created_at, active_from, retired_at, longest_ttl) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    let args = [
        key.id.as_str().into(),
        key.algorithm.as_str().into(),
        Arg::Bytes(&key.public),
        Arg::Bytes(&key.ciphertext),
        key.created_at.into(),
        Arg::Int(key.active_from),
        Arg::Int(key.retired_at),
        key.longest_ttl.into(),
    ];
    session.run(sql, &args).await.map(drop)
}

fn copy(row: &Row) -> Result<DataKeyCopy> {
    Ok(DataKeyCopy {
        sealed: Sealed { key_id: row.get(0)?, ciphertext: row.get(2)? },
        data_key_id: row.get(1)?,
        created_at: row.get(3)?,
    })
}

fn key(row: &Row) -> Result<StoredKey> {
    Ok(StoredKey {
        id: row.get(0)?,
        algorithm: row.get(1)?,
        public: row.get(2)?,
        ciphertext: row.get(3)?,
        created_at: row.get(4)?,
        active_from: row.get(5)?,
        retired_at: row.get(6)?,
        longest_ttl: row.get(7)?,
    })
}
