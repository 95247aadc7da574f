//! Rate limits: shared through Redis while it answers, and kept by each replica otherwise.
//!
//! The script for Redis is the algorithm of [`Buckets`]. The period is part of a bucket's name, or one that was filled
//! at 3/h would stay shut for an hour after a reload to 100/s.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use aws_lc_rs::digest;
use parking_lot::Mutex;
use redis::{
    Client, RedisError, RedisResult, Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::time::timeout;

use crate::{
    infra::{
        buckets::{Buckets, Limit},
        net::tls,
    },
    server::{
        config::values::{Rate, SecretUrl},
        fair_queue::Tenant,
    },
};

const REDIS_TIMEOUT: Duration = Duration::from_millis(250);
const REDIS_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failure, how long exchanges go without asking Redis, so that they do not each wait for it.
const REDIS_BACKOFF: Duration = Duration::from_secs(1);
const MOST_BUCKETS: usize = 200_000;

const SCRIPT: &str = r"
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local empty = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + ARGV[1]
local wait = empty - now - ARGV[2]
if wait > 0 then return wait end
redis.call('SET', KEYS[1], string.format('%.0f', empty), 'PX', math.ceil((empty - now) / 1000))
return 0";

pub struct Limiter {
    redis: Option<Redis>,
    local: Buckets,
}

struct Redis {
    client: Client,
    script: Script,
    state: Mutex<State>,
}

struct State {
    connection: ConnectionManager,
    connected_at: Instant,
    failed_at: Option<Instant>,
    /// Whether the log has given a cause for this outage. A timeout is none: the real one may come with the next call.
    is_explained: bool,
    /// A key that a node of a Redis Cluster said is on another node.
    moved_key: Option<String>,
}

impl Limiter {
    pub fn new(redis: Option<&SecretUrl>) -> Result<Self> {
        let redis = redis.map(Redis::new).transpose().map_err(|_| anyhow!("redis: the URL cannot be used"))?;
        Ok(Self { redis, local: Buckets::new(MOST_BUCKETS) })
    }

    /// Counts one exchange, or says how long to wait.
    pub async fn admit(&self, rate: Rate, tenant: Tenant<'_>) -> Result<(), Duration> {
        let shared = match &self.redis {
            Some(redis) => Box::pin(redis.wait(rate, tenant)).await,
            None => None,
        };
        match shared {
            Some(Duration::ZERO) => Ok(()),
            Some(wait) => Err(wait),
            None => {
                let key = self.local.key((tenant.trust, tenant.subject, rate.period), tenant.namespace);
                self.local.take(&[(key, Limit { count: rate.count, period: rate.period })])
            }
        }
    }

    /// Whether Redis answered when it was last asked; `None` without Redis.
    pub fn is_redis_up(&self) -> Option<bool> {
        self.redis.as_ref().map(|redis| redis.state.lock().failed_at.is_none())
    }
}

impl Redis {
    fn new(url: &SecretUrl) -> RedisResult<Self> {
        let client = Client::open(url.0.as_str())?;
        let state = State {
            connection: connect(&client)?,
            connected_at: Instant::now(),
            failed_at: None,
            is_explained: false,
            moved_key: None,
        };
        Ok(Self { client, script: Script::new(SCRIPT), state: Mutex::new(state) })
    }

    async fn wait(&self, rate: Rate, tenant: Tenant<'_>) -> Option<Duration> {
        let (mut connection, moved_key) = {
            let state = self.state.lock();
            if state.failed_at.is_some_and(|failed| failed.elapsed() < REDIS_BACKOFF) {
                return None;
            }
            (state.connection.clone(), state.moved_key.clone())
        };
        // Hashed, so that Redis learns no names and a long subject costs it nothing.
        let name =
            digest::digest(&digest::SHA256, [tenant.trust, tenant.subject, tenant.namespace].join("\0").as_bytes());
        let period = rate.period.as_micros() as u64;
        let key = format!("brevet:rate:1:{period}:{}", hex::encode(&name.as_ref()[..16]));
        let share = (rate.period / rate.count).as_micros().max(1) as u64;
        let call = async {
            // A node of a cluster answers for some keys. Without this, Redis would seem to come and go by the second.
            if let Some(moved_key) = &moved_key {
                redis::cmd("GET").arg(moved_key).exec_async(&mut connection).await?;
            }
            self.script.key(&key).arg(share).arg(period).invoke_async::<u64>(&mut connection).await
        };
        match timeout(REDIS_TIMEOUT, call).await {
            Ok(Ok(wait)) => {
                self.note_success();
                return Some(Duration::from_micros(wait));
            }
            Ok(Err(error)) => self.note_failure(Some(&error), key),
            Err(_) => self.note_failure(None, key),
        }
        None
    }

    fn note_success(&self) {
        let mut state = self.state.lock();
        // An answer that was on its way when another call failed does not show that the fault has passed.
        if state.failed_at.take_if(|failed| failed.elapsed() >= REDIS_BACKOFF).is_some() {
            (state.is_explained, state.moved_key) = (false, None);
            tracing::info!("Redis is back, and rate limits are shared again");
        }
    }

    /// `error` is `None` if no answer came in time.
    fn note_failure(&self, error: Option<&RedisError>, key: String) {
        let mut state = self.state.lock();
        let code = error.and_then(RedisError::code);
        let is_new_cluster = code == Some("MOVED") && state.moved_key.is_none();
        if is_new_cluster {
            state.moved_key = Some(key);
        }
        let is_first_cause = error.is_some() && !std::mem::replace(&mut state.is_explained, true);
        if state.failed_at.replace(Instant::now()).is_none() || is_first_cause || is_new_cluster {
            let why = match code {
                Some("MOVED") => {
                    "it is a Redis Cluster, which Brevet cannot use: give it a Redis with one primary".into()
                }
                Some("READONLY") => "it is a read-only replica: the URL must lead to the primary".into(),
                _ => error.map_or("no answer in 250 ms".to_owned(), describe),
            };
            tracing::warn!("Redis failed, so each replica keeps its own rate limits: {why}");
        }
        // A failover may leave the connection open, to what is now a replica or to nothing. Only a new one finds the
        // new primary. A young connection that is silent is kept, since it may still be in its handshake.
        if (code.is_some() || state.connected_at.elapsed() >= REDIS_CONNECT_TIMEOUT * 2)
            && let Ok(connection) = connect(&self.client)
        {
            (state.connection, state.connected_at) = (connection, Instant::now());
        }
    }
}

fn describe(error: &RedisError) -> String {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    cause.and_then(|cause| tls::describe(&**cause, "SSL_CERT_FILE")).unwrap_or_else(|| error.to_string())
}

/// It connects at its first use, and again whenever the connection is closed.
fn connect(client: &Client) -> RedisResult<ConnectionManager> {
    let config =
        ConnectionManagerConfig::new().set_number_of_retries(0).set_connection_timeout(Some(REDIS_CONNECT_TIMEOUT));
    ConnectionManager::new_lazy_with_config(client.clone(), config)
}
